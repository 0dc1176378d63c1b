"""Reading an array as images: where its bands are, and what its values stand for."""

from dataclasses import dataclass, field, replace

import numpy as np

from mmdgen.errors import InputError
from mmdgen.images.palettes import Palette
from mmdgen.images.ranges import value_range
from mmdgen.samples import Samples

MAX_BANDS = 512
_USUAL_BANDS = (1, 3, 4)


@dataclass(frozen=True)
class ImageSamples(Samples):
    """Images whose ``values`` are ``(n, h, w)`` or ``(n, h, w, c)``. `ImageCodec` describes the other fields.

    Args:
        could_be_series: Whether it was an array ``(n, h, w)`` so long and thin that it may as well be series.
    """

    value_range: tuple[float, float] = (0.0, 255.0)
    channels_first: bool = False
    could_be_series: bool = False
    alpha: bool = False
    background: str = ""
    stored_as: str = ""
    band_ranges: list[list[float]] = field(default_factory=list)
    palettes: list[Palette] = field(default_factory=list)
    colour_table: list[int] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """``(bands, height, width)``."""
        return (*(self.values.shape[3:] or (1,)), *self.values.shape[1:3])

    @property
    def pixels(self) -> np.ndarray:
        """The values as ``(n, h, w, c)``."""
        return self.values if self.values.ndim == 4 else self.values[..., None]


def as_images(samples: Samples) -> ImageSamples:
    """Check loaded samples, and return them as images. Raises an `InputError` if they cannot be images."""
    if isinstance(samples, ImageSamples):  # decoded files, whose form is known
        return samples.checked()
    values, found = samples.values, f"{samples.name} has shape {samples.values.shape}"
    if values.ndim > 4:
        raise InputError(f"{found}. Points are (n,) or (n, d); images are (n, h, w) or (n, h, w, c).")
    first = values.ndim == 4 and has_bands_first(*values.shape[1:])
    values = np.moveaxis(values, 1, 3) if first else values
    if values.ndim == 4 and values.shape[3] > MAX_BANDS:
        raise InputError(f"{found}, which is past the limit of {MAX_BANDS} bands.")
    short, long = sorted(values.shape[1:3])
    if short < 8:
        raise InputError(
            f"{found}, which is read as images, but those need 8 pixels a side. "
            "To treat each row as a point, save array.reshape(len(array), -1)."
        )
    thin = values.ndim == 3 and (long > 8 * short or (short < 16 and long >= 3 * short))
    images = ImageSamples(**vars(replace(samples, values=values)), channels_first=first, could_be_series=thin).checked()
    return replace(images, value_range=value_range(values))


def has_bands_first(first: int, middle: int, last: int) -> bool:
    """The bands are the axis with a usual number of them, or else the one that leaves a square, or else the shorter."""
    if first in _USUAL_BANDS or last in _USUAL_BANDS:
        return last not in _USUAL_BANDS
    return first != middle and (middle == last or first < last)
