"""Encoders of images: their pixels, hand-made edge detectors, and pretrained networks."""

import functools
import math
from typing import Literal

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.images.backbones import Backbone
from mmdgen.images.convolutions import average_down
from mmdgen.model import Encoder, Flatten


class Pixels(Flatten):
    """Each sample as one vector: an image's pixels, or a point itself.

    Args:
        size: Average a larger image down to this many pixels a side.
        grid: Cut an image into so many cells a side, each of which is a group of its own.
        emphasis: The loss weight of its block.
    """

    def __init__(self, size: int | None = None, grid: int = 1, emphasis: float = 1.0) -> None:
        super().__init__()
        require_positive(size=1 if size is None else size, grid=grid, emphasis=emphasis)
        self.size, self.grid, self.emphasis = size, grid, emphasis

    def forward(self, samples: Tensor) -> Tensor:
        if self.size and samples.ndim == 4:
            samples = average_down(samples, min(self.size, samples.shape[2]), min(self.size, samples.shape[3]))
        if self.grid == 1 or samples.ndim != 4:
            return super().forward(samples)
        filled = functional.pad(samples, (0, -samples.shape[3] % self.grid, 0, -samples.shape[2] % self.grid))
        return rearrange(filled, "n c (row h) (column w) -> n (row column) (h w c)", row=self.grid, column=self.grid)


class Patches(Encoder):
    """An image cut into small squares, as one block of positions. It shows how bands and neighbours go together.

    Args:
        side: Pixels a side of each square.
    """

    cheap, position_blocks = True, 1

    def __init__(self, side: int = 2) -> None:
        super().__init__()
        require_positive(side=side)
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or min(images.shape[2:]) < self.side:
            raise InputError(f"the Patches encoder is for images of at least {self.side} pixels a side.")
        squares = images.unfold(2, self.side, self.side).unfold(3, self.side, self.side)
        return rearrange(squares, "n c row column h w -> n (row column) (h w c)")


class Edges(Encoder):
    """Two layers of local edge and texture detectors. It is cheap, and needs no download and no training.

    The first layer's filters are random and nearly zero-mean. The second layer's are whitened
    patches of the first layer's response to real images.

    Args:
        first: Filters in the first layer.
        second: Filters in the second.
    """

    def __init__(self, first: int = 8, second: int = 48) -> None:
        super().__init__()
        require_positive(first=first, second=second)
        self.first, self.second = first, second
        rng = torch.Generator().manual_seed(0)
        grey, tint = torch.randn(first, 1, 3, 3, generator=rng), torch.randn(first, 3, 3, 3, generator=rng)
        self.grey: Tensor
        self.colour: Tensor
        self.patches: Tensor
        self.register_buffer("grey", _as_filters(grey))
        self.register_buffer("colour", _as_filters(grey + 0.5 * tint))
        self.register_buffer("patches", _as_filters(torch.randn(second, first, 3, 3, generator=rng)))

    def fit(self, images: Tensor) -> None:
        """Take the second layer's filters from real images."""
        patches = functional.unfold(self._first_layer(images), 3, padding=1).mT.flatten(0, 1).cpu().double()
        patches -= 0.9 * patches.mean(1, keepdim=True)
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        whitening = (axes * (variances.clamp_min(0) + 0.1 * variances.mean()) ** -0.75) @ axes.T
        rng = torch.Generator().manual_seed(0)
        chosen = torch.multinomial(patches.norm(dim=1) + 1e-12, len(self.patches), replacement=True, generator=rng)
        self.patches.copy_(_as_filters((patches[chosen] @ whitening).view(self.patches.shape)))

    def forward(self, images: Tensor) -> Tensor:
        x = _layer(self._first_layer(images), self.patches)
        if max(x.shape[2:]) > 8:
            x = functional.avg_pool2d(x, math.ceil(max(x.shape[2:]) / 8), ceil_mode=True)
        return (x.float() + 0.03).sqrt().movedim(1, -1).flatten(1)

    def _first_layer(self, images: Tensor) -> Tensor:
        if images.ndim != 4:
            raise InputError("the Edges encoder is for images. Points take Pixels.")
        if (bands := images.shape[1]) in (1, 3):
            return _layer(images, self.grey if bands == 1 else self.colour)
        return _layer(images, _band_filters(self.first, bands, images.device))


