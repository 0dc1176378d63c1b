"""What all paths share about squared distances: when ``|z|² + |p|² - 2 z·p`` loses precision, and the remedies."""

from collections.abc import Iterator

import torch
from torch import Tensor

DIRECT_MAX_DIM = 4
"""Up to this dimension, differences are taken directly. Above it, matrix products are used."""

NEAR = 1 / 64
"""A squared distance under this share of the squared norm is near: a float32 product loses six bits of it."""

COINCIDENT = 1e-13
"""Below this share of the squared norm, a float64 product cannot tell a distance from 0."""

LOST = 1e-7
"""Below this share of the squared norm, a float64 product has no better than float32's precision left."""

HUGE = 1e15
"""From this size on, a coordinate's square, in units of a narrow bandwidth, could overflow float32."""

_CENTRE_ROWS = 15


class RedonePairs:
    """Pairs whose distance is recomputed as ``|z - p|²``, as they are too near each other for a matrix product.

    They are duplicates, or points that share a huge coordinate, such as a code for a missing value.

    Args:
        chosen: A boolean ``(b, q, m)`` that marks those pairs of ``z`` ``(b, q, d)`` and ``points`` ``(b, m, d)``.
    """

    def __init__(self, z: Tensor, points: Tensor, chosen: Tensor) -> None:
        self.z, self.points, self.index = z, points, chosen.nonzero(as_tuple=True)

    def sq_distances(self) -> Tensor:
        """The squared distance of each chosen pair, in the order of ``index``."""
        return torch.cat([difference.square().sum(-1) for _, difference in self._differences()])

    def push(self, slopes: Tensor) -> Tensor:
        """``sum_j slopes_ij * (z_i - p_j)`` over the chosen pairs."""
        pushes = torch.zeros_like(self.z)
        for index, difference in self._differences():
            pushes.index_put_(index[:2], slopes[index][:, None] * difference, accumulate=True)
        return pushes

    def _differences(self) -> Iterator[tuple[tuple[Tensor, ...], Tensor]]:
        size = max(1, 2**18 // self.z.shape[-1])
        for b, i, j in zip(*(part.split(size) for part in self.index)):
            yield (b, i, j), self.z[b, i] - self.points[b, j]


def may_list_pairs(like: Tensor) -> bool:
    """Whether `RedonePairs` may be used on this tensor's device. On CUDA, ``nonzero`` would make the host wait."""
    return not like.is_cuda


def robust_centre(points: Tensor) -> Tensor:
    """A centre ``(..., 1, d)`` for ``points`` ``(..., m, d)``: the median of a few, which no outlier can drag."""
    some = points.detach()[..., :: max(1, points.shape[-2] // _CENTRE_ROWS), :]
    return some.sort(-2).values[..., some.shape[-2] // 2, None, :]


def squares_overflow(*samples: Tensor) -> bool:
    """Whether float32 samples on a CPU have a `HUGE` coordinate. False on a GPU, where looking would stall."""
    if not (samples[0].is_cpu and samples[0].dtype == torch.float32):
        return False
    arrays = (sample.numpy(force=True) for sample in samples if sample.numel())  # NumPy has less overhead
    return any(array.max() > HUGE or array.min() < -HUGE for array in arrays)


def in_float64(x: Tensor) -> Tensor:
    """``x`` in float64, on its own device, or on the CPU if that device is MPS."""
    return (x.cpu() if x.is_mps else x).double()  # Apple's GPUs have no float64


def moved_like(x: Tensor, like: Tensor) -> Tensor:
    """``x.to(like)`` in two steps. In one, a copy between MPS and float64 on the CPU fails or gives zeros."""
    return x.to(like.dtype).to(like.device) if like.is_mps else x.to(like.device).to(like.dtype)
