"""The generator of photographs that version 0.1 trained. `GrainNet` has taken its place in the presets."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import require_positive
from mmdgen.images.convolutions import doubled_convolution, narrowing_convolution
from mmdgen.images.generators import doublings
from mmdgen.model.generator import Generator, with_labels


class PhotoNet(Generator):
    """A generator of photographs of any size: normalised convolutions, each after a nearest-neighbour doubling.

    It costs more than `ConvNet`, and in return has no pixel shuffle, which leaves a fine grid on photographs.

    Args:
        shape: ``[channels, height, width]``.
        num_classes: How many labels it takes (classes or clusters); 0 for none.
        latent_dim: The width of the input.
        hidden: Units in each of the two layers before the first feature map.
        width: Channels of that map, which is at most 4 pixels a side. They halve as it doubles, and end at 16.
    """

    blends_labels = True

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
