"""Scoring a conditional law on held-out pairs: are its intervals right, and is it sharper than a linear regression?

Samples are compared in network units, column by column. Those of over 64 numbers, such as images, are compared along
the data's first principal components.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset import Dataset
from mmdgen.metrics.classifier import classifier_auc
from mmdgen.metrics.report import ScoreRow, Scores
from mmdgen.model import Model
from mmdgen.regression import fit_ridge

_MOST_COLUMNS, _COMPONENTS = 64, 16
_FEWEST_PAIRS, _FEWEST_DRAWS, _MOST_DRAWS = (
    48,
    20,
    100,
)  # with under 19 draws, no truth could fall outside a 90% interval
_FITTED_ROWS, _FITTED_NUMBERS = 20_000, 2**24
_EVALUATED_NUMBERS = 2**21
_TOLERANCE = 0.04  # of coverage, beyond what chance explains


class Forecasts(NamedTuple):
    """Draws ``(pairs, draws, columns)`` for each of some held-out pairs, and the ``truth`` ``(pairs, columns)``."""

    draws: Tensor
    truth: Tensor

    def ranks(self) -> Tensor:
        """Return where each true value ranks among its draws, from 0 to 1. If the law is right, this is uniform."""
        below, equal = ((compare(self.draws, self.truth[:, None])).sum(1) for compare in (torch.lt, torch.eq))
        jitter = torch.rand(below.shape, generator=torch.Generator().manual_seed(0))  # which also breaks ties fairly
        return (below + jitter * (equal + 1)) / (self.draws.shape[1] + 1)

    def coverage(self, level: float) -> Tensor:
        """Return, for each column, the share of true values within the central interval of this ``level``."""
        return ((self.ranks() - 0.5).abs() <= level / 2).double().mean(0)

    def scores(self) -> Scores:
        """Return the coverage of 50% and 90% intervals, the CRPS, and for several columns the energy score."""
        errors, count = self.draws - self.truth[:, None], self.draws.shape[1]
        slopes = (2 * torch.arange(count) - count + 1)[:, None] / (count * (count - 1))
        crps = errors.abs().mean() - (errors.sort(1).values * slopes).sum(1).mean()
        scores = {"coverage_50": self.coverage(0.5).mean(), "coverage_90": self.coverage(0.9).mean(), "crps": crps}
        if self.truth.shape[1] > 1:
            apart = torch.stack([(errors - errors.roll(shift, 1)).norm(dim=2).mean() for shift in range(1, 10)])
            scores |= {"energy_score": errors.norm(dim=2).mean() - apart.mean() / 2}
            scores |= {"least_coverage_90": self.coverage(0.9).min()}
        return {name: value.item() for name, value in scores.items()}


class PairScorer:
    """Scores models of a data set given its conditions and its classes.

    Args:
        model: Its conditions and classes are the ones that count. Rows of a class that it lacks are passed over.
        numbers: About how many numbers all the samples of one call may hold, which sets the count of pairs and draws.
    """

    def __init__(self, model: Model, data: Dataset, numbers: int) -> None:
        samples, domain, size = data.samples, model.domain, math.prod(data.domain.shape)
        self.data, self.domain, self.labels = data, domain, np.zeros(len(samples.values), int)
        self.conditions = (
            domain.conditions.read(samples.conditions, len(self.labels), False) if domain.conditions.width else None
        )
        if domain.classes and samples.labels is not None:
            places = [domain.classes.index(name) if name in domain.classes else -1 for name in samples.classes]
            self.labels = np.array([*places, -1])[samples.labels]
        train, held = (rows[rows < len(self.labels)] for rows in (data.partition.train, data.partition.validation))
        self.train = train[self.labels[train] >= 0][: min(_FITTED_ROWS, _FITTED_NUMBERS // size)]
        self.held = held[self.labels[held] >= 0][: max(_FEWEST_PAIRS, numbers // size // _FEWEST_DRAWS)]
        self.draws = min(_MOST_DRAWS, max(_FEWEST_DRAWS, numbers // size // max(1, len(self.held))))
        rows = data.rows(self.train).flatten(1)
        self.axes = rows.std(0) > 0 if size <= _MOST_COLUMNS else _principal_axes(rows[:1024])

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "PairScorer | None":
        """Return the scorer for `mmdgen.evaluate`, or None if the model takes nothing that the data gives."""
        if not (model.domain.conditions.width or len(set(model.domain.classes) & set(data.samples.classes)) > 1):
            return None
        scorer = cls(model, data, _EVALUATED_NUMBERS)
        return scorer if len(scorer.held) else None

    def forecasts(self, model: Model, seed: int) -> Forecasts:
        """Draw the model's samples for each held-out pair."""
        made = self._generated(model, np.repeat(self.held, self.draws), seed)
        return Forecasts(made.unflatten(0, (len(self.held), -1)), self._real(self.held))

    def report(self, model: Model, seed: int) -> dict[str, Any]:
        """Return the entry ``conditional`` of `mmdgen.evaluate`."""
        slopes, intercepts, residuals = (
            part.float() for part in fit_ridge(self._inputs(self.train), self._real(self.train))
        )
        forecasts, reference = self.forecasts(model, seed), self.train[: max(len(self.held), 500)]
        picks = torch.randint(len(residuals), forecasts.draws.shape[:2], generator=torch.Generator().manual_seed(0))
        linear = Forecasts((self._inputs(self.held) @ slopes + intercepts)[:, None] + residuals[picks], forecasts.truth)

        def seen(rows: np.ndarray, values: Tensor) -> np.ndarray:
            """Trees cannot form a weighted sum of many conditions, so they are given the regression's too."""
            predicted = self._inputs(rows) @ slopes + intercepts
            parts = values - predicted, predicted, values, self._inputs(rows)
            return torch.cat([part[:, :_COMPONENTS] for part in parts], dim=1).numpy()

        real, scores = (
            seen(reference, self._real(reference)),
            {"generated": forecasts.scores(), "linear": linear.scores()},
        )
        for name, of in [("generated", forecasts), ("linear", linear)] if len(self.data.partition.held_out) > 1 else ():
            if (auc := classifier_auc(seen(self.held, of.draws[:, 0]), real, seed)) is not None:
                scores[name]["auc"] = auc
        return {"pairs": len(self.held), **scores, "intervals": verdict(scores["generated"], len(self.held))}

    def _inputs(self, rows: np.ndarray) -> Tensor:
        classes = torch.eye(max(1, len(self.domain.classes)))[self.labels[rows]]
        return (
            classes
            if self.conditions is None
            else torch.cat([self.domain.conditions.encode(self.conditions[rows]), classes], dim=1)
        )

    def _real(self, rows: np.ndarray) -> Tensor:
        return self._columns(self.data.rows(rows))

    def _generated(self, model: Model, rows: np.ndarray, seed: int) -> Tensor:
        known = self.domain.classes and self.data.samples.labels is not None
        labels = self.domain.label_numbers(self.labels[rows]) if known else None
        inputs = model.blocks(len(rows), seed, labels, 1.0, None if self.conditions is None else self.conditions[rows])
        return torch.cat(
            [self._columns(self.data.domain.codec.encode_batch(model.decode(*each).cpu())) for each in inputs]
        )

    def _columns(self, rows: Tensor) -> Tensor:
        return rows.flatten(1)[:, self.axes] if self.axes.dtype == torch.bool else rows.flatten(1) @ self.axes


