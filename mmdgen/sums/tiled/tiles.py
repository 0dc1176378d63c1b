"""Squared distances, a tile at a time, accurate for near pairs as well as far ones."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from mmdgen.sums import distances
from mmdgen.sums.distances import COINCIDENT, DIRECT_MAX_DIM, LOST, NEAR, RedonePairs, in_float64, moved_like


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
    redone: RedonePairs | None = None  # on a CPU, the pairs that products could not resolve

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
    centre = functools.cache(lambda: in_float64(distances.robust_centre(points)))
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
        if not distances.may_list_pairs(z):
            tile.coincident = tile.sq_dist <= COINCIDENT * norms[..., None]
            tile.sq_dist.masked_fill_(tile.coincident, 0)
        elif not (resolved := tile.sq_dist > LOST * norms[..., None]).numpy().all():
            tile.redone = RedonePairs(*given, ~resolved)
            tile.sq_dist[tile.redone.index] = tile.redone.sq_distances()
        tile.sq_dist.add_(moved_like(floor, tile.sq_dist) if isinstance(floor, Tensor) else floor)
        yield tile


def _sq_norms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1).square()


def _expand(z: Tensor, points: Tensor, z_norms: Tensor, point_norms: Tensor, own: int | None) -> Tensor:
    sq_dist = (z_norms[..., None] + point_norms[:, None, :]).baddbmm_(z, points.mT, alpha=-2)
    if own is not None:  # any harmless distance will do, as long as the pair does not count as near
        diagonal = sq_dist.diagonal(own, 1, 2)
        diagonal.copy_(1 + z_norms[:, max(0, -own) :][:, : diagonal.shape[1]])
    return sq_dist
