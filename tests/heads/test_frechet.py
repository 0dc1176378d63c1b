import numpy as np
import pytest
import scipy.linalg
import torch

from mmdgen import NoisyFlow
from mmdgen.errors import InputError
from mmdgen.heads import Frechet


def frechet_gradient(x, y):
    """Each point's displacement from its image under the optimal map between Gaussians fitted to the samples."""
    root = scipy.linalg.sqrtm(np.cov(x.T, bias=True))
    middle, inverse = scipy.linalg.sqrtm(root @ np.cov(y.T, bias=True) @ root), np.linalg.inv(root)
    return x - y.mean(0) - (x - x.mean(0)) @ inverse @ middle @ inverse


def seen(head, x, y):
    head.observe(x, y)
    return head(x, y)


def test_near_the_data_its_gradient_is_that_of_the_frechet_distance():
    y = torch.randn(400, 3, dtype=torch.float64) @ torch.tensor([[2, 1, 0], [0, 1, -1], [0, 0, 0.5]]).double() + 5
    x = y + 0.0005 * ((y - 4) @ torch.randn(3, 3, dtype=torch.float64))
    expected = torch.from_numpy(frechet_gradient(x.numpy(), y.numpy()))
    assert (seen(Frechet(ridge=1e-9), x, y).grad(x) - expected).norm() < 0.01 * expected.norm()


def test_its_gradient_is_that_of_its_value():
    x, y = torch.randn(2, 2, 3, 40, 4, dtype=torch.float64)
    witness, z = seen(Frechet(), x, 2 * y), torch.randn(2, 3, 5, 4, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(torch.autograd.grad(witness(z).sum(), z)[0], witness.grad(z))


def test_it_pools_problems_and_keeps_groups_apart():
    x, y = torch.randn(2, 2, 3, 40, 4, dtype=torch.float64)
    found = seen(Frechet(ridge=1e-9), x, y).grad(x)
    for group in range(3):
        own, data = x[:, group].flatten(0, 1), y[:, group].flatten(0, 1)
        torch.testing.assert_close(found[:, group].flatten(0, 1), seen(Frechet(ridge=1e-9), own, data).grad(own))


def test_a_flow_brings_particles_to_the_datas_spread_and_relations(device):
    y = torch.randn(2000, 3, device=device) @ torch.tensor([[2, 1, 0], [0, 1, -1], [0, 0, 0.5]], device=device) + 3
    x = NoisyFlow(Frechet(decay=0.5), step_size=0.2).run(0.3 * torch.randn(300, 3, device=device), y, steps=150)
    torch.testing.assert_close(x.T.cov(), y.T.cov(), atol=0.03, rtol=0)
    torch.testing.assert_close(x.mean(0), y.mean(0), atol=0.01, rtol=0)


def test_a_step_that_is_not_finite_is_forgotten():
    (x, y), head = torch.randn(2, 50, 2), Frechet()
    before = seen(head, x, y).grad(x)
    head.observe(x * torch.nan, y)
    assert torch.equal(head(x, y).grad(x), before)


def test_it_says_what_it_lacks():
    x = torch.randn(5, 2)
    with pytest.raises(InputError, match="seen nothing"):
        Frechet()(x, x)
    with pytest.raises(InputError, match="varies"):
        Frechet().fit(torch.ones(5, 2))
