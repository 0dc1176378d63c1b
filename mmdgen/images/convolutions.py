"""Faster forms of the two convolutions that generators of photographs spend most on, and pooling for any device."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def doubled_convolution(x: Tensor, conv: Any) -> Tensor:
    """Apply a 3 x 3 ``conv`` to ``x`` after doubling its size by repeating pixels, in 4/9 of the arithmetic.

    Each output sees only 2 x 2 different pixels, so this is a transposed convolution with sums of the weights.
    """
    w = functional.pad(conv.weight.permute(1, 2, 3, 0), (0, 0, 1, 1, 1, 1))
    w = w[:, 1:] + w[:, :-1]
    w = w[:, :, 1:] + w[:, :, :-1]
    return functional.conv_transpose2d(x, _turned(w), conv.bias, stride=2, padding=1)


def narrowing_convolution(x: Tensor, conv: Any) -> Tensor:
    """Compute ``conv(x)`` for very few output channels as a transposed convolution, whose backward pass is faster."""
    return functional.conv_transpose2d(x, _turned(conv.weight.permute(1, 2, 3, 0)), conv.bias, padding=1)


def _turned(weight: Tensor) -> Tensor:
    """Rearrange weights ``(in, height, width, out)`` as a transposed convolution takes them."""
    return weight.flip(1, 2).permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)


def average_down(maps: Tensor, height: int, width: int) -> Tensor:
    """Adaptive average pooling of ``(n, c, h, w)``. Apple's GPUs have it only for sizes that divide the maps'."""
    if maps.shape[2] % height == 0 and maps.shape[3] % width == 0:
        return functional.adaptive_avg_pool2d(maps, (height, width))
    with torch.autocast(maps.device.type, enabled=False):
        rows = _windows(maps.shape[2], height, maps) @ maps.permute(0, 2, 3, 1).flatten(2)
        return (_windows(maps.shape[3], width, maps) @ rows.unflatten(2, (maps.shape[3], -1))).permute(0, 3, 1, 2)


def _windows(length: int, cells: int, like: Tensor) -> Tensor:
    """Return a ``(cells, length)`` matrix, each row of which averages the places that its cell touches."""
    place, cell = torch.arange(length, device=like.device), torch.arange(cells, device=like.device)[:, None]
    touches = (((place + 1) * cells > cell * length) & (place * cells < (cell + 1) * length)).to(like.dtype)
    return touches / touches.sum(1, keepdim=True)
