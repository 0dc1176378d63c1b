"""How generated points differ from real ones. Both are ``(n, columns)``, with NaN for an empty cell."""

import numpy as np
from scipy import stats

_BINS = 6
_MOST_COLUMNS = 64  # whose pairs are compared


def column_distances(a: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Return each column's Kolmogorov-Smirnov distance. Empty cells count as the top value."""
    a, real = (np.nan_to_num(values, nan=np.finfo(float).max) for values in (a, real))
    return stats.ks_2samp(a, real, method="asymp").statistic


def pair_distances(a: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Return each pair of columns' total variation distance on a coarse grid, as an upper triangular matrix."""
    count = min(real.shape[1], _MOST_COLUMNS)
    edges = np.sort(real[:, :count], axis=0)[np.arange(1, _BINS) * len(real) // _BINS]

    def joint(values: np.ndarray) -> np.ndarray:
        values = values[:, :count]
        bins = (values[:, None] > edges).sum(1) + (values[:, None] >= edges).sum(1)  # a value that recurs gets its own
        bins[np.isnan(values)] = 2 * _BINS - 1
        member = np.eye(2 * _BINS, dtype=np.float32)[bins].reshape(len(values), -1)
        return member.T @ member / len(values)

    gaps = np.abs(joint(a) - joint(real)).reshape(count, 2 * _BINS, count, 2 * _BINS).sum((1, 3)) / 2
    return np.triu(gaps, 1)
