"""Faster forms of a padded 3 x 3 convolution, for the two shapes that generators of photographs spend most on."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def doubled_convolution(x: Tensor, conv: Any) -> Tensor:
    """The convolution of ``x`` with every pixel doubled, in four ninths of the arithmetic.

    Each output sees only 2 x 2 different pixels, so this is a transposed convolution with sums of the weights.
    """
    w = functional.pad(conv.weight.permute(1, 2, 3, 0), (0, 0, 1, 1, 1, 1))
    w = w[:, 1:] + w[:, :-1]
    w = w[:, :, 1:] + w[:, :, :-1]
    return functional.conv_transpose2d(x, _turned(w), conv.bias, stride=2, padding=1)


def narrowing_convolution(x: Tensor, conv: Any) -> Tensor:
    """``conv(x)`` for very few output channels. Transposed, its weights' gradient fills a CPU's vectors."""
    return functional.conv_transpose2d(x, _turned(conv.weight.permute(1, 2, 3, 0)), conv.bias, padding=1)


def _turned(weight: Tensor) -> Tensor:
    """Weights ``(in, height, width, out)`` as a transposed convolution takes them."""
    return weight.flip(1, 2).permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)
