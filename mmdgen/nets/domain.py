"""What a generator's samples are: their shape, units and classes."""

import copy
import dataclasses
import functools
import math
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.nets.fields import Field
from mmdgen.nets.marginals import Decoder, Marginal


@dataclass
class Domain:
    """The link between the data's units and a network's.

    Networks see images as floats ``(n, c, h, w)`` in [0, 1], and points as ``(n, d)`` with every
    column encoded by its `Marginal`, and standardised. That is done in float64, outside the network,
    so any units are safe.

    Args:
        shape: One sample's shape in the network: ``[d]`` or ``[c, h, w]``.
        row_shape: One sample's shape in the user's array.
        dtype: What arrays of samples are written as.
        mean: For points, each encoded column's mean.
        scale: For points, what each is divided by; 0 if it is constant.
        classes: The class names of a conditional generator.
        label_weights: How often each of the generator's labels occurs in the data; empty if it takes
            none. Each class owns `labels_per_class` consecutive labels: its clusters.
        value_range: For images, the values of black and of white in the user's array.
        channels_first: Whether that array has its channels before its rows. ``row_shape`` has them last.
        marginals: For points, one for each column. Without them, columns are only standardised.
        fields: For a table, its columns.
        condition_mean: For a model of pairs, the mean of each number in a condition. Standardised by this
            and ``condition_scale``, a condition replaces the generator's first latents.
        least_records: How many different records stand behind all that it holds of rows (see `mmdgen.privacy`).
            It is 0 for images, and where the rule was not in force.
    """

    shape: list[int]
    row_shape: list[int]
    dtype: str
    mean: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    label_weights: list[float] = field(default_factory=list)
    value_range: list[float] = field(default_factory=lambda: [0.0, 1.0])
    channels_first: bool = False
    marginals: list[Marginal] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    condition_mean: list[float] = field(default_factory=list)
    condition_scale: list[float] = field(default_factory=list)
    least_records: int = 0

    @classmethod
    def from_header(cls, stored: dict[str, Any]) -> "Domain":
        """The inverse of `as_header`."""
        marginals = [Marginal(**marginal) for marginal in stored.get("marginals", [])]
        parts: dict[str, Any] = {"marginals": marginals, "fields": [Field(**each) for each in stored.get("fields", [])]}
        return cls(**stored | parts)

    def as_header(self) -> dict[str, Any]:
        """As plain data. `dataclasses.asdict` would copy every number one by one."""
        own = {each.name: copy.copy(getattr(self, each.name)) for each in dataclasses.fields(self)}
        return own | {name: [dict(vars(part)) for part in own[name]] for name in ("marginals", "fields")}

    def prepare(self) -> None:
        """Build the tables that sampling needs, which an export could not do as it traces."""
        _ = self._units, self._decoder, self._thresholds

    @property
    def column_names(self) -> list[str]:
        """Of the columns that the network makes."""
        named = [str(column.name) for column in self.fields if not column.is_label]
        return named or [f"column {j}" for j in range(math.prod(self.row_shape))]

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 3

    @property
    def labels_per_class(self) -> int:
        return max(1, len(self.label_weights) // max(1, len(self.classes)))

    def encode(self, points: np.ndarray) -> np.ndarray:
        """Points in the data's units, to the network's columns before they are standardised."""
        points = points.reshape(len(points), -1)
        if all(marginal.is_plain for marginal in self.marginals):
            return points
        return np.concatenate([marginal.encode(column) for marginal, column in zip(self.marginals, points.T)], axis=1)

    def standardise(self, points: np.ndarray) -> np.ndarray:
        """Points in the data's units, to float32 in the network's."""
        mean, scale = self._units.numpy()
        return ((self.encode(points) - mean) / np.where(scale, scale, 1)).astype(np.float32)

    def unstandardise(self, output: Tensor) -> Tensor:
        """A network's points, to float64 on the CPU, in the units of `encode`."""
        return output.cpu().double() * self._units[1] + self._units[0]

    def to_data_units(self, output: Tensor) -> Tensor:
        """A network's output, to samples. Points that are not float32 come back on the CPU."""
        if self.is_images:
            return output.float().clamp(0, 1)
        points = self.unstandardise(output)
        points = self._decoder(points) if self._decoder else points
        if self.dtype == "float32":
            return points.float().to(output.device)
        return points if self.dtype in ("float64", "uint64") else points.round().long()

    def pick_labels(self, picks: Tensor, label: int | str | Tensor | None) -> Tensor | None:
        """The generator's label for each sample: a cluster of its class, chosen by a standard normal number."""
        if not self.label_weights and label is None:
            return None
        if isinstance(label, Tensor) and self.classes:
            thresholds = self._thresholds.to(picks.device)[self._class_places(label.to(picks.device))]
        else:
            thresholds = self._thresholds.to(picks.device)[-1 if label is None else self.class_number(label)]  # type: ignore[arg-type]
        return (picks.float()[:, None] >= thresholds).sum(1)

    def as_conditions(self, condition: Any, count: int) -> Tensor | None:
        """One condition, or one for each sample, as float64 of shape ``(count, numbers)``."""
        width = len(self.condition_mean)
        if (condition is None) != (width == 0):
            raise InputError(
                f"this model needs a condition of {width} number(s)." if width else "this model takes no condition."
            )
        if condition is None:
            return None
        given = torch.as_tensor(condition, dtype=torch.float64, device="cpu")
        one_each = [(count, width), (count,)] if width == 1 else [(count, width)]
        if not (given.numel() == width or given.shape in one_each) or not given.isfinite().all():
            raise InputError(
                f"a condition is {width} finite number(s), once or for each of {count} samples, "
                f"not {tuple(given.shape)}."
            )
        return given.reshape(-1, width).expand(count, -1)

    def standardise_conditions(self, conditions: Tensor) -> Tensor:
        mean, scale = (
            conditions.new_tensor(part, dtype=torch.float64) for part in (self.condition_mean, self.condition_scale)
        )
        return ((conditions - mean) / torch.where(scale > 0, scale, 1)).float()

    def with_conditions(self, latents: Tensor, conditions: Tensor | None) -> Tensor:
        """A generator's input, with ``conditions`` in the data's units in place of its first latents."""
        if conditions is None or not self.condition_mean:
            self.as_conditions(conditions, 1)  # which refuses one that is missing or unwanted
            return latents
        width = len(self.condition_mean)
        standard = self.standardise_conditions(conditions.reshape(-1, width)).to(latents)
        return torch.cat([standard.expand(latents.shape[0], -1), latents[:, width:]], dim=1)

    @functools.cached_property
    def _units(self) -> Tensor:
        return torch.tensor([self.mean, self.scale], dtype=torch.float64, device="cpu")

    @functools.cached_property
    def _decoder(self) -> Decoder | None:
        return Decoder(self.marginals) if self.marginals else None

    @functools.cached_property
    def _thresholds(self) -> Tensor:
        """For each class, and last for any, the normal quantiles at which one label gives way to the next."""
        weights = np.array(self.label_weights or [1.0])
        owners = np.arange(len(weights)) // self.labels_per_class
        below = np.stack([*(weights * (owners == number) for number in range(len(self.classes))), weights]).cumsum(1)
        return torch.special.ndtri(torch.from_numpy(below[:, :-1] / below[:, -1:].clip(1e-300))).float()

    def _class_places(self, numbers: Tensor) -> Tensor:
        """`class_number` for a tensor, with the place after the last class for -1."""
        named = all(name.isdecimal() for name in self.classes)
        known = numbers.new_tensor([*(map(int, self.classes) if named else range(len(self.classes))), -1])
        matches = numbers.reshape(-1, 1) == known
        if not torch.compiler.is_compiling() and not (found := matches.any(1)).all():
            self.class_number(int(numbers.reshape(-1)[~found][0]))  # which names the classes
        return matches.int().argmax(1)

    def to_array(self, samples: Tensor) -> np.ndarray:
        """Samples, as rows of the kind of array that the generator was trained on."""
        if not self.is_images:
            return samples.cpu().numpy().astype(self.dtype).reshape(-1, *self.row_shape)
        black, white = self.value_range
        values = black + (white - black) * samples.cpu().numpy()
        values = (values if self.dtype.startswith("float") else values.round()).astype(self.dtype)
        return values if self.channels_first else np.moveaxis(values, 1, 3).reshape(-1, *self.row_shape)

    def class_number(self, label: int | str) -> int:
        """The number of a class that is given by name, or by its place in `classes` if the names are not numbers."""
        if not self.classes:
            raise InputError("this generator has no classes. Train one with --conditional true.")
        text = label if isinstance(label, str) else str(operator.index(label))
        for spelling in (str, str.casefold, _without_leading_zeros):
            if spelling(text) in (names := [spelling(name) for name in self.classes]):
                return names.index(spelling(text))
        if text.isdecimal() and int(text) < len(self.classes) and not all(name.isdecimal() for name in self.classes):
            return int(text)
        listed = ", ".join(name if name.isdecimal() else f"{i} {name}" for i, name in enumerate(self.classes[:50]))
        raise InputError(f"there is no class {label!r}. The classes are: {listed}.")


def _without_leading_zeros(name: str) -> str:
    return str(int(name)) if name.isdecimal() else name
