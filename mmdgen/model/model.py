"""`Model`: a trained generator, ready to sample."""

import contextlib
import functools
import io
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.model.domain import Domain
from mmdgen.model.generator import code_dim_of, generate, latent_dim_of

if TYPE_CHECKING:
    from PIL import Image

Label = int | str | Tensor | None
"""A class by name or number; or a tensor with a class number for each sample, in which -1 means any class."""

_BLOCK = 256  # latents are drawn in blocks of this many, so that sample i depends on the seed and i alone
_DECODED_NUMBERS = 2**20  # at once, which bounds the memory that large samples take


class Inputs(NamedTuple):
    """The arguments of `Model.decode` for one batch of samples."""

    latents: Tensor
    label: Label
    condition: Tensor | None


class Model(nn.Module):
    """A trained generator with all that is needed to read its output. `mmdgen.load` and `mmdgen.train` return one.

    It is a function of standard normal latents, a class and a condition, and of nothing else.

    Attributes:
        generator: The network, an ordinary trainable module.
        domain: The kind, units and classes of the samples.
        encoders: The names of the pretrained networks that it was trained with, which must not be used to score it.
        latent_dim: The width of the latents: the generator's, and one more to pick a cluster if it has any.
        usual_conditions: If set, samples that are given no condition take these in turn. They are never saved.
        copies: Whether its run found that it copies its training data.
    """

    sampling_method = "sample"
    """The method that the model card shows in its example."""

    def __init__(self, generator: nn.Module, domain: Domain, encoders: list[str] | None = None) -> None:
        super().__init__()
        self.generator, self.domain, self.encoders = generator, domain, encoders or []
        self.latent_dim = latent_dim_of(generator) + (1 if domain.label_weights else 0)
        self.usual_conditions: Tensor | None = None
        self.copies = False
        domain.prepare()

    def sample(
        self, n: int, seed: int | None = None, label: Label = None, truncation: float = 1.0, condition: Any = None
    ) -> Tensor:
        """Draw ``n`` samples: images ``(n, c, h, w)`` in [0, 1], or points ``(n, d)`` in the data's units.

        Args:
            seed: Sample ``i`` depends on this and on ``i`` alone. By default it is drawn from torch's generator.
            label: A class by name or number. By default, classes occur as often as in the data.
            truncation: From 0 to 1. Lower values draw samples towards the middle of their cluster, which makes them
                cleaner and less varied.
            condition: For a model that was trained on pairs: one condition, or one for each sample. Give numbers
                in the order of the columns; or, if the conditions were a table, a mapping or a DataFrame.
        """
        return torch.cat(list(self.stream(n, seed, label, truncation, condition)))

    def stream(self, n: int, *args: Any, **options: Any) -> Iterator[Tensor]:
        """Yield the samples that `sample` would return for the same arguments, a batch at a time."""
        return (self.decode(*inputs) for inputs in self.inputs(n, *args, **options))

    def forward(self, latents: Tensor, label: Label = None, condition: Tensor | None = None) -> Tensor:
        """Map latents ``(n, latent_dim)`` to samples in the data's units. It is differentiable and can be exported."""
        return self.domain.codec.decode(self.outputs(latents, label, condition))

    def outputs(self, latents: Tensor, label: Label = None, condition: Tensor | None = None) -> Tensor:
        """Map latents to the generator's raw output, which is in network units."""
        if latents.shape[1] != self.latent_dim:
            raise InputError(f"the model takes {self.latent_dim} latents, its latent_dim, not {latents.shape[1]}.")
        own = self.domain.conditions.insert(latents[:, : latent_dim_of(self.generator)], condition)
        return generate(self.generator, own, self.domain.pick_labels(latents[:, -1], label))

    def decode(self, latents: Tensor, label: Label = None, condition: Tensor | None = None) -> Tensor:
        """Map latents to samples as `forward` does, but in batches, on the generator's device and without gradients."""
        weight, size = next(self.generator.parameters()), max(1, _DECODED_NUMBERS // math.prod(self.domain.shape))

        def part(value: Any, start: int) -> Any:
            one_each = isinstance(value, Tensor) and value.shape[:1] == latents.shape[:1]
            return value[start : start + size] if one_each else value

        with self.evaluating():
            starts, conditions = range(0, max(1, len(latents)), size), self.domain.conditions
            is_numbers = isinstance(condition, Tensor) and condition.shape == (len(latents), len(conditions.columns))
            condition = condition if is_numbers else conditions.read(condition, len(latents))
            return torch.cat([self(part(latents, i).to(weight), part(label, i), part(condition, i)) for i in starts])

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Put the generator in evaluation mode, at full precision and without gradients, for a ``with`` block."""
        was_training = self.generator.training
        self.generator.eval()
        try:
            with torch.no_grad(), torch.autocast(next(self.generator.parameters()).device.type, enabled=False):
                yield
        finally:
            self.generator.train(was_training)

    def inputs(
        self, n: int, seed: int | None = None, label: Label = None, truncation: float = 1.0, condition: Any = None
    ) -> Iterator[Inputs]:
        """Yield the latents, labels and conditions from which `sample` makes its samples, a batch at a time."""
        if n < 1:
            raise InputError(f"the number of samples must be at least 1, but is {n}.")
        if not 0 <= truncation <= 1:
            raise InputError(f"truncation must be from 0 to 1, but is {truncation}.")
        if condition is None and self.usual_conditions is not None:
            conditions: Tensor | None = self.usual_conditions[torch.arange(n) % len(self.usual_conditions)]
        else:
            conditions = self.domain.conditions.read(condition, n)
        if isinstance(label, Tensor) and label.ndim and len(label) != n:
            raise InputError(f"there are {len(label)} labels for {n} samples.")
        self.domain.pick_labels(torch.zeros(n if isinstance(label, Tensor) else 1), label)  # a wrong one is refused now
        start = int(torch.randint(2**62, ())) if seed is None else seed
        return self.blocks(n, start, label, truncation, conditions)

    def blocks(self, n: int, seed: int, label: Label, truncation: float, conditions: Tensor | None) -> Iterator[Inputs]:
        """Yield what `inputs` does, for arguments that have been checked and conditions that are numbers already."""
        return map(functools.partial(self._block, seed % 2**64, n, label, truncation, conditions), range(0, n, _BLOCK))

    def _block(
        self, seed: int, n: int, label: Label, truncation: float, conditions: Tensor | None, first: int
    ) -> Inputs:
        rng, rows = np.random.default_rng([seed, first]), slice(first, first + _BLOCK)
        latents = torch.from_numpy(rng.standard_normal((_BLOCK, latent_dim_of(self.generator)), np.float32))
        latents[:, : code_dim_of(self.generator)] *= truncation
        if self.domain.label_weights:
            picks = torch.special.ndtri(torch.from_numpy(rng.random(_BLOCK)))
            latents = torch.cat([latents, picks.float()[:, None]], dim=1)
        label = label[rows] if isinstance(label, Tensor) and label.ndim else label
        return Inputs(latents[: n - first], label, None if conditions is None else conditions[rows])

    def classes_of(self, batches: Iterable[Inputs]) -> list[str]:
        """Return the class name of each sample in some batches of `inputs`. The list is empty without classes."""
        domain = self.domain
        labels = (domain.pick_labels(latents[:, -1], label) for latents, label, _ in batches if domain.classes)
        numbers = (each // domain.labels_per_class for each in labels if each is not None)
        return [domain.classes[number] for part in numbers for number in part.tolist()]

    def match_codec(self, rough: bool = False) -> None:
        """Adjust the codec to the generator's present weights, as `Codec.matched_to` describes."""

        def draw(count: int) -> Tensor:
            weight = next(self.parameters())
            with self.evaluating():
                return torch.cat([self.outputs(z.to(weight), label, c) for z, label, c in self.inputs(count, seed=0)])

        self.domain = replace(self.domain, codec=self.domain.codec.matched_to(draw, rough))
        self.domain.prepare()

    def picture(self, data: Tensor | None = None) -> "Image.Image":
        """Draw the samples of seed 0: a grid of 64 images, or a plot of 2,000 points with real ``data`` behind them."""
        return self.domain.modality.plot(self.sample(self.domain.modality.sample_count, seed=0), data)

    def _repr_png_(self) -> bytes | None:
        """Give a notebook a picture of samples, unless sampling needs a condition."""
        if self.domain.conditions.width:
            return None
        self.picture().save(file := io.BytesIO(), "PNG")
        return file.getvalue()
