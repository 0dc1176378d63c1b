"""Finding each sample's nearest real sample, and how near it is compared with the real samples' own spacing."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset import Dataset
from mmdgen.samples import row_keys

NEIGHBOUR = 3
"""A real sample's *reach* is the distance to its neighbour of this rank, not counting duplicates."""

_WIDTH = 64  # samples of more numbers are projected at random to this many, which keeps the ratios of distances


class Matches(NamedTuple):
    """For each of some samples, the real sample that is nearest to it.

    Attributes:
        rows: The real sample's row in the data.
        distances: The distance to it, in root mean square over the coordinates.
        reaches: The real sample's reach in the same units, or 0 if it is too plain for a match to mean anything.
    """

    rows: np.ndarray
    distances: np.ndarray
    reaches: np.ndarray

    def within(self, ratio: float) -> np.ndarray:
        """Return which samples are nearer to their real sample than ``ratio`` times its reach."""
        return self.distances < ratio * self.reaches


class NearestReal:
    """Searches all rows of a data set. A kind of data may override `embed`, `views` and the attributes.

    Attributes:
        duplicate_share: Real samples that are nearer than this share of the typical distance count as duplicates.
        storage: The type in which the embedded data set is kept.
        chunk_rows: How many rows are embedded at once.
        unsearched: Rows that a model's samples are not matched with. A model with conditions is sampled at those of
            the held-out rows, which it should come near.
    """

    duplicate_share, storage, chunk_rows = 1e-6, torch.float32, 4096

    def __init__(self, data: Dataset) -> None:
        self.data, self.count = data, len(data.samples.values)
        some = self.embed(data.rows(np.linspace(0, self.count - 1, min(self.count, 256)).astype(int)))
        self.centre, self.typical = some.mean(0), typical_distance(some.flatten(1)) or 1.0
        self.duplicate = self.typical * self.duplicate_share
        self.unsearched = None if data.samples.conditions is None else data.partition.held_out

    def embed(self, rows: Tensor) -> Tensor:
        """Map rows in network units to the tensors between which distances are taken."""
        rows = rows.flatten(1)
        return (rows @ self._projection if rows.shape[1] > _WIDTH else rows).double()

    def views(self, queries: Tensor) -> list[Tensor]:
        """Return every form in which embedded, centred ``queries`` would be a copy. By default, only as they are."""
        return [queries]

    def nearest_others(self, queries: Tensor, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the distance and the row of each real query's nearest neighbour outside its own record."""
        return self.neighbours(queries, 1, records=self.data.samples.records_of(rows))

    def reaches(self, originals: Tensor, rank: int) -> Tensor:
        """Return the distance from each of some embedded real samples to its neighbour of some ``rank``."""
        return self.neighbours(originals, rank, beyond=self.duplicate)[0].clamp_max(self.typical)

    @functools.cached_property
    def first_equal(self) -> np.ndarray:
        """For each row, the first row that is exactly equal to it."""
        _, first, group = np.unique(row_keys(self._all.numpy()), return_index=True, return_inverse=True)
        return first[group]

    def of_samples(self, batches: Iterable[Tensor]) -> Matches:
        """Match a model's samples, which are in the data's units."""
        return self.of_queries(torch.cat([self.as_queries(batch) for batch in batches]))

    def as_queries(self, samples: Tensor) -> Tensor:
        """Return the little of some samples that `of_queries` needs."""
        return self.embed(self.data.domain.codec.encode_batch(samples.cpu())) - self.centre

    def of_queries(self, queries: Tensor) -> Matches:
        return self._matches(*self.neighbours(queries, 1, without=self.unsearched), NEIGHBOUR)

    def of_rows(self, rows: np.ndarray) -> Matches:
        """Match real samples, each as if it had been held out from the rest."""
        # Such a query is itself among its match's neighbours, so the reach goes one rank further.
        return self._matches(*self.nearest_others(self._embedded(rows), rows), NEIGHBOUR + 1)

    def _matches(self, distances: Tensor, nearest: Tensor, rank: int) -> Matches:
        rows, places = nearest.unique(return_inverse=True)
        reaches, size = self.reaches(self._embedded(rows.numpy()), rank), math.sqrt(self.centre.numel())
        return Matches(nearest.numpy(), distances.numpy() / size, reaches[places].numpy() / size)

    def neighbours(
        self,
        queries: Tensor,
        rank: int,
        beyond: float | None = None,
        records: np.ndarray | None = None,
        without: np.ndarray | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the distance and the row of each query's real neighbour of some ``rank``.

        Args:
            beyond: Count only rows that are further than this, and equal rows once.
            records: A record for each query, whose rows do not count.
            without: Rows that count for no query.
        """
        views = self.views(queries)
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
            if without is not None:
                squared.masked_fill_(torch.from_numpy(np.isin(chunk, without)), math.inf)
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
        chunks = self.data.stream(np.arange(self.count), self.chunk_rows)
        return torch.cat([(self.embed(chunk) - self.centre).to(self.storage) for chunk in chunks])

    @functools.cached_property
    def _projection(self) -> Tensor:
        width, rng = math.prod(self.data.domain.shape), torch.Generator().manual_seed(0)
        return torch.randn(width, _WIDTH, generator=rng) / _WIDTH**0.5


def typical_distance(points: Tensor) -> float:
    """Return the root-mean-square distance between two of some ``points`` ``(n, d)``."""
    return float((2 * points[:4096].float().var(0).sum()).sqrt())


def sq_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return the squared distances between all rows of ``a`` and of ``b``. Centre them first, for accuracy."""
    return torch.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2).clamp_min_(0)
