import numpy as np
import pytest
import reference as ref
import torch
from scipy.special import logsumexp, softmax

from mmdgen import InputError, NoisyFlow, mmd2
from mmdgen.heads import Exact, FeatureMap, Nystrom, RandomFeatures, Sinkhorn, Sobolev
from mmdgen.kernels import Energy, Gaussian, Laplace

HEADS = {
    "features": lambda: RandomFeatures(Gaussian([0.5, 2.0]), 128),
    "nystrom": lambda: Nystrom(Laplace([0.5, 2.0]), 40),
    "sinkhorn": lambda: Sinkhorn(0.2),
    "sobolev": lambda: Sobolev(Gaussian(1.0), 32, ridge=1.0),
}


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


@pytest.mark.parametrize("name", ["laplace", "energy", "gaussian"])
def test_nystrom_with_every_point_is_exact(name, device):
    x, y = ref.samples(6, device=device)
    witness = Nystrom(ref.KERNELS[name][0](0.5), num_landmarks=1000, ridge=1e-9)(x, y)
    assert ref.error(witness.grad(x + 0.1), ref.gradient(name, 0.5, x + 0.1, x, y)) < 1e-3


def test_sinkhorn_gives_the_difference_of_barycentres(device):
    x, y = ref.samples(5, device=device)

    def barycentres(a, b):
        logits = -((a[:, None] - b) ** 2).sum(-1) / 0.3
        for _ in range(500):
            logits -= logsumexp(logits, axis=1, keepdims=True)
            logits -= logsumexp(logits, axis=0, keepdims=True)
        return softmax(logits, axis=1) @ b

    expected = barycentres(ref.array(x), ref.array(x)) - barycentres(ref.array(x), ref.array(y))
    assert ref.error(Sinkhorn(0.3, iterations=60)(x, y).grad_at_particles(), expected) < 1e-4
    means = np.broadcast_to(ref.array(x.mean(0) - y.mean(0)), x.shape)
    assert ref.error(Sinkhorn(1e4)(x, y).grad(x), means) < 1e-3


@pytest.mark.parametrize("name", HEADS)
def test_grad_is_the_slope_of_the_witness(name):
    x, y = ref.samples(6, batch=(2,), dtype=torch.float64)
    witness, z, direction = HEADS[name]()(x, y), x + 0.1, torch.randn_like(x)
    slopes = (witness(z + 1e-6 * direction) - witness(z - 1e-6 * direction)) / 2e-6
    assert ref.error((witness.grad(z) * direction).sum(-1), slopes) < 1e-6


@pytest.mark.parametrize("name", HEADS)
def test_autocast_and_batching_change_nothing(name, device):
    x, y = ref.samples(6, batch=(2,), device=device)
    torch.manual_seed(1)
    with torch.autocast(device, dtype=torch.bfloat16):
        batched = HEADS[name]()(x, y).grad_at_particles()
    torch.manual_seed(1)
    assert ref.error(batched[1], HEADS[name]()(x[1], y[1]).grad_at_particles()) < 1e-4


@pytest.mark.parametrize("head", [*HEADS.values(), lambda: Exact(Gaussian())])
def test_every_head_moves_particles_to_the_data(head):
    x, y = ref.samples(2)
    moved = NoisyFlow(head(), step_size=0.2, noise=0.01).run(x - 1, y, steps=150)
    assert mmd2(moved, y, Gaussian()) < mmd2(x - 1, y, Gaussian()) / 30
