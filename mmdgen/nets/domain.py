"""What a generator's samples are: their shape, units and classes."""

import operator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError


@dataclass
class Domain:
    """The link between the data's units and a network's.

    Networks see images as floats ``(n, c, h, w)`` in [0, 1], and points as ``(n, d)`` with every
    column standardised. That is done in float64, outside the network, so any units are safe.

    Args:
        shape: One sample's shape in the network: ``[d]`` or ``[c, h, w]``.
        row_shape: One sample's shape in the user's array.
        dtype: What arrays of samples are written as.
        mean: For points, each column's mean.
        scale: For points, each column's standard deviation; 0 if it is constant.
        classes: The class names of a conditional generator.
        label_weights: How often each of the generator's labels occurs in the data; empty if it takes
            none. Each class owns `labels_per_class` consecutive labels: its clusters.
        value_range: For images, the values of black and of white in the user's array.
        channels_first: Whether that array has its channels before its rows. ``row_shape`` has them last.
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

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 3

    @property
    def labels_per_class(self) -> int:
        return max(1, len(self.label_weights) // max(1, len(self.classes)))

    def standardise(self, points: np.ndarray) -> np.ndarray:
        """Points in the data's units, to float32 in the network's."""
        scale = np.array(self.scale)
        return ((points.reshape(len(points), -1) - np.array(self.mean)) / np.where(scale, scale, 1)).astype(np.float32)

    def to_data_units(self, output: Tensor) -> Tensor:
        """A network's output, to samples. Points that need float64 come back on the CPU."""
        if self.is_images:
            return output.float().clamp(0, 1)
        points = torch.from_numpy(output.float().cpu().numpy() * np.array(self.scale) + np.array(self.mean))
        return points if self.dtype == "float64" else points.float().to(output.device)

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
        text = str(operator.index(label)) if not isinstance(label, str) else label
        for spelling in (str, str.casefold, _without_leading_zeros):
            if spelling(text) in (names := [spelling(name) for name in self.classes]):
                return names.index(spelling(text))
        if text.isdecimal() and int(text) < len(self.classes) and not all(name.isdecimal() for name in self.classes):
            return int(text)
        listed = ", ".join(name if name.isdecimal() else f"{i} {name}" for i, name in enumerate(self.classes[:50]))
        raise InputError(f"there is no class {label!r}. The classes are: {listed}.")


def _without_leading_zeros(name: str) -> str:
    return str(int(name)) if name.isdecimal() else name
