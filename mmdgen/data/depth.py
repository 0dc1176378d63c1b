"""Pictures with more than 8 bits a channel. Scanners and cameras rarely use the whole range of such a file."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

_DIMMEST = 0.25  # a set whose peak is below this share of white uses 14 bits or fewer


class Levels(NamedTuple):
    """The least and the greatest value in a picture, where its format's white is 1."""

    low: float
    high: float
    is_float: bool


def shown_range(pictures: Sequence[Levels], alone: bool) -> tuple[float, float]:
    """The levels that become black and white, for all deep pictures of a set together.

    That is the set's own range. The format's stands only if the values suit it, and they are floats
    or must go with 8-bit pictures because they are not ``alone``.
    """
    low, high = min(picture.low for picture in pictures), max(picture.high for picture in pictures)
    suits_the_format = low >= 0 and _DIMMEST <= high <= 1
    if high == low or (suits_the_format and (not alone or all(picture.is_float for picture in pictures))):
        return 0.0, 1.0
    return float(low), float(high)


def grey_levels(image: Image.Image) -> np.ndarray:
    """A deep grey picture as floats ``(h, w, 1)``."""
    tags = getattr(image, "tag_v2", {})
    signed = tags.get(ExifTags.Base.SampleFormat) in (2, (2,)) and tags.get(ExifTags.Base.BitsPerSample) in (16, (16,))
    levels = np.asarray(image).astype(np.float32) / (1 if image.mode == "F" else 32767 if signed else 65535)
    if not np.isfinite(levels).all():
        raise ValueError("it holds NaN or infinity")
    zero_is_white = tags.get(ExifTags.Base.PhotometricInterpretation) == 0  # Pillow acts on this only up to 8 bits
    return (1 - levels if zero_is_white else levels)[..., None]


def has_wide_channels(image: Image.Image) -> bool:
    """Whether an unloaded picture has 16-bit channels of which Pillow would keep only the high bytes."""
    return image.mode in ("RGB", "RGBA") and any(
        _raw_mode(tile.args) in _OTHER_BYTE for tile in getattr(image, "tile", [])
    )


def for_low_bytes(image: Image.Image) -> Image.Image:
    """Such a picture, set up to load its low bytes: to Pillow, those are the high ones of the other byte order."""

    def swapped(arguments: tuple | str) -> tuple | str:
        mode = _OTHER_BYTE[_raw_mode(arguments)]
        return mode if isinstance(arguments, str) else (mode, *arguments[1:])

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]  # type: ignore[attr-defined]
    return image


def join_bytes(high: Image.Image, low: Image.Image) -> np.ndarray:
    """Floats ``(h, w, 3)`` from the two halves, with any transparency over the brightest level."""
    levels = (256 * np.asarray(high, np.float32) + np.asarray(low)) / 65535
    colours, alpha = levels[..., :3], levels[..., 3:]
    return colours * alpha + (1 - alpha) * colours.max() if alpha.size else colours


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


_OPPOSITE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_OTHER_BYTE = {f"{mode};16{a}": f"{mode};16{b}" for mode in ("RGB", "RGBA") for a, b in _OPPOSITE.items()}
