"""The step as a CUDA graph. On a CPU, a tape of torch's operations stands in: it too runs none of the step's Python."""

import hub
import numpy as np
import pytest
import timm
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import mmdgen
from mmdgen.heads import Exact, RandomFeatures
from mmdgen.kernels import Gaussian
from mmdgen.nets import MLP, Pixels
from mmdgen.sums import dispatch, distances, tiled
from mmdgen.training import replay

RNG = np.random.default_rng(0)
RUNS = {
    "points": (RNG.normal(size=(300, 2)), {}),
    "images": (RNG.integers(256, size=(60, 16, 16), dtype=np.uint8), {"batch_size": 16}),
    "photos": (RNG.integers(256, size=(40, 16, 16, 3), dtype=np.uint8), {"batch_size": 4, "real_batch_size": 8}),
}


class Tape(TorchDispatchMode):
    replays = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert torch.Tag.data_dependent_output not in operation.tags, f"{operation} would make the host wait"
        assert torch.Tag.dynamic_output_shape not in operation.tags, f"{operation} would make the host wait"
        result = operation(*args, **kwargs or {})
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags and operation.namespace == "aten":
            self.taped.append((operation, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))))
        return result

    def run(self, job):
        return job()

    def record(self, job):
        self.taped, self.is_fresh = [], True
        with self:
            return self.replay, job()

    def replay(self):
        was_fresh, self.is_fresh = self.is_fresh, False  # unlike a graph, a tape runs as it is recorded
        for operation, args, kwargs, result in [] if was_fresh else self.taped:
            for kept, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs))):
                if kept is not None and not operation._schema.is_mutable:
                    kept.copy_(new)
        self.replays += not was_fresh


def trained(folder, preset, **settings):
    data, own = RUNS[preset]
    options = dict(config=preset, steps=24, warm_up=4, ema=0.7, allow_copies=True, progress=False, **own, **settings)
    mmdgen.train(data, out=folder, **options)
    return torch.load(folder / "last.ckpt", map_location="cpu")


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch):
    monkeypatch.setattr(timm, "create_model", hub.fetch)
    monkeypatch.setattr(torch, "compile", lambda function: function)


@pytest.mark.parametrize("preset", RUNS)
def test_replayed_steps_end_where_repeated_ones_do(preset, device, tmp_path, monkeypatch):
    tape = Tape()
    if device == "cpu":  # take the path of a GPU, which never asks whether float32 would do
        monkeypatch.setattr(dispatch, "worth_compiling", lambda *_: False)
        monkeypatch.setattr(tiled, "tiles", lambda z, p, *rest: distances.tiles(z.double(), p.double(), *rest))
        monkeypatch.setattr(replay, "recorder_for", lambda _: tape)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    settings = {"device": device, "compile": True, "trainer": {"precision": "32-true"}}
    replayed = trained(tmp_path / "replayed", preset, **settings)
    monkeypatch.setattr(replay, "_WARM_UP", 100)
    repeated = trained(tmp_path / "repeated", preset, **settings)
    assert device == "cuda" or tape.replays >= 12
    tolerance = 0 if device == "cpu" else 0.02  # a GPU adds some gradients in any order
    torch.testing.assert_close(replayed["state_dict"], repeated["state_dict"], atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("preset", ["points", "images"])
def test_the_graphs_step_is_the_ordinary_one(preset, tmp_path, monkeypatch):
    ordinary = trained(tmp_path / "ordinary", preset, device="cpu", lr=1e-4)
    monkeypatch.setattr(replay, "recorder_for", lambda _: Tape())
    monkeypatch.setattr(replay, "_WARM_UP", 100)
    whole = trained(tmp_path / "whole", preset, device="cpu", lr=1e-4, compile=True)
    torch.testing.assert_close(whole["state_dict"], ordinary["state_dict"], atol=5e-5, rtol=0)
    assert isinstance(whole["optimizer_states"][0]["param_groups"][0]["lr"], float)


def test_only_known_code_is_replayed():
    class Mine(Exact):
        pass

    assert replay.is_replayable([MLP(), Pixels()], [Exact(Gaussian())])
    assert not replay.is_replayable([MLP(), torch.nn.Identity()], [Exact(Gaussian())])
    assert not replay.is_replayable([MLP()], [Mine(Gaussian())])
    assert not replay.is_replayable([MLP()], [RandomFeatures(Gaussian())])
