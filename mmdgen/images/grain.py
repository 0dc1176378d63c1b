"""`GrainNet`, a generator for photographs, and the layers that it shares with `LayoutNet`."""

import math
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.images.convolutions import doubled_convolution, narrowing_convolution
from mmdgen.images.generators import PictureGenerator, check_blocks, doublings
from mmdgen.images.pixel_norm import pixel_norm
from mmdgen.model.generator import offsets_in, with_labels

_NARROWEST = 32  # with 16 channels, the last layer makes coarser detail and is hardly faster
_REFINED_STAGES = 4  # maps of over 64 pixels a side cost too much


class Upsampler(PictureGenerator):
    """A generator that doubles a small feature map to a picture, with per-pixel normalisation and noise at each scale.

    The noise supplies random texture, so that the code need only decide the content. Both are in
    the latent vector, the code first, so the generator is a function of its inputs alone.
    """

    code_dim: int

    def add_stages(self, channels: list[int], quiet: int, blocks: int, grown: int) -> None:
        """Create a stage between each two numbers of ``channels``, the first ``quiet`` of which get no noise."""
        if not 0 <= grown < len(channels) - 1:
            raise InputError(f"grown must be from 0 to {len(channels) - 2} for this shape, but is {grown}.")
        self.stages = nn.ModuleList(
            _Stage(a, b, noisy=i >= quiet, blocks=blocks if i < _REFINED_STAGES else 0)
            for i, (a, b) in enumerate(pairwise(channels))
        )
        self.outs = nn.ModuleList(nn.Conv2d(c, self.shape[0], 3, padding=1) for c in channels[-1 - grown :])
        self.to(memory_format=torch.channels_last)

    def picture_of(self, maps: list[Tensor]) -> Tensor:
        """Return the picture, given the output of each stage. Those that were grown add detail to an earlier one's."""
        shown = zip(maps[-len(self.outs) :], self.outs)
        first, *details = (narrowing_convolution(functional.leaky_relu(x, 0.2), out) for x, out in shown)
        logits = first.float()
        for detail in details:
            logits = functional.interpolate(logits, scale_factor=2, mode="bilinear") + detail
        return self.pixels(logits)

    def grow(self, factor: int) -> Self:
        """Return a generator of pictures ``factor`` times as large, which at first only enlarges this one's."""
        if factor < 2 or factor & (factor - 1):
            raise InputError(f"a generator grows by a power of two, not by {factor}.")
        channels, height, width = self.shape
        arguments: dict = self.init_args | {"shape": [channels, height * factor, width * factor]}
        arguments["grown"] += factor.bit_length() - 1
        larger = type(self)(**arguments)
        for parameter in larger.outs.parameters():
            nn.init.zeros_(parameter)
        larger.load_state_dict(self.state_dict(), strict=False)
        return larger


def halving(width: int, count: int) -> list[int]:
    """Return so many numbers of channels, which start at ``width`` and halve down to 32."""
    return [max(min(width, _NARROWEST), width >> i) for i in range(count)]


class GrainNet(Upsampler):
    """A generator of photographs of any size: two dense layers, and then an `Upsampler`.

    Args:
        shape: ``[channels, height, width]``.
        num_classes: How many labels it takes (classes or clusters); 0 for none.
        latent_dim: The width of the code.
        hidden: Units in each of the two layers before the first feature map.
        width: Channels of that map, which is at most 4 pixels a side, and of the next. They then halve, down to 32.
        grown: How many of the last doublings only add detail to an enlarged picture. `grow` sets this.
        blocks: Residual blocks after each of the first four doublings. The preset for a GPU has one.
        alpha: Whether the last channel is opacity. A run sets this from the data.

    Attributes:
        code_dim: The width of the code.
        latent_dim: The width of the whole input.
    """

    def __init__(
        self,
        shape: list[int],
        num_classes: int = 0,
        latent_dim: int = 32,
        hidden: int = 256,
        width: int = 128,
        grown: int = 0,
        blocks: int = 0,
        alpha: bool = False,
    ) -> None:
        super().__init__()
        count, self.first_map = doublings("GrainNet", shape, start=4)
        require_positive(latent_dim=latent_dim, hidden=hidden, width=width)
        check_blocks("GrainNet", blocks)
        self.shape, self.code_dim, self.alpha = list(shape), latent_dim, alpha
        sizes = dict(latent_dim=latent_dim, hidden=hidden, width=width, grown=grown, blocks=blocks)
        self.init_args = dict(shape=self.shape, num_classes=num_classes, **sizes) | ({"alpha": True} if alpha else {})
        self.noise_sizes = [0, *(math.prod(self.first_map) * 4**i for i in range(1, count))]
        self.latent_dim, self.offset_dim = latent_dim + sum(self.noise_sizes), 4 * math.prod(self.first_map) * width
        self.embed = nn.Linear(latent_dim, hidden)
        nn.init.kaiming_normal_(self.embed.weight, nonlinearity="linear")  # the code and the label start equally strong
        self.classes = nn.Embedding(num_classes, hidden) if num_classes else None
        self.project = nn.Sequential(
            *(nn.LeakyReLU(0.2), nn.Linear(hidden, hidden), nn.LayerNorm(hidden)),
            *(nn.LeakyReLU(0.2), nn.Linear(hidden, math.prod(self.first_map) * width)),
        )
        self.add_stages([width, *halving(width, count)], 1, blocks, grown)

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        code, *noises = latents.split([self.code_dim, *self.noise_sizes], dim=1)
        x = self.project(with_labels(self.embed(code), self.classes, labels))
        x, maps = x.unflatten(1, [*self.first_map, -1]).permute(0, 3, 1, 2), list[Tensor]()
        for stage, noise in zip(self.stages, noises):
            x = stage(x, noise)
            if not maps and (offsets := offsets_in(labels, self.init_args["num_classes"])) is not None:
                x = x + x.detach().std(1, keepdim=True) * offsets.view(x.shape)
            maps.append(x)
        return self.picture_of(maps)


class _Stage(nn.Module):
    """Normalises each pixel, adds noise, doubles the size through a convolution, and refines the result."""

    def __init__(self, channels: int, out_channels: int, noisy: bool, blocks: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.empty(channels).normal_().mul_(0.1)) if noisy else None
        self.conv = nn.Conv2d(channels, out_channels, 3, padding=1)
        self.blocks = nn.Sequential(*(Residual(out_channels) for _ in range(blocks)))

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        pixels = pixel_norm(
            x.permute(0, 2, 3, 1), noise=(None, None) if self.gain is None else (noise, self.gain), slope=0.2
        )
        return self.blocks(doubled_convolution(pixels.permute(0, 3, 1, 2), self.conv))


class Residual(nn.Module):
    """Adds the result of two convolutions, which starts at 0."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(pixel_norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2))
        return x + self.second(functional.leaky_relu(hidden, 0.2))
