"""Splitting data into clusters of similar samples, each of which becomes a problem of its own.

A generator is continuous, so one latent space must pass through blends on its way from shoes to
shirts, and a kernel pushes those away only weakly. Told which cluster to draw from, it need not.
"""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mmdgen import privacy

Embed = Callable[[np.ndarray], Tensor]
"""Maps row numbers to short vectors, ``(n, d)``."""

_ROWS_PER_CLUSTER = 50  # there are never so many clusters that they average fewer rows
_SMALLEST = 10  # a smaller cluster is dissolved: the generator would copy its members
_FITTED_ROWS = 12_000
_ROUNDS = 10
_FAR = 1.5  # times the distance from their centres that 99% of rows are within


def find_clusters(embed: Embed, rows: np.ndarray, most: int) -> np.ndarray:
    """Give each of some shuffled ``rows`` a cluster number below ``most``, by k-means."""
    count = min(most, len(rows) // _ROWS_PER_CLUSTER)
    if count < 2:
        return np.zeros(len(rows), np.int64)
    points = embed(rows[: max(_FITTED_ROWS, 20 * count)])
    centres = _k_means(points[:count], points)
    labels, distances = _assign(embed, rows, points, centres)
    # A far mode may be too rare to have been among the fitted rows, or to have kept a centre there.
    far = np.flatnonzero(distances > _FAR * np.quantile(distances, 0.99))
    if len(far) < _SMALLEST or most < 3:
        return labels
    spare = max(1, min(most // 8, len(far) // _SMALLEST))
    kept = centres[np.sort(np.argsort(-np.bincount(labels, minlength=len(centres)), kind="stable")[: most - spare])]
    far_centres = _k_means(_spread_out(outliers := embed(rows[far[:_FITTED_ROWS]]), spare), outliers)
    return _assign(embed, rows, points, torch.cat([kept, far_centres]))[0]


def _k_means(centres: Tensor, points: Tensor) -> Tensor:
    """Move the ``centres`` by Lloyd's algorithm, on the points' own device, and return those with enough members."""
    for _ in range(_ROUNDS):
        nearest = _nearest(points, centres)
        sizes = nearest.bincount(minlength=len(centres))
        centres = (torch.zeros_like(centres).index_add_(0, nearest, points) / sizes[:, None])[sizes > 0]
    return centres[_nearest(points, centres).bincount(minlength=len(centres)) >= _SMALLEST]


def _spread_out(points: Tensor, most: int) -> Tensor:
    """Choose up to ``most`` points, each far from those before it. A tight mode gets only one."""
    chosen, far = points[:1], 0.5 * points.norm(dim=1).median()
    while len(chosen) < most:
        gaps = torch.cdist(points, chosen).amin(1)
        if gaps.max() <= far:
            break
        chosen = torch.cat([chosen, points[gaps.argmax()][None]])
    return chosen


def match_clusters(embed: Embed, rows: np.ndarray, centres: Tensor, shares: Tensor) -> np.ndarray:
    """Give each of some shuffled ``rows`` the number of the nearest of a trained model's cluster ``centres``.

    ``shares`` say how often the model draws from each. Rows and centres are compared about their
    own means, so that data of another kind still spreads over the clusters.
    """
    points = embed(rows[:_FITTED_ROWS])
    centres = centres + points.mean(0) - shares @ centres / shares.sum()
    sizes = _nearest(points, centres).bincount(minlength=len(centres))
    kept = sizes.argsort(descending=True, stable=True)[: max(1, len(rows) // _ROWS_PER_CLUSTER)]
    kept = kept[sizes[kept] >= min(_SMALLEST, int(sizes.max()))]
    return kept.cpu().numpy()[_assign(embed, rows, points, centres[kept])[0]]


def dissolve_small(embed: Embed, rows: np.ndarray, clusters: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Return the ``clusters`` of some rows, after moving those in a cluster of under five ``records`` to another."""
    allowed = privacy.may_hold(clusters, records, clusters.max() + 1)
    if allowed[clusters].all():
        return clusters
    if not len(kept := np.flatnonzero(allowed)):
        return np.full_like(clusters, clusters[0])
    centres = torch.stack([embed(rows[clusters == number][:256]).mean(0) for number in kept])
    moved, clusters = np.flatnonzero(~allowed[clusters]), clusters.copy()
    clusters[moved] = kept[_nearest(embed(rows[moved]), centres).cpu().numpy()]
    return clusters


def _assign(embed: Embed, rows: np.ndarray, first: Tensor, centres: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest centre and its distance. The vectors of the ``first`` rows are given."""
    rest = (embed(rows[start : start + 2048]) for start in range(len(first), len(rows), 2048))
    labels, distances = [], []
    for points in itertools.chain([first], rest):
        labels.append(_nearest(points, centres))
        distances.append((points - centres[labels[-1]]).norm(dim=1))
    return torch.cat(labels).cpu().numpy(), torch.cat(distances).cpu().numpy()


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)
