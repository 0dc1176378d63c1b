import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from support import fused_cases
from support import reference as ref

from mmdgen.kernels import Laplace, Matern
from mmdgen.sums import dispatch, kernel_gradient
from mmdgen.sums.gpu import fused
from mmdgen.sums.tiled import blockwise

triton = pytest.importorskip("triton")


def source_of(kernel):
    return fused.traced([kernel])[0]


def test_under_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1"}  # Triton reads this when it is imported
    command, tests = [sys.executable, "-m", fused_cases.__name__], Path(fused_cases.__file__).parents[1]
    done = subprocess.run(command, cwd=tests, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "7 checks done", done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("check", fused_cases.CHECKS)
def test_on_a_gpu(check):
    check("cuda")


@pytest.mark.parametrize(
    "program, dim, capability",
    [
        ("by_differences", 2, 90),
        ("by_differences", 2352, 75),
        ("at_once", 384, 90),
        ("by_products", 64, 90),
        ("by_products", 2048, 90),
        ("inner_products", 2048, 90),
    ],
)
def test_compiles_for_hopper_and_turing(program, dim, capability, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from mmdgen.sums.gpu import triton_kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    function, (source, constants) = getattr(triton_kernels, program), source_of(Matern() + Laplace())
    tilings = {"by_differences": fused.difference_tiling(dim), "at_once": fused.AT_ONCE}
    tiling = tilings.get(program, fused.product_tiling(dim))
    known = tiling | {"FORMULA": triton_kernels.compile_formula(source), "SKIP_OWN": True, "REDO": dim > 8}
    known |= {"VALUES": dim == 2, "SIDE": fused.SQUARE} | ({"near": None} if dim == 2 else {})
    known |= {"stored": None} if dim == 64 else {}
    known = {k: v for k, v in (known | {"DIM": dim, "NEAR": 0.01}).items() if k in function.arg_names}
    types = dict.fromkeys(["first", "queries", "count", "span", "z_padded", "p_padded"], "i32")
    types |= dict.fromkeys(["z_high", "z_low", "p_high", "p_low"], "*fp16") | {"near": "*i8"}
    types |= dict.fromkeys(known, "constexpr") | {"constants": ("fp32",) * len(constants)}
    signature = {name: types.get(name, "*fp32") for name in function.arg_names}
    options = {key: value for key, value in tiling.items() if key.startswith("num_")}
    target = GPUTarget("cuda", capability, 32)
    compiled = triton.compile(triton.compiler.ASTSource(function, signature, known), target, options)
    assert compiled.metadata.shared < 99 * 1024  # what the smallest supported GPUs have
    assert f".target sm_{capability}" in compiled.asm["ptx"]
    assert ("mma" in compiled.asm["ptx"]) == (program != "by_differences")


def test_a_new_bandwidth_compiles_nothing():
    (first, constants), (second, others) = source_of(Laplace(0.3)), source_of(Laplace(7.0))
    assert first == second
    assert constants != others


def no_compiler(*job, **options):
    raise RuntimeError("Failed to find C compiler.\nPlease specify one.")


@pytest.mark.parametrize(
    "program, reason",
    [
        (no_compiler, "Failed to find C compiler. Please"),
        (lambda _, *job: 1.001 * blockwise.gradients(*job), "relative error is 1.0e-03"),
        (lambda _, *job: torch.nan * blockwise.gradients(*job), "relative error is nan"),
    ],
)
def test_a_fused_path_that_fails_or_differs_steps_aside_with_one_message(program, reason, monkeypatch, request):
    monkeypatch.setattr(fused, "program_for", lambda *_: "by_differences")
    monkeypatch.setattr(fused, "traced", lambda kernels, _: kernels)
    monkeypatch.setattr(fused, "values", blockwise.values)
    monkeypatch.setattr(fused, "gradients", program)
    request.addfinalizer(dispatch._fused_works.cache_clear)
    dispatch._fused_works.cache_clear()
    (z, points), state = ref.samples(3), torch.get_rng_state()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = [kernel_gradient(Laplace(), z, points, torch.ones(len(points))) for _ in range(2)]
    assert len(said) == 1
    assert reason in str(said[0].message)
    assert torch.equal(state, torch.get_rng_state())
    for gradient in found:
        assert ref.error(gradient, ref.pair_gradients("laplace", 1.0, z, points).sum(1)) < 1e-5


class OnAGpu:
    """The little that the choice reads of a tensor."""

    is_cuda, device = True, torch.device("cuda")

    def __init__(self, *shape, dtype=torch.float32):
        self.shape, self.dtype, self.numel = shape, dtype, torch.Size(shape).numel


@pytest.mark.parametrize(
    "capability, count, dim, gradients, values",
    [
        ((9, 0), 96, 2352, "at_once", "by_differences"),  # a problem of the images-gpu preset
        ((7, 5), 96, 2352, "by_differences", "by_differences"),
        ((9, 0), 512, 64, "at_once", "by_differences"),
        ((9, 0), 4096, 2, "by_differences", "by_differences"),
        ((9, 0), 4096, 2048, "by_products", None),
        ((7, 5), 4096, 64, None, None),
        ((9, 0), 96, 12288, None, None),
        ((6, 1), 96, 2, None, None),
    ],
)
def test_where_it_is_chosen(capability, count, dim, gradients, values, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    for name in ("has_triton", "has_products"):
        monkeypatch.setattr(fused, name, getattr(fused, name).__wrapped__)  # without its cache
    z = OnAGpu(16, count, dim)
    assert [fused.program_for(z, z, gradient) for gradient in (True, False)] == [gradients, values]
    for other in OnAGpu(16, count, dim, dtype=torch.float64), torch.empty(1, count, dim):
        assert not fused.program_for(other, other)
