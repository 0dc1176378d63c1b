"""The size and the channels that images are brought to."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from mmdgen.data.decoding import fit_picture
from mmdgen.errors import InputError

MAX_SIZE = 512
DEFAULT_FALLBACK = 32
MAX_OWN_SIZE = 64
"""Images of one size keep it if no side is longer than this, or than the fallback."""


@dataclass(frozen=True)
class ImageFit:
    """What is asked of a set of images.

    Args:
        size: Height and width. By default, the images' own.
        channels: 1 or 3. By default, the images' own.
        fallback: Without a ``size``, the side for images that are large or differ in size. With
            neither, any size is kept.
    """

    size: tuple[int, int] | None = None
    channels: int | None = None
    fallback: int | None = None

    def __post_init__(self) -> None:
        for side in (*(self.size or ()), self.fallback):
            if side is not None and not 8 <= side <= MAX_SIZE:
                raise InputError(f"an image size must be from 8 to {MAX_SIZE} pixels, not {side}.")

    @classmethod
    def square(cls, size: int | None, fallback: int | None) -> "ImageFit":
        return cls(None if size is None else (size, size), None, fallback)

    def size_for(self, own: tuple[int, int] | None) -> tuple[int, int]:
        """The height and width for images that are all ``own``, or that differ if that is None."""
        if self.size:
            return self.size
        if own and (self.fallback is None or 8 <= min(own) <= max(own) <= max(MAX_OWN_SIZE, self.fallback)):
            return own
        assert self.fallback is not None
        return self.fallback, self.fallback

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Images ``(n, h, w)`` or ``(n, h, w, c)`` as asked, and opaque. Unchanged if they already are."""
        size, own_channels = self.size_for(values.shape[1:3]), values.shape[3] if values.ndim == 4 else 1
        channels = self.channels or min(own_channels, 3)
        if (size, channels) == (values.shape[1:3], own_channels):
            return values
        out = np.empty((len(values), *size, channels), np.uint8)
        for i, image in enumerate(values):
            pixels = image if image.dtype == np.uint8 else (image * 255).round().astype(np.uint8)
            fitted = fit_picture(
                Image.fromarray(pixels.reshape(image.shape[:2]) if own_channels == 1 else pixels), size
            )
            out[i] = fitted if channels == 3 else np.asarray(Image.fromarray(fitted).convert("L"))[..., None]
        return out
