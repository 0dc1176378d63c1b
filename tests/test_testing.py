import pytest
import torch
from support import reference as ref

from mmdgen.kernels import Gaussian, Kernel, RadialKernel
from mmdgen.testing import KernelCheckError, check_kernel


@pytest.mark.parametrize("name", ref.KERNELS)
def test_every_shipped_kernel_passes_the_check(name):
    state = torch.get_rng_state()
    check_kernel(ref.KERNELS[name][0](2.0))
    assert torch.equal(state, torch.get_rng_state())


class Lopsided(Kernel):
    def forward(self, x, y):
        return (x + 1) @ y.T


class Parabola(RadialKernel):
    def profile(self, sq_dist):
        return (1 - sq_dist).clamp_min(0)


class WrongSign(RadialKernel):
    def profile(self, sq_dist):
        return sq_dist.sqrt()


class HalfDetached(RadialKernel):
    def profile(self, sq_dist):
        return torch.exp(-sq_dist - sq_dist.detach())


class UnguardedNorm(Kernel):
    def forward(self, x, y):
        return -(x[:, None] - y).square().sum(-1).sqrt()


class Singular(RadialKernel):
    def profile(self, sq_dist):
        return sq_dist**-0.25


class NotANumber(RadialKernel):
    def profile(self, sq_dist):
        return (1 - sq_dist).sqrt()


class WrongSpectrum(Gaussian):
    def frequencies(self, count, dim):
        return 1.3 * torch.randn(count, dim)


@pytest.mark.parametrize(
    "kernel, failure",
    [
        (Lopsided(), "symmetry"),
        (Parabola(), "positive definiteness"),
        (Gaussian() + WrongSign(100.0), "positive definiteness"),
        (HalfDetached(), "gradients"),
        (UnguardedNorm(), "coincident points"),
        (Singular(), "coincident points"),
        (NotANumber(), "finite values"),
        (WrongSpectrum(0.01), "random features"),
    ],
)
def test_a_broken_kernel_fails_on_the_right_property(kernel, failure):
    with pytest.raises(KernelCheckError, match=f"^{failure}: "):
        check_kernel(kernel, dim=3)
