import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdgen import ConditionalFlow, InputError
from mmdgen.heads import Exact, RandomFeatures, Sinkhorn, Sobolev
from mmdgen.kernels import Energy, Gaussian


def gaussian(a, b):
    return (-(a - b).square().sum(-1) / 2).exp()


def kernel_score(x, y, weights):
    """The score of one condition, pair by pair."""
    half = len(x) // 2
    shares = torch.cat([part / part.sum() for part in weights.split(half)])
    between = sum(shares[i] * shares[j] * gaussian(x[i], x[j]) for i in range(half) for j in range(half, len(x)))
    return between - (shares * gaussian(x, y)).sum() + 1


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3))
def test_the_gradient_by_places_and_weights_is_that_of_the_kernel_score(seed, half, dim):
    torch.manual_seed(seed)
    x, y = torch.randn(3, 2 * half, dim, dtype=torch.float64), torch.randn(3, 1, dim, dtype=torch.float64)
    inputs = x.requires_grad_(), (0.1 + torch.rand(3, 2 * half, dtype=torch.float64)).requires_grad_()
    flow = ConditionalFlow(Exact(Gaussian(1.0), leave_out=half > 1, balance=True), step_size=0.7)
    score = sum(map(kernel_score, x, y, inputs[1])) / 3
    torch.testing.assert_close(flow.gap(x, y, x_weights=inputs[1]), score)
    found = torch.autograd.grad(flow.loss(x, y, x_weights=inputs[1]), inputs)
    torch.testing.assert_close(found, torch.autograd.grad(0.7 * score, inputs))


def descend(parameters, loss, steps=300):
    optimizer = torch.optim.Adam(parameters, 0.05)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / steps)
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


@pytest.mark.parametrize(
    "head", [Exact(Energy()), Exact(lambda a, b: -torch.cdist(a, b)), RandomFeatures(Gaussian(0.5), 64)]
)
def test_a_loop_of_ones_own_learns_the_slopes_and_the_spread_from_ten_conditions(head):
    torch.manual_seed(0)
    flow, slopes = ConditionalFlow(head), torch.zeros(10, 1, requires_grad=True)
    log_spread = torch.tensor(math.log(0.02), requires_grad=True)

    def loss():
        c = torch.randn(256, 1, 10)
        return flow.loss(
            c @ slopes + log_spread.exp() * torch.randn(256, 4, 1), c[..., :1] + 0.3 * torch.randn(256, 1, 1)
        )

    descend([slopes, log_spread], loss)
    assert log_spread.exp().item() == pytest.approx(0.3, rel=0.07)
    assert slopes.detach().flatten().tolist() == pytest.approx([1] + [0] * 9, abs=0.03)


def test_weights_learn_how_likely_each_of_two_far_modes_is():
    torch.manual_seed(0)
    flow, logits = ConditionalFlow(Exact(Gaussian(1.0))), torch.zeros(2, requires_grad=True)
    x = torch.tensor([0.0, 50.0, 0.0, 50.0]).expand(256, 4)[..., None]
    descend([logits], lambda: flow.loss(x, 50.0 * (torch.rand(256, 1, 1) < 0.2), x_weights=logits.softmax(0).repeat(2)))
    assert logits.softmax(0)[1].item() == pytest.approx(0.2, abs=0.02)


def test_noise_reaches_a_real_sample_that_a_narrow_kernel_cannot():
    torch.manual_seed(0)
    x, y = torch.zeros(20_000, 2, 1), torch.ones(20_000, 1, 1)
    moves = [ConditionalFlow(Exact(Gaussian(0.1)), noise=beta).step(x, y).mean() for beta in (0.0, 1.0)]
    smoothed = 0.1 / 1.01**1.5 * math.exp(-0.5 / 1.01)  # the slope of the kernel convolved with the noise
    assert moves == [pytest.approx(0, abs=1e-9), pytest.approx(smoothed, rel=0.5)]


@pytest.mark.parametrize("head", [Sinkhorn(), Sobolev(Gaussian(1.0), 16)])
def test_a_head_that_would_shrink_the_spread_is_refused(head):
    with pytest.raises(InputError, match="biased"):
        ConditionalFlow(head)


def test_an_odd_number_of_particles_is_refused():
    with pytest.raises(InputError, match="even number"):
        ConditionalFlow(Exact(Energy())).loss(torch.zeros(5, 3, 1), torch.zeros(5, 1, 1))
