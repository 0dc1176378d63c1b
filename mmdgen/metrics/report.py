"""The parts of ``mmdgen eval`` that all kinds of data share. Each score stands beside that of held-out real data."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from mmdgen.dataset import Dataset
from mmdgen.errors import InputError
from mmdgen.model import Model

if TYPE_CHECKING:
    from mmdgen.metrics.copies import CopyFinder

Scores = dict[str, float]
Report = dict[str, Any]
"""What `mmdgen.evaluate` returns: `Scores` under ``generated`` and ``held_out``, and facts about them."""

ScoreRow = tuple[str, float | None, float | None]
"""A printed line: a label, the model's score, and held-out data's. A heading has no scores."""

PUBLISHED_SAMPLES = 50_000
"""From this many samples up, they are compared with all training samples, as published FIDs are."""

SEARCHED = 2000  # samples, for copies


@dataclass(frozen=True)
class Scoring:
    """What `mmdgen.evaluate` was asked for. Its arguments of the same names describe these."""

    n: int | None = None
    seed: int = 0
    network: str | None = None
    weights: str | None = None
    target: str | None = None
    guidance: float = 0.0

    def __post_init__(self) -> None:
        if self.n is not None and self.n < 4:
            raise InputError(f"scoring needs at least 4 samples, not {self.n}.")


def check_shape(model: Model, data: Dataset) -> None:
    """Refuse a model whose samples cannot be compared with the data."""
    made, given = model.domain.codec.sample_shape, data.domain.codec.sample_shape
    if made != given:
        raise InputError(f"the model makes samples of shape {made}, but the data's is {given}.")


def compared_rows(data: Dataset, n: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the training rows to compare with, the held-out rows to score, and the number of samples to score."""
    train, held = data.partition.train, data.partition.held_out
    held = held if len(held) >= 4 else held[:0]
    n = min(len(held) or max(len(train), 64), 2000) if n is None else n
    return train if n >= PUBLISHED_SAMPLES else train[:n], held[:n], n


def distance_scores(x: Tensor, real: Tensor, seed: int) -> Scores:
    """Return the MMD² and the sliced Wasserstein distance between two sets of rows in network units."""
    from mmdgen.discrepancy import mmd2  # sampling imports this file, and has no use for kernel sums
    from mmdgen.kernels import Laplace
    from mmdgen.metrics.distances import sliced_wasserstein

    x, real = x.flatten(1), real.flatten(1)
    unit = float((2 * real.var(0).sum()).sqrt()) or 1.0  # the distance between two real samples
    distance = mmd2(x, real, Laplace([0.05 * unit, 0.2 * unit, unit]), unbiased=True).item()
    return {"mmd2": distance, "sliced_wasserstein": sliced_wasserstein(x, real, seed)}


def make_report(
    scores: dict[str, Scores],
    references: int,
    model: Model,
    finder: "CopyFinder",
    scoring: Scoring,
    noun: str,
    queries: Tensor | None = None,
) -> Report:
    """Add what a search for copies finds to the ``scores`` of the generated and the held-out samples.

    Args:
        references: How many training samples they were compared with.
        noun: What a sample is called in the key ``nearest_training_<noun>``.
        queries: Samples that have been drawn already, from `NearestReal.as_queries`, to search in place of new ones.
    """
    finding, held = finder.examine(model, scoring.seed), compared_rows(finder.data, scoring.n)[1]
    if queries is None:
        matched = {"generated": finder.nearest.of_samples(model.stream(SEARCHED, scoring.seed))}
    else:
        matched = {"generated": finder.nearest.of_queries(queries[:SEARCHED])}
    matched |= {"held_out": finder.nearest.of_rows(held[:SEARCHED])} if len(held) and "held_out" in scores else {}
    for name, matches in matched.items():
        share = float(matches.within(finder.ratio).mean())
        if finding.is_copying and name == "generated":  # a rare class may not have come up among those samples
            share = max(share, finding.copies / finding.samples)
        scores[name] |= {"copies": share, f"nearest_training_{noun}": float(np.median(matches.distances))}
    copying = {"found": finding.is_copying, "classes": finding.classes, "visible_rate": finding.visible_rate}
    report = {"network": None, "seed": scoring.seed, "references": references, "generated": None, "held_out": None}
    return {**report, **scores, "copying": copying}
