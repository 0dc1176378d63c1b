"""The classifier two-sample test."""

import numpy as np

_MOST_COLUMNS = 64  # that the classifier sees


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
