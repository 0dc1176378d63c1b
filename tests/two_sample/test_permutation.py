from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import reference as ref

from mmdgen import InputError, mmd2
from mmdgen.kernels import Gaussian, Laplace, median_bandwidth
from mmdgen.two_sample import two_sample_test


def unbiased(name, x, y):
    xx, yy = (ref.matrix(name, 0.7, sample, sample) for sample in (x, y))
    within = [(k.sum() - np.trace(k)) / (len(k) * (len(k) - 1)) for k in (xx, yy)]
    return sum(within) - 2 * ref.matrix(name, 0.7, x, y).mean()


@given(st.sampled_from(list(ref.KERNELS)), st.integers(1, 8), st.integers(2, 30), st.sampled_from([2, 7, 530]))
def test_the_statistic_is_the_unbiased_mmd2(name, dim, n, m):
    torch.manual_seed(n * m)
    x, y = ref.samples(dim, n, m)
    result = two_sample_test(x, y, ref.KERNELS[name][0](0.7), permutations=3)
    assert result.statistic == pytest.approx(unbiased(name, x, y), abs=2e-6)


@pytest.mark.parametrize("points", [[0.0, 0.3, 1.1, 0.2, 0.9, 1.4, 2.0], [0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 1.0]])
def test_the_p_value_approaches_that_of_all_labellings_ties_included(points):
    points = np.float32(points)[:, None]
    rows = [list(chosen) for chosen in combinations(range(7), 3)]
    statistics = np.array([unbiased("laplace", points[r].astype(float), np.delete(points, r, 0)) for r in rows])
    result = two_sample_test(points[:3], points[3:], Laplace(0.7), permutations=10_000)
    assert result.p_value == pytest.approx((statistics >= statistics[0] - 1e-9).mean(), abs=0.015)


@pytest.mark.parametrize("kernel", [None, Gaussian()])
def test_true_nulls_are_rejected_at_the_stated_level(kernel):
    p_values = [
        two_sample_test(torch.randn(12, 2), torch.randn(20, 2), kernel, 39, seed).p_value for seed in range(600)
    ]
    assert 0.03 <= np.mean(np.array(p_values) <= 0.05) <= 0.07


def test_the_default_sees_fine_structure_that_the_median_bandwidth_misses():
    x, y = 3 * torch.randn(200, 1), (3 * torch.randn(200, 1)).round()
    result = two_sample_test(x, y, permutations=199)
    assert result.p_value <= 0.01
    assert result.kernel.bandwidth < 0.5
    assert two_sample_test(x, y, Gaussian(median_bandwidth(torch.cat([x, y]))), permutations=199).p_value > 0.05


def test_each_pair_is_evaluated_once_for_all_permutations():
    pairs = []
    two_sample_test(*ref.samples(2, 800, 736), lambda a, b: pairs.append(len(a) * len(b)) or a @ b.T, permutations=50)
    assert sum(pairs) == 6 * 512**2  # the blocks on and above the diagonal


def test_the_seed_alone_decides():
    (x, y), state = torch.randn(2, 30, 2), torch.get_rng_state()
    first, again, other = (two_sample_test(x, y, seed=seed).p_value for seed in (0, 0, 1))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_constant_samples_do_not_differ():
    assert two_sample_test(np.ones((9, 2), "f4"), np.ones((14, 2), "f4")).p_value == 1


@pytest.mark.parametrize(
    "x, options, message",
    [
        (torch.zeros(1, 2), {}, "at least 2 rows"),
        (torch.zeros(3, 4, 2), {}, "two matrices"),
        (torch.zeros(4, 2), {"permutations": 0}, "permutations must"),
        (torch.full((4, 2), torch.nan), {}, "NaN"),
        (torch.full((4, 2), torch.nan), {"kernel": Gaussian()}, "NaN"),
    ],
)
def test_impossible_inputs_are_refused(x, options, message):
    with pytest.raises(InputError, match=message):
        two_sample_test(x, torch.randn(5, 2), **options)


def modes(rng, spread):
    mode = rng.integers(4, size=(500, 1))
    return np.hstack([mode % 2, mode // 2]) * 40 - 20 + np.where(mode == 3, spread, 1) * rng.standard_normal((500, 2))


@pytest.mark.parametrize("spread, least", [(0.5, 20), (1.6, 15)])
def test_one_mode_of_four_with_another_spread_is_seen(spread, least):
    rng = np.random.default_rng(0)
    results = [two_sample_test(modes(rng, 1), modes(rng, spread), permutations=99, seed=seed) for seed in range(20)]
    assert sum(result.p_value <= 0.05 for result in results) >= least


def test_a_column_is_seen_and_named_whatever_its_units():
    x, y = np.random.default_rng(0).standard_normal((2, 150, 6))
    y[:, 4] += 0.8
    units = np.array([1, 1e5, 1e-3, 7, 1e-2, 1])
    plain, scaled = (two_sample_test(x * each, y * each, permutations=199) for each in (1, units))
    assert plain.p_value == scaled.p_value == 0.005
    assert [j for j, p_value in scaled.columns.items() if p_value < 0.05] == [4] == list(scaled.columns)[:1]
    assert scaled.statistic == pytest.approx(mmd2(x * units, y * units, scaled.kernel, unbiased=True).item(), rel=1e-4)
    assert scaled.kernel.bandwidth > 0


@pytest.mark.parametrize("huge", [1e20, 9.97e36])
@pytest.mark.parametrize("kernel", [None, Gaussian(4.0)])
def test_one_huge_cell_hides_no_shift(huge, kernel):
    x, y = torch.randn(2, 200, 16)
    x[5, 0] = huge
    assert two_sample_test(x, y + 1, kernel, permutations=199).p_value == 0.005
