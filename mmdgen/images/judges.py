"""The networks in whose features images are scored. Each maps images in [0, 1] to vectors, and has a ``name``."""

import math
import sys

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import InputError
from mmdgen.images.backbones import Backbone

STANDARD, DINOV2 = "fid", "dinov2"
PUBLISHED = {STANDARD: ("FID", "standard Inception"), DINOV2: ("FD-DINOv2", "DINOv2 ViT-L/14")}
"""For each judge with a published protocol: the name of the Fréchet distance under it, and that of the network."""

_SUBSTITUTE = "inception_v3.tv_in1k"


class _StandardInception(nn.Module):
    name = STANDARD

    def __init__(self) -> None:
        from torchmetrics.image.fid import FrechetInceptionDistance

        super().__init__()
        try:
            self.inception = FrechetInceptionDistance(antialias=False).inception  # as published scores resize
        except (ModuleNotFoundError, OSError) as error:
            raise InputError(
                "the standard FID network is not available: it needs torch-fidelity (the extra fid), and its weights "
                f"from GitHub ({type(error).__name__})."
            ) from None

    def forward(self, images: Tensor) -> Tensor:
        return self.inception((255 * images).round().to(torch.uint8).expand(-1, 3, -1, -1))


class _Pooled(nn.Module):
    def __init__(self, name: str, weights: str | None) -> None:
        super().__init__()
        self.name, self.backbone = name, Backbone(name, weights=weights)

    def forward(self, images: Tensor) -> Tensor:
        with self.backbone.fastest_precision():
            return self.backbone.network(self.backbone.prepare(images)).float()


class _Dinov2(nn.Module):
    """The class token of DINOv2's ViT-L/14 at 224 pixels, as Stein et al. (2023) compute it."""

    name, pretrained_name, size = DINOV2, "vit_large_patch14_dinov2.lvd142m", 224

    def __init__(self, weights: str | None) -> None:
        super().__init__()
        self.backbone = Backbone(self.pretrained_name, weights=weights)
        network = self.backbone.network
        token, places = network.pos_embed[:, :1], network.pos_embed[:, 1:]
        own, wanted = math.isqrt(places.shape[1]), self.size // network.patch_embed.patch_size[0]
        # DINOv2's own code resamples its position embeddings like this, where timm would also smooth them.
        grid = places.unflatten(1, (own, own)).permute(0, 3, 1, 2)
        grid = functional.interpolate(grid, scale_factor=(wanted + 0.1) / own, mode="bicubic")
        network.set_input_size((self.size, self.size))
        network.pos_embed = nn.Parameter(torch.cat([token, grid.flatten(2).mT], dim=1), requires_grad=False)
        self.backbone.size = self.size

    def forward(self, images: Tensor) -> Tensor:
        pixels = (255 * images).round().byte().cpu()  # only a CPU resizes bytes, which gives what Pillow gives
        pixels = functional.interpolate(pixels, self.size, mode="bicubic", antialias=True).to(images.device)
        with self.backbone.fastest_precision():
            return self.backbone.network(self.backbone.prepare(pixels / 255)).float()


def load_network(name: str, weights: str | None = None) -> nn.Module:
    """Load ``fid``, ``dinov2`` or any timm model, from the hub or a local ``weights`` file."""
    if name == STANDARD:
        return _StandardInception().eval()
    return (_Dinov2(weights) if name == DINOV2 else _Pooled(name, weights)).eval()


def choose_network(name: str | None, weights: str | None) -> nn.Module:
    """Load the network that the user named. By default, the standard Inception, or a substitute with a warning."""
    if name or weights:
        return load_network(name or _SUBSTITUTE, weights)
    try:
        return load_network(STANDARD)
    except InputError as error:
        print(f"{error} Scoring with {_SUBSTITUTE}: not comparable with published FIDs.", file=sys.stderr)
        return load_network(_SUBSTITUTE)
