import os
import subprocess
import sys
import warnings

import fused_cases
import pytest
import reference as ref
import torch

from mmdgen.kernels import Gaussian, Laplace, Matern
from mmdgen.sums import dispatch, fused, kernel_gradient, tiled
from mmdgen.sums.formula import trace

triton = pytest.importorskip("triton")


def source_of(kernel):
    return fused.slope_source(trace(kernel, torch.float32, slope=True), 1e-22)


def test_under_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1"}  # Triton reads this when it is imported
    done = subprocess.run([sys.executable, fused_cases.__file__], env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "4 checks done", done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("check", fused_cases.CHECKS)
def test_on_a_gpu(check):
    check("cuda")


@pytest.mark.parametrize(
    "program, dim", [("by_differences", 2), ("by_differences", 64), ("by_products", 64), ("by_products", 384)]
)
def test_compiles_for_hopper(program, dim, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from mmdgen.sums import triton_kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    function, (source, constants) = getattr(triton_kernels, program), source_of(Matern() + Laplace())
    tiling = (fused.product_tiling if program == "by_products" else fused.difference_tiling)(dim)
    known = tiling | {"SLOPE": triton_kernels.compile_slope(source), "SKIP_OWN": True, "REDO": dim > 8}
    known = {k: v for k, v in (known | {"DIM": dim, "NEAR": 0.01}).items() if k in function.arg_names}
    types = dict.fromkeys(["queries", "count", "span", "z_padded", "p_padded"], "i32")
    types |= dict.fromkeys(["z_high", "z_low", "p_high", "p_low"], "*fp16") | dict.fromkeys(known, "constexpr")
    types |= {"near": "*i8", "constants": ("fp32",) * len(constants)}
    signature = {name: types.get(name, "*fp32") for name in function.arg_names}
    options = {key: value for key, value in tiling.items() if key.startswith("num_")}
    compiled = triton.compile(triton.compiler.ASTSource(function, signature, known), GPUTarget("cuda", 90, 32), options)
    assert compiled.metadata.shared < 99 * 1024  # what the smallest supported GPUs have
    assert ".target sm_90" in compiled.asm["ptx"]
    assert ("wgmma" in compiled.asm["ptx"]) == (program == "by_products")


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
        (lambda *job, **options: 1.001 * tiled.gradients(*job, **options), "relative error is 1.0e-03"),
        (lambda *job, **options: torch.nan * tiled.gradients(*job, **options), "relative error is nan"),
    ],
)
def test_a_fused_path_that_fails_or_differs_steps_aside_with_one_message(program, reason, monkeypatch, request):
    monkeypatch.setattr(fused, "wins", lambda *_: True)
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


def test_it_is_chosen_only_on_a_gpu_in_float32(device):
    z = torch.zeros(1, 4, 64, device=device)
    assert fused.wins([Gaussian()], z) == (device == "cuda")
    assert not fused.wins([Gaussian()], z.double())
