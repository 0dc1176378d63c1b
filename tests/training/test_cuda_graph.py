import lightning
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from support import fake_hub
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import mmdgen
from mmdgen.heads import Exact, RandomFeatures
from mmdgen.kernels import Gaussian, RadialKernel
from mmdgen.nets import MLP, Pixels
from mmdgen.sums import dispatch, distances
from mmdgen.sums.tiled import blockwise, tiles
from mmdgen.training import cuda_graph

RNG = np.random.default_rng(0)


RUNS = {
    "points": (RNG.normal(size=(300, 2)), {}),
    "images": (RNG.integers(256, size=(60, 16, 16), dtype=np.uint8), {"batch_size": 16}),
    "photos": (RNG.integers(256, size=(40, 16, 16, 3), dtype=np.uint8), {"batch_size": 4, "real_batch_size": 8}),
    "tables": (
        pd.DataFrame({"x": RNG.normal(size=300), "n": RNG.poisson(3, 300), "c": RNG.choice(["a", "b"], 300)}),
        {},
    ),
}


class Tape(TorchDispatchMode):
    replays = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = f"{operation} would make the host wait"
        is_index = operation is torch.ops.aten.index.Tensor  # only a mask makes its shape depend on values
        by_numbers = is_index and all(i is None or i.dtype == torch.long for i in args[1])
        assert torch.Tag.data_dependent_output not in operation.tags, waits
        assert by_numbers or torch.Tag.dynamic_output_shape not in operation.tags, waits
        result = operation(*args, **kwargs or {})
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags and operation.namespace == "aten":
            self.taped.append((operation, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))))
        return result

    def run(self, job):
        return job()

    def rehearse(self, job):
        return True, job()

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
    monkeypatch.setattr(timm, "create_model", fake_hub.fetch)


@pytest.mark.parametrize("preset", RUNS)
def test_replayed_steps_end_where_repeated_ones_do(preset, device, tmp_path, monkeypatch):
    tape = Tape()
    if device == "cpu":  # take the path of a GPU, which never asks whether float32 would do
        monkeypatch.setattr(dispatch, "worth_compiling", lambda *_: False)
        monkeypatch.setattr(blockwise, "tiles", lambda z, p, *rest: tiles.tiles(z.double(), p.double(), *rest))
        monkeypatch.setattr(distances, "may_list_pairs", lambda _: False)
        monkeypatch.setattr(cuda_graph, "recorder_for", lambda _: tape)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    settings = {"device": device, "trainer": {"precision": "32-true"}}
    replayed = trained(tmp_path / "replayed", preset, **settings)
    monkeypatch.setattr(cuda_graph, "_WARM_UP", 100)
    repeated = trained(tmp_path / "repeated", preset, **settings)
    assert device == "cuda" or tape.replays >= 12
    tolerance = 0 if device == "cpu" else 0.02  # a GPU adds some gradients in any order
    torch.testing.assert_close(replayed["state_dict"], repeated["state_dict"], atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("preset", ["points", "images"])
def test_the_graphs_step_is_the_ordinary_one(preset, tmp_path, monkeypatch):
    ordinary = trained(tmp_path / "ordinary", preset, device="cpu", lr=1e-4)
    monkeypatch.setattr(cuda_graph, "recorder_for", lambda _: Tape())
    monkeypatch.setattr(cuda_graph, "_WARM_UP", 100)
    whole = trained(tmp_path / "whole", preset, device="cpu", lr=1e-4)
    torch.testing.assert_close(whole["state_dict"], ordinary["state_dict"], atol=5e-5, rtol=0)
    assert isinstance(whole["optimizer_states"][0]["param_groups"][0]["lr"], float)


def test_only_known_code_is_replayed():
    class Mine(Exact):
        pass

    assert cuda_graph.is_replayable([MLP(), Pixels()], [Exact(Gaussian())])
    assert not cuda_graph.is_replayable([MLP(), torch.nn.Identity()], [Exact(Gaussian())])
    assert not cuda_graph.is_replayable([MLP()], [Mine(Gaussian())])
    assert not cuda_graph.is_replayable([MLP()], [RandomFeatures(Gaussian())])


class Cauchy(RadialKernel):
    def profile(self, sq_dist):
        return 1 / (1 + sq_dist)


@pytest.mark.parametrize(
    "settings, replayed",
    [
        ({}, True),
        ({"cuda_graph": False}, False),
        ({"head": Exact(Gaussian() + Cauchy())}, False),
        ({"head": Exact(lambda x, y: (x @ y.T).tanh())}, False),
        ({"trainer": {"callbacks": [lightning.Callback()]}}, False),
        ({"head": Exact(Cauchy()), "trainer": {"callbacks": [lightning.Callback()]}, "cuda_graph": True}, True),
    ],
)
def test_a_run_with_a_users_code_is_replayed_only_on_request(settings, replayed, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(cuda_graph, "recorder_for", asked.append)
    trained(tmp_path, "points", device="cpu", **settings)
    assert bool(asked) == replayed


@pytest.mark.gpu
@pytest.mark.parametrize("waits, calls", [(False, 4), (True, 8)])
def test_a_step_that_makes_the_host_wait_is_run_and_not_recorded(waits, calls):
    device, called = torch.device("cuda"), []

    def double(x):
        called.append(x.sum().item() if waits else None)
        return 2 * x

    replayed = cuda_graph.Replayed(double, cuda_graph.Recorder(device), device)
    assert [replayed(torch.full((), i, device=device)).item() for i in range(8)] == list(range(0, 16, 2))
    assert len(called) == calls


@pytest.mark.gpu
@pytest.mark.parametrize("preset", RUNS)
def test_each_preset_is_recorded_in_a_timed_run_and_again_when_it_resumes(preset, tmp_path, monkeypatch):
    recordings, record = [], cuda_graph.Recorder.record
    monkeypatch.setattr(cuda_graph.Recorder, "record", lambda *given: recordings.append(1) or record(*given))
    data, own = RUNS[preset]
    options = dict(config=preset, out=tmp_path, allow_copies=True, progress=False, paired=0, device="cuda", **own)
    mmdgen.train(data, minutes=0.02, **options)
    before, done = len(recordings), torch.load(tmp_path / "last.ckpt")["global_step"]
    model = mmdgen.train(data, steps=done + 8, **options)
    assert len(recordings) == before + 1 > 1
    assert all(weight.isfinite().all() for weight in model.generator.parameters())
