"""Squared distances, a tile at a time, accurate for near pairs as well as far ones."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

DIRECT_MAX_DIM = 4
"""Up to this dimension, differences are taken directly. Above it, matrix products are used."""

NEAR = 1 / 64
"""A float32 product loses six bits of a squared distance that is this share of the squared norm."""

COINCIDENT = 1e-13
"""Below this share, a float64 product cannot tell a distance from 0."""

LOST = 1e-7
"""Below this share, a float64 product has no better than float32's precision left."""

HUGE = 1e15
"""From this size on, a coordinate's square, in units of a narrow bandwidth, could overflow float32."""

_CENTRE_ROWS = 15


@dataclass
class Tile:
    """The pairs between a block of queries and a block of points, in some problems of a batch."""

    rows: tuple[slice, slice]
    columns: tuple[slice, slice]
    sq_dist: Tensor
    own: int | None  # the offset of the diagonal that is left out, if any
    differences: list[Tensor] | None = None  # one for each coordinate, in low dimensions
    centred: tuple[Tensor, Tensor] | None = None  # the queries and the points, otherwise
    coincident: Tensor | None = None  # on a GPU, the pairs that are taken to be at distance 0
    redone: "RedonePairs | None" = None  # on a CPU, the pairs that products could not resolve

    def without_own(self, values: Tensor) -> Tensor:
        if self.own is not None:
            values.diagonal(self.own, 1, 2).zero_()
        return values

    def push(self, slopes: Tensor, weights: Tensor) -> Tensor:
        """``sum_j weights_j * slopes_ij * (z_i - p_j)``. It overwrites ``slopes``."""
        slopes = self.without_own(slopes).mul_(weights[:, None, :])
        if self.differences is not None:
            return torch.stack([torch.linalg.vecdot(slopes, d) for d in self.differences], dim=-1)
        assert self.centred is not None
        z, points = self.centred
        if self.coincident is not None:
            slopes.masked_fill_(self.coincident, 0)
        if self.redone is None:
            return (slopes.sum(-1, keepdim=True) * z).baddbmm_(slopes, points, alpha=-1)
        pushes = self.redone.push(slopes)
        slopes[self.redone.index] = 0
        return pushes.addcmul_(slopes.sum(-1, keepdim=True), z).baddbmm_(slopes, points, alpha=-1)


class RedonePairs:
    """Pairs that are very near each other for their distance from the centre, and so are taken by differences.

    They are duplicates, or points that share a huge coordinate, such as a code for a missing value.

    Args:
        chosen: Which of the ``(b, q, m)`` pairs of ``z`` ``(b, q, d)`` and ``points`` ``(b, m, d)``.
    """

    def __init__(self, z: Tensor, points: Tensor, chosen: Tensor) -> None:
        self.z, self.points, self.index = z, points, chosen.nonzero(as_tuple=True)

    def sq_distances(self) -> Tensor:
        """One for each chosen pair, in the order of ``index``."""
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
    """Whether pairs can be `RedonePairs` on this tensor's device. On a CUDA GPU, listing them would stall the host."""
    return not like.is_cuda


