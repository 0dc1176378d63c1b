import pytest
import torch
from support import reference as ref
from support.profiles import TRACEABLE, Custom

from mmdgen.heads import Exact
from mmdgen.kernels import Gaussian, RationalQuadratic
from mmdgen.sums.formula import trace


@pytest.mark.parametrize("name", TRACEABLE)
def test_traced_value_and_slope_match_autograd(name):
    s = torch.linspace(0.01, 3, 50, dtype=torch.float64, requires_grad=True)
    value = TRACEABLE[name](s / 0.8**2)
    for slope, expected in [(False, value), (True, torch.autograd.grad(value.sum(), s)[0])]:
        formula, tile = trace(Custom(TRACEABLE[name]), s.dtype, slope), s.detach().clone()
        torch.testing.assert_close(formula.factor * formula(tile), expected)
        assert torch.equal(tile, s)


@pytest.mark.parametrize(
    "profile",
    [
        lambda s: torch.special.i0e(s),
        lambda s: torch.exp(-s) if s.max() > 0 else s,
        lambda s: torch.where(s == 0, 1.0, torch.sinc(s.sqrt())),
        lambda s: torch.exp(-s[..., None] * torch.tensor([1.0, 2.0], device=s.device)).sum(-1),
    ],
)
def test_a_profile_that_cannot_be_traced_goes_through_autograd(profile, device):
    assert trace(Custom(profile), torch.float32, slope=True) is None
    x, y = ref.samples(6, device=device)
    z = (x + 0.1).double().requires_grad_()
    f = [profile((z[:, None] - p).square().sum(-1) / 0.8**2).mean(1) for p in (x, y)]
    with torch.inference_mode():
        actual = Exact(Custom(profile))(x, y).grad(x + 0.1)
    assert ref.error(actual, torch.autograd.grad((f[0] - f[1]).sum(), z)[0]) < 1e-5


def test_changing_a_kernel_after_use_takes_effect(device):
    (x, y), kernel = ref.samples(20, device=device), RationalQuadratic(1.0, alpha=5.0)
    Exact(kernel)(x, y).grad(x)
    kernel.bandwidth, kernel.alpha = 0.3, 2.0
    assert ref.error(Exact(kernel)(x, y).grad(x), ref.gradient("rq", 0.3, x, x, y)) < 1e-5


def test_narrow_bandwidths_make_no_denormals():
    slopes = trace(Gaussian(0.01), torch.float32, slope=True)(torch.linspace(0, 0.1, 1000))
    assert slopes.min() >= torch.finfo(torch.float32).tiny
