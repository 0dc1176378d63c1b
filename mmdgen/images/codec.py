"""`ImageCodec`: pixels of any type to floats in [0, 1] with channels first, and back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mmdgen.images.samples import ImageSamples
from mmdgen.model.codec import CONTRADICTION, Codec, require, require_array_form, require_finite
from mmdgen.samples import Samples


@dataclass(frozen=True)
class ImageCodec(Codec):
    """Remembers the form of the user's array, so that arrays of samples come back in it.

    Args:
        shape: ``[channels, height, width]``.
        row_shape: The shape of one image in the user's array, with any channels last.
        dtype: The type that arrays of samples are written in.
        value_range: The values of black and of white in the user's array.
        channels_first: Whether that array has its channels before its rows.
    """

    row_shape: list[int]
    dtype: str
    value_range: list[float] = field(default_factory=lambda: [0.0, 255.0])
    channels_first: bool = False

    @classmethod
    def fit(cls, samples: Samples) -> Self:
        assert isinstance(samples, ImageSamples)
        values = samples.values
        dtype = "float32" if values.dtype.kind == "f" else values.dtype.name
        return cls(
            list(samples.shape), list(values.shape[1:]), dtype, list(samples.value_range), samples.channels_first
        )

    def encode(self, values: np.ndarray) -> Tensor:
        black, white = self.value_range
        images = torch.from_numpy(np.array(values, np.float32, order="C")).reshape(*values.shape[:3], -1)
        return images.sub_(black).div_(white - black).permute(0, 3, 1, 2)

    def encode_batch(self, values: Tensor) -> Tensor:
        return values.reshape(-1, *self.shape).float() / (255 if values.dtype == torch.uint8 else 1)

    def decode(self, output: Tensor) -> Tensor:
        return self.clip(output.float())

    def clip(self, output: Tensor) -> Tensor:
        return output.clamp(0, 1)

    def to_array(self, samples: Tensor) -> np.ndarray:
        black, white = self.value_range
        values = black + (white - black) * samples.cpu().numpy()
        values = (values if self.dtype.startswith("float") else values.round()).astype(self.dtype)
        return values if self.channels_first else np.moveaxis(values, 1, 3).reshape(-1, *self.row_shape)

    def describe(self) -> str:
        return f"{'grey' if self.shape[0] == 1 else 'colour'} images of {self.shape[2]}x{self.shape[1]}"

    def suits(self, samples: Samples) -> bool:
        return self == self.fit(samples)

    def enlarged(self, factor: int) -> Self:
        """Return the codec of images that are ``factor`` times as high and as wide."""
        sides = [side * factor for side in self.shape[1:]]
        return replace(self, shape=[self.shape[0], *sides], row_shape=[*sides, *self.row_shape[2:]])

    def check(self, classes: list[str]) -> None:
        super().check(classes)
        require_array_form(self.row_shape, self.dtype, math.prod(self.shape))
        require_finite(value_range=self.value_range)
        require(len(self.shape) == 3 and len(self.value_range) == 2, CONTRADICTION)


def stream(samples: Samples, rows: np.ndarray, size: int = 128) -> Iterator[Tensor]:
    """Yield some rows of a set of images in network units, ``size`` at a time, before the set has a `Dataset`."""
    codec, values = ImageCodec.fit(samples), np.asarray(samples.values)
    return (codec.encode(values[rows[start : start + size]]) for start in range(0, len(rows), size))
