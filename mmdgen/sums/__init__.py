"""Weighted sums of a kernel over points, and their gradients, in memory linear in the points.

Shapes are ``z`` ``(..., q, d)``, ``points`` ``(..., m, d)`` and ``weights`` ``(..., m)``, where
the leading dimensions broadcast. With ``skip_own``, query ``i`` ignores point ``i``.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.kernels import Kernel, is_radial, radial_value, sq_dist_floor
from mmdgen.sums import fused, tiled
from mmdgen.sums.distances import tiles
from mmdgen.sums.precision import full_precision


def kernel_sum(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool = False) -> Tensor:
    """``sum_j weights_j k(z_i, points_j)``. Differentiable once, by the kernel's parameters too."""
    batch, flat = _flatten(z, points, weights)
    held = (value for module in kernel.modules() for value in vars(module).values() if isinstance(value, Tensor))
    learnable = {id(t): t for t in (*kernel.parameters(), *held) if t.requires_grad}
    return _KernelSum.apply(kernel, skip_own, *flat, *learnable.values()).reshape(*batch, z.shape[-2])


def kernel_gradient(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool = False) -> Tensor:
    """The gradient of `kernel_sum` at each query. Not differentiable."""
    return kernel_gradients([kernel], z, points, weights[None], skip_own)[0]


def kernel_gradients(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> list[Tensor]:
    """`kernel_gradient` for several kernels that share their distances, with ``weights[i]`` for ``kernels[i]``."""
    batch, (flat_z, flat_points, _) = _flatten(z.detach(), points.detach(), weights[0])
    each = weights.detach().movedim(0, -2).expand(*batch, -1, -1).reshape(batch.numel(), len(kernels), -1).movedim(1, 0)
    with torch.no_grad(), full_precision(z.device):
        path = fused if fused.wins(kernels, flat_z) else tiled
        return [
            out.reshape(*batch, *z.shape[-2:]) for out in path.gradients(kernels, flat_z, flat_points, each, skip_own)
        ]


@torch.no_grad()
def kernel_totals(kernels: list[Kernel], z: Tensor, points: Tensor, skip_own: bool) -> Tensor:
    """Unweighted sums for several kernels that share their distances, of shape ``(kernels, ..., q)``."""
    batch, (flat_z, flat_points, _) = _flatten(z, points, points[..., 0])
    return tiled.totals(kernels, flat_z, flat_points, skip_own).reshape(len(kernels), *batch, -1)


def gradient_at_offset(kernel: Kernel, offset: Tensor) -> Tensor:
    """The gradient of a radial ``k(p + offset, p)``, free of the rounding in ``p + offset``."""
    slope, factor = tiled.slope_function(kernel, offset.dtype)
    sq_dist = offset.square().sum(-1, keepdim=True) + sq_dist_floor(kernel, offset.dtype)
    return 2 * factor * slope(sq_dist) * offset


@torch.no_grad()
def kernel_matrix(kernel: Kernel, points: Tensor) -> Tensor:
    """All kernel values among a few ``points``, of shape ``(..., m, m)``. Not differentiable."""
    flat = points.reshape(-1, *points.shape[-2:])
    if not is_radial(kernel):
        return torch.stack([kernel(p, p) for p in flat]).reshape(*points.shape[:-1], -1)
    out = flat.new_empty(*flat.shape[:2], flat.shape[1])
    for tile in tiles(flat, flat, sq_dist_floor(kernel, flat.dtype), skip_own=False):
        out[*tile.rows, tile.columns[1]] = radial_value(kernel, tile.sq_dist)
    return out.reshape(*points.shape[:-1], -1)


def _flatten(z: Tensor, points: Tensor, weights: Tensor) -> tuple[torch.Size, tuple[Tensor, Tensor, Tensor]]:
    batch = torch.Size(np.broadcast_shapes(z.shape[:-2], points.shape[:-2], weights.shape[:-1]))

    def flat(tensor: Tensor, kept: int) -> Tensor:
        return tensor.expand(*batch, *tensor.shape[-kept:]).reshape(batch.numel(), *tensor.shape[-kept:])

    return batch, (flat(z, 2), flat(points, 2), flat(weights, 1))


class _KernelSum(torch.autograd.Function):
    """The backward pass is made of kernel sums too, so no tile is kept for it."""

    @staticmethod
    def forward(
        ctx: Any, kernel: Kernel, skip_own: bool, z: Tensor, points: Tensor, weights: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.kernel, ctx.skip_own, ctx.parameters = kernel, skip_own, list(parameters)
        ctx.save_for_backward(z, points, weights)
        with full_precision(z.device):
            return tiled.values(kernel, z, points, weights, skip_own)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        kernel, skip_own = ctx.kernel, ctx.skip_own
        z, points, weights = (tensor.detach() for tensor in ctx.saved_tensors)
        by_z = by_points = by_weights = None
        by_parameters = []
        with full_precision(z.device):
            if ctx.needs_input_grad[2]:
                by_z = outer[..., None] * kernel_gradient(kernel, z, points, weights, skip_own)
            if ctx.needs_input_grad[3]:
                by_points = weights[..., None] * kernel_gradient(kernel, points, z, outer, skip_own)
            if ctx.needs_input_grad[4]:
                by_weights = tiled.values(kernel, points, z, outer, skip_own)
            if ctx.parameters:
                by_parameters = tiled.parameter_gradients(kernel, ctx.parameters, z, points, weights, skip_own, outer)
        return None, None, by_z, by_points, by_weights, *by_parameters
