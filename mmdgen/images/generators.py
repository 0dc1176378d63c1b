"""The generator for grey images, and what all convolutional generators share."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.images.codec import ImageCodec
from mmdgen.model.generator import MAX_DEPTH, Generator, Trunk

if TYPE_CHECKING:
    from mmdgen.dataset import Dataset

MAX_SIDE = 512


def doublings(name: str, shape: list[int], start: int) -> tuple[int, list[int]]:
    """Return how often a first map of at most ``start`` pixels a side must double to cover ``shape``, and its size."""
    if len(shape) != 3:
        raise InputError(f"{name} makes images, not samples of shape {list(shape)}. Use MLP for points.")
    if not 0 < min(shape) <= max(shape) <= MAX_SIDE:
        raise InputError(f"{name}'s limits are 1 and {MAX_SIDE} pixels a side, but the shape is {list(shape)}.")
    count = max(1, math.ceil(math.log2(max(shape[1:]) / start)))
    return count, [math.ceil(side / 2**count) for side in shape[1:]]


def check_blocks(name: str, blocks: int) -> None:
    """Refuse a number of residual blocks that would take too long even to build."""
    if not 0 <= blocks <= MAX_DEPTH:
        raise InputError(f"{name}'s limits are 0 and {MAX_DEPTH} blocks, but it was given {blocks}.")


class PictureGenerator(Generator):
    """A convolutional generator. With ``alpha``, its last channel is opacity, by which it multiplies the others."""

    blends_labels = True
    shape: list[int]
    alpha: bool

    @classmethod
    def arguments_for(cls, data: "Dataset", given: dict[str, Any]) -> dict[str, Any]:
        return {"alpha": True} if isinstance(data.domain.codec, ImageCodec) and data.domain.codec.alpha else {}

    def pixels(self, logits: Tensor) -> Tensor:
        """Crop the last map to the picture, and bring it into [0, 1]."""
        x = logits[..., : self.shape[1], : self.shape[2]].float().sigmoid()
        # A colour can then run on past the edge of its shape, which leaves no fringe.
        return torch.cat([x[:, :-1] * x[:, -1:], x[:, -1:]], dim=1) if self.alpha else x


class ConvNet(PictureGenerator):
    """A generator of images of any size: a trunk, then convolutions with pixel-shuffle upsampling.

    Args:
        shape: ``[channels, height, width]``.
        num_classes: How many labels it takes (classes or clusters); 0 for none.
        latent_dim: The width of the input.
        hidden: Units in each layer of the trunk.
        depth: Layers in the trunk.
        width: Channels of the first feature map, which is at most 8 pixels a side. They halve as it doubles.
            By default, 32 for grey images and 64 for colour.
        blocks: Residual blocks at each size, modulated by the trunk. A CPU does best with none.
        alpha: Whether the last channel is opacity. A run sets this from the data.
    """

    def __init__(
        self,
        shape: list[int],
        num_classes: int = 0,
        latent_dim: int = 48,
        hidden: int = 192,
        depth: int = 2,
        width: int | None = None,
        blocks: int = 0,
        alpha: bool = False,
    ) -> None:
        super().__init__()
        count, self.first_map = doublings("ConvNet", shape, start=8)
        width = (32 if shape[0] == 1 else 64) if width is None else width
        require_positive(width=width)
        check_blocks("ConvNet", blocks)
        self.shape, self.latent_dim, self.alpha = list(shape), latent_dim, alpha
        sizes = dict(latent_dim=latent_dim, hidden=hidden, depth=depth, width=width, blocks=blocks)
        self.init_args = dict(shape=self.shape, num_classes=num_classes, **sizes) | ({"alpha": True} if alpha else {})
        channels = [max(min(width, 16), width >> i) for i in range(count)]
        self.trunk = Trunk(latent_dim, hidden, depth, num_classes)
        self.project = nn.Linear(hidden, math.prod(self.first_map) * width)
        self.blocks = nn.ModuleList(nn.ModuleList(_Block(c, hidden) for _ in range(blocks)) for c in channels)
        self.upsample = nn.ModuleList(nn.Conv2d(a, 4 * b, 3, padding=1) for a, b in pairwise([*channels, shape[0]]))
        with torch.no_grad():
            for layer in (self.project, *self.upsample):
                nn.init.kaiming_normal_(layer.weight)
                layer.bias.zero_()
            layer.weight *= 0.1  # start near mid-grey
        self.to(memory_format=torch.channels_last)

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        code = self.trunk(latents, labels)
        x = self.project(code).unflatten(1, [*self.first_map, -1]).permute(0, 3, 1, 2)
        for blocks, upsample in zip(self.blocks, self.upsample):
            for block in blocks:  # type: ignore[attr-defined]
                x = block(x, code)
            # A pixel shuffle that stays channels-last, which nn.PixelShuffle does not on a GPU.
            x = rearrange(upsample(x.relu()), "n (a b c) h w -> n (h a) (w b) c", a=2, b=2).permute(0, 3, 1, 2)
        return self.pixels(x)


class _Block(nn.Module):
    """Two convolutions on a residual branch, whose channels the trunk scales and shifts. It starts as the identity."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.modulate = nn.Linear(hidden, 2 * channels)
        nn.init.zeros_(self.second.weight)
        nn.init.zeros_(self.modulate.weight)

    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        scale, shift = self.modulate(code)[..., None, None].chunk(2, dim=1)
        branch = self.first(x * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt().to(x.dtype))
        return x + self.second(functional.silu(torch.addcmul(shift, branch, 1 + scale)))
