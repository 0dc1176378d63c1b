import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import timm
import torch
from support import norm_cases

from mmdgen.images.convolutions import average_down
from mmdgen.images.halved import halved
from mmdgen.images.pixel_norm import pixel_norm


def test_the_plain_form_matches_the_reference():
    x, (weight, bias, gain), noise = torch.randn(2, 3, 4, 5), torch.randn(3, 5), torch.randn(2, 12)
    expected = norm_cases.reference(x.double(), weight, bias, noise, gain, 0.2)
    assert torch.allclose(pixel_norm(x, (weight, bias), (noise, gain), 0.2).double(), expected, atol=1e-5)


def test_the_fused_form_under_the_interpreter():
    pytest.importorskip("triton")
    command, tests = [sys.executable, "-m", norm_cases.__name__], Path(norm_cases.__file__).parents[1]
    done = subprocess.run(
        command, cwd=tests, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert done.stdout.strip() == "done", done.stderr


@pytest.mark.gpu
def test_the_fused_form_on_a_gpu():
    norm_cases.check("cuda")


@pytest.mark.parametrize(
    "name, options", [("test_convnext", {}), ("test_vit", {"img_size": 32}), ("test_resnet", {"zero_init_last": False})]
)
def test_a_halved_network_gives_the_same_features_and_gradients(name, options, device):
    network = timm.create_model(name, num_classes=0, **options).requires_grad_(False).eval().to(device)
    before = {key: value.clone() for key, value in network.state_dict().items()}
    images = torch.randn(4, 3, 32, 32, device=device, requires_grad=True)
    expected = network.forward_features(images)
    with torch.autocast(device, torch.bfloat16):
        found = halved(network).forward_features(images)
    pull = torch.randn_like(expected)
    slopes = [torch.autograd.grad((each * pull).sum(), images)[0] for each in (found, expected)]
    assert (found - expected).norm() < 0.03 * expected.norm()
    assert (slopes[0] - slopes[1]).norm() < 0.3 * slopes[1].norm()  # rounding switches some of a ResNet's ReLUs
    assert all(torch.equal(value, before[key]) for key, value in network.state_dict().items())


@pytest.mark.parametrize("program, absent", [("forward", ["noise", "gain"]), ("backward", ["weight", "bias"])])
def test_the_programs_compile_for_hopper(program, absent, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from mmdgen.images import norm_programs

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    function, known = getattr(norm_programs, program), dict.fromkeys(absent) | {"CHANNELS": 48, "WIDTH": 64, "ROWS": 64}
    types = dict.fromkeys(["x", "out", "by_out", "by_x"], "*bf16") | {"count": "i32", "eps": "fp32", "slope": "fp32"}
    signature = {name: "constexpr" if name in known else types.get(name, "*fp32") for name in function.arg_names}
    compiled = triton.compile(triton.compiler.ASTSource(function, signature, known), GPUTarget("cuda", 90, 32))
    assert ".target sm_90" in compiled.asm["ptx"]


def test_a_gpus_form_of_pooling_gives_the_same_averages():
    maps = torch.randn(2, 3, 8, 12)
    expected = torch.nn.functional.avg_pool2d(maps, (4, 3))
    with mock.patch.object(torch.Tensor, "is_cuda", True, create=True):
        found = average_down(maps, 2, 4)
    torch.testing.assert_close(found, expected)
