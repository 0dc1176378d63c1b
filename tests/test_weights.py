import numpy as np
import pytest
import reference as ref
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmdgen import InputError, NoisyFlow, mmd2
from mmdgen.heads import Exact, Head, Nystrom, RandomFeatures, Sinkhorn, Sobolev
from mmdgen.kernels import Gaussian, Laplace


def weighted_samples(dim, n=20, m=25, **options):
    x, y = ref.samples(dim, n, m, **options)
    a, b = (3 * torch.rand_like(sample[..., 0]) for sample in (x, y))
    return x, y, a, b


def dense_mmd2(x, y, a, b, unbiased):
    """The definition under the Gaussian at bandwidth 0.7, for autograd."""

    def mean(p, q, weights):
        return (torch.exp(-(p[:, None] - q).square().sum(-1) / 0.98) * weights).sum() / weights.sum()

    within = [mean(p, p, torch.outer(w, w) - unbiased * torch.diag(w * w)) for p, w in [(x, a), (y, b)]]
    return sum(within) - 2 * mean(x, y, torch.outer(a, b))


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("dim, n", [(2, 20), (9, 600)])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 2e-5), (torch.float64, 1e-11)])
def test_mmd2_and_all_its_gradients_match_a_dense_reference(unbiased, dim, n, dtype, tolerance, device):
    x, y, a, b = inputs = weighted_samples(dim, n, dtype=dtype, device=device)
    a[0] = 0
    precise = [tensor.requires_grad_().detach().cpu().double().requires_grad_() for tensor in inputs]
    actual, expected = mmd2(x, y, Gaussian(0.7), unbiased, x_weights=a, y_weights=b), dense_mmd2(*precise, unbiased)
    assert actual.item() == pytest.approx(expected.item(), abs=tolerance / 20)
    for found, wanted in zip(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, precise)):
        assert ref.error(found, wanted) < tolerance


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12).filter(any), st.floats(-20, 20))
def test_a_whole_weight_is_that_many_copies_at_any_scale(counts, log_scale):
    torch.manual_seed(sum(counts))
    x, y = ref.samples(3, len(counts), 5, dtype=torch.float64)
    weighted = mmd2(x, y, Laplace(), x_weights=np.array(counts) * 10**log_scale)
    assert weighted.item() == pytest.approx(mmd2(x.repeat_interleave(torch.tensor(counts), 0), y, Laplace()).item())


HEADS = {
    "exact": Exact(Laplace(0.5)),
    "features": RandomFeatures(Gaussian(), 64),
    "nystrom": Nystrom(Laplace(0.5), 1000, ridge=1e-12),
    "sinkhorn": Sinkhorn(0.2),
    "sobolev": Sobolev(Gaussian(), 16, ridge=1.0),
}


@pytest.mark.parametrize("name", HEADS)
def test_every_head_takes_a_whole_weight_as_that_many_copies(name):
    (x, y), z = ref.samples(3, 40, 9, batch=(2,), dtype=torch.float64), torch.randn(2, 7, 3, dtype=torch.float64) / 2
    a, b = torch.randint(0, 4, (40,)), torch.randint(1, 4, (9,))
    torch.manual_seed(1)
    weighted = HEADS[name](x, y, a, b.expand(2, -1))
    torch.manual_seed(1)
    copied = HEADS[name](x.repeat_interleave(a, 1), y.repeat_interleave(b, 1))
    assert ref.error(weighted(z), copied(z)) < 1e-8
    assert ref.error(weighted.grad(z), copied.grad(z)) < 1e-8


@pytest.mark.parametrize("leave_out", [False, True])
@pytest.mark.parametrize("equalise", [0.0, 0.5])
def test_the_exact_force(leave_out, equalise, device):
    x, y, a, b = weighted_samples(6, batch=(2,), device=device)
    offset = 0.05 * torch.randn_like(x)
    actual = Exact(Laplace(), leave_out, equalise=equalise)(x, y, a, b).grad_at_particles(offset)[1]
    x, y, a, b, offset = (ref.array(tensor[1]) for tensor in (x, y, a, b, offset))
    a, b = a / a.sum(), b / b.sum()
    others = a * (1 - np.eye(len(a))) / (1 - a[:, None])
    w_x = (ref.matrix("laplace", 1.0, x, x) * others).sum(1) ** -equalise
    w_y = (ref.matrix("laplace", 1.0, y, x) @ a) ** -equalise
    mean = (len(a) * a @ w_x + len(b) * b @ w_y) / (len(a) + len(b))
    pushes = ref.pair_gradients("laplace", 1.0, x + offset, x) * ((others if leave_out else a) * w_x)[..., None]
    pulls = ref.pair_gradients("laplace", 1.0, x + offset, y) * (b * w_y)[:, None]
    assert ref.error(actual, w_x[:, None] * (pushes.sum(1) - pulls.sum(1)) / mean**2) < 2e-5


def test_the_loss_has_the_gradient_of_mmd2_by_particles_and_weights():
    x, y, a, b = weighted_samples(2, dtype=torch.float64)
    inputs = [tensor.requires_grad_() for tensor in (x, a, b)]
    loss = NoisyFlow(Exact(Gaussian(0.7)), step_size=0.5).loss(x, y, x_weights=a, y_weights=b)
    expected = torch.autograd.grad(0.5 * dense_mmd2(x, y, a, b, unbiased=False), inputs)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), expected)


def test_a_flow_shares_its_particles_by_the_datas_weights():
    x, y = torch.linspace(-1, 1, 20)[:, None], torch.tensor([[-1.0], [1.0]])
    moved = NoisyFlow(Exact(Laplace(2.0)), step_size=0.3).run(x, y, steps=90, y_weights=[1, 3])
    assert (moved > 0).sum() == pytest.approx(15, abs=1)


@pytest.mark.parametrize(
    "weights, message",
    [
        ([1, 1], r"must have shape \(3,\)"),
        ([[1], [1], [1]], r"must have shape \(3,\)"),
        ([1, -1, 1], "not negative"),
        ([0, 0, 0], "at least one above 0"),
        ([1, np.nan, 1], "finite"),
        ([1, np.inf, 1], "finite"),
        ([0, 1, 0], "at least 2 points with a weight above 0"),
    ],
)
def test_impossible_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        mmd2(*ref.samples(2, n=3), Gaussian(), unbiased=True, x_weights=weights)


@pytest.mark.parametrize("base, arguments", [(Head, []), (Exact, [Gaussian()])])
def test_a_head_that_knows_no_weights_works_without_them_and_refuses_them(base, arguments):
    class Swapped(base):
        def witness(self, x, y):
            return Exact(Laplace())(y, x)

    x, y, a, _ = weighted_samples(2)
    assert ref.error(Swapped(*arguments)(x, y).grad(x), ref.gradient("laplace", 1.0, x, y, x)) < 1e-5
    with pytest.raises(InputError, match="Swapped takes no weights"):
        Swapped(*arguments)(x, y, a)


def test_guidance_passes_over_rows_of_no_weight():
    x, y = ref.samples(3, 10, 12, batch=(4,))
    head, weights = Exact(Gaussian(), guidance=0.5), (torch.arange(12) >= 3).float()
    found = head(x, y, y_weights=weights).grad(x)
    pool = y[:, 3:6].flatten(0, 1)
    for problem in range(4):
        own, of_all = (ref.gradient("gaussian", 1.0, x[problem], x[problem], data) for data in (y[problem, 3:], pool))
        assert ref.error(found[problem], 1.5 * own - 0.5 * of_all) < 1e-5
