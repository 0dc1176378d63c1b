"""Deciding whether mirror images belong to the same distribution as the images themselves."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmdgen.dataset import Partition
from mmdgen.images.codec import stream
from mmdgen.images.encoders import Edges
from mmdgen.samples import Samples

_ENOUGH_IMAGES = 30_000  # beyond this, mirror images add little, and would crowd the feature cache
_FEWEST, _MOST, _FEWEST_OF_A_CLASS, _MOST_OF_A_CLASS = 64, 512, 16, 256  # images that are judged
_TELLING = 0.6  # the share of right answers above which mirror images count as different; chance is 0.5


def symmetric_labels(samples: Samples, partition: Partition) -> list[int]:
    """Return the labels whose images simple classifiers fail to tell from their mirror images.

    The classifiers see edges, both where they lie and pooled over the image, so they notice digits, text, and
    objects that mostly face one way. The whole set is judged, and then each class, whose mirror images could be
    another class's. Nothing is mirrored if there are too few images to judge, or conditions that a mirror may change.
    """
    train, labels = partition.train, partition.labels
    if samples.conditions is not None or not _FEWEST <= len(train) <= _ENOUGH_IMAGES:
        return []
    if _told_apart(stream(samples, train[:_MOST], 32)) > _TELLING:
        return []

    def is_symmetric(rows: np.ndarray) -> bool:
        allowed = max(_TELLING, 0.5 + 1.2 / len(rows) ** 0.5)  # in a small class, chance goes further
        return len(rows) >= _FEWEST_OF_A_CLASS and _told_apart(stream(samples, rows, 32)) <= allowed

    numbers = np.unique(labels).tolist()
    return [n for n in numbers if len(numbers) == 1 or is_symmetric(train[labels == n][:_MOST_OF_A_CLASS])]


@torch.no_grad()
def _told_apart(chunks: Iterable[Tensor]) -> float:
    """Return the share of some images that the best of three classifiers tells from their mirror images."""
    encoder, pairs = Edges(), list[Tensor]()
    for images in chunks:
        if not pairs:
            encoder.fit(images[..., :64, :64])
        pairs.append(torch.stack([encoder(images), encoder(images.flip(3))]))
    originals, mirrored = torch.cat(pairs, dim=1)
    pooled = [features.unflatten(1, (-1, encoder.second)).mean(1) for features in (originals, mirrored)]
    shares = (
        _by_neighbours(originals, mirrored),
        _by_direction(originals - mirrored),
        _by_direction(pooled[0] - pooled[1]),
    )
    return max(shares)


def _by_direction(differences: Tensor) -> float:
    """Return the share of differences that point the way that the others do on average, after whitening."""
    x = functional.normalize(differences).double()
    gram = x @ x.T
    # Ridge regression of 1 on each difference, predicted from all the others.
    inverse = torch.linalg.inv(gram + torch.eye(len(x)) * len(x) / min(x.shape) / 10)
    return (inverse.sum(1) / inverse.diagonal() < 1).double().mean().item()


def _by_neighbours(originals: Tensor, mirrored: Tensor) -> float:
    """Return the share of images that are nearer to another image than to any other's mirror image."""
    same, other = (torch.cdist(originals, side).fill_diagonal_(torch.inf).amin(1) for side in (originals, mirrored))
    return (same < other).double().mean().item()
