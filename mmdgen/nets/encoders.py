"""Encoders: frozen maps from samples to groups of vectors.

An encoder is any module that returns ``(n, d)``, ``(n, groups, d)``, or a list of those. Each
group is a two-sample problem of its own.
"""

from typing import Literal

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.nets.backbones import Backbone


class Pixels(nn.Module):
    """Each sample as one vector: an image's pixels, or a point itself."""

    def forward(self, samples: Tensor) -> Tensor:
        return samples.movedim(1, -1).flatten(1)


class Edges(nn.Module):
    """Local edge energy, from fixed random filters. It is cheap and needs no download."""

    def __init__(self, filters: int = 16) -> None:
        super().__init__()
        weight = torch.randn(filters, 1, 3, 3, generator=torch.Generator().manual_seed(0))
        self.register_buffer("weight", functional.normalize(weight - 0.9 * weight.mean((1, 2, 3), keepdim=True), dim=(1, 2, 3)))

    def forward(self, images: Tensor) -> Tensor:
        return (functional.avg_pool2d(functional.conv2d(images.mean(1, keepdim=True), self.weight, padding=1).relu(), 4) + 1e-3).sqrt().flatten(1)


class Timm(nn.Module):
    """The inner feature maps of a frozen, pretrained timm network.

    Args:
        name: A timm model, such as ``resnet18.tv_in1k`` or ``vit_small_patch14_dinov2.lvd142m``.
        size: Images are resized to this. A transformer needs a multiple of its patch size.
        stages: Which stages or blocks to read, counted from 0. By default, the last.
        groups: What each stage gives: its ``mean`` over positions, their standard deviation
            (``spread``), and a group for each cell of a grid (``cells``).
        grid: Cells a side.
        weights: A local file, in place of the Hugging Face hub.
    """

    def __init__(
        self,
        name: str,
        size: int | None = None,
        stages: list[int] | None = None,
        groups: list[Literal["mean", "spread", "cells"]] | None = None,
        grid: int = 2,
        weights: str | None = None,
    ) -> None:
        super().__init__()
        require_positive(grid=grid)
        self.pretrained_name, self.backbone = name, Backbone(name, size, weights)
        self.stages, self.groups, self.grid = stages or [-1], groups or ["mean", "spread", "cells"], grid
        if not hasattr(self.backbone.network, "forward_intermediates"):  # older designs have a wrapper instead
            self.backbone = Backbone(name, size, weights, features_only=True, out_indices=self.stages)
        try:
            self(torch.zeros(1, 3, 32, 32))
        except (AssertionError, IndexError, RuntimeError) as error:
            raise InputError(f"{name} cannot give stages {self.stages} at size {self.backbone.size} ({error}).") from None

    def forward(self, images: Tensor) -> list[Tensor]:
        network, images = self.backbone.network, self.backbone.prepare(images)
        if hasattr(network, "forward_intermediates"):
            maps = network.forward_intermediates(images, indices=self.stages, intermediates_only=True, stop_early=True)
        else:
            maps = network(images)
        blocks: dict[int, list[Tensor]] = {}  # groups of one width are solved as one batch
        for feature_map in maps:
            for kind in self.groups:
                blocks.setdefault(feature_map.shape[1], []).append(self._pool(feature_map.float(), kind))
        return [torch.cat(parts, dim=1) for parts in blocks.values()]

    def _pool(self, feature_map: Tensor, kind: str) -> Tensor:
        if kind == "spread":
            return (feature_map.var((2, 3), correction=0) + 1e-6).sqrt()[:, None]
        return rearrange(functional.adaptive_avg_pool2d(feature_map, self.grid if kind == "cells" else 1), "n c h w -> n (h w) c")
