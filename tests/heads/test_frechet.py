import numpy as np
import pytest
import scipy.linalg
import torch

from mmdgen import NoisyFlow
from mmdgen.errors import InputError
from mmdgen.heads import Frechet


def frechet_distance(x, y):
    a, b = np.cov(x.T, bias=True), np.cov(y.T, bias=True)
    return np.square(x.mean(0) - y.mean(0)).sum() + np.trace(a + b - 2 * scipy.linalg.sqrtm(a @ b).real)


def seen(head, x, y):
    head.observe(x, y)
    return head(x, y)


def test_near_the_data_its_gradient_is_that_of_the_frechet_distance():
    y = torch.randn(400, 3, dtype=torch.float64) @ torch.tensor([[2, 1, 0], [0, 1, -1], [0, 0, 0.5]]).double() + 5
    x = y + 0.0005 * (y @ torch.randn(3, 3, dtype=torch.float64))
    gradient, direction = seen(Frechet(ridge=1e-9), x, y).grad(x), x @ torch.randn(3, 3, dtype=torch.float64)
    direction -= 0.99 * direction.mean(0)  # or the means would hide the covariances
    ahead, behind = (frechet_distance((x + step * direction).numpy(), y.numpy()) for step in (1e-5, -1e-5))
    assert 2 * (gradient * direction).sum(1).mean().item() == pytest.approx((ahead - behind) / 2e-5, rel=0.01)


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
