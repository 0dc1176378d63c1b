"""How generated points differ from real ones. Both are ``(n, columns)``, with NaN for an empty cell."""

import numpy as np
from scipy import stats

_BINS = 6
_MOST_COLUMNS = 64  # that the classifier sees, and whose pairs are compared


def classifier_auc(a: np.ndarray, b: np.ndarray, seed: int = 0) -> float | None:
    """Return the cross-validated AUC of gradient boosting that tells two sets apart, or None for few rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier  # takes a second, which images need not wait for
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    if min(len(a), len(b)) < 30:
        return None
    x, y = np.concatenate([a, b]), np.arange(len(a) + len(b)) >= len(a)
    x = x[:, np.sort(np.random.default_rng(0).permutation(x.shape[1])[:_MOST_COLUMNS])]
    # As ranks, with empty cells on top. The classifier fails on a column that is all empty in one fold.
    x = np.stack([np.unique(column, return_inverse=True)[1] for column in x.T], axis=1)
    model = HistGradientBoostingClassifier(max_iter=60, early_stopping=False, random_state=seed % 2**32)
    folds = StratifiedKFold(3, shuffle=True, random_state=seed % 2**32)
    return float(roc_auc_score(y, cross_val_predict(model, x, y, cv=folds, method="predict_proba")[:, 1]))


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
