import pytest
import reference as ref
import torch

from mmdgen import InputError
from mmdgen.kernels import Gaussian, Kernel, Laplace, Matern, RadialKernel, median_bandwidth
from mmdgen.testing import KernelCheckError, check_kernel


@pytest.mark.parametrize("name", ref.KERNELS)
def test_values_match_the_formula(name):
    x, y = ref.samples(3, dtype=torch.float64)
    assert ref.error(ref.KERNELS[name][0](0.7)(x, y), ref.matrix(name, 0.7, x, y)) < 1e-12


def test_sums_multiples_and_lists_of_bandwidths():
    x, y = ref.samples(3, dtype=torch.float64)
    kernel = sum([2 * (Gaussian(0.5) + Laplace([1.0, 2.0]) * 0.25)])
    laplace = ref.matrix("laplace", 1.0, x, y) + ref.matrix("laplace", 2.0, x, y)
    assert ref.error(kernel(x, y), 2 * ref.matrix("gaussian", 0.5, x, y) + 0.5 * laplace) < 1e-12


@pytest.mark.parametrize(
    "build",
    [
        lambda: Gaussian(0),
        lambda: Gaussian([]),
        lambda: Gaussian([1, float("nan")]),
        lambda: -1 * Gaussian(),
        lambda: Matern(nu=2),
    ],
)
def test_impossible_parameters_are_refused(build):
    with pytest.raises(InputError):
        build()


def test_median_bandwidth_when_most_points_coincide():
    points = torch.cat([torch.zeros(90, 2), torch.tensor([[3.0, 4.0]] * 10)])
    assert median_bandwidth(points) == 5.0
    with pytest.raises(InputError, match="all coincide"):
        median_bandwidth(torch.ones(10, 2))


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
