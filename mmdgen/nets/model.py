"""A trained generator, ready to sample."""

import contextlib
import functools
import io
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.nets.domain import Domain
from mmdgen.nets.fields import to_frame

if TYPE_CHECKING:
    import pandas as pd
    from PIL import Image

Label = int | str | Tensor | None
"""A class by name or number; or a tensor with a number for each sample, in which -1 is any class."""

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

    It is a function of standard normal latents, a class and a condition, and of nothing else.

    Attributes:
        generator: The network, an ordinary trainable module.
        domain: The samples' shape, units and classes.
        encoders: Names of the pretrained networks that it was trained on. They must not score it.
        latent_dim: The generator's, and one more if it has clusters or classes: the last latent picks among them.
        usual_conditions: If set, samples that are given no condition take these in turn. They are never saved.
        copies: Whether its run found that it copies its training data.
    """

    def __init__(self, generator: nn.Module, domain: Domain, encoders: list[str] | None = None) -> None:
        super().__init__()
        self.generator, self.domain, self.encoders = generator, domain, encoders or []
        self.latent_dim = latent_dim_of(generator) + (1 if domain.label_weights else 0)
        self.usual_conditions: np.ndarray | None = None
        self.copies = False
        domain.prepare()

    def forward(self, latents: Tensor, label: Label = None, condition: Tensor | None = None) -> Tensor:
        """Samples in the data's units, as `sample` gives them. It is differentiable, and can be exported."""
        return self.domain.to_data_units(self.outputs(latents, label, condition))

    def outputs(self, latents: Tensor, label: Label = None, condition: Tensor | None = None) -> Tensor:
        """The same in the network's units."""
        if latents.shape[1] != self.latent_dim:
            raise InputError(f"the model takes {self.latent_dim} latents, its latent_dim, not {latents.shape[1]}.")
        own = self.domain.with_conditions(latents[:, : latent_dim_of(self.generator)], condition)
        return generate(self.generator, own, self.domain.pick_labels(latents[:, -1], label))

    def decode(self, latents: Tensor, label: Label = None, condition: Tensor | None = None) -> Tensor:
        """`forward` on the generator's device, in evaluation mode, and without gradients."""
        weight, size = next(self.generator.parameters()), max(1, _DECODED_NUMBERS // math.prod(self.domain.shape))

        def part(value: Any, start: int) -> Any:
            one_each = isinstance(value, Tensor) and value.shape[:1] == latents.shape[:1]
            return value[start : start + size] if one_each else value

        with self.evaluating():
            starts = range(0, max(1, len(latents)), size)
            condition = self.domain.as_conditions(condition, len(latents))
            return torch.cat([self(part(latents, i).to(weight), part(label, i), part(condition, i)) for i in starts])

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """For a block, the generator is in evaluation mode, at full precision and without gradients."""
        was_training = self.generator.training
        self.generator.eval()
        try:
            with torch.no_grad(), torch.autocast(next(self.generator.parameters()).device.type, enabled=False):
                yield
        finally:
            self.generator.train(was_training)

    def sample(
        self, n: int, seed: int | None = None, label: Label = None, truncation: float = 1.0, condition: Any = None
    ) -> Tensor:
        """Draw ``n`` samples: images ``(n, c, h, w)`` in [0, 1], or points ``(n, d)`` in the data's units.

        Args:
            seed: Sample ``i`` depends on this and on ``i`` alone. By default it comes from torch's
                global generator.
            label: A class by name or number. By default, classes occur as often as in the data.
            truncation: From 0 to 1. Lower values draw samples towards the middle of their cluster,
                which makes them cleaner and less varied.
            condition: For a model that was trained on pairs: one condition, or one for each sample.
        """
        return torch.cat(list(self.stream(n, seed, label, truncation, condition)))

    def stream(self, n: int, *args: Any, **options: Any) -> Iterator[Tensor]:
        """The samples of `sample`, a batch at a time."""
        return (self.decode(*inputs) for inputs in self.inputs(n, *args, **options))

    def sample_table(self, n: int, *args: Any, **options: Any) -> "pd.DataFrame":
        """`sample` for a model that was trained on a table: rows with the same columns and types."""
        if not self.domain.fields:
            raise InputError("this model was not trained on a table. Use sample().")
        return self.as_table(list(self.inputs(n, *args, **options)))

    def as_table(self, batches: list[tuple[Tensor, Label, Tensor | None]]) -> "pd.DataFrame":
        """The rows for some batches of `inputs`."""
        numbers = torch.cat([self.decode(*inputs) for inputs in batches]).numpy()
        classes = [name for latents, label, _ in batches for name in self.classes_of(latents, label)]
        return to_frame(self.domain.fields, numbers, classes)

    def classes_of(self, latents: Tensor, label: Label = None) -> list[str]:
        """The name of each sample's class. Empty if there are no classes."""
        labels = self.domain.pick_labels(latents[:, -1], label) if self.domain.classes else None
        if labels is None:
            return []
        return [self.domain.classes[i] for i in (labels // self.domain.labels_per_class).tolist()]

    def inputs(
        self, n: int, seed: int | None = None, label: Label = None, truncation: float = 1.0, condition: Any = None
    ) -> Iterator[tuple[Tensor, Label, Tensor | None]]:
        """The arguments of `decode` behind `sample`, a batch at a time."""
        if n < 1:
            raise InputError(f"the number of samples must be at least 1, but is {n}.")
        if not 0 <= truncation <= 1:
            raise InputError(f"truncation must be from 0 to 1, but is {truncation}.")
        if condition is None and self.usual_conditions is not None:
            condition = self.usual_conditions[np.arange(n) % len(self.usual_conditions)]
        conditions = self.domain.as_conditions(condition, n)
        if isinstance(label, Tensor) and label.ndim and len(label) != n:
            raise InputError(f"there are {len(label)} labels for {n} samples.")
        self.domain.pick_labels(torch.zeros(n if isinstance(label, Tensor) else 1), label)  # a wrong one is refused now
        start = int(torch.randint(2**62, ())) if seed is None else seed % 2**64
        return map(functools.partial(self._block, start, n, label, truncation, conditions), range(0, n, _BLOCK))

    def _block(
        self, seed: int, n: int, label: Label, truncation: float, conditions: Tensor | None, first: int
    ) -> tuple[Tensor, Label, Tensor | None]:
        rng, rows = np.random.default_rng([seed, first]), slice(first, first + _BLOCK)
        latents = torch.from_numpy(rng.standard_normal((_BLOCK, latent_dim_of(self.generator)), np.float32))
        latents[:, : code_dim_of(self.generator)] *= truncation
        if self.domain.label_weights:
            picks = torch.special.ndtri(torch.from_numpy(rng.random(_BLOCK)))
            latents = torch.cat([latents, picks.float()[:, None]], dim=1)
        label = label[rows] if isinstance(label, Tensor) and label.ndim else label
        return latents[: n - first], label, None if conditions is None else conditions[rows]

    def picture(self, data: Tensor | None = None) -> "Image.Image":
        """A grid of 64 images, or a plot of 2,000 points with ``data`` behind them. The seed is always 0."""
        from mmdgen import pictures  # imports Matplotlib, which sampling does without

        if self.domain.is_images:
            return pictures.image_grid(self.sample(64, seed=0))
        return pictures.point_plot(self.sample(2000, seed=0), data)

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows. A table shows its rows instead, and a model that needs a condition its layers."""
        if self.domain.fields or self.domain.condition_mean:
            return None
        file = io.BytesIO()
        self.picture().save(file, "PNG")
        return file.getvalue()

    def _repr_html_(self) -> str | None:
        return self.sample_table(10, seed=0).to_html() if self.domain.fields else None