@functools.cache
def _band_filters(count: int, bands: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        rng = torch.Generator().manual_seed(0)
        shared, own = torch.randn(count, 1, 3, 3, generator=rng), torch.randn(count, bands, 3, 3, generator=rng)
        return _as_filters(0.5 * shared + own).to(device)


def _as_filters(weight: Tensor) -> Tensor:
    rows = functional.normalize(weight.flatten(1) - 0.9 * weight.flatten(1).mean(1, keepdim=True))
    return torch.empty(weight.shape, memory_format=torch.channels_last).copy_(rows.view(weight.shape))


def _layer(x: Tensor, filters: Tensor) -> Tensor:
    return functional.max_pool2d(functional.conv2d(x, filters, padding=1), 2).relu()


class Timm(Encoder):
    """The inner feature maps of a frozen, pretrained timm network.

    Args:
        name: A timm model, such as ``resnet18.tv_in1k`` or ``vit_small_patch14_dinov2.lvd142m``.
        size: Images are resized to this. A transformer needs a multiple of its patch size. With
            ``auto`` they keep their own size, but are enlarged to 96 pixels if they are smaller.
        stages: Which stages or blocks to read, counted from 0. By default, the last.
        groups: What each stage gives: its ``mean`` over positions, their standard deviation
            (``spread``), a group for each cell of a grid (``cells``), and a block of all its ``positions``.
        grid: Cells a side, or as many as a stage has positions if that is fewer.
        weights: A local file, in place of the Hugging Face hub.
        emphasis: The loss weight of each of its blocks. Stages of equal width, as in a transformer, form one block.
    """

    standardise = True  # a few coordinates of such networks are far larger than the rest

    def __init__(
        self,
        name: str,
        size: int | Literal["auto"] | None = None,
        stages: list[int] | None = None,
        groups: list[Literal["mean", "spread", "cells", "positions"]] | None = None,
        grid: int = 2,
        weights: str | None = None,
        emphasis: float = 1.0,
    ) -> None:
        super().__init__()
        require_positive(grid=grid, emphasis=emphasis)
        self.init_args = dict(
            name=name, size=size, stages=stages, groups=groups, grid=grid, weights=weights, emphasis=emphasis
        )
        self.emphasis = emphasis
        self.pretrained_name, self.backbone = name, Backbone(name, size, weights)
        self.stages, self.groups, self.grid = stages or [-1], groups or ["mean", "spread", "cells"], grid
        self.position_blocks = len(self.stages) if "positions" in self.groups else 0
        if not hasattr(self.backbone.network, "forward_intermediates"):  # older designs have a wrapper instead
            self.backbone = Backbone(name, size, weights, features_only=True, out_indices=self.stages)
        try:
            self(torch.zeros(1, 3, 32, 32))
        except (AssertionError, IndexError, RuntimeError) as error:
            raise InputError(
                f"{name} cannot give stages {self.stages} at size {self.backbone.size} ({error})."
            ) from None

    def forward(self, images: Tensor) -> list[Tensor]:
        network, images = self.backbone.for_training(), self.backbone.prepare(images)
        if hasattr(network, "forward_intermediates"):
            maps = network.forward_intermediates(images, indices=self.stages, intermediates_only=True, stop_early=True)
        else:
            maps = network(images)
        blocks: dict[int, list[Tensor]] = {}  # groups of one width are solved as one batch
        for feature_map in maps:
            for kind in (kind for kind in self.groups if kind != "positions"):
                blocks.setdefault(feature_map.shape[1], []).append(self._pool(feature_map.float(), kind))
        self._counts = [[part.shape[1] for part in parts] for parts in blocks.values()]
        positions = [rearrange(feature_map, "n c h w -> n (h w) c") for feature_map in maps if self.position_blocks]
        return [*(torch.cat(parts, dim=1) for parts in blocks.values()), *positions]

    def maps(self, blocks: list[Tensor]) -> list[Tensor]:
        parts = (part for block, counts in zip(blocks, self._counts) for part in block.split(counts, dim=1))
        return [part.mT.unflatten(2, (math.isqrt(part.shape[1]), -1)) for part in parts if part.shape[1] > 1]

    def _pool(self, feature_map: Tensor, kind: str) -> Tensor:
        if kind == "spread":
            return (feature_map.var((2, 3), correction=0) + 1e-6).sqrt()[:, None]
        cells = min(self.grid if kind == "cells" else 1, *feature_map.shape[2:])
        return rearrange(average_down(feature_map, cells, cells), "n c h w -> n (h w) c")
