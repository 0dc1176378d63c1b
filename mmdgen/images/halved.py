"""A frozen network's twin in bfloat16, for training on a GPU.

Autocast alone would round the weights again at every step, and keep what passes between the layers in float32.
"""

import copy

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.images.pixel_norm import pixel_norm


def halved(network: nn.Module) -> nn.Module:
    """Return a copy of a timm network with bfloat16 weights and faster layers, to be run under autocast."""
    from timm import layers

    norms = {nn.LayerNorm: _Norm, layers.LayerNorm: _Norm, layers.LayerNorm2d: _ChannelNorm}
    twin = copy.deepcopy(network)
    for module in twin.modules():
        if isinstance(module, nn.LayerNorm) and module.bias is not None and len(module.normalized_shape) == 1:
            module.__class__ = norms.get(type(module), type(module))
        elif type(module).__module__.startswith(("torch.nn.modules.conv", "mmdgen")) and _is_patchwise(module):
            module.__class__ = _Patchwise
        if "Norm" not in type(module).__name__:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.bfloat16()
    return twin


def _is_patchwise(conv: nn.Module) -> bool:
    if not isinstance(conv, nn.Conv2d):
        return False
    return (conv.groups, conv.padding, conv.dilation, conv.kernel_size) == (1, (0, 0), (1, 1), conv.stride)


class _Norm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return pixel_norm(x, (self.weight, self.bias), eps=self.eps)


class _ChannelNorm(_Norm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class _Patchwise(nn.Conv2d):
    """A convolution of patches that do not overlap, as one product, which also adds the bias."""

    def forward(self, x: Tensor) -> Tensor:
        (height, width), x = self.stride, x.to(torch.bfloat16)
        if x.shape[2] % height or x.shape[3] % width:
            return super().forward(x)
        patches = rearrange(x, "n c (row h) (column w) -> n row column (h w c)", h=height, w=width)
        return functional.linear(patches, self.weight.movedim(1, -1).flatten(1), self.bias).movedim(-1, 1)
