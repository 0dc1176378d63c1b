"""Choosing the held-out rows, so that none of them has a duplicate among the training rows."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from mmdgen.data.samples import Samples
from mmdgen.data.thumbnails import DUPLICATE, sq_distances, thumbnails, typical_distance
from mmdgen.privacy import one_row_each

Stream = Callable[[np.ndarray], Iterator[Tensor]]


def split_rows(samples: Samples, stream: Stream) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the held-out rows, each shuffled, and the same for every seed.

    Without a test split, about a tenth is held out, up to 2,000 rows, and nothing from under 100.
    A class of under 20 gives at most one row, and a class of under 10 none.
    """
    count = len(samples.values)
    order, held = np.random.default_rng(0).permutation(count), np.zeros(count, bool)
    held[count - samples.held_out :] = True
    quota = min(count // 10, 2000) if count >= 100 and not samples.held_out else 0
    labels = np.zeros(count, int) if samples.labels is None else samples.labels + 1  # 0 is for those left out
    sizes = np.bincount(labels)
    spare = np.select([sizes >= 20, sizes >= 10], [sizes // 2, 1], 0)
    # Every record has the same chance, however many rows it has, as the check for copies assumes.
    taken, candidates = 0, order[np.isin(order, one_row_each(samples.records_of(np.arange(count))))][:quota]
    for group in duplicate_groups(samples, candidates, stream) if quota else ():
        if taken == quota:
            break
        needed = np.bincount(labels[group], minlength=len(sizes))
        if not held[group].any() and (needed <= spare).all() and taken + len(group) <= quota:
            held[group], spare, taken = True, spare - needed, taken + len(group)
    if samples.labels is not None:
        order = order[samples.labels[order] >= 0]
    return order[~held[order]], order[held[order]]


def duplicate_groups(samples: Samples, rows: np.ndarray, stream: Stream) -> Iterator[np.ndarray]:
    """For each of some ``rows``, all of its record. An image's duplicates may be mirrored, or of another quality."""
    if samples.values.ndim <= 2:
        records = samples.records_of(np.arange(len(samples.values)))
        order = records.argsort()
        starts, ends = (np.searchsorted(records[order], records[rows], side) for side in ("left", "right"))
        return (order[start:end] for start, end in zip(starts, ends))
    folded = _folded(stream(np.arange(len(samples.values))))
    folded -= folded.mean(0)
    limit = (DUPLICATE * typical_distance(folded)) ** 2
    parts = (sq_distances(folded[part], folded).numpy() <= limit for part in torch.from_numpy(rows).split(64))
    masks = itertools.chain.from_iterable(parts)
    return (np.union1d(np.flatnonzero(mask), [row]) for mask, row in zip(masks, rows))


def count_different(samples: Samples, rows: np.ndarray, enough: int, stream: Stream) -> int:
    """How many of some ``rows`` are not duplicates of each other. It stops counting at ``enough``."""
    if samples.values.ndim <= 2:
        return min(enough, len(np.unique(samples.records_of(rows))))
    scale = typical_distance(_folded(stream(np.linspace(0, len(samples.values) - 1, 64).astype(int))))
    found: list[Tensor] = []
    for image in (image for chunk in stream(rows) for image in _folded([chunk])):
        if all((image - other).norm() > DUPLICATE * scale for other in found):
            found.append(image)
        if len(found) == enough:
            break
    return len(found)


def _folded(chunks: Iterable[Tensor]) -> Tensor:
    """A short vector for each image, which its mirror image shares."""
    return torch.cat([(small + small.flip(3))[..., :4].flatten(1) for small in (thumbnails(x, 8) for x in chunks)])
