"""Finding out whether a generator reproduces the samples that it was trained on."""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmdgen.data import DataModule
from mmdgen.data.splitting import repeats_naturally, row_keys
from mmdgen.data.thumbnails import DUPLICATE, sq_distances, thumbnails, typical_distance
from mmdgen.nets import Model

COPY_RATIO = 1 / 4
"""A sample is a copy if it is nearer to a real one than this share of the way to that one's third neighbour.

With under 3 columns, any point would often be, so there the ratio is that of an equally small volume.
"""

_NEIGHBOUR = 3
_SIDE = 16  # at this size, a blurred or slightly shifted copy is still near its original
_WIDTH = 64  # wider points are projected to this
_ROOM = 200  # possible values near a point. With fewer, an honest generator has little choice but to hit it
_FEATURELESS = 0.15  # of the typical distance: an image with less contrast than this is nobody's own
_MOST_BY_CHANCE = 0.05  # for images. More would be near-duplicates, which are no excuse
_SAMPLES, _SAMPLES_OF_A_CLASS = 256, 12


@dataclass
class Finding:
    """How many of some samples were copies, and whether that is more than chance explains.

    Attributes:
        classes: Those whose own samples had too many.
    """

    samples: int
    copies: int
    is_copying: bool
    classes: list[str]

    def __str__(self) -> str:
        where = f", above all in {', '.join(map(repr, self.classes[:5]))}" if self.classes else ""
        return f"{self.copies} of {self.samples} samples were near copies{where}"


