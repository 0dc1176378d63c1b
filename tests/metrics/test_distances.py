import numpy as np
import pytest
import scipy.linalg
import torch
from support import reference as ref
from support.mps import on_mps

from mmdgen.metrics import distances

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("n, m", [(300, 400), (4, 400), (5, 3)])
def test_frechet_distance_matches_the_formula(n, m):
    a, b = torch.randn(n, 5), 2 * torch.randn(m, 5) + 1
    p, q = np.cov(a.T), np.cov(b.T)
    expected = (
        (a.mean(0) - b.mean(0)).square().sum() + np.trace(p + q) - 2 * np.sqrt(scipy.linalg.eigvals(p @ q)).real.sum()
    )
    assert distances.frechet_distance(a, b) == pytest.approx(expected.item(), rel=1e-5)


def test_kid_matches_the_formula_on_few_samples_and_leaves_the_global_generator_alone():
    a, b = torch.randn(2, 50, 5, dtype=torch.float64) + torch.tensor([0, 1])[:, None, None]
    aa, bb, ab = ((x @ y.T / 5 + 1) ** 3 for x, y in [(a, a), (b, b), (a, b)])
    expected = (aa.sum() - aa.trace() + bb.sum() - bb.trace()) / (50 * 49) - 2 * ab.mean()
    state = torch.get_rng_state()
    assert distances.kernel_distance(a, b) == pytest.approx(expected.item())
    assert torch.equal(state, torch.get_rng_state())


def test_a_dropped_mode_costs_recall_and_not_precision():
    real, fake = torch.cat([torch.randn(300, 2), torch.randn(300, 2) + 50]), torch.randn(600, 2)
    precision, recall = distances.precision_recall(fake, real)
    assert precision > 0.9
    assert recall == pytest.approx(0.49, abs=0.03)


def test_sliced_wasserstein_of_a_shift():
    x = torch.randn(500, 2)
    assert distances.sliced_wasserstein(x + torch.tensor([3.0, 4.0]), x.repeat(2, 1)) == pytest.approx(
        5 / 2**0.5, rel=0.05
    )


@pytest.mark.parametrize("score", ["frechet_distance", "kernel_distance", "precision_recall", "sliced_wasserstein"])
def test_scores_on_mps(score):
    x, y = ref.samples(6)
    assert getattr(distances, score)(on_mps(x), on_mps(y)) == getattr(distances, score)(x, y)