def robust_centre(points: Tensor) -> Tensor:
    """A point ``(..., 1, d)`` among ``points`` ``(..., m, d)``: the median of a few. One outlier would drag a mean."""
    count = points.shape[-2]
    some = points.detach()[..., :: max(1, count // _CENTRE_ROWS), :]
    return some.sort(-2).values[..., some.shape[-2] // 2, None, :]


def squares_overflow(*samples: Tensor) -> bool:
    """Whether float32 samples on a CPU have a `HUGE` coordinate. A GPU is not asked, as the host would wait."""
    if not (samples[0].is_cpu and samples[0].dtype == torch.float32):
        return False
    arrays = (sample.numpy(force=True) for sample in samples if sample.numel())  # NumPy has less overhead
    return any(array.max() > HUGE or array.min() < -HUGE for array in arrays)


def blocks(z: Tensor, points: Tensor, size: int | None = None) -> Iterator[tuple[slice, slice, slice]]:
    """Cut ``(problems, queries, points)`` into blocks of ``size`` pairs, by default to fit a cache or fill a GPU.

    A block holds either whole problems or a part of one.
    """
    (problems, queries, dim), count = z.shape, points.shape[1]
    if size is None:
        size = 2**25 if z.device.type != "cpu" else 2**18 if dim <= 128 else 2**21
    columns = min(count, max(int((2 * size) ** 0.5), size // max(queries, 1)))
    rows = max(1, min(queries, size // columns))
    sizes = zip((problems, queries, count), (max(1, size // (rows * columns)), rows, columns))
    return product(*([slice(i, i + step) for i in range(0, n, step)] for n, step in sizes))


def tiles(z: Tensor, points: Tensor, floor: Tensor | float, skip_own: bool) -> Iterator[Tile]:
    """Cover every pair of ``z`` ``(b, q, d)`` and ``points`` ``(b, m, d)``.

    No squared distance is below ``floor``. With ``skip_own``, pairs ``(i, i)`` are marked as left out.
    """
    if z.shape[-1] <= DIRECT_MAX_DIM:
        return _by_differences(z, points, floor, skip_own)
    return _by_products(z, points, floor, skip_own)


def _by_differences(z: Tensor, points: Tensor, floor: Tensor | float, skip_own: bool) -> Iterator[Tile]:
    z_by_axis, points_by_axis = z.permute(2, 0, 1).contiguous(), points.permute(2, 0, 1).contiguous()
    start = z.new_zeros(()) + floor
    for b, i, j in blocks(z, points):
        differences = [zk[b, i, None] - pk[b, None, j] for zk, pk in zip(z_by_axis, points_by_axis)]
        sq_dist = torch.addcmul(start, differences[0], differences[0])
        for difference in differences[1:]:
            sq_dist.addcmul_(difference, difference)
        yield Tile((b, i), (b, j), sq_dist, i.start - j.start if skip_own else None, differences)


def _by_products(z: Tensor, points: Tensor, floor: Tensor | float, skip_own: bool) -> Iterator[Tile]:
    # A GPU goes straight to float64: asking whether a tile needs it would stall the host, and
    # float32 products there are subject to the global TF32 switch.
    try_single = z.dtype == torch.float32 and not z.is_cuda
    if try_single:
        mean = points.mean(1, keepdim=True)  # far from the origin, |z|² + |p|² - 2 z·p cancels
        z_centred, points_centred = z - mean, points - mean
        z_norms, point_norms = _sq_norms(z_centred), _sq_norms(points_centred)
    centre = functools.cache(lambda: in_float64(robust_centre(points)))
    for b, i, j in blocks(z, points):
        own = i.start - j.start if skip_own else None
        if try_single:
            pair = z_centred[b, i], points_centred[b, j]
            sq_dist = _expand(*pair, z_norms[b, i], point_norms[b, j], own)
            if (sq_dist.amin(-1) > NEAR * z_norms[b, i] + floor).all():
                yield Tile((b, i), (b, j), sq_dist, own, centred=pair)
                continue
        given = in_float64(z[b, i]), in_float64(points[b, j])
        pair = given[0] - centre()[b], given[1] - centre()[b]
        norms = _sq_norms(pair[0])
        tile = Tile((b, i), (b, j), _expand(*pair, norms, _sq_norms(pair[1]), own), own, centred=pair)
        if not may_list_pairs(z):
            tile.coincident = tile.sq_dist <= COINCIDENT * norms[..., None]
            tile.sq_dist.masked_fill_(tile.coincident, 0)
        elif not (resolved := tile.sq_dist > LOST * norms[..., None]).numpy().all():
            tile.redone = RedonePairs(*given, ~resolved)
            tile.sq_dist[tile.redone.index] = tile.redone.sq_distances()
        tile.sq_dist.add_(moved_like(floor, tile.sq_dist) if isinstance(floor, Tensor) else floor)
        yield tile


def in_float64(x: Tensor) -> Tensor:
    """``x`` in float64, on its own device if that has it."""
    return (x.cpu() if x.is_mps else x).double()  # Apple's GPUs have no float64


def moved_like(x: Tensor, like: Tensor) -> Tensor:
    """``x.to(like)`` in two steps. In one, a copy between MPS and float64 on the CPU fails or gives zeros."""
    return x.to(like.dtype).to(like.device) if like.is_mps else x.to(like.device).to(like.dtype)


def _sq_norms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1).square()


def _expand(z: Tensor, points: Tensor, z_norms: Tensor, point_norms: Tensor, own: int | None) -> Tensor:
    sq_dist = (z_norms[..., None] + point_norms[:, None, :]).baddbmm_(z, points.mT, alpha=-2)
    if own is not None:  # any harmless distance will do, as long as the pair does not count as near
        diagonal = sq_dist.diagonal(own, 1, 2)
        diagonal.copy_(1 + z_norms[:, max(0, -own) :][:, : diagonal.shape[1]])
    return sq_dist
