"""Kernel sums as autograd functions. Each derivative computes the pairs again, so no pair matrix is ever kept.

Shapes are ``z`` ``(b, q, d)``, ``outer`` ``(b, q)``, ``points`` ``(b, m, d)`` and ``weights`` ``(b, m)``.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, Pairwise, is_radial, radial_value, sq_dist_floor
from mmdgen.sums import dispatch
from mmdgen.sums.distances import moved_like
from mmdgen.sums.job import Job
from mmdgen.sums.pair_matrix import pair_values
from mmdgen.sums.precision import full_precision
from mmdgen.sums.tiled import blockwise
from mmdgen.sums.tiled.tiles import blocks, tiles


def sums(kernel: Kernel, skip_own: bool, z: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """``sum_j weights_j k(z_i, points_j)``, of shape ``(b, q)``."""
    _refuse_transforms()
    return _Sums.apply(kernel, skip_own, z, points, weights, *_learnable(kernel, z))


def total(
    kernel: Kernel, skip_own: bool, symmetric: bool, z: Tensor, outer: Tensor, points: Tensor, weights: Tensor
) -> Tensor:
    """``sum_i outer_i sums_i``, of shape ``(b,)``. ``symmetric`` says that the two sides are the same."""
    _refuse_transforms()
    tracked = torch.is_grad_enabled()
    wanted = tracked and z.requires_grad, tracked and points.requires_grad
    return _Total.apply(kernel, skip_own, symmetric, wanted, outer, z, points, weights, *_learnable(kernel, z))


def _refuse_transforms() -> None:
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(
            "kernel sums do not support torch.func transforms. Use torch.autograd.grad, with create_graph=True for a "
            "second derivative, and leading dimensions in place of vmap."
        )


def _learnable(kernel: Kernel, z: Tensor) -> list[Tensor]:
    """The tensors that the kernel depends on and that require a gradient."""
    if not torch.is_grad_enabled():
        return []
    found: list[Tensor] = list(kernel.parameters())
    for module in kernel.modules():
        found += [value for value in vars(module).values() if isinstance(value, Tensor)]
        if isinstance(module, Pairwise):  # what a function has captured shows only in the graph of its result
            with full_precision(z.device):
                found += _leaves(module(z[0, :2].detach(), z[0, :2].detach()))
    return list({id(tensor): tensor for tensor in found if tensor.requires_grad}.values())


def _leaves(result: Tensor) -> Iterator[Tensor]:
    seen, waiting = set(), [result.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kernel: Kernel, skip_own: bool, z: Tensor, points: Tensor, weights: Tensor, *parameters: Tensor
    ) -> Tensor:
        ctx.kernel, ctx.skip_own, ctx.parameters = kernel, skip_own, parameters
        ctx.save_for_backward(z, points, weights)
        job = Job([kernel], z.detach(), points.detach(), weights.detach()[None], skip_own, values=True)
        return dispatch.run(job).values[0].clone()

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        wanted = (False, *ctx.needs_input_grad[2:])
        found = _Gradients.apply(ctx.kernel, ctx.skip_own, wanted, outer, *ctx.saved_tensors, *ctx.parameters)
        return None, None, *found[1:]


class _Total(torch.autograd.Function):
    """`total`. The forward pass also computes the gradients by ``z`` and ``points``; any others wait for backward."""

    @staticmethod
    def forward(
        ctx: Any, kernel: Kernel, skip_own: bool, symmetric: bool, wanted: tuple[bool, bool], *inputs: Tensor
    ) -> Tensor:
        outer, z, points, weights = (tensor.detach() for tensor in inputs[:4])
        job = Job([kernel], z, points, weights[None], skip_own, outer[None], True, *wanted)
        value, by_z, by_points = _symmetric_total(job) if symmetric else _plain_total(job)
        ctx.kernel, ctx.skip_own, ctx.parameters = kernel, skip_own, inputs[4:]
        ctx.save_for_backward(*inputs[:4], by_z, by_points)
        return value

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        outer, z, points, weights, by_z, by_points = ctx.saved_tensors
        reuse = not torch.is_grad_enabled()  # what was kept cannot be differentiated again
        wanted = list(ctx.needs_input_grad[4:])
        kept = {place: gradient for place, gradient in [(1, by_z), (2, by_points)] if reuse and wanted[place]}
        wanted = [want and place not in kept for place, want in enumerate(wanted)]
        found: list[Tensor | None] = [None] * len(wanted)
        if any(wanted):
            inputs = factor[:, None] * outer, z, points, weights, *ctx.parameters
            found = list(_Gradients.apply(ctx.kernel, ctx.skip_own, wanted, *inputs))
        if found[0] is not None:
            found[0] = factor[:, None] * found[0]
        for place, gradient in kept.items():
            found[place] = factor[:, None, None] * gradient
        return None, None, None, None, *found


def _plain_total(job: Job, pairs: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The total of a job with one kernel, and its gradients by the queries and by the points."""
    assert job.outer is not None
    found = dispatch.run(job, pairs)
    return (found.values * job.outer).sum(-1)[0], found.by_z.squeeze(0), found.by_points.squeeze(0)


