"""Weighted sums of a kernel over points, and their derivatives, in memory linear in the points.

Shapes are queries ``z`` ``(..., q, d)``, ``points`` ``(..., m, d)`` and ``weights`` ``(..., m)``, where the leading
dimensions broadcast. With ``skip_own``, query ``i`` ignores point ``i``. `dispatch` picks the path that computes a sum.
"""

import numpy as np
import torch
from torch import Tensor

from mmdgen.kernels import Kernel, sq_dist_floor, without_scales
from mmdgen.sums import derivatives, dispatch
from mmdgen.sums.dispatch import many_calls
from mmdgen.sums.job import Job
from mmdgen.sums.pair_matrix import pair_values
from mmdgen.sums.tiled import blockwise

__all__ = [
    "kernel_gradient",
    "kernel_gradients",
    "kernel_sum",
    "kernel_totals",
    "many_calls",
    "pair_total",
    "pair_values",
    "slope_at_offset",
]


def kernel_sum(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool = False) -> Tensor:
    """``sum_j weights_j k(z_i, points_j)``, ``(..., q)``. Differentiable twice, by the kernel's parameters too."""
    (kernel,), _, (z, points) = without_scales([kernel], z, points)
    dispatch.history.add(z, points)
    batch = _batch(z.shape[:-2], points.shape[:-2], weights.shape[:-1])
    flat = _flat(z, batch, 2), _flat(points, batch, 2), _flat(weights, batch, 1)
    return derivatives.sums(kernel, skip_own, *flat).reshape(*batch, z.shape[-2])


def pair_total(
    kernel: Kernel, z: Tensor, outer: Tensor, points: Tensor, weights: Tensor, skip_own: bool = False
) -> Tensor:
    """``sum_ij outer_i weights_j k(z_i, points_j)``, ``(...)``. One pass also gives its gradients by the points.

    If ``points is z`` and ``weights is outer``, each pair is visited once and counted twice.
    """
    symmetric = points is z and weights is outer
    (kernel,), _, (z, points) = without_scales([kernel], z, points)
    dispatch.history.add(z, points)
    batch = _batch(z.shape[:-2], outer.shape[:-1], points.shape[:-2], weights.shape[:-1])
    rows = _flat(z, batch, 2), _flat(outer, batch, 1)
    columns = rows if symmetric else (_flat(points, batch, 2), _flat(weights, batch, 1))
    return derivatives.total(kernel, skip_own, symmetric, *rows, *columns).reshape(batch)


def kernel_gradient(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool = False) -> Tensor:
    """The gradient of `kernel_sum` at each query, ``(..., q, d)``. Not differentiable."""
    return kernel_gradients([kernel], z, points, weights[None], skip_own)[0]


def kernel_gradients(
    kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool, outer: Tensor | None = None
) -> Tensor:
    """`kernel_gradient` for several kernels that share their distances, of shape ``(kernels, ..., q, d)``.

    Args:
        weights: Of shape ``(kernels, ..., m)``.
        outer: A factor on each gradient, of shape ``(kernels, ..., q)``.
    """
    kernels, scales, (z, points) = without_scales(kernels, z, points)
    dispatch.history.add(z, points)
    batch, flat = _flat_inputs(z, points, weights)
    found = dispatch.run(
        Job(kernels, *flat, skip_own, outer if outer is None else _flat_each(outer, batch), by_z=True)
    ).by_z
    found = found if len(batch) == 1 else found.reshape(len(kernels), *batch, *z.shape[-2:])
    return found if scales is None else found.div_(scales.detach())


@torch.no_grad()
def kernel_totals(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """`kernel_sum` for several kernels that share distances and weights: ``(kernels, ..., q)``. Not differentiable."""
    kernels, _, (z, points) = without_scales(kernels, z, points)
    dispatch.history.add(z, points)
    batch, flat = _flat_inputs(z, points, weights.expand(len(kernels), *weights.shape))
    return dispatch.run(Job(kernels, *flat, skip_own, values=True)).values.reshape(len(kernels), *batch, z.shape[-2])


def slope_at_offset(kernel: Kernel, offset: Tensor) -> Tensor:
    """The factor ``c`` in ``grad k(p + offset, p) = c * offset``, free of the rounding in ``p + offset``."""
    slope, factor = blockwise.radial_function(kernel, offset.dtype, slope=True)
    sq_dist = torch.linalg.vector_norm(offset, dim=-1, keepdim=True).square() + sq_dist_floor(kernel, offset.dtype)
    return 2 * factor * slope(sq_dist)


def _flat_inputs(z: Tensor, points: Tensor, weights: Tensor) -> tuple[torch.Size, tuple[Tensor, Tensor, Tensor]]:
    """The common batch shape, and the tensors as a `Job` takes them."""
    batch = _batch(z.shape[:-2], points.shape[:-2], weights.shape[1:-1])
    return batch, (_flat(_detached(z), batch, 2), _flat(_detached(points), batch, 2), _flat_each(weights, batch))


def _detached(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.requires_grad else tensor  # a small sum's time is mostly such calls to torch


def _batch(*shapes: torch.Size) -> torch.Size:
    distinct = {shape for shape in shapes if shape}
    return distinct.pop() if len(distinct) == 1 else torch.Size(np.broadcast_shapes(*distinct))


def _flat(tensor: Tensor, batch: torch.Size, kept: int) -> Tensor:
    """Broadcast all but the last ``kept`` dimensions to ``batch``, and join them into one."""
    own, tail = (shape := tensor.shape)[:-kept], shape[-kept:]
    if own == batch and len(own) == 1:
        return tensor
    if own.numel() != batch.numel():
        tensor = tensor.expand(*batch, *tail)
    return tensor.reshape(batch.numel(), *tail)


def _flat_each(weights: Tensor, batch: torch.Size) -> Tensor:
    """`_flat` for a set of weights for each kernel."""
    weights, shape = _detached(weights), weights.shape
    if shape[1:-1] == batch and len(batch) == 1:
        return weights
    if shape[1:-1].numel() == batch.numel():
        return weights.reshape(shape[0], batch.numel(), shape[-1])
    return _flat(weights.movedim(0, -2), batch, 2).movedim(1, 0)
