"""Real columns: skewed, bounded, discrete, rare and wide. The map to the data's quantiles needs little training."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmdgen
from mmdgen.data import ArrayDataModule
from mmdgen.data.marginals import describe_number
from mmdgen.nets import MLP, Model, TableNet

pytestmark = pytest.mark.usefixtures("workdir", "no_plots")
LEVELS = [0.01, 0.25, 0.5, 0.75, 0.99]


def learned(points, steps=5, count=50_000):
    return mmdgen.train(points, steps=steps, progress=False).sample(count, seed=0).numpy()


def test_skewed_bounded_and_mostly_zero_columns_and_an_outlier():
    r, n = np.random.default_rng(0), 20_000
    real = np.stack(
        [r.lognormal(3, 2.5, n), r.normal(40, 10, n), r.beta(0.5, 3, n), r.exponential(5, n) * (r.random(n) > 0.91)], 1
    )
    real[7, 1] = 999_999_999
    fake = learned(real)
    np.testing.assert_allclose(np.quantile(fake[:, :2], LEVELS, 0), np.quantile(real[:, :2], LEVELS, 0), rtol=0.12)
    assert fake[:, 1].std() == pytest.approx(10, rel=0.03)
    assert 0 <= fake[:, 2].min() < fake[:, 2].max() <= 1
    assert (fake[:, 3] == 0).mean() == pytest.approx(0.91, abs=0.01)
    assert fake[:, 3].min() == 0


def test_counts_come_back_as_integers_with_their_shares():
    real = np.random.default_rng(0).poisson(1.5, 5000)
    fake = learned(real)
    assert fake.dtype == np.int64
    np.testing.assert_allclose(np.bincount(fake[:, 0])[:5] / len(fake), np.bincount(real)[:5] / len(real), atol=0.01)


def test_a_column_that_is_hardly_ever_not_zero():
    real = np.zeros(100_000)
    real[::3400] = np.random.default_rng(0).uniform(1, 2, 30)
    fake = learned(real, count=200_000)
    assert 25 < np.count_nonzero(fake) < 120
    assert fake[fake > 0].min() > 0.99


def test_wide_data_keeps_its_rank():
    sizes = np.linalg.svd(
        learned(np.random.default_rng(0).standard_normal((1000, 200)), steps=1, count=3000), compute_uv=False
    )
    assert sizes[-1] > 0.1 * sizes[0]


def test_a_rare_far_mode_gets_its_share():
    real = np.random.default_rng(0).standard_normal((100_000, 2))
    real[:50] += [40, -30]
    far = np.linalg.norm(learned(real, steps=1500, count=200_000) - [40, -30], axis=1) < 6
    assert 60 < far.sum() < 150


def test_eval_shows_a_generator_that_has_only_the_mean_and_the_spread_right():
    data = ArrayDataModule(np.random.default_rng(0).lognormal(3, 2.5, 5000))
    domain = mmdgen.data.units.describe(data.samples, with_marginals=False)
    scores = mmdgen.evaluate(Model(MLP(1), domain), data)
    for key in ("worst_column", "sliced_wasserstein"):
        assert scores["generated"][key] > 4 * scores["held_out"][key]


@given(st.integers(5, 3000), st.sampled_from([None, 0, 2]), st.floats(0, 1), st.floats(0.01, 3), st.booleans())
def test_a_marginal_is_a_distribution_function_within_the_datas_range(count, decimals, zeros, skew, in_table):
    rng = np.random.default_rng(count)
    column = rng.lognormal(0, skew, count) * (rng.random(count) > zeros)
    column = column if decimals is None else column.round(decimals)
    marginal = describe_number(column, np.arange(count), in_table)
    assert (marginal.shares[0], marginal.shares[-1]) == (0, 1)
    assert all(np.diff(part).min(initial=0) >= 0 for part in (marginal.values, marginal.shares, marginal.encoded))
    assert column.min() <= marginal.values[0] <= marginal.values[-1] <= column.max()
    distinct, counts = np.unique(column, return_counts=True)
    assert not set(marginal.values) & set(distinct[counts < 5])
    if count > 200 and not marginal.clipped:
        median = np.interp(0.5, marginal.shares, marginal.values)
        assert (
            (column < median - 0.5 * (decimals == 0)).mean() - 0.05
            <= 0.5
            <= (column <= median + 0.5 * (decimals == 0)).mean() + 0.05
        )


def test_a_wide_copula_starts_with_the_datas_correlations():
    mixing = torch.randn(5, 200)
    real, network = torch.randn(1000, 5) @ mixing + torch.randn(1000, 200), TableNet(200)
    network.fit(real, 0)
    made = network(torch.randn(4000, network.latent_dim)).detach()
    assert (made.T.corrcoef() - real.T.corrcoef()).abs().mean() < 0.03