def _symmetric_total(job: Job) -> tuple[Tensor, Tensor, Tensor]:
    """`_plain_total` of a sample with itself. Each band of rows is paired only with itself and later bands."""
    problems, count, _ = job.z.shape
    pairs, height = problems * count**2, max(512, -(-count // 16)) if job.z.is_cpu else count
    if count <= height:
        value, gradient, _ = _plain_total(job._replace(by_points=False))
        return value, gradient, gradient
    values, gradient = [], torch.zeros_like(job.z) if job.by_z else job.z.new_empty(0)
    for start in range(0, count, height):
        band, later = slice(start, start + height), slice(start + height, count)
        z, weights = job.z[:, band], job.weights[..., band]
        within = job._replace(z=z, points=z, outer=weights, weights=weights, by_points=False)
        value, by_band, _ = _plain_total(within, pairs)
        values.append(value)
        if job.by_z:
            gradient[:, band] += by_band
        if later.start < count:
            across = job._replace(
                z=z, points=job.z[:, later], outer=weights, weights=job.weights[..., later], skip_own=False
            )
            value, by_band, by_later = _plain_total(across, pairs)
            values.append(2 * value)
            if job.by_z:
                gradient[:, band] += by_band
                gradient[:, later] += by_later
    return torch.stack(values).sum(0), gradient, gradient


class _Gradients(torch.autograd.Function):
    """The gradients of ``sum_i outer_i sums_i`` by ``outer``, ``z``, ``points``, ``weights`` and the parameters."""

    @staticmethod
    def forward(
        ctx: Any, kernel: Kernel, skip_own: bool, wanted: Sequence[bool], *inputs: Tensor
    ) -> tuple[Tensor | None, ...]:
        ctx.kernel, ctx.skip_own, ctx.parameters = kernel, skip_own, inputs[4:]
        ctx.save_for_backward(*inputs[:4])
        ctx.set_materialize_grads(False)
        outer, z, points, weights = (tensor.detach() for tensor in inputs[:4])
        job = Job([kernel], z, points, weights[None], skip_own, outer[None], wanted[0], wanted[1], wanted[2])
        found: list[Tensor | None] = [None] * 3
        if any(wanted[:3]):
            found = [tensor[0] if want else None for tensor, want in zip(dispatch.run(job), wanted)]
        by_weights = dispatch.run(job.swapped()._replace(values=True, by_z=False)).values[0] if wanted[3] else None
        by_parameters = _by_parameters(job, inputs[4:]) if inputs[4:] else []
        return *found, by_weights, *by_parameters

    @staticmethod
    def backward(ctx: Any, *directions: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "kernel sums can be differentiated twice, but not three times. Take the second derivative without "
                "create_graph=True. For a Hessian-vector product, use vhp in place of hvp."
            )
        inputs = [tensor.detach() for tensor in ctx.saved_tensors]
        with torch.enable_grad(), full_precision(inputs[0].device):
            return None, None, None, *_second_derivatives(ctx.kernel, ctx.skip_own, inputs, ctx.parameters, directions)


def _by_parameters(job: Job, parameters: Sequence[Tensor]) -> list[Tensor]:
    assert job.outer is not None
    outs = [torch.zeros_like(parameter) for parameter in parameters]
    with torch.enable_grad(), full_precision(job.z.device):
        for rows, part in _partial_sums(job.kernels[0], job.z, job.points, job.weights[0], job.skip_own):
            share = (part * moved_like(job.outer[0][rows], part)).sum()
            for out, gradient in zip(outs, _gradients(share, parameters)):
                out += gradient
    return outs


def _partial_sums(
    kernel: Kernel, z: Tensor, points: Tensor, weights: Tensor, skip_own: bool
) -> Iterator[tuple[tuple, Tensor]]:
    """Each block's rows, and its part of their sums with a graph back to the kernel's parameters."""
    if is_radial(kernel):
        for tile in tiles(z, points, sq_dist_floor(kernel, z.dtype), skip_own):
            pairs = tile.without_own(radial_value(kernel, tile.sq_dist).clone())
            yield tile.rows, (pairs * moved_like(weights[tile.columns], pairs)[:, None, :]).sum(-1)
    else:
        for b, i, j, own in blockwise.single_blocks(z, points, skip_own):
            yield (b, i), blockwise.pairwise_sum(kernel, z[b, i], points[b, j], weights[b, j], own)


def _second_derivatives(
    kernel: Kernel,
    skip_own: bool,
    inputs: list[Tensor],
    parameters: Sequence[Tensor],
    directions: Sequence[Tensor | None],
) -> list[Tensor]:
    """The Hessian of ``sum_i outer_i sums_i`` times ``directions``, by autograd on one block at a time."""
    outs = [torch.zeros_like(tensor) for tensor in (*inputs, *parameters)]
    size = 2**16 if inputs[0].is_cpu else 2**22  # the graph of a block holds some tens of its tiles
    for b, i, j in blocks(inputs[1], inputs[2], size):
        cuts: list[Any] = [(b, i), (b, i), (b, j), (b, j), *[(...,)] * len(parameters)]
        outer, z, points, weights = (tensor[cut].requires_grad_() for tensor, cut in zip(inputs, cuts))
        pairs = moved_like(pair_values(kernel, z, points), z) * weights[:, None, :]
        if skip_own:
            pairs.diagonal(i.start - j.start, 1, 2).zero_()
        variables = [outer, z, points, weights, *parameters]
        moving = [(v, d[cut]) for v, d, cut in zip(variables, directions, cuts) if d is not None]
        first = _gradients((pairs.sum(-1) * outer).sum(), [variable for variable, _ in moving], create_graph=True)
        along = [(gradient * direction).sum().to(z) for gradient, (_, direction) in zip(first, moving)]
        for out, cut, gradient in zip(outs, cuts, _gradients(sum(along, z.new_zeros(())), variables)):
            out[cut] += gradient
    return outs


def _gradients(result: Tensor, variables: Sequence[Tensor], create_graph: bool = False) -> Sequence[Tensor]:
    """Gradients that are 0 where ``result`` does not depend on a variable. The graph is kept for the next block."""
    if not (result.requires_grad and variables):
        return [torch.zeros_like(variable) for variable in variables]
    return torch.autograd.grad(result, variables, retain_graph=True, create_graph=create_graph, materialize_grads=True)