class CopyFinder:
    """Compares samples with every row of a data set, and for images with its mirror image too.

    The scale is each real sample's own distance from its neighbours, leaving out its duplicates. So
    it needs no held-out rows, and dense and sparse parts of the data are judged alike.
    """

    def __init__(self, data: DataModule) -> None:
        self.data, self.count = data, len(data.samples.values)
        wide = not data.units.is_images and data.units.shape[0] > _WIDTH
        rng = torch.Generator().manual_seed(0)
        self.projection = torch.randn(data.units.shape[0], _WIDTH, generator=rng) / _WIDTH**0.5 if wide else None
        some = self._embed(data.rows(np.linspace(0, self.count - 1, min(self.count, 256)).astype(int)))
        self.centre, self.typical = some.mean(0), typical_distance(some.flatten(1))
        self.duplicate = self.typical * (DUPLICATE if data.units.is_images else 1e-6)
        self.dim = max(1, int(np.count_nonzero(data.units.scale))) if data.units.scale else some[0].numel()
        self.ratio = COPY_RATIO ** max(1, 3 / self.dim)

    def examine(self, model: Model, seed: int = 0) -> Finding:
        """Draw samples of every class, and judge them."""
        classes: list = model.domain.classes or [None]
        each = max(_SAMPLES_OF_A_CLASS, _SAMPLES // len(classes))
        samples = (batch for i, name in enumerate(classes) for batch in model.stream(each, seed + i, name))
        copies = self.compare(map(self.in_network_units, samples))[0].view(len(classes), each).sum(1).tolist()
        named = [name for name, count in zip(classes, copies) if name and count > self._limit(each, margin=0.1)]
        total = each * len(classes)
        return Finding(total, sum(copies), bool(named) or sum(copies) > self._limit(total, margin=0.005), named)

    def in_network_units(self, samples: Tensor) -> Tensor:
        units = self.data.units
        return samples.cpu() if units.is_images else torch.from_numpy(units.standardise(samples.cpu().numpy()))

    def compare(self, batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """Whether each sample is a copy, and its root-mean-square distance from the nearest real one."""
        return self._compare(torch.cat([self._embed(batch) - self.centre for batch in batches]), beyond=-1)

    def compare_rows(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """The same for real samples, each against all that are not duplicates of it."""
        queries = self._embedded(rows)
        if not self.data.units.is_images and self._is_discrete():  # then only the row itself is left out
            return self._compare(queries, beyond=-1, rank=2, among=1)
        return self._compare(queries, beyond=self.duplicate, among=1)

    @functools.cached_property
    def by_chance(self) -> float:
        """The share of fresh real samples that would count as copies. It is large for discrete values."""
        share = self.compare_rows(np.random.default_rng(0).permutation(self.count)[:512])[0].double().mean().item()
        return min(share, _MOST_BY_CHANCE) if self.data.units.is_images else share

    def _is_discrete(self) -> bool:
        """Whether fresh real points would repeat those that there are."""
        marginals = self.data.units.marginals
        few_values = marginals and all(len(set(m.values)) <= len(m.values) / 2 for m in marginals)
        return bool(few_values) or repeats_naturally(row_keys(self.data.samples.values))

    def _limit(self, samples: int, margin: float) -> float:
        """The most copies that an honest generator is allowed among so many samples."""
        p = self.by_chance
        if not self.data.units.is_images:  # that share is a rough estimate, and too low for evenly spaced points
            p = max(p, (_NEIGHBOUR + 1) * self.ratio**self.dim)
            p = min(1.0, p + 2 * math.sqrt((p + 1 / self.count) / min(self.count, 512)))
        return max(2, samples * (p + p * (1 - p) / 4 + margin) + 3 * math.sqrt(samples * p * (1 - p)))

    def _compare(self, queries: Tensor, beyond: float, rank: int = 1, among: int = 0) -> tuple[Tensor, Tensor]:
        """``among`` is 1 if the queries are themselves among their originals' neighbours."""
        distances, nearest = self._neighbours(queries, beyond, rank)
        rows, places = nearest.unique(return_inverse=True)
        originals = self._embedded(rows.numpy())
        reach = self._neighbours(originals, self.duplicate, _NEIGHBOUR + among)[0].clamp_max(self.typical)
        if self.data.units.is_images:
            pictures = originals + self.centre
            contrast = (pictures - pictures.mean((2, 3), keepdim=True)).flatten(1).norm(dim=1)
            reach = reach * (contrast > _FEATURELESS * self.typical)
        else:
            reach = reach * (self._possible_values(reach) >= _ROOM)
        return distances < self.ratio * reach[places], distances / math.sqrt(queries[0].numel())

    def _possible_values(self, reach: Tensor) -> Tensor:
        """About how many different points lie within each ``reach``, given the columns' resolution."""
        units = self.data.units
        counts, slot = torch.full_like(reach, 1 if units.marginals else math.inf), 0
        for marginal in units.marginals:
            seen, span = marginal.encoded or marginal.values, marginal.values[-1] - marginal.values[0]
            if span:
                steps = span * 10**marginal.decimals / marginal.step if marginal.step else math.inf
                counts *= 1 + steps * (2 * reach * units.scale[slot] / (seen[-1] - seen[0])).clamp(1e-300, 1)
            slot += marginal.slots
        return counts

    def _neighbours(self, queries: Tensor, beyond: float, rank: int) -> tuple[Tensor, Tensor]:
        """The distance and the row of each query's neighbour of some ``rank``, among rows further than ``beyond``."""
        views = [queries]
        if self.data.units.is_images:
            views.append((queries + self.centre).flip(3) - self.centre)
        best, rows = queries.new_full((len(queries), rank), math.inf), torch.zeros(len(queries), rank, dtype=torch.long)
        for start, real in self._chunks():
            squared = functools.reduce(torch.minimum, (sq_distances(view.flatten(1), real) for view in views))
            if beyond >= 0:
                squared.masked_fill_(squared <= beyond**2, math.inf)
            (nearer,) = (squared.amin(1) < best[:, -1]).nonzero(as_tuple=True)  # few, after the first chunks
            values, places = squared[nearer].topk(min(rank, len(real)), largest=False)
            best[nearer], kept = torch.cat([best[nearer], values], dim=1).topk(rank, largest=False)
            rows[nearer] = torch.cat([rows[nearer], places + start], dim=1).gather(1, kept)
        return best[:, -1].sqrt(), rows[:, -1]

    def _chunks(self, size: int = 1024) -> Iterator[tuple[int, Tensor]]:
        for start in range(0, self.count, size):
            yield start, self._embedded(np.arange(start, min(start + size, self.count))).flatten(1)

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
        """A random projection keeps the ratios of distances, near enough."""
        return points if self.projection is None else points @ self.projection
