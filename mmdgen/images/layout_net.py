"""`LayoutNet`, a generator of photographs that starts from the layouts of real ones."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.errors import require_positive
from mmdgen.images.convolutions import average_down
from mmdgen.images.generators import check_blocks, doublings
from mmdgen.images.grain import Residual, Upsampler, halving
from mmdgen.model.generator import FactorGenerator, offsets_in

_JITTER = 0.2  # of a layout's typical size: noise that gives it detail beyond its cluster's factors
_PIXEL_WEIGHT = 0.7  # beside that of each feature map
_SCALE = 0.2  # of the stored factors, which are nearly right from the start, so that they learn slowly
_PICTURES_A_CLUSTER, _PICTURES_A_FACTOR = 25, 2


class LayoutNet(Upsampler, FactorGenerator):
    """A generator of photographs: a mixture of factor analysers over small feature maps, and then an `Upsampler`.

    A picture's *layout* is a map of at most 8 x 8 places, each with the principal components of its pixels and of
    the encoders' features there. Each cluster has the mean of its pictures' layouts, and their main factors, which the
    code weighs. So the samples have the data's variety from the first step, and training need only learn to paint them.

    Args:
        shape: ``[channels, height, width]``.
        num_classes: How many labels it takes (classes or clusters); 0 for none.
        latent_dim: The width of the code, which is the most factors that a cluster has.
        depth: Numbers at each place of a layout.
        width: Channels of the first feature map. They then halve, down to 32.
        grown: How many of the last doublings only add detail to an enlarged picture. `grow` sets this.
        blocks: Residual blocks on the first feature map.
        alpha: Whether the last channel is opacity. A run sets this from the data.
    """

    def __init__(
        self,
        shape: list[int],
        num_classes: int = 0,
        latent_dim: int = 12,
        depth: int = 16,
        width: int = 128,
        grown: int = 0,
        blocks: int = 1,
        alpha: bool = False,
    ) -> None:
        super().__init__()
        count, self.first_map = doublings("LayoutNet", shape, start=8)
        require_positive(latent_dim=latent_dim, depth=depth, width=width)
        check_blocks("LayoutNet", blocks)
        self.shape, self.code_dim, self.depth, self.alpha = list(shape), latent_dim, depth, alpha
        sizes = dict(latent_dim=latent_dim, depth=depth, width=width, grown=grown, blocks=blocks, alpha=alpha)
        self.init_args = dict(shape=self.shape, num_classes=num_classes, **sizes)
        places = math.prod(self.first_map)
        self.offset_dim, self.noise_sizes = places * depth, [places * 4**i for i in range(count)]
        self.latent_dim = latent_dim + self.offset_dim + sum(self.noise_sizes)
        self.factors = nn.Embedding(max(1, num_classes), (1 + latent_dim) * self.offset_dim)  # the mean comes first
        self.read = nn.Conv2d(depth, width, 3, padding=1)
        self.blocks = nn.Sequential(*(Residual(width) for _ in range(blocks)))
        self.add_stages(halving(width, count + 1), 0, 0, grown)

    @classmethod
    def most_labels(cls, rows: int) -> float:
        return max(1, rows // _PICTURES_A_CLUSTER)

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        code, jitter, *noises = latents.split([self.code_dim, self.offset_dim, *self.noise_sizes], dim=1)
        table = self.factors.weight
        if labels is None or not labels.is_floating_point():
            factors = table if labels is None else self.factors(labels)
        else:
            factors = labels[:, : len(table)] @ table
        weights = _SCALE * functional.pad(code, (1, 0), value=1.0)
        layout = (weights[..., None] * factors.unflatten(1, (-1, self.offset_dim))).sum(1) + _JITTER * jitter
        layout = layout if (offsets := offsets_in(labels, len(table))) is None else layout + offsets
        x, maps = self.blocks(self.read(layout.unflatten(1, [*self.first_map, -1]).permute(0, 3, 1, 2))), []
        for stage, noise in zip(self.stages, noises):
            maps.append(x := stage(x, noise))
        return self.picture_of(maps)

    def layout_finder(self, samples: Tensor, maps: list[Tensor]) -> Callable[[Tensor, list[Tensor]], Tensor]:
        parts = self._at_each_place(samples, maps)
        centres = [part.mean((0, 1)) for part in parts]
        sizes = [(part - centre).square().sum(2).mean().sqrt().clamp_min(1e-12) for part, centre in zip(parts, centres)]
        sizes[0] = sizes[0] / _PIXEL_WEIGHT

        def joined(parts: list[Tensor]) -> Tensor:
            return torch.cat([(part - centre) / size for part, centre, size in zip(parts, centres, sizes)], dim=2)

        places = joined(parts).flatten(0, 1)
        variances, axes = (each.flip(-1)[..., : self.depth] for each in torch.linalg.eigh((places.T @ places).cpu()))
        variances = variances.clamp_min(1e-6 * variances[0]) / len(places)
        axes = axes * variances**-0.25 / variances.sqrt().mean().sqrt()  # halfway to white, and of size 1
        axes = functional.pad(axes, (0, self.depth - len(variances))).to(places)
        return lambda samples, maps: (joined(self._at_each_place(samples, maps)) @ axes).flatten(1)

    @torch.no_grad()
    def fit_label(self, label: int, layouts: Tensor, different: int) -> Callable[[Tensor], Tensor]:
        mean, rank = layouts.mean(0), min(self.code_dim, different // _PICTURES_A_FACTOR)
        _, sizes, axes = torch.linalg.svd((layouts - mean).cpu(), full_matrices=False)
        rank = int((sizes[:rank] > 1e-4 * sizes[0]).sum())
        spreads, axes = (sizes[:rank] / len(layouts) ** 0.5).to(mean), axes[:rank].to(mean)
        factors = functional.pad(torch.cat([mean[None], spreads[:, None] * axes]), (0, 0, 0, self.code_dim - rank))
        self.factors.weight[label] = factors.flatten() / _SCALE
        return lambda layouts: (layouts - mean) @ axes.T / spreads

    def _at_each_place(self, samples: Tensor, maps: list[Tensor]) -> list[Tensor]:
        """Return 2 x 2 pixels, and the features of each map, for each place: all of shape ``(n, places, numbers)``."""
        (height, width), cell = self.first_map, 2 ** len(self.stages)
        margins = 0, width * cell - self.shape[2], 0, height * cell - self.shape[1]  # which are cropped off a sample
        pixels = average_down(functional.pad(samples, margins, mode="replicate"), 2 * height, 2 * width)
        resized = (functional.interpolate(each, (height, width), mode="bilinear") for each in maps)
        return [each.flatten(2).mT for each in (functional.pixel_unshuffle(pixels, 2), *resized)]
