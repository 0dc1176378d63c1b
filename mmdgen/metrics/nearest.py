"""How near samples lie to real ones, on the scale of the real ones' own spacing."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdgen.data import DataModule
from mmdgen.data.samples import row_keys
from mmdgen.data.thumbnails import DUPLICATE, sq_distances, thumbnails, typical_distance
from mmdgen.nets.domain import Domain

NEIGHBOUR = 3
"""A real sample's reach is the distance to its neighbour of this rank, not counting duplicates."""

_SIDE = 16  # at this size, a blurred or slightly shifted copy is still near its original
_WIDTH = 64  # wider points are projected to this
_FEATURELESS = 0.15  # of the typical distance: an image with less contrast than this is nobody's own


class Matches(NamedTuple):
    """For each of some samples, the real one that is nearest to it.

    Attributes:
        rows: Its row in the data.
        distances: How far it is, in root mean square over the coordinates.
        reaches: Its reach in the same units, or 0 if it is a nearly blank picture.
    """

    rows: np.ndarray
    distances: np.ndarray
    reaches: np.ndarray

    def within(self, ratio: float) -> np.ndarray:
        """Which samples are nearer to their real one than this share of its reach."""
        return self.distances < ratio * self.reaches


class NearestReal:
    """Compares samples with every row of a data set, and for images with its mirror image too."""

    def __init__(self, data: DataModule) -> None:
        self.data, self.count = data, len(data.samples.values)
        wide = not data.units.is_images and data.units.shape[0] > _WIDTH
        rng = torch.Generator().manual_seed(0)
        self.projection = torch.randn(data.units.shape[0], _WIDTH, generator=rng) / _WIDTH**0.5 if wide else None
        self._range = _range_of_samples(data.units)
        some = self._embed(data.rows(np.linspace(0, self.count - 1, min(self.count, 256)).astype(int)))
        self.centre, self.typical = some.mean(0), typical_distance(some.flatten(1)) or 1.0
        self.duplicate = self.typical * (DUPLICATE if data.units.is_images else 1e-6)

    @functools.cached_property
    def first_equal(self) -> np.ndarray:
        """For each row, the first that is exactly equal to it."""
        _, first, group = np.unique(row_keys(self._all.numpy()), return_index=True, return_inverse=True)
        return first[group]

    def of_samples(self, batches: Iterable[Tensor]) -> Matches:
        """For a model's samples, in the data's units."""
        units = self.data.units
        seen = (x.cpu() if units.is_images else torch.from_numpy(units.standardise(x.cpu().numpy())) for x in batches)
        return self._matches(torch.cat([self._embed(batch) - self.centre for batch in seen]))

    def of_rows(self, rows: np.ndarray) -> Matches:
        """For real samples, each as if it had been held out: against all but its own record and its duplicates."""
        return self._matches(self._embedded(rows), self.data.samples.records_of(rows))

    def _matches(self, queries: Tensor, records: np.ndarray | None = None) -> Matches:
        is_images = self.data.units.is_images
        if records is not None and is_images:
            distances, nearest = self._neighbours(queries, 1, beyond=self.duplicate)
        else:
            distances, nearest = self._neighbours(queries, 1, records=records)
        rows, places = nearest.unique(return_inverse=True)
        originals = self._embedded(rows.numpy())
        rank = NEIGHBOUR + (records is not None)  # such a query is itself among its original's neighbours
        reaches = self._neighbours(originals, rank, beyond=self.duplicate)[0].clamp_max(self.typical)
        if is_images:
            pictures = originals + self.centre
            contrast = (pictures - pictures.mean((2, 3), keepdim=True)).flatten(1).norm(dim=1)
            reaches = reaches * (contrast > _FEATURELESS * self.typical)
        size = math.sqrt(queries[0].numel())
        return Matches(nearest.numpy(), distances.numpy() / size, reaches[places].numpy() / size)

    def _neighbours(
        self, queries: Tensor, rank: int, beyond: float | None = None, records: np.ndarray | None = None
    ) -> tuple[Tensor, Tensor]:
        """The distance and the row of each query's neighbour of some ``rank``.

        With ``beyond``, only rows further than that count, and equal ones once. With ``records``, a query's own do not.
        """
        views = [queries]
        if self.data.units.is_images:
            views.append((queries + self.centre).flip(3) - self.centre)
        best, rows = queries.new_full((len(queries), rank), math.inf), torch.zeros(len(queries), rank, dtype=torch.long)
        for chunk, real in self._chunks(max(64, 2**18 // len(queries))):
            squared = functools.reduce(torch.minimum, (sq_distances(view.flatten(1), real) for view in views))
            if beyond is not None:
                repeats = torch.from_numpy(self.first_equal[chunk] != chunk)
                squared.masked_fill_((squared <= beyond**2) | repeats, math.inf)
            if records is not None:
                squared.masked_fill_(
                    torch.from_numpy(records[:, None] == self.data.samples.records_of(chunk)), math.inf
                )
            (nearer,) = (squared.amin(1) < best[:, -1]).nonzero(as_tuple=True)  # few, after the first chunks
            values, places = squared[nearer].topk(min(rank, len(real)), largest=False)
            best[nearer], kept = torch.cat([best[nearer], values], dim=1).topk(rank, largest=False)
            rows[nearer] = torch.cat([rows[nearer], places + chunk[0]], dim=1).gather(1, kept)
        return best[:, -1].sqrt(), rows[:, -1]

    def _chunks(self, size: int) -> Iterator[tuple[np.ndarray, Tensor]]:
        for start in range(0, self.count, size):
            real = self._all[start : start + size].to(self.centre).flatten(1)
            yield np.arange(start, start + len(real)), real

    def _embedded(self, rows: np.ndarray) -> Tensor:
        return self._all[torch.from_numpy(rows)].to(self.centre)

    @functools.cached_property
    def _all(self) -> Tensor:
        dtype, size = (torch.float16, 32) if self.data.units.is_images else (torch.float32, 4096)
        return torch.cat(
            [(self._embed(chunk) - self.centre).to(dtype) for chunk in self.data.stream(np.arange(self.count), size)]
        )

    def _embed(self, samples: Tensor) -> Tensor:
        return thumbnails(samples, _SIDE).contiguous() if samples.ndim == 4 else self._projected(samples).double()

    def _projected(self, points: Tensor) -> Tensor:
        """Points as a model could make them, and perhaps projected at random, which keeps the ratios of distances."""
        points = points.clamp(*self._range)
        return points if self.projection is None else points @ self.projection


def _range_of_samples(units: Domain) -> tuple[Tensor, Tensor]:
    """The bounds that a model holds its points to, in the network's units. An extreme row is copied only up to them."""
    bounds = []
    for marginal in units.marginals:
        seen = marginal.encoded or marginal.values
        bounds += [(seen[0], seen[-1]), (0, 1)][: marginal.slots]
    if not bounds:
        return torch.tensor(-math.inf), torch.tensor(math.inf)
    low, high = torch.from_numpy((np.array(bounds).T - units.mean) / np.where(units.scale, units.scale, 1)).float()
    return low, high
