"""The whole matrix of kernel values between two small sets of points, which autograd can differentiate twice."""

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, is_radial, radial_value, sq_dist_floor, without_scales
from mmdgen.sums.distances import (
    COINCIDENT,
    DIRECT_MAX_DIM,
    LOST,
    RedonePairs,
    in_float64,
    may_list_pairs,
    robust_centre,
)
from mmdgen.sums.tiled.blockwise import pullback


def pair_values(kernel: Kernel, z: Tensor, points: Tensor) -> Tensor:
    """The ``(..., q, m)`` kernel values of ``z`` ``(..., q, d)`` and ``points`` ``(..., m, d)``, with one batch shape.

    A radial kernel is evaluated in float64. Any other gets the points as they are, a problem at a time.
    """
    (kernel,), _, (z, points) = without_scales([kernel], z, points)
    if not is_radial(kernel):
        problems = zip(z.reshape(-1, *z.shape[-2:]), points.reshape(-1, *points.shape[-2:]))
        return torch.stack([kernel(*problem) for problem in problems]).reshape(*z.shape[:-1], -1)
    sq_dist, coincident = sq_distances(in_float64(z), in_float64(points))
    values = [
        weight * radial_value(term, torch.where(coincident, _at_zero(term, sq_dist), sq_dist))
        for weight, term in kernel.terms()
    ]
    return sum(values[1:], values[0])


def sq_distances(z: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distances of all pairs of float64 points, and which of them cannot be told from 0."""
    if z.shape[-1] <= DIRECT_MAX_DIM:
        squares = [(a[..., None] - b[..., None, :]).square() for a, b in zip(z.unbind(-1), points.unbind(-1))]
        sq_dist = sum(squares[1:], squares[0])
        return sq_dist, sq_dist == 0
    centre = robust_centre(points)
    a, b = z - centre, points - centre
    norms = a.square().sum(-1, keepdim=True)
    sq_dist = norms + b.square().sum(-1)[..., None, :] - 2 * a @ b.mT
    if not may_list_pairs(z):
        return sq_dist, sq_dist <= COINCIDENT * norms
    *flat, resolved = (part.reshape(-1, *part.shape[-2:]) for part in (z, points, sq_dist > LOST * norms))
    redone = RedonePairs(flat[0], flat[1], ~resolved)
    sq_dist = sq_dist.view(resolved.shape).index_put(redone.index, redone.sq_distances()).view(sq_dist.shape)
    return sq_dist, sq_dist == 0


def _at_zero(kernel: Kernel, sq_dist: Tensor) -> Tensor:
    """The squared distance to use in place of 0, chosen so that second derivatives are right there.

    A smooth kernel keeps its curvature: it is read 1e-8 bandwidths away, since at `sq_dist_floor` a slope such as
    Matérn's is lost to cancellation. A kernel with a cusp has no derivatives at 0, and gets 0 for them.
    """
    floor = sq_dist.new_zeros(()) + sq_dist_floor(kernel, torch.float64)
    if not sq_dist.requires_grad:
        return floor
    close = 1e44 * floor
    nearer, farther = pullback(lambda s: radial_value(kernel, s), torch.stack([close, 100 * close]))
    smooth = nearer.abs() <= 1.001 * farther.abs()
    return torch.where(smooth, close + (sq_dist - sq_dist.detach()), floor)
