import pytest
import torch
from scipy import stats

from mmdgen.nets import MixtureNet


def bent(columns, **options):
    torch.manual_seed(0)
    net = MixtureNet(columns, 1, branches=3, **options).requires_grad_(False)
    net.out.weight.normal_(0, 0.05)
    return net


def draw(net, count):
    latents = torch.randn(count, net.latent_dim)
    latents[:, 0] = 0.4
    return net(latents)


def test_the_density_sums_to_one_and_is_that_of_the_samples_and_of_the_weighted_particles():
    net = bent(2, members=2)
    grid = torch.cartesian_prod(*[torch.linspace(-15, 15, 201)] * 2)
    x, _, weights, log_density = net.problems(grid, torch.full((len(grid), 1), 0.4), None)
    mass, samples = log_density.exp().mean(0) * 0.15**2, draw(net, 40_000)
    assert mass.sum().item() == pytest.approx(1, abs=0.01)
    expected = grid.T.cov(aweights=mass), mass @ grid
    torch.testing.assert_close((samples.T.cov(), samples.mean(0)), expected, atol=0.07, rtol=0.05)
    torch.testing.assert_close(x.reshape(-1, 2).T.cov(aweights=weights.flatten()), expected[0], atol=0.07, rtol=0.05)


def test_later_columns_are_trained_as_they_are_sampled():
    """A sample of the network ranks uniformly among the particles that it makes, given the sample's earlier columns."""
    net = bent(5, members=1)
    x, y, weights, _ = net.problems(draw(net, 4000), torch.full((4000, 1), 0.4), None)
    below = ((x[..., 0] < y[..., 0]) * weights).sum(-1) / 2
    assert below.mean(1).tolist() == pytest.approx([0.5] * 3, abs=0.02)


def test_it_starts_as_the_linear_regression_with_correlated_residuals():
    torch.manual_seed(0)
    net, c, noise = MixtureNet(3, 1).requires_grad_(False), torch.randn(5000, 1), torch.randn(5000, 3)
    net.fit_pairs(c * torch.tensor([1.0, -2, 0]) + 0.5 * noise.cumsum(1), c, None)
    samples = draw(net, 5000)
    assert samples.mean(0).tolist() == pytest.approx([0.4, -0.8, 0], abs=0.1)
    assert samples.T.corrcoef()[0].tolist() == pytest.approx([1, 0.5**0.5, 3**-0.5], abs=0.05)
    assert stats.normaltest(samples[:, 0]).pvalue > 1e-3
