"""Splitting data into clusters of similar samples, each of which becomes a problem of its own.

A generator is continuous, so one latent space must pass through blends on its way from shoes to
shirts, and a kernel pushes those away only weakly. Told which cluster to draw from, it need not.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from mmdgen.nets import Edges, Pixels

_ROWS_PER_CLUSTER = 50  # on average, at least
_SMALLEST = 10  # a smaller cluster is dissolved: the generator would copy its members
_FITTED_ROWS = 12_000
_ROUNDS = 10


@torch.no_grad()
def find_clusters(stream: Callable[[np.ndarray], Iterator[Tensor]], rows: np.ndarray, most: int) -> np.ndarray:
    """A cluster number below ``most`` for each of some shuffled ``rows``, by k-means.

    Images are compared by their `Edges` features.
    """
    count = min(most, len(rows) // _ROWS_PER_CLUSTER)
    if count < 2:
        return np.zeros(len(rows), np.int64)
    first = next(stream(rows))
    encoder = Edges() if first.ndim == 4 else Pixels()
    if isinstance(encoder, Edges):
        encoder.fit(first)

    def encode(some: np.ndarray) -> Tensor:
        return torch.cat([encoder(chunk) for chunk in stream(some)])

    points = encode(rows[: max(_FITTED_ROWS, 20 * count)])
    centres = points[:count]
    for _ in range(_ROUNDS):
        nearest = _nearest(points, centres)
        sizes = nearest.bincount(minlength=len(centres))
        centres = (torch.zeros_like(centres).index_add_(0, nearest, points) / sizes[:, None])[sizes > 0]
    centres = centres[_nearest(points, centres).bincount(minlength=len(centres)) >= _SMALLEST]
    rest = (_nearest(encode(rows[start : start + 2048]), centres) for start in range(len(points), len(rows), 2048))
    return torch.cat([_nearest(points, centres), *rest]).numpy()


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)
