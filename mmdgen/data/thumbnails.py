"""Small versions of images, in which duplicates and copies are looked for."""

import torch
from torch import Tensor
from torch.nn import functional

DUPLICATE = 0.05
"""Two images are duplicates if they are nearer than this share of the typical distance between two."""


def thumbnails(images: Tensor, side: int) -> Tensor:
    """Images ``(n, c, h, w)``, averaged down to at most ``side`` pixels a side."""
    return functional.adaptive_avg_pool2d(images, (min(side, images.shape[2]), min(side, images.shape[3])))


def typical_distance(points: Tensor) -> float:
    """The root-mean-square distance between two of some ``points``."""
    return float((2 * points[:4096].float().var(0).sum()).sqrt())


def sq_distances(a: Tensor, b: Tensor) -> Tensor:
    """Between all rows of ``a`` and all rows of ``b``, which should lie about the origin."""
    return torch.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2).clamp_min_(0)
