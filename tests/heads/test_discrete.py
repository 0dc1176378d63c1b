import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmdgen import InputError, NoisyFlow
from mmdgen.heads import Discrete
from mmdgen.kernels import Laplace


def problem(seed, size):
    rng = torch.Generator().manual_seed(seed)
    places = torch.rand(1, size, 1, generator=rng, dtype=torch.float64)
    logits, real = torch.randn(2, 1, 3, size, generator=rng, dtype=torch.float64)
    return places, logits.requires_grad_(), real.softmax(2)


@given(st.integers(0, 1000), st.integers(2, 9))
def test_with_no_ridge_the_weights_get_the_gradient_of_the_log_score(seed, size):
    _, logits, real = problem(seed, size)
    weights = logits.softmax(2)
    (weights * Discrete(Laplace(), ridge=0).at_places(weights, real, None)).sum().backward()
    torch.testing.assert_close(logits.grad, (weights - real).detach())


@given(st.integers(0, 1000), st.integers(2, 9))
def test_both_forms_of_the_witness_are_its_definition(seed, size):
    (places, logits, real), head = problem(seed, size), Discrete(Laplace(0.3), smoothing=2, ridge=0.01)
    x, p, q = places[0].numpy(), logits.softmax(2)[0].detach().numpy(), real[0].numpy()
    expected = (p - q) / (p + 0.01) + 2 * (p - q) @ np.exp(-np.abs(x - x.T) / 0.3)
    gram = head.gram(places, torch.zeros(1, size))
    np.testing.assert_allclose(head.at_places(logits.softmax(2), real, gram)[0], expected, atol=1e-6)
    points = places.expand(3, -1, -1)
    np.testing.assert_allclose(head(points, points, p, q)(points), expected, atol=1e-6)


def test_the_kernel_compares_only_places_of_one_part():
    gram = Discrete(Laplace()).gram(torch.zeros(1, 4, 1), torch.tensor([[0, 0, 1, -1]]))[0]
    assert gram.round().tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]


def test_in_a_flow_weights_learn_a_rare_value():
    places, logits = torch.arange(3.0)[:, None], torch.zeros(3, requires_grad=True)
    real = places[[0] * 900 + [1] * 99 + [2]]
    flow, optimizer = NoisyFlow(Discrete(Laplace(), smoothing=0)), torch.optim.Adam([logits], 0.1, (0.9, 0.9))
    for step in range(200):
        optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / 200)
        optimizer.zero_grad()
        flow.loss(places, real, x_weights=logits.softmax(0)).backward()
        optimizer.step()
    assert logits.softmax(0).tolist() == pytest.approx([0.9, 0.099, 0.001], rel=0.05)


def test_a_negative_ridge_is_refused():
    with pytest.raises(InputError, match="ridge must be 0 or more"):
        Discrete(Laplace(), ridge=-1)
