import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmdgen
from mmdgen.data import ArrayDataModule

pytestmark = pytest.mark.usefixtures("workdir")


@given(st.floats(-9, 9), st.floats(-1e3, 1e3), st.sampled_from(["<f8", ">f8"]), st.booleans())
def test_points_in_any_units_are_standardised_and_come_back(log_scale, shift, dtype, fortran):
    points = np.random.default_rng(0).standard_normal((50, 3))
    points = ((points + shift) * [10**log_scale, 1, 0] + [0, 1e9, 0.1]).astype(dtype, order="F" if fortran else "C")
    data = ArrayDataModule(points)
    rows = data.rows(np.arange(50))
    torch.testing.assert_close(rows.std(0, correction=0), torch.tensor([1.0, 1.0, 0.0]))
    within = points.clip(*np.sort(points, axis=0)[[9, -10]])  # the most extreme rows are not stored
    back = data.domain.codec.decode(data.domain.codec.encode(within)).numpy()
    assert (np.abs(back - within) <= 1e-5 * points.std(0)).all()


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
