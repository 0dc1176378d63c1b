import pytest
import torch
from support import reference as ref

from mmdgen import InputError
from mmdgen.heads import FeatureMap, RandomFeatures, Sobolev
from mmdgen.kernels import Energy, Gaussian, Laplace


@pytest.mark.parametrize("name", ["gaussian", "imq", "rq", "matern32", "matern52"])
def test_random_features_approach_the_exact_witness(name, device):
    x, y = (sample + 1e4 for sample in ref.samples(3, 20, 25, device=device))
    few, many = (RandomFeatures(ref.KERNELS[name][0](0.7), count)(x, y) for count in (100, 100_000))
    expected = ref.gradient(name, 0.7, x, x, y)
    assert ref.error(many.grad(x), expected) < min(0.04, ref.error(few.grad(x), expected) / 4)
    assert ref.error(many(x), ref.witness(name, 0.7, x, x, y)) < 0.02


def test_features_are_redrawn_on_every_call():
    (x, y), head = ref.samples(3), RandomFeatures(Gaussian(), 16)
    assert not torch.allclose(head(x, y).grad(x), head(x, y).grad(x))


@pytest.mark.parametrize("kernel", [Laplace(), Energy(), Gaussian() + Laplace()])
def test_a_kernel_without_a_spectrum_is_told_what_to_add(kernel):
    with pytest.raises(InputError, match=r"Add a method frequencies\(count, dim\)"):
        RandomFeatures(kernel)


class Coordinates(FeatureMap):
    def draw(self, count, like):
        return torch.eye(like.shape[-1]).to(like)

    def forward(self, z, drawn):
        return z @ drawn


def test_any_feature_map_works():
    x, y = ref.samples(4, dtype=torch.float64)
    gap = (x.mean(0) - y.mean(0)).expand_as(x)
    torch.testing.assert_close(RandomFeatures(Coordinates())(x, y).grad(x), gap / 4)
    torch.testing.assert_close(Sobolev(Coordinates(), ridge=0.5)(x, y).grad(x), gap / (1 + 4 * 0.5))
