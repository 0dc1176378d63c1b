"""Devices and processes that this machine need not have, by stand-ins that refuse what they would refuse."""

import copy
import os
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import commands
import numpy as np
import pytest
import reference as ref
import torch
import yaml
from torch import Tensor
from torch.nn import functional

import mmdgen
from mmdgen import devices, heads
from mmdgen.data import ArrayDataModule
from mmdgen.kernels import Gaussian
from mmdgen.metrics import reports, scores
from mmdgen.nets import MLP, Pixels, Timm
from mmdgen.run.assembly import assemble
from mmdgen.run.plan import make_plan
from mmdgen.sums import dispatch, many_calls
from mmdgen.sums.cpu import native
from mmdgen.training.optimiser import Optimiser

pytestmark = pytest.mark.usefixtures("workdir")


class OnMps(Tensor):
    """A tensor that behaves as on an Apple GPU, and so does whatever is computed from it, until `cpu` is called."""

    is_mps, is_cpu = True, False

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is Tensor.cpu:
            with torch._C.DisableTorchFunctionSubclass():
                return args[0].as_subclass(Tensor)
        if function is Tensor.to and args[0].dtype == torch.float64:
            raise TypeError("MPS cannot take a float64 tensor")
        if function is functional.adaptive_avg_pool2d and (np.array(args[0].shape[2:]) % args[1]).any():
            raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes.")
        result = super().__torch_function__(function, types, args, kwargs)
        if function.__name__ == "numpy" or (isinstance(result, Tensor) and result.dtype == torch.float64):
            raise TypeError(f"MPS cannot do {function.__name__} here")
        return result

    @property
    def dtype(self):
        with torch._C.DisableTorchFunctionSubclass():
            return self.as_subclass(Tensor).dtype


def on_mps(tensor):
    return tensor.as_subclass(OnMps)


@pytest.mark.parametrize("size", [(6, 6), (22, 37)])
def test_encoders_pool_any_size_on_mps_as_torch_does_elsewhere(size, hub):
    images = torch.rand(2, 3, *size, requires_grad=True)
    pooled, expected = (
        Pixels(4)(on_mps(images)).cpu(),
        functional.adaptive_avg_pool2d(images, 4).movedim(1, -1).flatten(1),
    )
    torch.testing.assert_close(pooled, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), images) for each in (pooled, expected)))
    encoder = Timm("convnext_atto.d2_in1k", "auto", stages=[2], groups=["cells"], grid=4)
    assert encoder(on_mps(images))[0].shape == (2, 16, 160)


@pytest.mark.parametrize(
    "head",
    [
        heads.Exact(Gaussian()),
        heads.Whitened(32),
        heads.Nystrom(Gaussian(), 20),
        heads.Sobolev(Gaussian(), 8, ridge=0.1),
    ],
    ids=lambda head: type(head).__name__,
)
def test_heads_on_mps(head):
    (x, y), found = ref.samples(3), []
    for place in (on_mps, Tensor.cpu):
        torch.manual_seed(0)
        found.append(mmdgen.NoisyFlow(copy.deepcopy(head)).step(place(x), place(y)).cpu())
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("score", ["frechet_distance", "kernel_distance", "precision_recall", "sliced_wasserstein"])
def test_scores_on_mps(score):
    x, y = ref.samples(6)
    assert getattr(scores, score)(on_mps(x), on_mps(y)) == getattr(scores, score)(x, y)


def test_reports_and_eval_of_points_on_mps(monkeypatch):
    sample = mmdgen.nets.Model.sample
    monkeypatch.setattr(mmdgen.nets.Model, "sample", lambda *args, **options: on_mps(sample(*args, **options)))
    points = np.random.default_rng(0).standard_normal((400, 3)).astype(np.float32)
    model = mmdgen.train(points, steps=1, progress=False)
    assert reports.score_points(model, ArrayDataModule(points))["generated"]["worst_column"] < 0.4


