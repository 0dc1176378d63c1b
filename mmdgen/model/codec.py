"""The base class of codecs, which convert between the data's own units and a network's."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.samples import Samples


@dataclasses.dataclass(frozen=True)
class Codec(abc.ABC):
    """Converts one kind of data to the tensors that a generator makes, and back.

    A subclass is a frozen dataclass that writes `fit`, `encode` and `decode`. Its fields must be JSON values, since
    they are stored in the model's file. Anyone with the file can read them, so they must not give samples away.

    Args:
        shape: The shape of one sample as the generator makes it.
    """

    shape: list[int]

    @classmethod
    @abc.abstractmethod
    def fit(cls, samples: Samples) -> Self:
        """Return the codec for a data set. ``samples.classes`` is empty unless the generator takes a class."""

    @abc.abstractmethod
    def encode(self, values: np.ndarray) -> Tensor:
        """Convert rows of `Samples.values` to float32 ``(n, *shape)``. Values of order 1 train best."""

    @abc.abstractmethod
    def decode(self, output: Tensor) -> Tensor:
        """Convert a generator's output to what `Model.sample` returns. Use torch alone, so that it can be exported."""

    @property
    def sample_shape(self) -> list[int]:
        """The shape of one decoded sample."""
        return list(self.decode(torch.zeros(1, *self.shape)).shape[1:])

    def encode_batch(self, values: Tensor) -> Tensor:
        """Encode a tensor of decoded samples, or a batch from the user's own loader, and keep it on its device."""
        return self.encode(values.cpu().numpy()).to(values.device)

    def clip(self, output: Tensor) -> Tensor:
        """Limit a generator's output as `decode` will, so that training cannot rely on values that nobody sees."""
        return output

    def limits(self) -> Tensor | None:
        """Return the least and the greatest output ``(2, *shape)`` that `decode` leaves where it is, if it clips."""
        return None

    def to_array(self, samples: Tensor) -> np.ndarray:
        """Convert decoded samples to an array of the form that the training data had."""
        return samples.cpu().numpy()

    def describe(self) -> str:
        """Name the samples in the plural, as in ``grey images of 28x28``."""
        return f"samples of shape {self.sample_shape}" if self.sample_shape else "numbers"

    def units(self) -> str:
        """Say what the numbers of a decoded sample mean, for someone who has only an exported model."""
        return "in the data's units"

    def facts(self) -> dict[str, list]:
        """Return lists that the model card should show, by their titles."""
        return {}

    def warnings(self) -> list[str]:
        """Return what someone should know about this codec before they share a model that holds it."""
        return []

    def suits(self, samples: Samples) -> bool:
        """Return whether a run that resumes can keep this codec for ``samples``, rather than fit a new one."""
        return True

    def succeeding(self, earlier: "Codec", generator: nn.Module) -> Self:
        """Return the codec to store for a ``generator`` that was first trained under an ``earlier`` codec."""
        return self

    def matched_to(self, draw: Callable[[int], Tensor], rough: bool) -> Self:
        """Return the codec adjusted to a trained generator, which happens whenever a model is shown or saved.

        Args:
            draw: Given a count, returns that many of the generator's outputs, the same at every call.
            rough: Whether speed matters more than accuracy, as it does for a progress report.
        """
        return self

    def prepare(self) -> None:  # noqa: B027
        """Build any cached tensors that `decode` needs. `torch.export` could not build them while it traces."""

    def as_header(self) -> dict[str, Any]:
        """Return the fields as JSON values, for the model's file."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def from_header(cls, stored: dict[str, Any]) -> Self:
        """Invert `as_header`."""
        return cls(**stored)

    def check(self, classes: list[str]) -> None:
        """Raise a `ValueError` unless the fields, which may be a stranger's, suit a model with these ``classes``."""
        require_counts(shape=self.shape)


def require(holds: object, problem: str) -> None:
    """Raise a `ValueError` that states the ``problem`` with a model's header, unless a condition ``holds``."""
    if not holds:
        raise ValueError(problem)


def require_counts(**lists: Any) -> None:
    """Raise a `ValueError` that names the first argument which is not a list of positive integers."""
    for name, sides in lists.items():
        require(isinstance(sides, list) and all(type(n) is int and n > 0 for n in sides), f"{name} is not of counts")


def require_finite(**lists: Any) -> None:
    """Raise a `ValueError` that names the first argument which is not a list of finite numbers."""
    for name, numbers in lists.items():
        require(isinstance(numbers, list) and all(map(math.isfinite, numbers)), f"{name} is not of finite numbers")


def require_array_form(row_shape: Any, dtype: Any, size: int) -> None:
    """Raise a `ValueError` unless these describe rows of ``size`` numbers."""
    require_counts(row_shape=row_shape)
    require(isinstance(dtype, str) and np.dtype(dtype).kind in "fiub", "dtype is not one of numbers")
    require(math.prod(row_shape) == size, CONTRADICTION)


CONTRADICTION = "its description of the data contradicts itself"
