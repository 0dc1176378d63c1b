"""The means and the covariance of bands over all pixels, and the linear map that gives samples those of the data."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

MOST_BANDS = 32
"""More bands are not matched, as their covariance would swell a model's header."""

_RIDGE = 1e-4  # of the mean variance, so that a direction in which samples do not vary is not magnified without bound


class Moments(NamedTuple):
    """In float64."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, batches: Iterable[Tensor]) -> "Moments":
        """Measure batches of images ``(n, bands, h, w)``."""
        count, total, products = 0, torch.zeros(()), torch.zeros(())
        for part in (part for batch in batches for part in batch.split(16)):
            pixels = part.cpu().movedim(1, -1).flatten(0, 2).double()
            count, total, products = count + len(pixels), total + pixels.sum(0), products + pixels.T @ pixels
        return cls(mean := total / count, products / count - torch.outer(mean, mean))

    @property
    def spread(self) -> Tensor:
        return self.covariance.diagonal().clamp_min(1e-12).sqrt()

    @property
    def correlation(self) -> Tensor:
        return self.covariance / torch.outer(self.spread, self.spread)

    def map_to(self, target: "Moments") -> Tensor:
        """Return the gentlest affine map ``(bands + 1, bands)`` that gives pixels the ``target``'s moments."""
        ridge = _RIDGE * target.covariance.diagonal().mean() * torch.eye(len(self.mean))
        root, inverse = _power(self.covariance + ridge, 0.5), _power(self.covariance + ridge, -0.5)
        matrix = inverse @ _power(root @ (target.covariance + ridge) @ root, 0.5) @ inverse
        return torch.cat([(target.mean - self.mean @ matrix)[None], matrix])


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, axes = torch.linalg.eigh(matrix)
    return (axes * values.clamp_min(1e-24) ** exponent) @ axes.T
