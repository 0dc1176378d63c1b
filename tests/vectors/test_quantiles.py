import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdgen.vectors.quantiles import describe_number

pytestmark = pytest.mark.usefixtures("workdir")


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
