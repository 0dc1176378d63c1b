"""The networks in whose features images are scored. Each maps images in [0, 1] to vectors, and has a ``name``."""

import sys

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.images.backbones import Backbone

STANDARD = "fid"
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
                "the standard FID network is not available: it needs the package torch-fidelity, and its weights "
                f"from GitHub ({type(error).__name__})."
            ) from None

    def forward(self, images: Tensor) -> Tensor:
        return self.inception((255 * images).round().to(torch.uint8).expand(-1, 3, -1, -1))


class _Pooled(nn.Module):
    def __init__(self, name: str, weights: str | None) -> None:
        super().__init__()
        self.name, self.backbone = name, Backbone(name, weights=weights)

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone.network(self.backbone.prepare(images))


def load_network(name: str, weights: str | None = None) -> nn.Module:
    """Load ``fid``, the standard Inception, or any timm model, from the hub or a local ``weights`` file."""
    return (_StandardInception() if name == STANDARD else _Pooled(name, weights)).eval()


def choose_network(name: str | None, weights: str | None) -> nn.Module:
    """Load the network that the user named. By default, the standard Inception, or a substitute with a warning."""
    if name or weights:
        return load_network(name or _SUBSTITUTE, weights)
    try:
        return load_network(STANDARD)
    except InputError as error:
        print(f"{error} Scoring with {_SUBSTITUTE}: not comparable with published FIDs.", file=sys.stderr)
        return load_network(_SUBSTITUTE)
