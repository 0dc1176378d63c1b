"""Kernel sums in plain PyTorch, a tile at a time, on any device.

Shapes are ``z`` ``(b, q, d)``, ``points`` ``(b, m, d)`` and ``weights`` ``(b, m)``. Where several
kernels share their distances, ``weights`` has a first dimension with an entry for each.
"""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, Sum, is_radial, radial_value, sq_dist_floor
from mmdgen.sums.distances import blocks, tiles
from mmdgen.sums.formula import trace


def pullback(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient of ``function(x).sum()``, also under ``no_grad`` and in inference mode."""
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone().detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)[0]


def slope_function(kernel: Kernel, dtype: torch.dtype) -> tuple[Callable[[Tensor], Tensor], float]:
    """A radial kernel's derivative by squared distance, as a function and a constant factor."""
    if formula := trace(kernel, dtype, slope=True):
        return formula, formula.factor
    return lambda sq_dist: pullback(lambda s: radial_value(kernel, s), sq_dist).contiguous(), 1.0


def values(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """``sum_j weights_j k(z_i, points_j)``, of shape ``(b, q)``."""
    out = z.new_zeros(z.shape[:2])
    formula = trace(kernel, z.dtype, slope=False) if is_radial(kernel) else None
    for rows, part in _partial_sums(kernel, z, points, weights, skip_own, formula):
        out[rows] += part.to(out)
    return out * formula.factor if formula else out


def gradients(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> list[Tensor]:
    """The gradient of `values` at each query, for several kernels that share their distances."""
    whole = Sum(kernels) if len(kernels) > 1 else kernels[0]
    if not is_radial(whole):
        return [_autograd_gradient(kernel, z, points, w, skip_own) for kernel, w in zip(kernels, weights)]
    slopes = [slope_function(kernel, z.dtype) for kernel in kernels]
    outs = [torch.zeros_like(z) for _ in kernels]
    for tile in tiles(z, points, sq_dist_floor(whole, z.dtype), skip_own):
        for out, (slope, factor), w in zip(outs, slopes, weights[:, *tile.columns].to(tile.sq_dist)):
            out[tile.rows].add_(tile.push(slope(tile.sq_dist), w).to(out), alpha=2 * factor)
    return outs


def totals(kernels: list[Kernel], z: Tensor, points: Tensor, skip_own: bool) -> Tensor:
    """Unweighted `values` for several kernels that share their distances, of shape ``(kernels, b, q)``."""
    formulas = [trace(kernel, z.dtype, slope=False) if is_radial(kernel) else None for kernel in kernels]
    traced = [formula for formula in formulas if formula]
    if len(traced) < len(kernels):
        return torch.stack(
            [values(kernel, z, points, points.new_ones(points.shape[:2]), skip_own) for kernel in kernels]
        )
    outs = z.new_zeros(len(kernels), *z.shape[:2])
    for tile in tiles(z, points, sq_dist_floor(kernels[0], z.dtype), skip_own):
        for out, formula in zip(outs, traced):
            out[tile.rows].add_(tile.without_own(formula(tile.sq_dist)).sum(-1).to(out), alpha=formula.factor)
    return outs


def parameter_gradients(
    kernel: Kernel, parameters: list[Tensor], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool, outer: Tensor
) -> list[Tensor]:
    """The gradient of ``(outer * values).sum()`` by each of the kernel's ``parameters``."""
    outs = [torch.zeros_like(parameter) for parameter in parameters]
    with torch.enable_grad():
        for rows, part in _partial_sums(kernel, z, points, weights, skip_own):
            found = torch.autograd.grad(part, parameters, outer[rows].to(part), retain_graph=True, allow_unused=True)
            for out, gradient in zip(outs, found):
                out += 0 if gradient is None else gradient
    return outs


def _partial_sums(
    kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool, formula: Callable | None = None
) -> Iterator[tuple[tuple, Tensor]]:
    if is_radial(kernel):
        for tile in tiles(z, points, sq_dist_floor(kernel, z.dtype), skip_own):
            pairs = tile.without_own(formula(tile.sq_dist) if formula else radial_value(kernel, tile.sq_dist).clone())
            yield tile.rows, pairs.mul_(weights[tile.columns][:, None, :].to(pairs)).sum(-1)
    else:
        for b, i, j, own in _single_blocks(z, points, skip_own):
            yield (b, i), _pairwise_sum(kernel, z[b, i], points[b, j], weights[b, j], own)


def _autograd_gradient(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    out = torch.zeros_like(z)
    for b, i, j, own in _single_blocks(z, points, skip_own):
        with torch.inference_mode(False):  # autograd cannot keep tensors that were made in inference mode
            block: dict = {"points": points[b, j].clone(), "weights": weights[b, j].clone(), "own": own}
        out[b, i] += pullback(functools.partial(_pairwise_sum, kernel, **block), z[b, i])
    return out


def _single_blocks(z: Tensor, points: Tensor, skip_own: bool) -> Iterator[tuple[int, slice, slice, int | None]]:
    """Blocks of one problem each, so that a kernel's `forward` only ever sees two matrices."""
    for problems, i, j in blocks(z, points):
        for b in range(len(z))[problems]:
            yield b, i, j, i.start - j.start if skip_own else None


def _pairwise_sum(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, own: int | None) -> Tensor:
    pairs = kernel(z, points) * weights
    if own is not None:
        pairs.diagonal(own).zero_()
    return pairs.sum(-1)
