"""``mmdgen eval`` for images: distances, precision and recall in the features of a pretrained network, the *judge*."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from rich.console import Console
from rich.text import Text
from torch import Tensor, nn

from mmdgen.dataset import Dataset
from mmdgen.errors import InputError
from mmdgen.images import judges
from mmdgen.metrics import distances
from mmdgen.metrics.report import PUBLISHED_SAMPLES, Report, Scores, Scoring, compared_rows, make_report
from mmdgen.model import Model


class ImageScorer:
    """Scores generators against training images, in the features of one network.

    Args:
        network: Maps images in [0, 1] to vectors, and has a ``name``.
    """

    def __init__(self, network: nn.Module, data: Dataset, scoring: Scoring) -> None:
        self.network, self.data, self.scoring, self.name = network.eval(), data, scoring, str(network.name)
        self.reference, self.held, self.n = compared_rows(data, scoring.n)

    def check(self, model: Model) -> None:
        """Refuse a model that was trained on the features of the scoring network."""
        if self.name.partition(".")[0] in (name.partition(".")[0] for name in model.encoders):
            raise InputError(
                f"this model is trained on the features of {self.name}, which would flatter it. "
                "Score it with another network."
            )

    def __call__(self, model: Model) -> Report:
        """Return every score, for the model and for held-out real images."""
        self.check(model)
        scores = {"generated": self._of_model(model)}
        scores |= {"held_out": self._compare(self.data.stream(self.held, 256))} if len(self.held) else {}
        finder = self.data.domain.modality.copy_finder(self.data)
        return make_report(scores, len(self.reference), model, finder, self.scoring, "image") | {"network": self.name}

    def for_logging(self, model: Model) -> Scores:
        """Return the model's distances, precision and recall, under names that end with the network's."""
        return {f"{key}[{self.name}]": value for key, value in self._of_model(model).items() if key != "samples"}

    def _of_model(self, model: Model) -> Scores:
        self.network.to(next(model.parameters()).device)
        return self._compare(model.stream(self.n, self.scoring.seed))

    @functools.cached_property
    def _real(self) -> Tensor:
        return self._features(self.data.stream(self.reference, 256))

    @torch.no_grad()
    def _features(self, batches: Iterable[Tensor]) -> Tensor:
        device = next(self.network.parameters()).device
        parts = (part.to(device) for batch in batches for part in batch.split(256 if device.type == "cuda" else 8))
        with torch.autocast(device.type, enabled=False):
            return torch.cat([self.network((255 * part).round() / 255) for part in parts])  # as saved to a file

    def _compare(self, batches: Iterable[Tensor]) -> Scores:
        features = self._features(batches)
        # Precision and recall move with the count, so every set gets the same.
        count = min(len(features), len(self.held) or len(self.reference), 10_000)
        precision, recall = distances.precision_recall(features[:count], self._real[:count])
        return {
            "samples": len(features),
            "frechet": distances.frechet_distance(features, self._real),
            "kid": distances.kernel_distance(features, self._real, self.scoring.seed),
            "precision": precision,
            "recall": recall,
        }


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
    """Return the printed name of a score that depends on the judge. It is FID only under the published protocol."""
    is_standard = scores["network"] == judges.STANDARD
    if key == "frechet" and is_standard and scores["generated"]["samples"] == PUBLISHED_SAMPLES:
        return "FID"
    name = "standard Inception" if is_standard else scores["network"]
    return f"{key} ({name})" if key in ("frechet", "kid", "precision", "recall") else None
