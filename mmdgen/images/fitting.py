"""Bringing a set of images to one size and one number of channels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from mmdgen.dataset import DataOptions
from mmdgen.errors import InputError
from mmdgen.images.codec import ImageCodec
from mmdgen.images.decoding import Size, fit_levels, fit_picture
from mmdgen.images.samples import ImageSamples
from mmdgen.model import Codec

MIN_SIZE, MAX_SIZE = 8, 512
DEFAULT_FALLBACK = 32
MAX_OWN_SIZE = 64
"""Images of one size keep it if they have no more pixels than a square of this side, or of the fallback's."""

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


@dataclass(frozen=True)
class ImageFit:
    """The size and the channels that a set of images is brought to.

    Args:
        size: Height and width. By default, the images' own.
        channels: 1 or 3. By default, the images' own.
        fallback: Without a ``size``, the longer side for images that are large, and both sides for
            those that differ in size. With neither, any size is kept.
    """

    size: Size | None = None
    channels: int | None = None
    fallback: int | None = None

    def __post_init__(self) -> None:
        for side in (*(self.size or ()), self.fallback):
            if side is not None and not MIN_SIZE <= side <= MAX_SIZE:
                raise InputError(f"an image size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {side}.")

    @classmethod
    def of(cls, options: DataOptions, model: Codec | None) -> "ImageFit":
        """Return the fit to a trained ``model`` of images, or else the one that ``options`` ask for."""
        if isinstance(model, ImageCodec):
            return cls((model.shape[1], model.shape[2]), model.shape[0])
        return cls(None if options.size is None else (options.size, options.size), None, options.fallback_size)

    def size_for(self, own: Size | None) -> Size:
        """Return the size to train at, if most images have the size ``own``. None means that they differ."""
        if self.size or self.fallback is None:
            return self.size or own or (DEFAULT_FALLBACK, DEFAULT_FALLBACK)
        if own is None:
            return self.fallback, self.fallback
        is_small = own[0] * own[1] <= max(MAX_OWN_SIZE, self.fallback) ** 2 and max(own) <= MAX_SIZE
        scale = max(1 if is_small else self.fallback / max(own), MIN_SIZE / min(own))
        return min(MAX_SIZE, round(own[0] * scale)), min(MAX_SIZE, round(own[1] * scale))

    def apply(self, samples: ImageSamples) -> ImageSamples:
        """Resize and crop images, lay them over white if they are transparent, and keep their dtype."""
        if samples.could_be_series and self.size is None:  # with a size, they are known to be images
            raise InputError(
                f"{samples.name} has shape {samples.values.shape}, which could be series or grey images. To treat "
                "each row as a point, give array.reshape(len(array), -1). For images, give array[..., None]."
            )
        values, (own_channels, *own) = samples.values, samples.shape
        size, channels = self.size_for((own[0], own[1])), self.channels or min(own_channels, 3)
        if (channels, *size) == samples.shape:
            return samples
        fitted = np.empty((len(values), *size, channels), values.dtype)
        for i, image in enumerate(values):
            fitted[i] = _fit_one(image.reshape(*own, -1), size, channels, samples.value_range)
        changes = samples.changes or count_changes({(own[0], own[1]): len(values)}, size)
        fitted = fitted[..., 0] if values.ndim == 3 and channels == 1 else fitted
        return replace(samples, values=fitted, changes=changes)


def count_changes(own_sizes: Mapping[Size, int], size: Size) -> str:
    """Say how many images are changed, as in ``12 resized and 3 cropped``, from the count of each size."""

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
