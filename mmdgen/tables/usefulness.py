"""Two questions about generated rows: can a model learn from them, and do they lie too near the training rows?

Rows are float64 ``(n, columns)``, with NaN for an empty cell.
"""

import numpy as np
import torch

from mmdgen.tables.fields import Field

_FEW_CLASSES, _MOST_LEVELS = 10, 250
_QUERIES, _MOST_ROUNDS = 4000, 8


def prediction_score(
    train: np.ndarray, test: np.ndarray, fields: list[Field], j: int, seed: int
) -> tuple[str, float | None]:
    """Train gradient boosting to predict column ``j``, and return the name and the value of its score on ``test``.

    The score is the AUC for two classes, the accuracy for more, and otherwise R². It is None if nothing can be learned.
    """
    from sklearn import ensemble, metrics  # takes a second

    train, test = (rows[~np.isnan(rows[:, j])] for rows in (train, test))
    count = len(np.unique(test[:, j]))
    name = "AUC" if count == 2 else "accuracy" if fields[j].levels else "R²"
    inputs = [i for i, column in enumerate(train.T) if i != j and len(np.unique(column[~np.isnan(column)])) > 1]
    if count < 2 or len(np.unique(train[:, j])) < 2 or not inputs:
        return name, None
    levels = [0 < len(fields[i].levels) <= _MOST_LEVELS for i in inputs]
    options = dict(
        early_stopping=False, categorical_features=levels if any(levels) else None, random_state=seed % 2**32
    )
    x, y, new, truth = train[:, inputs], train[:, j], test[:, inputs], test[:, j]
    if name == "R²":
        return name, float(ensemble.HistGradientBoostingRegressor(**options).fit(x, y).score(new, truth))
    if name == "AUC":  # as a regression, which also takes samples that lack a class
        model = ensemble.HistGradientBoostingRegressor(**options).fit(x, y == truth.max())
        return name, float(metrics.roc_auc_score(truth == truth.max(), model.predict(new)))
    common = np.isin(y, np.bincount(y.astype(int)).argsort()[-2 * _FEW_CLASSES :])  # each class costs a model
    model = ensemble.HistGradientBoostingClassifier(max_iter=40, l2_regularization=1.0, **options)
    return name, float(model.fit(x[common], y[common]).score(new, truth))


def nearer_to_training(made: np.ndarray, train: np.ndarray, held_out: np.ndarray, fields: list[Field]) -> float:
    """Return the share of samples that are nearer to some training rows than to as many held-out ones.

    It is 0.5 for a model that knows neither, and a tie counts half. Distances are sums over columns: of the
    difference in rank for a number, and of whether the levels differ for a category.
    """
    ordered = np.sort(train[:20_000], axis=0)
    is_category = np.array([bool(field.levels) for field in fields])

    def ranked(rows: np.ndarray) -> torch.Tensor:
        ranks = np.column_stack([known.searchsorted(column) for known, column in zip(ordered.T, rows.T)]) / len(ordered)
        return torch.from_numpy(np.where(is_category, rows, ranks)).float()

    def nearest(queries: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        others = ranked(rows)
        parts = (
            torch.cdist(queries[:, own], others[:, own], p)
            for own, p in [(~is_category, 1), (is_category, 0)]
            if own.any()
        )
        return torch.stack(list(parts)).sum(0).amin(1)

    # Each part of the samples meets other training rows, so that no few of those decide the result.
    rounds, shares = max(1, min(_MOST_ROUNDS, len(train) // len(held_out))), []
    for i, queries in enumerate(ranked(made[:_QUERIES]).chunk(rounds)):
        to_training, to_held_out = (
            nearest(queries, train[i * len(held_out) :][: len(held_out)]),
            nearest(queries, held_out),
        )
        shares.append(((to_training < to_held_out).double() + (to_training == to_held_out) / 2).mean())
    return float(torch.stack(shares).mean())
