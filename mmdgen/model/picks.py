"""`Picks`: particular samples of a model, which can be drawn again, varied, and blended into a loop."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mmdgen.errors import InputError, require_positive
from mmdgen.model.generator import Inputs, WeightedGenerator, code_dim_of

if TYPE_CHECKING:
    from mmdgen.model.model import Model

WALK_FRAMES = 72

MAX_FRAMES = 2000
_MAX_NUMBERS = 2**28  # in the latents of some variations
_BATCH = 256
_FEWEST_PROBES = 8  # between two stops of a walk
_KEEPS_ITS_CLUSTER = 0.5  # up to this strength. Beyond it, a variation may take another, and at 1 it always does


@dataclass(frozen=True)
class Picks:
    """Some samples of a model, held as its inputs. `Model.pick` returns them. Index them to keep only some.

    Attributes:
        latents: ``(n, latent_dim)``.
        label: A tensor with the class number of each, or None if any class will do.
        condition: The numbers of each one's condition, if the model takes any.
        numbers: What each is called in a numbered grid.
        blend: If set, weights ``(n, labels)`` over the generator's labels, in place of the one that a latent picks.
            Each row may end with `Generator.offset_dim` more numbers.
        truncation: That of the latents, which their variations get too.
        guidance: As in `Model.sample`.
        is_walk: Whether they are the frames of a loop.

    Example:
        >>> import mmdgen
        >>> picks = mmdgen.load("fashion-mnist").pick([31, 4], seed=9)
        >>> len(picks[0].vary(0.3, n=12)), picks.walk(30).samples().shape
        (12, torch.Size([30, 1, 28, 28]))
    """

    model: "Model"
    latents: Tensor
    label: Tensor | None
    condition: Tensor | None
    numbers: list[int]
    blend: Tensor | None = None
    truncation: float = 1.0
    guidance: float = 0.0
    is_walk: bool = False

    def __len__(self) -> int:
        return len(self.latents)

    def __getitem__(self, index: int | slice | Sequence[int]) -> "Picks":
        rows = np.atleast_1d(np.arange(len(self))[index])
        label, condition, blend = (None if x is None else x[rows] for x in (self.label, self.condition, self.blend))
        numbers = [self.numbers[row] for row in rows]
        return Picks(self.model, self.latents[rows], label, condition, numbers, blend, self.truncation, self.guidance)

    def __repr__(self) -> str:
        return f"<{len(self)} picked {self.model.domain.codec.describe()}>"

    def samples(self) -> Tensor:
        """Return the samples, as `Model.sample` does."""
        return torch.cat(list(self.stream()))

    def stream(self) -> Iterator[Tensor]:
        """Yield the samples a batch at a time."""
        return (self.model.decode(*inputs) for inputs in self.inputs())

    def inputs(self) -> Iterator[Inputs]:
        """Yield the arguments of `Model.decode` that give the samples, a batch at a time."""
        for part in (self[start : start + _BATCH] for start in range(0, len(self), _BATCH)):
            label = part.label if part.blend is None else part.blend
            yield self.model.guided(Inputs(part.latents, label, part.condition), self.guidance)

    def vary(self, strength: float, n: int = 12, seed: int = 0) -> "Picks":
        """Return ``n`` variations of each sample in turn. They are as likely as the model's other samples.

        Args:
            strength: The weight of fresh latents, from 0 for the same sample to 1 for an unrelated one. Up to 0.5, a
                variation keeps its cluster, and so its class.
            seed: Variation ``i`` depends on this and on ``i`` alone.
        """
        require_positive(n=n)
        if not 0 <= strength <= 1:
            raise InputError(f"the strength of a variation must be from 0 to 1, but is {strength}.")
        if n * self.latents.numel() > _MAX_NUMBERS:
            raise InputError(f"at most {_MAX_NUMBERS // self.latents.numel():,} variations can be made at once.")
        rng, width = (
            np.random.default_rng([seed % 2**64, 1]),
            self.latents.shape[1],
        )  # no block of `sample` has this key
        drawn = torch.from_numpy(rng.standard_normal((n, width + 1), np.float32)).repeat(len(self), 1)
        fresh, each = drawn[:, :-1], self[np.arange(len(self)).repeat(n).tolist()]
        fresh[:, : code_dim_of(self.model.generator)] *= self.truncation
        latents, blend = math.sqrt(1 - strength**2) * each.latents + strength * fresh, each.blend
        if self.model.domain.label_weights:
            moves = torch.special.ndtr(drawn[:, -1]) < (strength - _KEEPS_ITS_CLUSTER) / (1 - _KEEPS_ITS_CLUSTER)
            latents[:, -1] = torch.where(moves, fresh[:, -1], each.latents[:, -1])
            if blend is not None:
                own = replace(each, latents=latents, blend=None).weights()
                weights, offsets = blend.tensor_split([own.shape[1]], dim=1)
                blend = torch.cat([torch.where(moves[:, None], own, weights), (1 - strength) * offsets], dim=1)
        return replace(each, latents=latents, blend=blend, numbers=list(range(len(latents))))

    def walk(self, frames: int = WALK_FRAMES) -> "Picks":
        """Return the frames of a loop that passes through each sample in turn, and starts at the first.

        Latents move along great circles, and clusters and classes are blended. The path is sampled once to measure
        it, and the frames are then spaced so that each differs about equally from the one before.
        """
        if isinstance(self.model.generator, WeightedGenerator):
            raise InputError(f"there is nothing between two {self.model.domain.codec.describe()} to walk through.")
        if len(self) < 2:
            raise InputError("a walk needs at least 2 samples to pass through. Pick more, or vary this one.")
        if not len(self) <= frames <= MAX_FRAMES:
            raise InputError(
                f"a walk through {len(self)} samples takes {len(self)} to {MAX_FRAMES:,} frames, not {frames}."
            )
        probes = np.linspace(0, len(self), len(self) * max(_FEWEST_PROBES, math.ceil(frames / len(self))) + 1)
        seen = (x for batch in self._along(probes).stream() for x in self.model.domain.codec.encode_batch(batch))
        gone = np.cumsum([0, *(float((a - b).nan_to_num().norm()) + 1e-9 for a, b in pairwise(seen))])
        stops = gone[:: (len(probes) - 1) // len(self)]
        firsts = np.round(stops / gone[-1] * (frames - len(self))) + np.arange(len(stops))  # a frame at each stop
        places = np.interp(np.interp(np.arange(frames), firsts, stops), gone, probes)
        return replace(self._along(places), is_walk=True)

    def _along(self, places: np.ndarray) -> "Picks":
        """Return the inputs at some places on the loop, where place ``i`` is sample ``i``."""
        last, following = (self[((places.astype(int) + i) % len(self)).tolist()] for i in (0, 1))
        part, own = torch.from_numpy(places % 1).float()[:, None], self.latents.shape[1]
        own -= bool(self.model.domain.label_weights)
        latents = torch.cat([_arc(last.latents[:, :own], following.latents[:, :own], part), last.latents[:, own:]], 1)
        blend = last.weights().lerp(following.weights(), part) if self.model.domain.label_weights else None
        condition = last.condition
        if condition is not None and following.condition is not None:
            is_number = torch.tensor([not column.levels for column in self.model.domain.conditions.columns])
            nearer = torch.where(part < 0.5, condition, following.condition)
            condition = torch.where(is_number, condition.lerp(following.condition, part.to(condition)), nearer)
        return replace(last, latents=latents, blend=blend, condition=condition, numbers=list(range(len(places))))

    def weights(self) -> Tensor:
        """Return the weights ``(n, labels)`` of each sample over the labels of a generator that has any."""
        if self.blend is not None:
            return self.blend
        labels = self.model.domain.pick_labels(self.latents[:, -1], self.label)
        assert labels is not None
        return functional.one_hot(labels, len(self.model.domain.label_weights)).float()


def _arc(start: Tensor, end: Tensor, part: Tensor) -> Tensor:
    """Interpolate along a great circle, since a straight line would pass through latents that are untypically small."""
    cosine = functional.cosine_similarity(start, end)[:, None].clamp(-0.9, 1 - 1e-6)  # opposites have no one circle
    angle = cosine.acos()
    return (((1 - part) * angle).sin() * start + (part * angle).sin() * end) / angle.sin()
