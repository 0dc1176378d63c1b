"""A model's scores against a data set, beside those of the data set's held-out part."""

import functools
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.data import DataModule
from mmdgen.discrepancy import mmd2
from mmdgen.errors import InputError
from mmdgen.kernels import Laplace
from mmdgen.metrics import scores
from mmdgen.nets import Model

Scores = dict[str, float]
COPY_RATIO = 1 / 3
"""An image is a copy if its nearest training image is closer than this share of the typical nearest distance."""


def check_shape(model: Model, data: DataModule) -> None:
    """Refuse a model whose samples cannot be compared with the data."""
    if model.domain.shape != data.units.shape:
        raise InputError(
            f"the model makes samples of shape {model.domain.shape}, but the data's is {data.units.shape}."
        )


def _parts(data: DataModule, n: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    """The reference rows, the held-out rows, and how many samples to score."""
    train, held = data.partition.train, data.partition.held_out
    if len(held) < 4:
        raise InputError(
            f"scoring needs at least 100 real samples, so that some are held out. There are {len(train) + len(held)}."
        )
    n = min(len(held), 2000) if n is None else n
    if n < 4:
        raise InputError(f"scoring needs at least 4 samples, not {n}.")
    return train[:n], held[:n], n


def score_points(model: Model, data: DataModule, n: int | None = None, seed: int = 0) -> dict[str, Scores]:
    """MMD² and the sliced Wasserstein distance to training points, with the data's columns standardised."""
    check_shape(model, data)
    reference, held, n = _parts(data, n)
    real = data.rows(reference)
    fake = torch.from_numpy(data.units.standardise(model.sample(n, seed).cpu().numpy()))
    unit = (2 * np.count_nonzero(data.units.scale)) ** 0.5  # the distance between two real points
    kernel = Laplace([0.05 * unit, 0.2 * unit, unit])
    return {
        name: {
            "samples": len(x),
            "mmd2": mmd2(x, real, kernel, unbiased=True).item(),
            "sliced_wasserstein": scores.sliced_wasserstein(x, real, seed),
        }
        for name, x in [("generated", fake), ("held_out", data.rows(held))]
    }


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

    def __call__(self, model: Model) -> dict[str, Scores]:
        """Every score, for the model and for held-out real images."""
        self.check(model)
        self.network.to(next(model.parameters()).device)
        counts = self.n, min(self.n, 2000)  # the second, for the search for copies
        sets = {
            "generated": [model.stream(count, self.seed) for count in counts],
            "held_out": [self.data.stream(self.held[:count], 256) for count in counts],
        }
        nearest = {name: self._nearest_training_image(few) for name, (_, few) in sets.items()}
        typical = nearest["held_out"].median()
        return {
            name: self._compare(self._features(images))
            | {
                "copies": (nearest[name] <= COPY_RATIO * typical).double().mean().item(),
                "nearest_training_image": nearest[name].median().item(),
            }
            for name, (images, _) in sets.items()
        }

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
        size = 256 if self._device.type == "cuda" else 32
        parts = (part.to(self._device) for batch in batches for part in batch.split(size))
        with torch.autocast(self._device.type, enabled=False):
            return torch.cat([self.network((255 * part).round() / 255) for part in parts])  # as saved to a file

    def _compare(self, features: Tensor) -> Scores:
        count = min(len(features), len(self.held), 10_000)  # precision and recall move with the count
        precision, recall = scores.precision_recall(features[:count], self._real[:count])
        return {
            "samples": len(features),
            "frechet": scores.frechet_distance(features, self._real),
            "kid": scores.kernel_distance(features, self._real, self.seed),
            "precision": precision,
            "recall": recall,
        }

    def _nearest_training_image(self, batches: Iterable[Tensor]) -> Tensor:
        """Root-mean-square pixel distances, each to the nearest of all training images."""
        images = torch.cat(list(batches)).flatten(1).to(self._device)
        training = self.data.stream(self.data.partition.train, 1024)
        nearest = (torch.cdist(images, rows.flatten(1).to(images)).amin(1) for rows in training)
        return functools.reduce(torch.minimum, nearest) / images.shape[1] ** 0.5
