"""Faster forms of the layers that training on photographs spends most on, and pooling for any device."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def doubled_convolution(x: Tensor, conv: Any) -> Tensor:
    """Apply a 3 x 3 ``conv`` to ``x`` after doubling its size by repeating pixels, in 4/9 of the arithmetic.

    Each output sees only 2 x 2 different pixels, so this is a transposed convolution with sums of the weights.
    """
    w = functional.pad(conv.weight.permute(1, 2, 3, 0), (0, 0, 1, 1, 1, 1))
    w = w[:, 1:] + w[:, :-1]
    w = w[:, :, 1:] + w[:, :, :-1]
    return _transposed(x, w, conv.bias, stride=2)


def narrowing_convolution(x: Tensor, conv: Any) -> Tensor:
    """Compute ``conv(x)`` for very few output channels as a transposed convolution, whose backward pass is faster."""
    return _transposed(x, conv.weight.permute(1, 2, 3, 0), conv.bias, stride=1)


def _transposed(x: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
    """Apply a transposed convolution whose weights are given as ``(in, height, width, out)`` of an ordinary one."""
    turned = weight.flip(1, 2).permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)
    if not (x.is_cpu and bias.requires_grad and torch.is_grad_enabled()):
        return functional.conv_transpose2d(x, turned, bias, stride, padding=1)
    # On a CPU, the convolution would take longer over the gradient of its bias than over all the rest.
    rows = functional.conv_transpose2d(x, turned, None, stride, padding=1).permute(0, 2, 3, 1)
    return (rows.flatten(2) + bias.to(rows.dtype).repeat(rows.shape[2])).view(rows.shape).permute(0, 3, 1, 2)


def speed_up(network: nn.Module) -> None:
    """Give a network's GELUs and 1 x 1 convolutions forms that a CPU runs faster on maps with their channels last."""
    for module in network.modules():
        if type(module) is nn.GELU or type(module).__name__ == "GELU":  # timm has one of its own
            module.__class__ = _Gelu if getattr(module, "approximate", "none") == "none" else module.__class__
        elif type(module) is nn.Conv2d and (module.kernel_size, module.stride, module.groups) == ((1, 1), (1, 1), 1):
            module.__class__ = _Pointwise if module.padding == (0, 0) else nn.Conv2d


class _Gelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (
            functional.gelu(x.movedim(1, -1)).movedim(-1, 1) if x.ndim == 4 and x.stride(1) == 1 else functional.gelu(x)
        )


class _Pointwise(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        is_small = x.numel() // self.in_channels * self.out_channels <= 2**20  # a product first fills in its bias
        if not (x.is_cpu and x.stride(1) == 1 and is_small and torch.is_autocast_enabled("cpu")):
            return super().forward(x)
        return functional.linear(x.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)


def average_down(maps: Tensor, height: int, width: int) -> Tensor:
    """Adaptive average pooling of ``(n, c, h, w)``. Apple's GPUs have it only for sizes that divide the maps'."""
    if maps.shape[2] % height == 0 and maps.shape[3] % width == 0:
        if maps.is_cuda:  # where pooling is slow on few channels, and slower backwards
            cells = maps.movedim(1, -1).unflatten(2, (width, -1)).unflatten(1, (height, -1))
            return cells.mean((2, 4)).movedim(-1, 1)
        return functional.adaptive_avg_pool2d(maps, (height, width))
    with torch.autocast(maps.device.type, enabled=False):
        rows = _windows(maps.shape[2], height, maps) @ maps.permute(0, 2, 3, 1).flatten(2)
        return (_windows(maps.shape[3], width, maps) @ rows.unflatten(2, (maps.shape[3], -1))).permute(0, 3, 1, 2)


def _windows(length: int, cells: int, like: Tensor) -> Tensor:
    """Return a ``(cells, length)`` matrix, each row of which averages the places that its cell touches."""
    place, cell = torch.arange(length, device=like.device), torch.arange(cells, device=like.device)[:, None]
    touches = (((place + 1) * cells > cell * length) & (place * cells < (cell + 1) * length)).to(like.dtype)
    return touches / touches.sum(1, keepdim=True)