def _principal_axes(rows: Tensor) -> Tensor:
    """Return the first principal axes of some rows, scaled so that the rows have variance 1 along each."""
    centred = (rows - rows.mean(0)).double()
    variances, mixtures = (part[..., -_COMPONENTS:] for part in torch.linalg.eigh(centred @ centred.T))
    kept = variances > 1e-6 * variances[-1]
    return (centred.T @ mixtures[:, kept] / variances[kept] * len(rows) ** 0.5).float()


def verdict(scores: Scores, pairs: int) -> str:
    """Return whether a model's 90% intervals are ``right``, ``too narrow`` or ``too wide``, allowing for chance."""
    slack = _TOLERANCE + 2 * math.sqrt(0.9 * 0.1 / pairs)
    if scores["coverage_90"] < 0.9 - slack or scores.get("least_coverage_90", 1) < 0.9 - 2 * slack:
        return "too narrow"
    return "too wide" if scores["coverage_50"] > 0.5 + 2 * slack else "right"


def in_words(scores: Scores, pairs: int) -> str:
    """Say how often a model's 90% intervals held the truth, and whether that can be trusted."""
    found = f"90% intervals hold the truth for {scores['coverage_90']:.0%} of {pairs:,} held-out pairs"
    if (intervals := verdict(scores, pairs)) == "right":
        is_near = abs(scores["coverage_90"] - 0.9) <= 0.05
        return f"{found}, {'as they should' if is_near else 'but so few cannot show whether they are right'}"
    return f"{found}: they are {'TOO NARROW or in the wrong place' if intervals == 'too narrow' else 'too wide'}"


def score_rows(report: dict[str, Any]) -> list[ScoreRow]:
    """Return the lines that ``mmdgen eval`` prints for the result of `PairScorer.report`."""
    labels = {
        "coverage_50": "coverage of 50% intervals",
        "coverage_90": "coverage of 90% intervals",
        "least_coverage_90": "  in the worst column",
        "crps": "CRPS (lower is better)",
        "energy_score": "energy score (lower is better)",
        "auc": "AUC with the conditions (0.5 is best)",
    }
    generated = report["generated"]
    return [(label, generated[key], report["linear"].get(key)) for key, label in labels.items() if key in generated]
