"""A trained generator, ready to sample."""

import io
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.nets.domain import Domain

if TYPE_CHECKING:
    from PIL import Image

_BLOCK = 256  # latents are drawn in blocks of this many, so that sample i depends on the seed and i alone
_DECODED_NUMBERS = 2**20  # at once, which bounds the memory that large images take


def latent_dim_of(generator: nn.Module) -> int:
    """A generator's ``latent_dim``, or the input width of the `nn.Linear` that starts an `nn.Sequential`."""
    first = generator[0] if isinstance(generator, nn.Sequential) else None
    size = getattr(generator, "latent_dim", getattr(first, "in_features", None))
    if not isinstance(size, int):
        raise InputError(f"{type(generator).__name__} needs an attribute latent_dim: the width of its input.")
    return size


def code_dim_of(generator: nn.Module) -> int:
    """How many of the first latents decide a sample's content: its ``code_dim``, or all of them."""
    return getattr(generator, "code_dim", None) or latent_dim_of(generator)


def generate(generator: nn.Module, latents: Tensor, labels: Tensor | None) -> Tensor:
    """Call a generator, with labels only if it takes them."""
    return generator(latents) if labels is None else generator(latents, labels)


class Model(nn.Module):
    """A generator with what is needed to read its output. `mmdgen.load` returns one.

    Attributes:
        generator: The network, an ordinary trainable module.
        domain: The samples' shape, units and classes.
        encoders: Names of the pretrained networks that it was trained on. They must not score it.
    """

    def __init__(self, generator: nn.Module, domain: Domain, encoders: list[str] | None = None) -> None:
        super().__init__()
        self.generator, self.domain, self.encoders = generator, domain, encoders or []
        self.latent_dim = latent_dim_of(generator)

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        """The differentiable output in the network's units: standardised points, or images.

        ``labels`` are the generator's own, as `inputs` gives them. By default they are drawn at random.
        """
        if labels is None and self.domain.label_weights:
            weights = torch.tensor(self.domain.label_weights, device=latents.device)
            labels = torch.multinomial(weights, len(latents), replacement=True)
        return generate(self.generator, latents, labels)

    def sample(
        self, n: int, seed: int | None = None, label: int | str | None = None, truncation: float = 1.0
    ) -> Tensor:
        """Draw ``n`` samples: images ``(n, c, h, w)`` in [0, 1], or points ``(n, d)`` in the data's units.

        Args:
            seed: Sample ``i`` depends on this and on ``i`` alone. By default it comes from torch's
                global generator.
            label: A class by name or number. By default, classes occur as often as in the data.
            truncation: From 0 to 1. Lower values draw samples towards the middle of their cluster,
                which makes them cleaner and less varied.
        """
        return torch.cat(list(self.stream(n, seed, label, truncation)))

    def stream(
        self, n: int, seed: int | None = None, label: int | str | None = None, truncation: float = 1.0
    ) -> Iterator[Tensor]:
        """The samples of `sample`, a batch at a time."""
        return (self.decode(latents, labels) for latents, labels in self.inputs(n, seed, label, truncation))

    def inputs(
        self, n: int, seed: int | None = None, label: int | str | None = None, truncation: float = 1.0
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """The latents and the generator's labels behind `sample`, a batch at a time."""
        if n < 1:
            raise InputError(f"the number of samples must be at least 1, but is {n}.")
        if not 0 <= truncation <= 1:
            raise InputError(f"truncation must be from 0 to 1, but is {truncation}.")
        start = int(torch.randint(2**62, ())) if seed is None else seed % 2**64
        weights = np.array(self.domain.label_weights)
        if label is not None:
            weights *= np.arange(len(weights)) // self.domain.labels_per_class == self.domain.class_number(label)

        def block(first: int) -> tuple[Tensor, Tensor | None]:
            rng = np.random.default_rng([start, first])
            latents = torch.from_numpy(rng.standard_normal((_BLOCK, self.latent_dim), np.float32))[: n - first]
            latents[:, : code_dim_of(self.generator)] *= truncation
            if not len(weights):
                return latents, None
            return latents, torch.from_numpy(rng.choice(len(weights), _BLOCK, p=weights / weights.sum()))[: n - first]

        return map(block, range(0, n, _BLOCK))

    @torch.no_grad()
    def decode(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        """Samples in the data's units for the given latents, made in evaluation mode."""
        weight, was_training = next(self.generator.parameters()), self.generator.training
        self.generator.eval()
        with torch.autocast(weight.device.type, enabled=False):
            size = max(1, _DECODED_NUMBERS // math.prod(self.domain.shape))
            parts = [slice(start, start + size) for start in range(0, max(1, len(latents)), size)]
            labels = None if labels is None else labels.to(weight.device)
            output = torch.cat([self(latents[i].to(weight), None if labels is None else labels[i]) for i in parts])
        self.generator.train(was_training)
        return self.domain.to_data_units(output)

    def picture(self, data: Tensor | None = None) -> "Image.Image":
        """A grid of 64 images, or a plot of 2,000 points with ``data`` behind them. The seed is always 0."""
        from mmdgen import pictures  # imports Matplotlib, which sampling does without

        if self.domain.is_images:
            return pictures.image_grid(self.sample(64, seed=0))
        return pictures.point_plot(self.sample(2000, seed=0), data)

    def _repr_png_(self) -> bytes:
        """What a notebook shows."""
        file = io.BytesIO()
        self.picture().save(file, "PNG")
        return file.getvalue()
