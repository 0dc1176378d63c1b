"""Splitting data into clusters of similar samples, each of which becomes a problem of its own.

A generator is continuous, so one latent space must pass through blends on its way from shoes to
shirts, and a kernel pushes those away only weakly. Told which cluster to draw from, it need not.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Embed = Callable[[np.ndarray], Tensor]
"""Maps row numbers to short vectors, ``(n, d)``."""

_ROWS_PER_CLUSTER = 50  # on average, at least
_SMALLEST = 10  # a smaller cluster is dissolved: the generator would copy its members
_FITTED_ROWS = 12_000
_ROUNDS = 10


def find_clusters(embed: Embed, rows: np.ndarray, most: int) -> np.ndarray:
    """A cluster number below ``most`` for each of some shuffled ``rows``, by k-means."""
    count = min(most, len(rows) // _ROWS_PER_CLUSTER)
    if count < 2:
        return np.zeros(len(rows), np.int64)
    points = embed(rows[: max(_FITTED_ROWS, 20 * count)])
    centres = points[:count]
    for _ in range(_ROUNDS):
        nearest = _nearest(points, centres)
        sizes = nearest.bincount(minlength=len(centres))
        centres = (torch.zeros_like(centres).index_add_(0, nearest, points) / sizes[:, None])[sizes > 0]
    centres = centres[_nearest(points, centres).bincount(minlength=len(centres)) >= _SMALLEST]
    return _assign(embed, rows, points, centres)


def match_clusters(embed: Embed, rows: np.ndarray, centres: Tensor, shares: Tensor) -> np.ndarray:
    """For each of some shuffled ``rows``, the number of the nearest of a trained model's cluster ``centres``.

    ``shares`` say how often the model draws from each. Rows and centres are compared about their
    own means, so that data of another kind still spreads over the clusters.
    """
    points = embed(rows[:_FITTED_ROWS])
    centres = centres + points.mean(0) - shares @ centres / shares.sum()
    sizes = _nearest(points, centres).bincount(minlength=len(centres))
    kept = sizes.argsort(descending=True, stable=True)[: max(1, len(rows) // _ROWS_PER_CLUSTER)]
    kept = kept[sizes[kept] >= min(_SMALLEST, int(sizes.max()))]
    return kept.cpu().numpy()[_assign(embed, rows, points, centres[kept])]


def _assign(embed: Embed, rows: np.ndarray, first: Tensor, centres: Tensor) -> np.ndarray:
    """The nearest centre to each row, given the vectors of the ``first`` rows."""
    rest = (_nearest(embed(rows[start : start + 2048]), centres) for start in range(len(first), len(rows), 2048))
    return torch.cat([_nearest(first, centres), *rest]).cpu().numpy()


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)
