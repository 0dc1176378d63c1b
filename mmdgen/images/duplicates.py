"""Duplicates within a set of images, and copies of it among samples. Both are looked for in thumbnails."""

import itertools
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from mmdgen.dataset import Dataset
from mmdgen.images.codec import ImageCodec, stream
from mmdgen.images.showing import image_grid, over_squares, shown
from mmdgen.metrics.nearest import NearestReal, sq_distances, typical_distance
from mmdgen.model import Model
from mmdgen.samples import Samples

_DUPLICATE = 0.05  # of the typical distance between two images. Nearer ones are duplicates
_SIDE = 16  # at this size, a blurred or slightly shifted copy is still near its original
_FEATURELESS = 0.15  # of the typical distance: an image with less contrast than this is nobody's own
_SEARCHED, _PAIRS = 1000, 32  # samples, for a picture of the nearest


class NearestImage(NearestReal):
    """Compares thumbnails, and their mirror images too. A nearly blank picture is never taken to be copied."""

    duplicate_share, storage, chunk_rows = _DUPLICATE, torch.float16, 32

    def embed(self, rows: Tensor) -> Tensor:
        return _thumbnails(rows, _SIDE).contiguous()

    def views(self, queries: Tensor) -> list[Tensor]:
        return [queries, (queries + self.centre).flip(3) - self.centre]

    def nearest_others(self, queries: Tensor, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.neighbours(queries, 1, beyond=self.duplicate)

    def reaches(self, originals: Tensor, rank: int) -> Tensor:
        pictures = originals + self.centre
        contrast = (pictures - pictures.mean((2, 3), keepdim=True)).flatten(1).norm(dim=1)
        return super().reaches(originals, rank) * (contrast > _FEATURELESS * self.typical)


def duplicate_groups(samples: Samples, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield, for each of some ``rows``, itself and its duplicates, which may be mirrored or of another quality."""
    folded = _folded(stream(samples, np.arange(len(samples.values))))
    folded -= folded.mean(0)
    limit = (_DUPLICATE * typical_distance(folded)) ** 2
    parts = (sq_distances(folded[part], folded).numpy() <= limit for part in torch.from_numpy(rows).split(64))
    masks = itertools.chain.from_iterable(parts)
    return (np.union1d(np.flatnonzero(mask), [row]) for mask, row in zip(masks, rows))


def count_different(samples: Samples, rows: np.ndarray, enough: int) -> int:
    """Count those of some ``rows`` that are not duplicates of each other, up to ``enough``."""
    scale = typical_distance(_folded(stream(samples, np.linspace(0, len(samples.values) - 1, 64).astype(int))))
    found: list[Tensor] = []
    for image in (image for chunk in stream(samples, rows) for image in _folded([chunk])):
        if all((image - other).norm() > _DUPLICATE * scale for other in found):
            found.append(image)
        if len(found) == enough:
            break
    return len(found)


def _thumbnails(images: Tensor, side: int) -> Tensor:
    return functional.adaptive_avg_pool2d(images, (min(side, images.shape[2]), min(side, images.shape[3])))


def _folded(chunks: Iterable[Tensor]) -> Tensor:
    """Return a short vector for each image, which is the same for its mirror image."""
    return torch.cat([(small + small.flip(3))[..., :4].flatten(1) for small in (_thumbnails(x, 8) for x in chunks)])


def nearest_picture(model: Model, data: Dataset, seed: int) -> Image.Image:
    """Draw the samples that come nearest to being copies, each to the left of its nearest training image."""
    search, codec = NearestImage(data), cast(ImageCodec, data.domain.codec)
    search.unsearched = data.partition.held_out
    matches = search.of_samples(model.stream(_SEARCHED, seed))
    ranked = np.lexsort([matches.distances, matches.distances / matches.reaches.clip(1e-12)])
    numbers = ranked[np.sort(np.unique(matches.rows[ranked], return_index=True)[1])][:_PAIRS]  # no image twice
    usual = model.usual_conditions
    picks = model.pick(numbers.tolist(), seed, condition=None if usual is None else usual[numbers % len(usual)])
    samples, real = picks.samples().cpu(), data.rows(matches.rows[numbers])
    errors = [(search.embed(codec.encode_batch(samples) - x)).flatten(1).norm(dim=1) for x in (real, real.flip(3))]
    real = codec.decode(torch.where((errors[1] < errors[0])[:, None, None, None], real.flip(3), real))
    pairs = torch.cat([shown(cast(ImageCodec, model.domain.codec), samples), shown(codec, real)], dim=3)
    return over_squares(image_grid(pairs, numbers=numbers.tolist()))
