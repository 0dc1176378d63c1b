"""Normalising each pixel's channels. PyTorch gives each pixel a block of threads, most of which then stand idle."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmdgen.sums.dispatch import passes
from mmdgen.sums.gpu.fused import has_triton

_BLOCK = 4096  # numbers that one program holds

Pair = tuple[Tensor | None, Tensor | None]


def pixel_norm(
    x: Tensor, affine: Pair = (None, None), noise: Pair = (None, None), slope: float = 1.0, eps: float = 1e-5
) -> Tensor:
    """Give the last axis of ``x`` mean 0 and variance 1, in its own type. In 16 bits on a GPU, this is one pass.

    Args:
        affine: A frozen weight and bias for each channel, which come next.
        noise: A number for each pixel, and the gain with which it is then added to each channel.
        slope: Of the leaky ReLU that comes last.
    """
    is_suited = x.is_cuda and x.dtype.itemsize == 2 and 0 < x.shape[-1] <= _BLOCK and not torch.compiler.is_compiling()
    if is_suited and not (noise[0] is not None and noise[0].requires_grad) and _fused_works(x.device):
        return _fused(x, *affine, *noise, eps, slope)
    return _plain(x, *affine, *noise, eps, slope)


def _plain(x: Tensor, weight: Any, bias: Any, noise: Any, gain: Any, eps: float, slope: float) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):  # a GPU's would write float32, only to round it again
        weight, bias = (None, None) if weight is None else (weight.to(x), bias.to(x))
        x = functional.layer_norm(x, x.shape[-1:], weight, bias, eps)
    if gain is not None:
        x = torch.addcmul(x, noise.reshape(*x.shape[:-1], 1).to(x), gain.to(x))
    return x if slope == 1 else functional.leaky_relu(x, slope)


def _fused(x: Tensor, weight: Any, bias: Any, noise: Any, gain: Any, eps: float, slope: float) -> Tensor:
    return _Fused.apply(
        *(None if each is None else each.contiguous() for each in (x, weight, bias, noise, gain)), eps, slope
    )


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs, ctx.numbers, out = arguments[:5], arguments[5:], arguments[0].new_empty(arguments[0].shape)
        ctx.save_for_backward(*inputs)
        _launch("forward", *inputs, out, numbers=ctx.numbers)
        return out

    @staticmethod
    def backward(ctx: Any, by_out: Tensor) -> tuple[Tensor | None, ...]:
        x, *_, gain = inputs = ctx.saved_tensors
        if torch.is_grad_enabled():  # the gradient is to be differentiated in turn, as for a penalty on it
            wanted = [each for each, needed in zip(inputs, ctx.needs_input_grad) if needed]
            found = iter(torch.autograd.grad(_plain(*inputs, *ctx.numbers), wanted, by_out, create_graph=True))
            return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)
        by_x, shares = x.new_empty(x.shape), None if gain is None else gain.new_empty(_tiling(x)[0], len(gain))
        _launch("backward", *inputs, by_out.contiguous(), by_x, shares, numbers=ctx.numbers)
        return by_x, None, None, None, None if shares is None else shares.sum(0), None, None


def _tiling(x: Tensor) -> tuple[int, int, int]:
    """Return the number of programs, and the padded width and the rows of each one's block."""
    width = 1 << (x.shape[-1] - 1).bit_length()
    return -(-x.shape[:-1].numel() // (_BLOCK // width)), width, _BLOCK // width


def _launch(name: str, x: Any, *tensors: Tensor | None, numbers: tuple[float, ...]) -> None:
    from mmdgen.images import norm_programs

    programs, *block = _tiling(x)
    with torch.cuda.device(x.get_device()):
        getattr(norm_programs, name)[(programs,)](x, *tensors, x.shape[:-1].numel(), *numbers, x.shape[-1], *block)


@functools.cache
def _fused_works(device: torch.device) -> bool:
    return has_triton(device) and passes(
        "fused GPU", functools.partial(_check, device), "normalising takes a slower path"
    )


def _check(device: torch.device) -> None:
    x = torch.arange(96.0, device=device).view(3, 32).square().half()
    found, expected = (each(x, None, None, None, None, 1e-5, 1.0) for each in (_fused, _plain))
    if not torch.allclose(found, expected, atol=0.01):
        raise ArithmeticError("it gave other values than PyTorch does.")
