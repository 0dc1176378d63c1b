import contextlib
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from support import reference as ref
from torch import nn

from mmdgen import InputError, mmd2
from mmdgen.heads import Exact
from mmdgen.kernels import Gaussian, Kernel, Laplace, RadialKernel
from mmdgen.sums import many_calls


@pytest.mark.parametrize("name", ref.KERNELS)
@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("dim", [2, 9])
def test_value_matches_the_definition(name, unbiased, dim, device):
    x, y = ref.samples(dim, device=device)

    def within(sample):
        values, n = ref.matrix(name, 0.7, sample, sample), len(sample)
        return (values.sum() - np.trace(values)) / (n * (n - 1)) if unbiased else values.mean()

    expected = within(x) + within(y) - 2 * ref.matrix(name, 0.7, x, y).mean()
    assert mmd2(x, y, ref.KERNELS[name][0](0.7), unbiased).item() == pytest.approx(expected, abs=1e-6)


def test_gradients_by_both_samples(device):
    x, y = (sample.requires_grad_() for sample in ref.samples(9, device=device))
    with torch.autocast(device, dtype=torch.bfloat16):
        mmd2(x, y, Laplace(0.7)).backward()
    assert ref.error(x.grad, 2 * ref.gradient("laplace", 0.7, x, x, y) / len(x)) < 1e-5
    assert ref.error(y.grad, -2 * ref.gradient("laplace", 0.7, y, x, y) / len(y)) < 1e-5


class Stretched(RadialKernel):
    def __init__(self):
        super().__init__(nn.Parameter(torch.tensor(0.8)))
        self.log_rate = nn.Parameter(torch.tensor(0.1))

    def profile(self, sq_dist):
        return torch.exp(-self.log_rate.exp() * sq_dist.sqrt())


class Deep(Kernel):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(6, 3, bias=False)

    def forward(self, x, y):
        return torch.exp(-(self.embed(x)[:, None] - self.embed(y)).square().sum(-1))


@pytest.mark.parametrize("kind", [Stretched, Deep])
@pytest.mark.parametrize("unbiased", [False, True])
def test_gradients_by_a_kernels_parameters_match_finite_differences(kind, unbiased):
    kernel, (x, y) = kind().double(), ref.samples(6, 5, 4, batch=(2,), dtype=torch.float64)
    inputs = (x.requires_grad_(), y.requires_grad_(), *kernel.parameters())
    assert torch.autograd.gradcheck(lambda x, y, *_: mmd2(x, y, kernel, unbiased), inputs)


def test_a_bandwidth_computed_from_a_parameter_passes_its_gradient_on(device):
    (x, y), log_h = ref.samples(6, device=device), torch.zeros((), device=device, requires_grad=True)
    mmd2(x.requires_grad_(), y, Gaussian(log_h.exp())).backward()
    ahead, behind = (mmd2(x.double(), y.double(), Gaussian(np.exp(t))).item() for t in (1e-5, -1e-5))
    assert log_h.grad.item() == pytest.approx((ahead - behind) / 2e-5, rel=1e-3)
    assert ref.error(x.grad, 2 * ref.gradient("gaussian", 1.0, x, x, y) / len(x)) < 1e-5


@given(st.sampled_from(list(ref.KERNELS)), st.integers(1, 40), st.integers(2, 80))
def test_a_sample_against_itself_is_never_below_zero(name, dim, n):
    torch.manual_seed(dim * n)
    x, kernel = ref.samples(dim, n)[0], ref.KERNELS[name][0](1.0)
    assert 0 <= mmd2(x, x.flip(0), kernel) < 1e-5
    assert mmd2(x, x, kernel, unbiased=True) < 0


@pytest.mark.parametrize("dim", [2, 9])
def test_bands_of_a_large_sample_add_up(dim):
    x, y = (sample.requires_grad_() for sample in ref.samples(dim, 1100, 30))
    value = mmd2(x, y, Laplace(0.7))
    (3 * value).backward()
    expected = ref.witness("laplace", 0.7, x, x, y).mean() - ref.witness("laplace", 0.7, y, x, y).mean()
    assert value.item() == pytest.approx(expected, abs=1e-6)
    assert ref.error(x.grad, 6 * ref.gradient("laplace", 0.7, x, x, y) / len(x)) < 1e-5


def test_the_default_kernel_is_a_gaussian_at_the_median_distance():
    x, y = ref.samples(3, 10, 13, dtype=torch.float64)  # an odd number of pairs
    h = np.median(pdist(np.concatenate([x, y])))
    expected = ref.witness("gaussian", h, x, x, y).mean() - ref.witness("gaussian", h, y, x, y).mean()
    assert mmd2(x, y).item() == pytest.approx(expected)
    assert mmd2(1e6 * x, 1e6 * y).item() == pytest.approx(expected)
    assert mmd2(torch.ones(4, 2), torch.ones(3, 2)) == 0


def test_numpy_arrays_serve_as_samples():
    x, y = np.arange(12).reshape(6, 2)[::-1], np.ones((4, 2))  # integers in reverse, and read-only
    y.flags.writeable = False
    expected = ref.witness("laplace", 3.0, x, x, y).mean() - ref.witness("laplace", 3.0, y, x, y).mean()
    assert mmd2(x, y, Laplace(3.0)).item() == pytest.approx(expected)
    assert ref.error(Exact(Laplace(3.0))(x, y).grad(y + 1), ref.gradient("laplace", 3.0, y + 1, x, y)) < 1e-12


