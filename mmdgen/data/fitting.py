"""The size and the channels that images are brought to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from mmdgen.data.decoding import Size, fit_levels, fit_picture
from mmdgen.data.samples import Samples
from mmdgen.errors import InputError

MIN_SIZE, MAX_SIZE = 8, 512
DEFAULT_FALLBACK = 32
MAX_OWN_SIZE = 64
"""Images of one size keep it if they have no more pixels than a square of this side, or of the fallback's."""

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


@dataclass(frozen=True)
class ImageFit:
    """What is asked of a set of images.

    Args:
        size: Height and width. By default, the images' own.
        channels: 1 or 3. By default, the images' own.
        fallback: Without a ``size``, the longer side for images that are large, and both sides for
            those that differ in size. With neither, any size is kept.
        has_own_fallback: Whether the user chose that, so that no preset replaces it.
    """

    size: Size | None = None
    channels: int | None = None
    fallback: int | None = None
    has_own_fallback: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        for side in (*(self.size or ()), self.fallback):
            if side is not None and not MIN_SIZE <= side <= MAX_SIZE:
                raise InputError(f"an image size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {side}.")

    @classmethod
    def square(cls, size: int | None, fallback: int | None) -> "ImageFit":
        return cls(
            None if size is None else (size, size),
            None,
            DEFAULT_FALLBACK if fallback is None else fallback,
            fallback is not None,
        )

    def size_for(self, own: Size | None) -> Size:
        """The size for images of which most are ``own``, or that differ if that is None."""
        if self.size or self.fallback is None:
            return self.size or own or (DEFAULT_FALLBACK, DEFAULT_FALLBACK)
        if own is None:
            return self.fallback, self.fallback
        is_small = own[0] * own[1] <= max(MAX_OWN_SIZE, self.fallback) ** 2 and max(own) <= MAX_SIZE
        scale = max(1 if is_small else self.fallback / max(own), MIN_SIZE / min(own))
        return min(MAX_SIZE, round(own[0] * scale)), min(MAX_SIZE, round(own[1] * scale))

    def apply(self, samples: Samples) -> Samples:
        """Checked images as asked, opaque, and of their own dtype. Unchanged if they already are."""
        values, (own_channels, *own) = samples.values, samples.shape
        size, channels = self.size_for((own[0], own[1])), self.channels or min(own_channels, 3)
        if (channels, *size) == samples.shape:
            return samples
        fitted = np.empty((len(values), *size, channels), values.dtype)
        for i, image in enumerate(values):
            fitted[i] = _fit_one(image.reshape(*own, -1), size, channels, samples.value_range)
        changes = samples.changes or count_changes({(own[0], own[1]): len(values)}, size)
        fitted = fitted[..., 0] if values.ndim == 3 and channels == 1 else fitted
        return replace(samples, values=fitted, changes=changes, corrected=samples.corrected or values.dtype != np.uint8)


def count_changes(own_sizes: Mapping[Size, int], size: Size) -> str:
    """Such as ``12 resized and 3 cropped``, given how many images there are of each size."""

    def scale(own: Size) -> float:
        return max(size[0] / own[0], size[1] / own[1])

    resized = sum(count for own, count in own_sizes.items() if scale(own) != 1)
    cropped = sum(count for own, count in own_sizes.items() if max(np.multiply(own, scale(own)) - size) > 0.5)
    return " and ".join(f"{count:,} {verb}" for count, verb in [(resized, "resized"), (cropped, "cropped")] if count)


def _fit_one(image: np.ndarray, size: Size, channels: int, value_range: tuple[float, float]) -> np.ndarray:
    if image.dtype == np.uint8:
        pixels = fit_picture(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image), size)
        return pixels if channels == 3 else np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    black, white = value_range
    levels = (image.astype(np.float32) - black) / (white - black)
    if image.shape[2] == 4:
        levels = levels[..., :3] * levels[..., 3:] + 1 - levels[..., 3:]
    levels = fit_levels(levels @ _LUMA if channels < levels.shape[2] else levels, size).clip(0, 1)
    values = black + levels * (white - black)
    return values if image.dtype.kind == "f" else values.round()
