"""``mmdgen eval`` for points: distances, a classifier's AUC, and the columns and pairs that differ most."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mmdgen.dataset import Dataset
from mmdgen.metrics.classifier import classifier_auc
from mmdgen.metrics.copies import CopyFinder
from mmdgen.metrics.report import Report, Scores, Scoring, compared_rows, distance_scores, make_report
from mmdgen.model import Model
from mmdgen.vectors.codec import VectorCodec, point_rows
from mmdgen.vectors.differences import column_distances, pair_distances


def score_points(
    model: Model, data: Dataset, scoring: Scoring, finder: CopyFinder, draw: Callable[[int], Any]
) -> Report:
    """Score the rows that ``draw`` returns, which are so many of the model's samples in the columns of ``data``.

    MMD² and the sliced Wasserstein distance are taken in network units, where no tail or outlier dominates.
    """
    codec, (reference, held, n) = VectorCodec.of(data), compared_rows(data, scoring.n)
    sets = {"generated": np.asarray(draw(n), np.float64)} | ({"held_out": point_rows(data, held)} if len(held) else {})
    real, encoded = point_rows(data, reference), data.rows(reference)
    by_column = {name: column_distances(values, real) for name, values in sets.items()}
    by_pair = {name: pair_distances(values, real) for name, values in sets.items() if real.shape[1] > 1}
    scores = dict[str, Scores]()
    for name, values in sets.items():
        auc = classifier_auc(values, real, scoring.seed)
        scores[name] = {
            "samples": len(values),
            **({} if auc is None else {"auc": auc}),
            **distance_scores(codec.encode(values), encoded, scoring.seed),
            "worst_column": float(by_column[name].max()),
            **({"worst_pair": float(by_pair[name].max())} if by_pair else {}),
        }
    names = codec.column_names
    worst = {"columns": _worst(by_column, names), "pairs": _worst(by_pair, names) if by_pair else []}
    return make_report(scores, len(reference), model, finder, scoring, "point") | worst


def _worst(distances: dict[str, np.ndarray], names: list[str], count: int = 3) -> list[dict[str, Any]]:
    """Return the columns, or the pairs, that are furthest off in the generated set, with each set's distance."""
    generated = distances["generated"]
    places = (np.unravel_index(flat, generated.shape) for flat in np.argsort(-generated, axis=None)[:count])
    return [
        {"columns": [names[j] for j in place], **{name: float(found[place]) for name, found in distances.items()}}
        for place in places
        if len(place) == 1 or place[0] < place[1]
    ]
