"""A model's scores against a data set, beside those of the data set's held-out part."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.data import DataModule
from mmdgen.discrepancy import mmd2
from mmdgen.errors import InputError
from mmdgen.kernels import Laplace
from mmdgen.metrics import columns, scores
from mmdgen.metrics.copies import CopyFinder
from mmdgen.nets import Model

Scores = dict[str, float]
Report = dict[str, Any]
"""Scores under ``generated`` and ``held_out`` (None for a small set), the number of ``references``, and ``copying``."""

_SEARCHED = 2000  # samples, for copies
PUBLISHED_SAMPLES = 50_000
"""From this many samples up, they are compared with all training images, as published FIDs are."""


def check_shape(model: Model, data: DataModule) -> None:
    """Refuse a model whose samples cannot be compared with the data."""
    made, given = (d.shape if d.is_images else [len(d.column_names)] for d in (model.domain, data.units))
    if made != given:
        raise InputError(f"the model makes samples of shape {made}, but the data's is {given}.")


def _parts(data: DataModule, n: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    """The reference rows, the held-out rows if there are enough to score, and how many samples to score."""
    train, held = data.partition.train, data.partition.held_out
    held = held if len(held) >= 4 else held[:0]
    n = min(len(held) or max(len(train), 64), 2000) if n is None else n
    if n < 4:
        raise InputError(f"scoring needs at least 4 samples, not {n}.")
    return train if n >= PUBLISHED_SAMPLES else train[:n], held[:n], n


def _copy_scores(model: Model, data: DataModule, held: np.ndarray, seed: int) -> Report:
    finder = CopyFinder(data)
    finding = finder.examine(model, seed)
    distance = "nearest_training_image" if data.units.is_images else "nearest_training_point"
    compared = {"generated": finder.nearest.of_samples(model.stream(_SEARCHED, seed))}
    compared |= {"held_out": finder.nearest.of_rows(held[:_SEARCHED])} if len(held) else {}
    found = {
        name: {"copies": float(matches.within(finder.ratio).mean()), distance: float(np.median(matches.distances))}
        for name, matches in compared.items()
    }
    if finding.is_copying:  # a rare class may not have come up among those samples
        found["generated"]["copies"] = max(found["generated"]["copies"], finding.copies / finding.samples)
    verdict = {"found": finding.is_copying, "classes": finding.classes, "visible_rate": finding.visible_rate}
    return found | {"copying": verdict}


def _report(compared: dict[str, Scores], references: int, copies: Report) -> Report:
    rows = {name: found | copies.get(name, {}) for name, found in compared.items()}
    return {"references": references, "generated": None, "held_out": None, **rows, "copying": copies["copying"]}


def score_points(model: Model, data: DataModule, n: int | None = None, seed: int = 0) -> Report:
    """Distances to training points, a classifier's AUC, and the columns and pairs that differ most.

    MMD² and the sliced Wasserstein distance are taken in the network's units, where no tail or outlier dominates.
    """
    check_shape(model, data)
    copies = _copy_scores(model, data, _parts(data, n)[1], seed)
    data = data.unabridged()
    reference, held, n = _parts(data, n)
    real, standard = data.point_rows(reference), data.rows(reference)
    sets = {"generated": _generated_rows(model, data, n, seed)}
    if len(held):
        sets["held_out"] = data.point_rows(held)
    unit = float((2 * standard.var(0).sum()).sqrt()) or 1.0  # the distance between two real points
    kernel, compared = Laplace([0.05 * unit, 0.2 * unit, unit]), dict[str, Scores]()
    by_column = {name: columns.column_distances(values, real) for name, values in sets.items()}
    by_pair = {name: columns.pair_distances(values, real) for name, values in sets.items()}
    for name, values in sets.items():
        x, auc = torch.from_numpy(data.units.standardise(values)), columns.classifier_auc(values, real, seed)
        compared[name] = {
            "samples": len(x),
            **({} if auc is None else {"auc": auc}),
            "mmd2": mmd2(x, standard, kernel, unbiased=True).item(),
            "sliced_wasserstein": scores.sliced_wasserstein(x, standard, seed),
            "worst_column": float(by_column[name].max()),
            **({"worst_pair": float(by_pair[name].max())} if real.shape[1] > 1 else {}),
        }
    names = data.units.column_names
    worst = {"columns": _worst(by_column, names), "pairs": _worst(by_pair, names) if real.shape[1] > 1 else []}
    return _report(compared, len(reference), copies) | worst


def _generated_rows(model: Model, data: DataModule, n: int, seed: int) -> np.ndarray:
    """A model's samples in the columns of `DataModule.unabridged` data, of which it may not make all."""
    made = model.sample(n, seed).cpu().double().numpy()
    columns, label = [made], next((field for field in model.domain.fields if field.is_label), None)
    for field in data.units.fields[made.shape[1] :]:
        if label and model.domain.classes and field.name == label.name:
            names = (name for latents, *_ in model.inputs(n, seed) for name in model.classes_of(latents))
            columns.append(np.array([label.level_names.index(name) for name in names]))
        else:
            columns.append(np.full(n, len(field.levels) - 1 if field.levels else np.nan))
    return np.column_stack(columns)


