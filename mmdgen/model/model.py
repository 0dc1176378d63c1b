"""`Model`: a trained generator, ready to sample."""

import contextlib
import functools
import io
import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.model.domain import Domain
from mmdgen.model.generator import Inputs, Label, code_dim_of, generate, latent_dim_of
from mmdgen.model.picks import Picks

if TYPE_CHECKING:
    from PIL import Image

_BLOCK = 256  # latents are drawn in blocks of this many, so that sample i depends on the seed and i alone
_MOST_GUIDANCE = 3
_DECODED_NUMBERS = 2**20  # at once, which bounds the memory that large samples take
_DECODED_PICTURES = 64  # on a CPU, where the feature maps of more would each be fresh memory, at twice the time


class Model(nn.Module):
    """A trained generator with all that is needed to read its output. `mmdgen.load` and `mmdgen.train` return one.

    It is a function of standard normal latents, a class and a condition, and of nothing else.

    Attributes:
        generator: The network, an ordinary trainable module.
        domain: The kind, units and classes of the samples.
        encoders: The names of the pretrained networks that it was trained with, which must not be used to score it.
        latent_dim: The width of the latents: the generator's, and one more to pick a cluster if it has any.
        usual_conditions: If set, samples that are given no condition take these in turn. They are never saved.
        bases: The models that it was trained from, the latest first: shipped names, ``hf:owner/name``, or a stand-in.
        published_as: The name that it was loaded by, if that is a shipped one or is on the hub.
        copies: Whether its run found that it copies its training data.
    """

    sampling_method = "sample"
    """The method that the model card shows in its example."""

    def __init__(self, generator: nn.Module, domain: Domain, encoders: list[str] | None = None) -> None:
        super().__init__()
        self.generator, self.domain, self.encoders = generator, domain, encoders or []
        self.latent_dim = latent_dim_of(generator) + (1 if domain.label_weights else 0)
        self.usual_conditions: Tensor | None = None
        self.copies, self.published_as = False, ""
        self.bases: list[str] = []
        domain.prepare()

    def sample(
        self,
        n: int,
        seed: int | None = None,
        label: Label = None,
        truncation: float = 1.0,
        condition: Any = None,
        guidance: float = 0.0,
    ) -> Tensor:
        """Draw ``n`` samples: images ``(n, c, h, w)`` in [0, 1], or points ``(n, d)`` in the data's units.

        Args:
            seed: Sample ``i`` depends on this and on ``i`` alone. By default it is drawn from torch's generator.
            label: A class by name or number, or a list of classes that take turns.
                By default, classes occur as often as in the data.
            truncation: From 0 to 1. Lower values draw samples towards the middle of their cluster, which makes them
                cleaner and less varied.
            condition: For a model that was trained on pairs: one condition, or one for each sample. Give numbers
                in the order of the columns; or, if the conditions were a table, a mapping or a DataFrame.
            guidance: For images, from 0 to 3. Higher values push each sample away from the average of all classes, so
                that it shows its own more plainly and varies less. Without classes, it acts on clusters.
        """
        return torch.cat(list(self.stream(n, seed, label, truncation, condition, guidance)))

    def sample_per_class(
        self, n: int, seed: int | None = None, label: Label = None, **options: Any
    ) -> dict[str, Tensor]:
        """Draw ``n`` samples of each class, or of each that ``label`` lists, with the other arguments of `sample`."""
        classes = self.domain.named_classes(label)
        samples = self.sample(n * len(classes), seed, classes, **options)
        return {name: samples[i :: len(classes)] for i, name in enumerate(classes)}

    def pick(
        self,
        numbers: int | Iterable[int],
        seed: int = 0,
        label: Label = None,
        truncation: float = 1.0,
        condition: Any = None,
        guidance: float = 0.0,
    ) -> Picks:
        """Take some of the samples that `sample` gives for the same arguments, by their numbers from 0."""
        chosen = [operator.index(number) for number in (numbers if isinstance(numbers, Iterable) else [numbers])]
        if not chosen or not 0 <= min(chosen) <= max(chosen) < 2**63:
            raise InputError("pick needs the number of at least one sample, counted from 0.")
        if label is not None and not isinstance(label, Tensor):
            label = self.domain.in_turn(label if isinstance(label, list) else [label], torch.tensor(chosen))
        given = [inputs.condition for inputs in self.inputs(len(chosen), seed, label, truncation, condition, guidance)]
        block = functools.lru_cache(1)(functools.partial(self._latents, seed % 2**64, truncation))
        latents = torch.stack([block(number - number % _BLOCK)[number % _BLOCK] for number in chosen])
        conditions = None if given[0] is None else torch.cat([each for each in given if each is not None])
        labels = None if label is None else label.cpu().expand(len(chosen))
        return Picks(self, latents, labels, conditions, chosen, truncation=truncation, guidance=guidance)

    def as_array(self, samples: Tensor) -> np.ndarray:
        """Convert samples to an array of the training data's own form: its type, its units and its order of axes."""
        return self.domain.codec.to_array(samples)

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
        if weight.is_cpu and self.domain.modality.fills_memory:
            size = min(max(1, size // 2), _DECODED_PICTURES)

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
        self,
        n: int,
        seed: int | None = None,
        label: Label = None,
        truncation: float = 1.0,
        condition: Any = None,
        guidance: float = 0.0,
    ) -> Iterator[Inputs]:
        """Yield the latents, labels and conditions from which `sample` makes its samples, a batch at a time."""
        if n < 1:
            raise InputError(f"the number of samples must be at least 1, but is {n}.")
        if not 0 <= truncation <= 1:
            raise InputError(f"truncation must be from 0 to 1, but is {truncation}.")
        self.check_guidance(guidance)
        if condition is None and self.usual_conditions is not None:
            conditions: Tensor | None = self.usual_conditions[torch.arange(n) % len(self.usual_conditions)]
        else:
            conditions = self.domain.conditions.read(condition, n)
        label = self.domain.in_turn(label, torch.arange(n)) if isinstance(label, list) else label
        if isinstance(label, Tensor) and label.ndim and len(label) != n:
            raise InputError(f"there are {len(label)} labels for {n} samples.")
        self.domain.pick_labels(torch.zeros(n if isinstance(label, Tensor) else 1), label)  # a wrong one is refused now
        start = int(torch.randint(2**62, ())) if seed is None else seed
        return (self.guided(each, guidance) for each in self.blocks(n, start, label, truncation, conditions))

    def check_guidance(self, guidance: float) -> None:
        """Raise an `InputError` unless the model can be sampled with this ``guidance``."""
        if not 0 <= guidance <= _MOST_GUIDANCE:
            raise InputError(f"guidance must be from 0 to {_MOST_GUIDANCE}, but is {guidance}.")
        if guidance and not (self.domain.label_weights and getattr(self.generator, "blends_labels", False)):
            raise InputError("guidance needs a generator that blends its classes or clusters, as those of images do.")

    def guided(self, inputs: Inputs, guidance: float) -> Inputs:
        """Return inputs whose labels are the weights that give them this ``guidance``."""
        if not guidance or (labels := self.domain.pick_labels(inputs.latents[:, -1], inputs.label)) is None:
            return inputs
        return inputs._replace(label=self.domain.guided(labels, guidance))

    def blocks(self, n: int, seed: int, label: Label, truncation: float, conditions: Tensor | None) -> Iterator[Inputs]:
        """Yield what `inputs` does, for arguments that have been checked and conditions that are numbers already."""
        return map(functools.partial(self._block, seed % 2**64, n, label, truncation, conditions), range(0, n, _BLOCK))

    def _block(
        self, seed: int, n: int, label: Label, truncation: float, conditions: Tensor | None, first: int
    ) -> Inputs:
        rows = slice(first, first + _BLOCK)
        label = label[rows] if isinstance(label, Tensor) and label.ndim else label
        latents = self._latents(seed, truncation, first)[: n - first]
        return Inputs(latents, label, None if conditions is None else conditions[rows])

    def _latents(self, seed: int, truncation: float, first: int) -> Tensor:
        """Return the block of latents that starts with sample number ``first``."""
        rng = np.random.default_rng([seed, first])
        latents = torch.from_numpy(rng.standard_normal((_BLOCK, latent_dim_of(self.generator)), np.float32))
        latents[:, : code_dim_of(self.generator)] *= truncation
        if not self.domain.label_weights:
            return latents
        return torch.cat([latents, torch.special.ndtri(torch.from_numpy(rng.random(_BLOCK))).float()[:, None]], dim=1)

    def classes_of(self, batches: Iterable[Inputs]) -> list[str]:
        """Return the class name of each sample in some batches of `inputs`. The list is empty without classes."""
        domain = self.domain
        labels = (domain.pick_labels(latents[:, -1], label) for latents, label, _ in batches if domain.classes)
        heaviest = (
            each[:, : len(domain.label_weights)].argmax(1) if each.ndim == 2 else each
            for each in labels
            if each is not None
        )
        numbers = (each // domain.labels_per_class for each in heaviest)
        return [domain.classes[number] for part in numbers for number in part.tolist()]

    def warnings(self) -> list[str]:
        """Return what someone should know before they share the model."""
        copies = "this model copies its training data, and whoever has it can get some of that back"
        return [copies] * self.copies + self.domain.codec.warnings()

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
