"""Whether mirror images belong to the same distribution as the images themselves."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from mmdgen.nets import Edges

_FEWEST, _FEWEST_OF_A_CLASS = 64, 16
_TELLING = 0.6  # the share of right answers above which mirror images count as different; chance is 0.5


def is_mirror_symmetric(chunks: Iterable[Tensor]) -> bool:
    """Whether simple classifiers fail to tell some images ``(n, c, h, w)`` from their mirror images.

    They see edges, both where they lie and pooled over the image, so they notice digits, text, and
    objects that mostly face one way. With too few images to judge, the answer is no.
    """
    share, count = _told_apart(chunks)
    return count >= _FEWEST and share <= _TELLING


def keeps_its_class(chunks: Iterable[Tensor]) -> bool:
    """The same for one class of a symmetric set, whose mirror images could be another class's images.

    A class may be small, so chance is allowed more.
    """
    share, count = _told_apart(chunks)
    return count >= _FEWEST_OF_A_CLASS and share <= max(_TELLING, 0.5 + 1.2 / count**0.5)


@torch.no_grad()
def _told_apart(chunks: Iterable[Tensor]) -> tuple[float, int]:
    """The share of images that the best classifier tells from their mirror images, and how many there were."""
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
    return max(shares), len(originals)


def _by_direction(differences: Tensor) -> float:
    """The share of differences that point the way that the others do on average, after whitening."""
    x = functional.normalize(differences).double()
    gram = x @ x.T
    # Ridge regression of 1 on each difference, predicted from all the others.
    inverse = torch.linalg.inv(gram + torch.eye(len(x)) * len(x) / min(x.shape) / 10)
    return (inverse.sum(1) / inverse.diagonal() < 1).double().mean().item()


def _by_neighbours(originals: Tensor, mirrored: Tensor) -> float:
    """The share of images that are nearer to another image than to any other's mirror image."""
    same, other = (torch.cdist(originals, side).fill_diagonal_(torch.inf).amin(1) for side in (originals, mirrored))
    return (same < other).double().mean().item()
