"""Bringing deeper pictures down to 8 bits, in a set of mixed files. Scanners rarely use the whole range of a file."""

from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

_DIMMEST = 0.25  # a set whose peak is below this share of white uses 14 bits or fewer
_PNG_DEPTH_OFFSET = 24  # of the byte that holds a PNG's bits a channel


class Levels(NamedTuple):
    """The least and the greatest value in a picture, where its format's white is 1."""

    low: float
    high: float
    is_float: bool


def shown_range(pictures: Sequence[Levels], alone: bool) -> tuple[float, float]:
    """Return the levels that become black and white, for all deep pictures of a set together.

    They are the set's least and greatest value. But floats, and pictures that are not ``alone`` because the set has
    8-bit ones too, keep their format's black and white, if they lie between those and reach a quarter of white.
    """
    low, high = min(picture.low for picture in pictures), max(picture.high for picture in pictures)
    suits_the_format = low >= 0 and _DIMMEST <= high <= 1
    if high == low or (suits_the_format and (not alone or all(picture.is_float for picture in pictures))):
        return 0.0, 1.0
    return float(low), float(high)


def grey_levels(image: Image.Image) -> np.ndarray:
    """Return a deep grey picture as floats ``(h, w, 1)``."""
    tags = getattr(image, "tag_v2", {})
    signed = tags.get(ExifTags.Base.SampleFormat) in (2, (2,)) and tags.get(ExifTags.Base.BitsPerSample) in (16, (16,))
    levels = np.asarray(image).astype(np.float32) / (1 if image.mode == "F" else 32767 if signed else 65535)
    if not np.isfinite(levels).all():
        raise ValueError("it holds NaN or infinity")
    zero_is_white = tags.get(ExifTags.Base.PhotometricInterpretation) == 0  # Pillow acts on this only up to 8 bits
    return (1 - levels if zero_is_white else levels)[..., None]


def colour_levels(image: Image.Image, file: IO[bytes], background: Sequence[int] | None) -> np.ndarray | None:
    """Return a 16-bit colour picture as floats ``(h, w, 3)``, or None for any other. Pillow would keep only 8 bits.

    The white of the ``background`` is the brightest level. The picture is not turned by its metadata.
    """
    tags = getattr(image, "tag_v2", {})
    file.seek(_PNG_DEPTH_OFFSET)
    bits = file.read(1) if image.format == "PNG" else np.ravel(tags.get(ExifTags.Base.BitsPerSample, 8))
    if image.mode not in ("RGB", "RGBA") or bits[0] != 16:
        return None
    import imagecodecs

    file.seek(0)
    levels = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(file.read()) / 65535
    levels = np.moveaxis(levels, 0, 2) if tags.get(ExifTags.Base.PlanarConfiguration) == 2 else levels
    colours = levels[..., :1].repeat(3, 2) if levels.shape[2] == 2 else levels[..., :3]
    alpha = levels[..., -1:] if image.mode == "RGBA" else 1
    return (colours * alpha + (1 - alpha) * colours.max() * (np.array(background) / 255)).astype(np.float32)
