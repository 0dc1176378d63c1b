"""Kernel sums in plain PyTorch, a tile of pairs at a time. Shapes are those of `mmdgen.sums.job.Job`."""

import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, is_radial, radial_value, sq_dist_floor
from mmdgen.sums.distances import moved_like
from mmdgen.sums.formula import trace
from mmdgen.sums.tiled.tiles import blocks, tiles


def pullback(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient of ``function(x).sum()``, also under ``no_grad`` and in inference mode."""
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone().detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)[0]


def radial_function(kernel: Kernel, dtype: torch.dtype, slope: bool) -> tuple[Callable[[Tensor], Tensor], float]:
    """A radial kernel's value, or its ``slope`` by squared distance, as ``(function, constant factor)``.

    The function maps a tile of squared distances to a new tile. Autograd serves a profile that cannot be traced.
    """
    if formula := trace(kernel, dtype, slope):
        return formula, formula.factor
    value = functools.partial(radial_value, kernel)
    return lambda sq_dist: (pullback(value, sq_dist) if slope else value(sq_dist)).contiguous(), 1.0


def values(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """``sum_j weights_j k(z_i, points_j)`` for each kernel, of shape ``(k, b, q)``."""
    outs = z.new_zeros(len(kernels), *z.shape[:2])
    if not all(map(is_radial, kernels)):
        for b, i, j, own in single_blocks(z, points, skip_own):
            for out, kernel, w in zip(outs, kernels, weights):
                out[b, i] += pairwise_sum(kernel, z[b, i], points[b, j], w[b, j], own)
        return outs
    functions = [radial_function(kernel, z.dtype, slope=False) for kernel in kernels]
    for tile in tiles(z, points, _floor(kernels, z.dtype), skip_own):
        for out, (value, factor), w in zip(outs, functions, moved_like(weights[:, *tile.columns], tile.sq_dist)):
            part = tile.without_own(value(tile.sq_dist)).mul_(w[:, None, :]).sum(-1)
            out[tile.rows].add_(moved_like(part, out), alpha=factor)
    return outs


def gradients(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """The gradient of `values` at each query, of shape ``(k, b, q, d)``."""
    if not all(map(is_radial, kernels)):
        return torch.stack([_autograd_gradient(kernel, z, points, w, skip_own) for kernel, w in zip(kernels, weights)])
    slopes = [radial_function(kernel, z.dtype, slope=True) for kernel in kernels]
    outs = z.new_zeros(len(kernels), *z.shape)
    for tile in tiles(z, points, _floor(kernels, z.dtype), skip_own):
        for out, (slope, factor), w in zip(outs, slopes, moved_like(weights[:, *tile.columns], tile.sq_dist)):
            out[tile.rows].add_(moved_like(tile.push(slope(tile.sq_dist), w), out), alpha=2 * factor)
    return outs


def _floor(kernels: list[Kernel], dtype: torch.dtype) -> Tensor | float:
    return sum(sq_dist_floor(kernel, dtype) for kernel in kernels)


def _autograd_gradient(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    out = torch.zeros_like(z)
    for b, i, j, own in single_blocks(z, points, skip_own):
        with torch.inference_mode(False):  # autograd cannot keep tensors that were made in inference mode
            block: dict = {"points": points[b, j].clone(), "weights": weights[b, j].clone(), "own": own}
        out[b, i] += pullback(functools.partial(pairwise_sum, kernel, **block), z[b, i])
    return out


def single_blocks(z: Tensor, points: Tensor, skip_own: bool) -> Iterator[tuple[int, slice, slice, int | None]]:
    """Blocks of one problem each, so that a kernel's `forward` only ever sees two matrices."""
    for problems, i, j in blocks(z, points):
        for b in range(len(z))[problems]:
            yield b, i, j, i.start - j.start if skip_own else None


def pairwise_sum(kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, own: int | None) -> Tensor:
    """The weighted row sums of one block from `single_blocks`, leaving out the diagonal at offset ``own``."""
    pairs = kernel(z, points) * weights
    if own is not None:
        pairs.diagonal(own).zero_()
    return pairs.sum(-1)