def test_a_step_that_is_not_finite_is_skipped_on_mps_whose_adam_would_take_it():
    network, policy = MLP(), Optimiser(0.1, 0.9, None, 1, 0.0)
    optimizer, before = torch.optim.SGD(network.parameters(), 0.1), network.out.weight.clone()  # it has no found_inf
    for parameter in network.parameters():
        parameter.grad = on_mps(torch.full_like(parameter, torch.nan))
    policy.clip_or_skip(optimizer, None)
    optimizer.step()
    assert torch.equal(network.out.weight, before)
    assert policy.skipped == 1


@pytest.fixture
def gpus(monkeypatch):
    """Four GPUs of 8 GB. Its list gets the name of each that is tried."""
    tried = []
    monkeypatch.setattr(devices, "_fault", tried.append)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8e9))
    return tried


@pytest.mark.parametrize(
    "variable, rank, given, expected",
    [("LOCAL_RANK", 2, 4, "cuda:2"), ("SLURM_LOCALID", 3, 4, "cuda:3"), ("LOCAL_RANK", 0, [2, 3], "cuda:2")],
)
def test_a_rank_tries_only_its_own_gpu(variable, rank, given, expected, gpus, monkeypatch):
    monkeypatch.setenv(variable, str(rank))
    assert make_plan({"trainer": {"devices": given}}).device == torch.device("cuda")
    assert gpus == [expected]


def test_the_presets_batch_and_the_cache_fit_a_small_gpu_and_the_users_batch_stands(gpus, hub, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(4, 128, 128, 3), dtype=np.uint8)

    def batches(**settings):
        data, module, _ = assemble(plan := make_plan({"data": images, **settings}))
        assert plan.settings.plain["batch_size"] == module.batch_size
        return module.batch_size, data.batch_size

    assert batches() == (128, 512)
    assert batches(real_batch_size=1024) == (128, 1024)
    assert batches(batch_size=256) == (256, 1024)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=24e9))
    assert batches() == (256, 1024)


def test_the_cache_leaves_a_step_its_memory():
    from mmdgen.training.memory import cache_budget

    assert [cache_budget(free, step=6e9) for free in (80e9, 10e9, 7e9)] == [40e9, 2e9, 0]


def test_a_run_resumes_with_a_smaller_batch():
    assert commands.train("--steps", 1) == 0
    assert commands.train("--steps", 2, "--batch_size", 16, "--real_batch_size", 16) == 0
    assert yaml.safe_load(Path("runs/ring/config.yaml").read_text())["batch_size"] == 16


def test_compiled_code_is_loaded_by_the_engine_that_numba_uses(monkeypatch):
    from llvmlite import binding

    monkeypatch.setattr(binding, "create_lljit_compiler", lambda *_, **__: pytest.fail("OrcJIT is unsafe on Arm"))
    monkeypatch.setattr(native, "_loaded", {})
    native.check()
    assert len(native._loaded) == 1


def test_fourier_features_that_cannot_be_compiled_take_the_tiled_path(monkeypatch):
    def fail(name, options):
        raise RuntimeError("no waves today")

    assert dispatch._compiler_works()
    (x, y), head = ref.samples(3, 300, 300), heads.RandomFeatures(Gaussian(), 64)
    torch.manual_seed(1)
    expected = head(x, y).grad_at_particles()
    monkeypatch.setattr(native, "_loaded", {})
    monkeypatch.setattr(native, "_object_code", fail)
    torch.manual_seed(1)
    with many_calls(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert torch.equal(head(x, y).grad_at_particles(), expected)
    assert ["no waves today" in str(each.message) for each in said] == [True]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_while_another_thread_compiles_and_code_for_another_processor(tmp_path):
    script = """
import multiprocessing, os, sys, threading, time
from mmdgen.sums.cpu import native

def succeeds(task):
    child = multiprocessing.get_context("fork").Process(target=task, daemon=True)
    child.start()
    child.join(60)
    return child.exitcode == 0

def for_any_processor():
    os.environ["NUMBA_CPU_NAME"] = "generic"
    native.check()

print(succeeds(for_any_processor))
threading.Thread(target=native.check).start()
while "llvmlite" not in sys.modules:
    time.sleep(0.001)
print(succeeds(native.check), len(list(native.folder().iterdir())))
"""
    environment = os.environ | {native.FOLDER_VARIABLE: str(tmp_path / "compiled")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True", "2"], done.stderr