def test_a_function_serves_as_the_kernel_and_what_it_captures_gets_a_gradient():
    (x, y), scale = ref.samples(3, dtype=torch.float64), torch.tensor(2.0, requires_grad=True)
    value = mmd2(x, y, lambda a, b: scale**2 * a @ b.T)
    value.backward()
    gap = (x.mean(0) - y.mean(0)).square().sum().item()
    assert (value.item(), scale.grad.item()) == pytest.approx((4 * gap, 4 * gap))
    torch.testing.assert_close(Exact(lambda a, b: a @ b.T)(x, y).grad(x)[0], x.mean(0) - y.mean(0))


@pytest.mark.parametrize(
    "kernel, message",
    [(Gaussian, "expected a kernel"), ("gaussian", "expected a kernel"), (lambda a, b: (a @ b.T).sum(), "all pairs")],
)
def test_what_is_not_a_kernel_is_refused(kernel, message):
    with pytest.raises(InputError, match=message):
        mmd2(*ref.samples(2), kernel)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's units")
def test_memory_is_linear_in_the_points_with_the_backward_pass():
    script = """
import resource, torch, mmdgen
x, y = torch.randn(2, 50_000, 1)
mmdgen.mmd2(x[:500].requires_grad_(), y[:500], mmdgen.kernels.Energy()).backward()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
mmdgen.mmd2(x.requires_grad_(), y, mmdgen.kernels.Energy()).backward()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    added_kilobytes = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert added_kilobytes < 300_000  # one dense matrix is 10 GB


@pytest.mark.parametrize("huge", [1e10, 1e20, 9.97e36])
@pytest.mark.parametrize("cells", [1, 120], ids=["one cell", "a code for missing values"])
@pytest.mark.parametrize("path", ["tiled", "compiled", "float64"])
@pytest.mark.parametrize("name, dim", [("gaussian", 16), ("matern32", 16), ("matern32", 2)])
def test_huge_cells_cost_no_precision(huge, cells, path, name, dim):
    x, y = torch.randn(2, 200, dim, dtype=torch.float64 if path == "float64" else torch.float32)
    x[5 : 5 + cells, 0] = y[: cells - 1, 0] = huge
    expected = ref.witness(name, 4.0, x, x, y).mean() - ref.witness(name, 4.0, y, x, y).mean()
    with many_calls() if path == "compiled" else contextlib.nullcontext():
        values = [mmd2(*pair, ref.KERNELS[name][0](4.0)) for pair in [(x.requires_grad_(), y), (y, x)]]
    assert [value.item() for value in values] == pytest.approx([expected] * 2, abs=1e-6)
    assert ref.error(torch.autograd.grad(values[0], x)[0], 2 * ref.gradient(name, 4.0, x, x, y) / 200) < 1e-4


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("dim, n", [(2, 20), (9, 600)])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 2e-5), (torch.float64, 1e-11)])
def test_mmd2_and_all_its_gradients_match_a_dense_reference(unbiased, dim, n, dtype, tolerance, device):
    x, y, a, b = inputs = ref.weighted_samples(dim, n, dtype=dtype, device=device)
    a[0] = 0
    precise = [tensor.requires_grad_().detach().cpu().double().requires_grad_() for tensor in inputs]
    actual, expected = mmd2(x, y, Gaussian(0.7), unbiased, x_weights=a, y_weights=b), ref.dense_mmd2(*precise, unbiased)
    assert actual.item() == pytest.approx(expected.item(), abs=tolerance / 20)
    for found, wanted in zip(torch.autograd.grad(actual, inputs), torch.autograd.grad(expected, precise)):
        assert ref.error(found, wanted) < tolerance


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12).filter(any), st.floats(-20, 20))
def test_a_whole_weight_is_that_many_copies_at_any_scale(counts, log_scale):
    torch.manual_seed(sum(counts))
    x, y = ref.samples(3, len(counts), 5, dtype=torch.float64)
    weighted = mmd2(x, y, Laplace(), x_weights=np.array(counts) * 10**log_scale)
    assert weighted.item() == pytest.approx(mmd2(x.repeat_interleave(torch.tensor(counts), 0), y, Laplace()).item())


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


@pytest.mark.parametrize("limit", [0, 2**30], ids=["in three sums", "in one"])
@pytest.mark.parametrize("weighted", [False, True])
def test_both_ways_of_summing_match_a_dense_float64_reference(limit, weighted, monkeypatch):
    monkeypatch.setattr("mmdgen.discrepancy._LITTLE_WORK", limit)
    x, y, bandwidth = torch.randn(2, 30, 6), torch.randn(2, 20, 6) + 1, torch.tensor(2.0)
    a, b = (torch.rand(2, n) + 0.1 if weighted else torch.ones(2, n) for n in (30, 20))
    inputs = [each.requires_grad_() for each in (x, y, bandwidth, a, b)][: 5 if weighted else 3]
    found = mmd2(x, y, Gaussian(bandwidth), **{"x_weights": a, "y_weights": b} if weighted else {})
    points = torch.cat([x, y], 1).double()
    shares = torch.cat([a / a.sum(1, keepdim=True), -b / b.sum(1, keepdim=True)], 1).double()
    pairs = (-(points[:, :, None] - points[:, None]).square().sum(-1) / (2 * bandwidth**2)).exp()
    expected = torch.einsum("bi,bij,bj->b", shares, pairs, shares)
    slopes = [torch.autograd.grad(each.sum(), inputs) for each in (found, expected)]
    for ours, theirs in [(found, expected), *zip(*slopes)]:
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()
