"""One picture file to pixels, as a viewer would show it."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

MAX_PIXELS = 150_000_000

# EPS would run Ghostscript, and Pillow only recognises the others without decoding them.
_NOT_PICTURES = {"EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF", "IPTC"}
_NEED_A_PLUGIN = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}


@functools.cache
def _formats() -> list[str]:
    Image.init()
    return sorted((name for name in Image.ID if name not in _NOT_PICTURES), key=lambda n: n not in ("PNG", "JPEG"))


def picture_suffixes() -> set[str]:
    """Lower-case endings of picture files. Those that cannot be read are then reported, not passed over."""
    known = Image.registered_extensions().items()
    return {suffix for suffix, name in known if name in _formats() or name == "MPO"} | _NEED_A_PLUGIN


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is rotated.
    with path.open("rb") as file, Image.open(file, formats=_formats()) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width} x {image.height} pixels is past the limit of {MAX_PIXELS:,}")
        yield image


def upright_size(path: Path) -> tuple[int, int] | None:
    """A picture's (height, width), from its header. None if that cannot be read."""
    try:
        with _open(path) as image:
            turned = image.width != image.height and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            return image.size if turned and image.format != "TIFF" else image.size[::-1]
    except Exception:  # `decode` reports it
        return None


def decode(path: Path, size: tuple[int, int]) -> np.ndarray | str:
    """RGB pixels of shape ``(*size, 3)``, or the reason why there are none."""
    try:
        with _open(path) as image:
            image.draft(None, (4 * max(size),) * 2)  # a large JPEG is decoded at a fraction of its size
            ImageOps.exif_transpose(image, in_place=True)
            return fit_picture(image, size)
    except Image.UnidentifiedImageError:
        return "empty" if path.stat().st_size == 0 else "not in a format that Pillow reads"
    except Exception as error:  # each decoder has its own errors for a damaged file
        return str(error) or type(error).__name__


def fit_picture(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Lay a picture over white, shrink it to cover ``size`` (height, width), and crop the centre."""
    if image.mode[0] in "IF":  # convert() would clip these, not scale them
        levels = np.asarray(image) / (1 if image.mode == "F" else 65535)
        if not (levels.min() >= 0 and levels.max() <= 1):
            raise ValueError("its 32-bit values have no known range; save it with 8 or 16 bits")
        image = Image.fromarray((levels * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    if image.size != size[::-1]:
        image = ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS)
    return np.asarray(image)