def _worst(distances: dict[str, np.ndarray], names: list[str], count: int = 3) -> list[dict[str, Any]]:
    """The columns, or the pairs, that are furthest off in the generated set, with each set's distance."""
    generated = distances["generated"]
    places = (np.unravel_index(flat, generated.shape) for flat in np.argsort(-generated, axis=None)[:count])
    return [
        {"columns": [names[j] for j in place], **{name: float(found[place]) for name, found in distances.items()}}
        for place in places
        if len(place) == 1 or place[0] < place[1]
    ]


class ImageScorer:
    """Scores generators against training images, in the features of one network.

    Args:
        network: Maps images in [0, 1] to vectors, and has a ``name``.
        n: How many images to generate, and how many training images to compare them with.
    """

    def __init__(self, network: nn.Module, data: DataModule, n: int | None = None, seed: int = 0) -> None:
        self.network, self.data, self.seed = network.eval(), data, seed
        self.reference, self.held, self.n = _parts(data, n)
        self.name = str(network.name)

    def check(self, model: Model) -> None:
        """Refuse a model of another shape, or one that was trained on the scoring network."""
        check_shape(model, self.data)
        if self.name.partition(".")[0] in (name.partition(".")[0] for name in model.encoders):
            raise InputError(
                f"this model is trained on the features of {self.name}, which would flatter it. "
                "Score it with another network."
            )

    def __call__(self, model: Model) -> Report:
        """Every score, for the model and for held-out real images."""
        self.check(model)
        self.network.to(next(model.parameters()).device)
        sets = {"generated": model.stream(self.n, self.seed)}
        sets |= {"held_out": self.data.stream(self.held, 256)} if len(self.held) else {}
        compared = {name: self._compare(self._features(images)) for name, images in sets.items()}
        return _report(compared, len(self.reference), _copy_scores(model, self.data, self.held, self.seed))

    def for_logging(self, model: Model) -> Scores:
        """The model's distances, precision and recall, under names that carry the network's."""
        self.network.to(next(model.parameters()).device)
        found = self._compare(self._features(model.stream(self.n, self.seed)))
        return {f"{key}[{self.name}]": value for key, value in found.items() if key != "samples"}

    @functools.cached_property
    def _real(self) -> Tensor:
        return self._features(self.data.stream(self.reference, 256))

    @property
    def _device(self) -> torch.device:
        return next(self.network.parameters()).device

    @torch.no_grad()
    def _features(self, batches: Iterable[Tensor]) -> Tensor:
        size = 256 if self._device.type == "cuda" else 8
        parts = (part.to(self._device) for batch in batches for part in batch.split(size))
        with torch.autocast(self._device.type, enabled=False):
            return torch.cat([self.network((255 * part).round() / 255) for part in parts])  # as saved to a file

    def _compare(self, features: Tensor) -> Scores:
        # Precision and recall move with the count, so every set gets the same.
        count = min(len(features), len(self.held) or len(self.reference), 10_000)
        precision, recall = scores.precision_recall(features[:count], self._real[:count])
        return {
            "samples": len(features),
            "frechet": scores.frechet_distance(features, self._real),
            "kid": scores.kernel_distance(features, self._real, self.seed),
            "precision": precision,
            "recall": recall,
        }
