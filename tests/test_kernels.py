import numpy as np
import pytest
import torch
from support import reference as ref

from mmdgen import InputError, mmd2
from mmdgen.heads import Exact, Nystrom, RandomFeatures
from mmdgen.kernels import (
    Anisotropic,
    Gaussian,
    Laplace,
    Matern,
    Product,
    is_radial,
    median_bandwidth,
)
from mmdgen.testing import check_kernel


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
        lambda: Gaussian(np.ones((2, 2))),
        lambda: Gaussian([torch.ones((), requires_grad=True)]),
        lambda: Product([]),
        lambda: Anisotropic(Gaussian(), 1.0),
        lambda: Anisotropic(Gaussian(), [1.0, 0.0]),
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


@pytest.mark.parametrize(
    "given, plain",
    [(np.array([0.5, 1, 2]), [0.5, 1.0, 2.0]), (np.float32(0.5), 0.5), (np.array(2), 2.0), ((1, 2), [1.0, 2.0])],
)
def test_numpy_bandwidths_are_plain_numbers(given, plain):
    (x, y), kernel = ref.samples(3, n=3, m=3), np.float32(2) * Gaussian(given)
    assert repr(Gaussian(given)) == repr(Gaussian(plain))
    assert ref.error(kernel(x, y), 2 * sum(ref.matrix("gaussian", h, x, y) for h in np.ravel(plain))) < 1e-6


def product_matrix(x, y):
    laplace = ref.matrix("laplace", 1.0, x, y) + ref.matrix("laplace", 2.0, x, y)
    return laplace * (3 * ref.matrix("gaussian", 0.5, x, y))


def anisotropic_matrix(x, y):
    x, y = (ref.array(sample) / [0.5, 1.0, 4.0] for sample in (x, y))
    return ref.matrix("matern32", 1.0, x, y) + ref.matrix("matern32", 2.0, x, y)


COMPOSITES = {
    "product": (Laplace([1.0, 2.0]) * (3 * Gaussian(0.5)), product_matrix),
    "anisotropic": (Anisotropic(Matern([1.0, 2.0]), np.array([0.5, 1.0, 4.0])), anisotropic_matrix),
    "both": (
        Anisotropic(Matern([1.0, 2.0]), [0.5, 1.0, 4.0]) * Gaussian() + Laplace(),
        lambda x, y: anisotropic_matrix(x, y) * ref.matrix("gaussian", 1.0, x, y) + ref.matrix("laplace", 1.0, x, y),
    ),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_products_and_a_bandwidth_for_each_dimension(name, device):
    (kernel, matrix), (x, y) = COMPOSITES[name], ref.samples(3, device=device, dtype=torch.float64)

    def witness(z):
        return matrix(z, x).mean(1) - matrix(z, y).mean(1)

    offset = 0.1 * torch.randn_like(x)
    z = ref.array(x + offset)
    slopes = np.stack([(witness(z + step) - witness(z - step)) / 2e-6 for step in 1e-6 * np.eye(3)], axis=1)
    assert ref.error(kernel(x, y), matrix(x, y)) < 1e-12
    assert ref.error(sum(weight * term(x, y) for weight, term in kernel.terms()), matrix(x, y)) < 1e-12
    assert mmd2(x, y, kernel).item() == pytest.approx(witness(x).mean() - witness(y).mean(), rel=1e-9)
    assert ref.error(Exact(kernel)(x, y).grad_at_particles(offset), slopes) < 1e-7
    check_kernel(kernel, dim=3)


def test_a_product_of_gaussians_is_a_gaussian_in_every_head():
    x, y = ref.samples(3, dtype=torch.float64)
    kernel = Gaussian(0.6) * Anisotropic(Gaussian(), [0.8] * 3)  # 1 / 0.6² + 1 / 0.8² = 1 / 0.48²
    expected = ref.gradient("gaussian", 0.48, x, x, y)
    assert is_radial(Gaussian(0.6) * Gaussian(0.8))
    assert ref.error(RandomFeatures(kernel, 20_000)(x, y).grad(x), expected) < 0.06
    assert ref.error(Nystrom(kernel, 1000, ridge=1e-10)(x, y).grad(x), expected) < 1e-3


def test_balancing_acts_on_each_bandwidth_inside_an_anisotropic_kernel():
    (x, y), scales = ref.samples(2, dtype=torch.float64), np.array([0.5, 2.0])
    a, b = ref.array(x) / scales, ref.array(y) / scales
    forces = [ref.gradient("laplace", h, a, a, b) / scales for h in (0.2, 1.0)]
    actual = Exact(Anisotropic(Laplace([0.2, 1.0]), scales), balance=True)(x, y).grad_at_particles()
    assert ref.error(actual, sum(force / np.sqrt((force**2).sum(1).mean()) for force in forces)) < 1e-10


def test_bandwidths_must_match_the_dimension():
    check_kernel(Anisotropic(Gaussian(), [0.01, 100.0]))
    with pytest.raises(InputError, match="has 2 bandwidths, but the points have 3 dimensions"):
        mmd2(*ref.samples(3), Anisotropic(Gaussian(), [1.0, 2.0]))
