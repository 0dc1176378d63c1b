"""Reading an array as images: where its channels are, and which values are black and white."""

from dataclasses import dataclass, replace

import numpy as np

from mmdgen.errors import InputError
from mmdgen.samples import Samples

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class ImageSamples(Samples):
    """Images whose ``values`` are ``(n, h, w)`` or ``(n, h, w, c)``.

    Args:
        value_range: The values of black and of white.
        channels_first: Whether the user's array had its channels before its rows.
        could_be_series: Whether it was an array ``(n, h, w)`` so long and thin that it may as well be series.
    """

    value_range: tuple[float, float] = (0.0, 255.0)
    channels_first: bool = False
    could_be_series: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """``(channels, height, width)``."""
        return (*(self.values.shape[3:] or (1,)), *self.values.shape[1:3])


def as_images(samples: Samples) -> ImageSamples:
    """Check loaded samples, and return them as images. Raises an `InputError` if they cannot be images."""
    if isinstance(samples, ImageSamples):  # decoded files, whose form is known
        return samples.checked()
    values, found = samples.values, f"{samples.name} has shape {samples.values.shape}"
    first = values.ndim == 4 and values.shape[1] in _CHANNELS and values.shape[3] not in _CHANNELS
    values = np.moveaxis(values, 1, 3) if first else values
    if values.ndim > 4:
        raise InputError(f"{found}. Points are (n,) or (n, d); images are (n, h, w) or (n, h, w, c).")
    if values.ndim == 4 and values.shape[3] not in _CHANNELS:
        raise InputError(f"{found}, but images have 1, 3 or 4 channels, first or last.")
    short, long = sorted(values.shape[1:3])
    if short < 8:
        raise InputError(
            f"{found}, which is read as images, but those need 8 pixels a side. "
            "To treat each row as a point, save array.reshape(len(array), -1)."
        )
    thin = values.ndim == 3 and (long > 8 * short or (short < 16 and long >= 3 * short))
    images = ImageSamples(**vars(replace(samples, values=values)), channels_first=first, could_be_series=thin).checked()
    return replace(images, value_range=_value_range(values, samples.name))


def _value_range(images: np.ndarray, source: str) -> tuple[float, float]:
    """Return the values that stand for black and for white."""
    if images.dtype == np.uint8:
        return 0.0, 255.0
    low, high = float(images.min()), float(images.max())
    if images.dtype.kind != "f":  # masks, bytes in a wider type, or a scanner's own range
        return (0.0, 1.0 if high <= 1 else 255.0) if low >= 0 and high <= 255 else (low, high)
    for black, white in [(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)]:
        slack = 1e-3 * (white - black)
        too_dark = white > 1 and high < white / 16
        if black - slack <= low and high <= white + slack and not too_dark:
            return black, white
    raise InputError(
        f"{source} holds float images from {low:g} to {high:g}, so it is not clear what is black and what is white. "
        "Undo any normalisation, so that they span [0, 1], [-1, 1] or [0, 255]. "
        "If they are not images, give array.reshape(len(array), -1)."
    )
