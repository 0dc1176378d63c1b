"""``mmdgen eval`` for images: distances, precision and recall in the features of a pretrained network, the *judge*."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from rich.console import Console
from rich.text import Text
from torch import Tensor, nn

from mmdgen.dataset import Dataset
from mmdgen.errors import InputError
from mmdgen.images import judges
from mmdgen.images.codec import ImageCodec
from mmdgen.images.feature_cache import remembered_features
from mmdgen.images.moments import Moments
from mmdgen.images.showing import shown
from mmdgen.metrics import distances
from mmdgen.metrics.classes import class_scores
from mmdgen.metrics.report import PUBLISHED_SAMPLES, SEARCHED, Report, Scores, Scoring, compared_rows, make_report
from mmdgen.model import Model

_MOST_FOR_NEIGHBOURS, _MOST_FOR_BANDS = 10_000, 2000  # images


class ImageScorer:
    """Scores generators against training images, in the features of one network.

    Args:
        network: Maps images in [0, 1] to vectors, and has a ``name``.
    """

    def __init__(self, network: nn.Module, data: Dataset, scoring: Scoring) -> None:
        self.network, self.data, self.scoring, self.name = network.eval(), data, scoring, str(network.name)
        self.codec = cast(ImageCodec, data.domain.codec)
        self.reference, self.held, self.n = compared_rows(data, scoring.n)
        # Precision and recall move with the count, so every set gets the same.
        self.count = min(self.n, len(self.held) or len(self.reference), _MOST_FOR_NEIGHBOURS)

    def check(self, model: Model) -> None:
        """Refuse a model that was trained on the features of the scoring network."""
        own = str(getattr(self.network, "pretrained_name", self.name))
        if own.partition(".")[0] in (name.partition(".")[0] for name in model.encoders):
            raise InputError(
                f"this model is trained on the features of {self.name}, which would flatter it. "
                "Score it with another network."
            )

    def __call__(self, model: Model) -> Report:
        """Return every score, for the model and for held-out real images."""
        self.check(model)
        finder, queries = self.data.domain.modality.copy_finder(self.data), list[Tensor]()

        def noted(batch: Tensor) -> Tensor:  # drawing pictures again would take longer than all the rest
            queries.extend([finder.nearest.as_queries(batch)] if sum(map(len, queries)) < SEARCHED else [])
            return batch

        features = {"generated": self._of_model(model, noted)}
        features |= {"held_out": self._of_rows(self.held)} if len(self.held) else {}
        scores = {name: self._compare(each) for name, each in features.items()}
        if not self.codec.is_ordinary and not self.codec.categories:
            real = Moments.of(self._samples(self.data.partition.train[:_MOST_FOR_BANDS]))
            sets = self._drawn(model, _MOST_FOR_BANDS), self._samples(self.held[:_MOST_FOR_BANDS])
            scores = {name: own | _band_errors(Moments.of(x), real) for (name, own), x in zip(scores.items(), sets)}
        report = make_report(scores, len(self.reference), model, finder, self.scoring, "image", torch.cat(queries))
        return report | {"network": self.name, "classes": self._by_class(model, features)}

    def for_logging(self, model: Model) -> Scores:
        """Return the model's distances, precision and recall, under names that end with the network's."""
        scores = self._compare(self._of_model(model))
        return {f"{key}[{self.name}]": value for key, value in scores.items() if key != "samples"}

    def _drawn(self, model: Model, n: int) -> Iterator[Tensor]:
        return model.stream(n, self.scoring.seed, guidance=self.scoring.guidance)

    def _of_model(self, model: Model, each: Callable[[Tensor], Tensor] = Tensor.detach) -> Tensor:
        self.network.to(next(model.parameters()).device)
        return self._features(map(each, self._drawn(model, self.n)), cast(ImageCodec, model.domain.codec))

    @functools.cached_property
    def _real(self) -> Tensor:
        return self._of_rows(self.reference)

    def _of_rows(self, rows: np.ndarray) -> Tensor:
        def encode() -> Tensor:
            return self._features(self._samples(rows), self.codec)

        return remembered_features(self.network, self.data, rows, encode)

    def _samples(self, rows: np.ndarray) -> Iterator[Tensor]:
        return map(self.codec.decode, self.data.stream(rows, 256))

    @torch.no_grad()
    def _features(self, batches: Iterable[Tensor], codec: ImageCodec) -> Tensor:
        device = next(self.network.parameters()).device
        parts = (part for batch in batches for part in batch.split(256 if device.type == "cuda" else 8))
        seen = (_as_judged(codec, part).to(device) for part in parts)
        with torch.autocast(device.type, enabled=False):
            return torch.cat([self.network((255 * part).round() / 255) for part in seen])  # as saved to a file

    def _compare(self, features: Tensor) -> Scores:
        precision, recall = distances.precision_recall(features[: self.count], self._real[: self.count])
        return {
            "samples": len(features),
            "frechet": distances.frechet_distance(features, self._real),
            "kid": distances.kernel_distance(features, self._real, self.scoring.seed),
            "precision": precision,
            "recall": recall,
        }

    def _by_class(self, model: Model, features: dict[str, Tensor]) -> dict[str, dict[str, Scores]]:
        samples, count = self.data.samples, self.count
        if samples.labels is None:
            return {}
        places = {name: number for number, name in enumerate(samples.classes)}
        asked = [places.get(name, -1) for name in model.classes_of(model.inputs(count, self.scoring.seed))]
        labels = {"generated": np.array(asked) if max(asked, default=-1) >= 0 else None}
        labels |= {"held_out": samples.labels[self.held[:count]]}
        real = self._real[:count], samples.labels[self.reference[:count]]
        found = {
            name: class_scores(each[:count], labels[name], *real, self.scoring.seed) for name, each in features.items()
        }
        return {label: {name: own.get(n, {}) for name, own in found.items()} for n, label in enumerate(samples.classes)}


def _as_judged(codec: ImageCodec, samples: Tensor) -> Tensor:
    """Return samples as grey or colour pictures: masks in colours, transparency over grey, and other bands mixed."""
    if codec.categories:
        return shown(codec, samples)
    if codec.alpha:
        samples = samples[:, :-1] * samples[:, -1:] + (1 - samples[:, -1:]) / 2
    if samples.shape[1] == 2:
        return torch.cat([samples, samples.mean(1, keepdim=True)], dim=1)
    return torch.stack([part.mean(1) for part in samples.tensor_split(min(3, samples.shape[1]), dim=1)], dim=1)


def _band_errors(own: Moments, real: Moments) -> Scores:
    errors = (own.mean - real.mean) / real.spread, own.spread / real.spread - 1, own.correlation - real.correlation
    names = ("mean", "spread", "correlation")[: 2 + (len(own.mean) > 1)]
    return {f"band_{name}": float(each.abs().max()) for name, each in zip(names, errors)}


def score_images(model: Model, data: Dataset, scoring: Scoring) -> Report:
    """Score a model with the judge that ``scoring`` names, and say so on the terminal meanwhile."""
    scorer = ImageScorer(judges.choose_network(scoring.network, scoring.weights), data, scoring)
    with Console(stderr=True, force_jupyter=False).status(Text(f"scoring {scorer.n:,} samples with {scorer.name}")):
        return scorer(model)


def report_scorer(network: str, model: Model, data: Dataset) -> Callable[[Model], Scores]:
    """Return a function that scores a run's ``model`` as it trains, against the images without their mirror images."""
    data = replace(data, partition=data.partition.without_mirror_images(len(data.samples.values)))
    scorer = ImageScorer(judges.load_network(network), data, Scoring())
    scorer.check(model)
    return scorer.for_logging


def label_of(key: str, scores: Report) -> str | None:
    """Return the printed name of a score. A distance has its published name only under the published protocol."""
    published, network = judges.PUBLISHED.get(scores["network"], ("", scores["network"]))
    if key == "frechet" and published and scores["generated"]["samples"] == PUBLISHED_SAMPLES:
        return published
    if key.startswith("band_"):
        unit = "" if key == "band_correlation" else ", as a share of its spread"
        return f"largest error in a band's {key.removeprefix('band_')}{unit}"
    return f"{key} ({network})" if key in ("frechet", "kid", "precision", "recall") else None
