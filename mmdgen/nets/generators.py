"""Generators: latents, and class numbers if there are classes, to samples in one pass.

None uses batch normalisation, which would tie a sample to its batch and to its device.
"""

import math
from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.nets.convolutions import doubled_convolution, narrowing_convolution

MAX_DEPTH, MAX_SIDE = 64, 512


def with_labels(x: Tensor, classes: nn.Embedding | None, labels: Tensor | None) -> Tensor:
    """``x`` plus the embedding of each label. Rows of weights ``(n, labels)`` mix the embeddings."""
    if (labels is None) != (classes is None):
        raise InputError("the generator's num_classes must be the number of the data's labels, or 0 if it has none.")
    if classes is None or labels is None:
        return x
    return x + (labels @ classes.weight if labels.is_floating_point() else classes(labels))


def doublings(name: str, shape: list[int], start: int) -> tuple[int, list[int]]:
    """How often a feature map of at most ``start`` pixels a side must double to cover an image, and that map's size."""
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


class _Trunk(nn.Module):
    """Fully connected layers with ReLU. A class adds its own bias to the first."""

    def __init__(self, latent_dim: int, width: int, depth: int, num_classes: int) -> None:
        super().__init__()
        require_positive(latent_dim=latent_dim, width=width, depth=depth)
        if depth > MAX_DEPTH:
            raise InputError(f"a depth of {depth} is past the limit of {MAX_DEPTH}.")
        layers = [nn.Linear(a, b) for a, b in pairwise([latent_dim, *[width] * depth])]
        for layer in layers:  # wide at the start: a generator that starts inside the data drops far modes
            nn.init.kaiming_normal_(layer.weight)
        self.layers = nn.ModuleList(layers)
        self.classes = nn.Embedding(num_classes, width) if num_classes else None

    def forward(self, x: Tensor, labels: Tensor | None) -> Tensor:
        for i, layer in enumerate(self.layers):
            x = (layer(x) if i else with_labels(layer(x), self.classes, labels)).relu()
        return x


class MLP(nn.Module):
    """A ReLU network for points.

    Args:
        shape: The number of columns, alone or in a list.
        num_classes: How many labels it takes (classes or clusters); 0 for none.
        latent_dim: By default, the number of columns, from 2 to 128. More makes modes less sharp.
        width: Units in each hidden layer.
        depth: Hidden layers.
    """

    def __init__(
        self,
        shape: int | list[int] = 2,
        num_classes: int = 0,
        latent_dim: int | None = None,
        width: int = 96,
        depth: int = 4,
    ) -> None:
        super().__init__()
        self.shape = [shape] if isinstance(shape, int) else list(shape)
        self.latent_dim = min(128, max(2, math.prod(self.shape))) if latent_dim is None else latent_dim
        self.init_args = dict(
            shape=self.shape, num_classes=num_classes, latent_dim=self.latent_dim, width=width, depth=depth
        )
        self.trunk = _Trunk(self.latent_dim, width, depth, num_classes)
        self.out = nn.Linear(width, math.prod(self.shape))

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.out(self.trunk(latents, labels)).unflatten(1, self.shape)


class ConvNet(nn.Module):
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
    ) -> None:
        super().__init__()
        count, self.first_map = doublings("ConvNet", shape, start=8)
        width = (32 if shape[0] == 1 else 64) if width is None else width
        require_positive(width=width)
        check_blocks("ConvNet", blocks)
        self.shape, self.latent_dim = list(shape), latent_dim
        self.init_args = dict(
            shape=self.shape,
            num_classes=num_classes,
            latent_dim=latent_dim,
            hidden=hidden,
            depth=depth,
            width=width,
            blocks=blocks,
        )
        channels = [max(min(width, 16), width >> i) for i in range(count)]
        self.trunk = _Trunk(latent_dim, hidden, depth, num_classes)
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
        return x[..., : self.shape[1], : self.shape[2]].float().sigmoid()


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


class PhotoNet(nn.Module):
    """A generator of photographs of any size: normalised convolutions, each after a nearest-neighbour doubling.

    It costs more than `ConvNet`, and in return has no pixel shuffle, which leaves a fine grid on photographs.

    Args:
        shape: ``[channels, height, width]``.
        num_classes: How many labels it takes (classes or clusters); 0 for none.
        latent_dim: The width of the input.
        hidden: Units in each of the two layers before the first feature map.
        width: Channels of that map, which is at most 4 pixels a side. They halve as it doubles, and end at 16.
    """

    def __init__(
        self, shape: list[int], num_classes: int = 0, latent_dim: int = 64, hidden: int = 256, width: int = 128
    ) -> None:
        super().__init__()
        count, self.first_map = doublings("PhotoNet", shape, start=4)
        require_positive(latent_dim=latent_dim, hidden=hidden, width=width)
        self.shape, self.latent_dim = list(shape), latent_dim
        self.init_args = dict(
            shape=self.shape, num_classes=num_classes, latent_dim=latent_dim, hidden=hidden, width=width
        )
        self.embed = nn.Linear(latent_dim, hidden)
        nn.init.kaiming_normal_(self.embed.weight, nonlinearity="linear")  # latents and labels start equally strong
        self.classes = nn.Embedding(num_classes, hidden) if num_classes else None
        self.project = nn.Sequential(
            *(nn.LeakyReLU(0.2), nn.Linear(hidden, hidden), nn.LayerNorm(hidden)),
            *(nn.LeakyReLU(0.2), nn.Linear(hidden, math.prod(self.first_map) * width)),
        )
        channels = [*(max(min(width, 16), width >> i) for i in range(count)), 16]
        self.upsample = nn.ModuleDict()  # stored files fix these names
        for i, (a, b) in enumerate(pairwise(channels)):
            self.upsample.update({str(4 * i): nn.GroupNorm(1, a), str(4 * i + 3): nn.Conv2d(a, b, 3, padding=1)})
        self.out = nn.Sequential(nn.LeakyReLU(0.2), nn.Conv2d(16, shape[0], 3, padding=1))
        self.to(memory_format=torch.channels_last)

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        x = self.project(with_labels(self.embed(latents), self.classes, labels))
        x, layers = x.unflatten(1, [*self.first_map, -1]).permute(0, 3, 1, 2), list(self.upsample.values())
        for normalise, conv in zip(layers[::2], layers[1::2]):
            x = doubled_convolution(functional.leaky_relu(normalise(x), 0.2), conv)
        activate, conv = self.out
        return narrowing_convolution(activate(x), conv)[..., : self.shape[1], : self.shape[2]].float().sigmoid()
