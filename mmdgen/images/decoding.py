"""Decoding one picture file to pixels, as a viewer would show it."""

import contextlib
import functools
import io
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from mmdgen.images import depth

MAX_PIXELS = 150_000_000
_LARGE_PIXELS = 30_000_000  # a small file can hold so many, and every thread decoding one would take gigabytes
_one_large_picture = threading.Lock()

Opener = Callable[[], IO[bytes]]
Size = tuple[int, int]  # height and width

# EPS would run Ghostscript, and Pillow only recognises the others without decoding them.
_NOT_PICTURES = {"EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF", "IPTC"}
_NEED_A_PLUGIN = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
_MAX_METADATA = 2**26  # bytes in one chunk of a PNG. Pillow's own limit would reject some editors' files


@dataclass
class Decoded:
    """A picture at the size that was asked for.

    Attributes:
        pixels: ``(h, w, 3)``. They are bytes, or for a deeper file floats in which its format's white is 1.
        own_size: Its size in the file, upright.
        levels: For a deeper file, its least and greatest value before it was resized.
    """

    pixels: np.ndarray
    own_size: Size
    levels: depth.Levels | None = None


@functools.cache
def _formats() -> list[str]:
    Image.init()
    return sorted((name for name in Image.ID if name not in _NOT_PICTURES), key=lambda n: n not in ("PNG", "JPEG"))


def picture_suffixes() -> set[str]:
    """Return the lower-case endings of picture files, with some that cannot be read, so that those are reported."""
    known = Image.registered_extensions().items()
    return {suffix for suffix, name in known if name in _formats() or name == "MPO"} | _NEED_A_PLUGIN


@contextlib.contextmanager
def reading_pictures() -> Iterator[None]:
    """For a block, let PNGs hold much metadata, and silence Pillow's warnings about files that are reported anyway."""
    before, PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_CHUNK, _MAX_METADATA
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK = before


@contextlib.contextmanager
def _open(opener: Opener) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that is rotated.
    with opener() as file:
        if not file.read(1):
            raise ValueError("empty")
        with Image.open(file, formats=_formats()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width} x {image.height} pixels is past the limit of {MAX_PIXELS:,}")
            yield image, file


def upright_size(opener: Opener) -> Size | None:
    """Read a picture's upright size from its header, or return None if that cannot be read."""
    with contextlib.suppress(Exception), _open(opener) as (image, _):  # `decode` reports it
        turned = image.width != image.height and image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
        return image.size if turned else image.size[::-1]
    return None


def decode(opener: Opener, size: Size) -> Decoded | str:
    """Decode a picture, scaled to cover ``size`` and cropped to it. If that fails, return the reason."""
    try:
        with _open(opener) as (image, file), contextlib.ExitStack() as turn:
            stored = image.size
            image.draft(None, (4 * max(size),) * 2)  # a large JPEG is decoded at a fraction of its size
            if image.width * image.height > _LARGE_PIXELS:
                turn.enter_context(_one_large_picture)
            if (levels := depth.colour_levels(image, file)) is not None:
                levels = _turned(levels, _orientation(image))
                own = levels.shape[0], levels.shape[1]
            else:
                _turn_upright(image)
                own = stored[::-1] if (image.width > image.height) == (stored[0] > stored[1]) else stored
                if image.mode[0] not in "IF":
                    return Decoded(fit_picture(image, size, _colour_profile(image)), own)
                levels = depth.grey_levels(image)
            pixels = np.broadcast_to(fit_levels(levels, size), (*size, 3))
            return Decoded(pixels, own, depth.Levels(levels.min(), levels.max(), image.mode == "F"))
    except Image.UnidentifiedImageError:
        return "not in a format that Pillow reads"
    except Exception as error:  # each decoder has its own errors for a damaged file
        return str(error) or type(error).__name__


def fit_levels(levels: np.ndarray, size: Size) -> np.ndarray:
    """Scale a picture of floats ``(h, w, channels)`` to cover ``size``, and crop the centre."""
    planes = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in np.moveaxis(levels, 2, 0))
    return np.stack([np.asarray(_resized(plane, size)) for plane in planes], axis=2)


def fit_picture(image: Image.Image, size: Size, profile: bytes | None = None) -> np.ndarray:
    """Lay an 8-bit picture over white, scale it to cover ``size``, crop the centre, and convert it to sRGB."""
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if grey else "CMYK" if profile and image.mode == "CMYK" else "RGB"
    image = _resized(image if image.mode == mode else image.convert(mode), size)
    if profile and (transform := _to_srgb(profile, mode)):
        pixels = np.asarray(image)
        grey = grey or (mode == "RGB" and bool((pixels == pixels[..., :1]).all()))  # rounding must not tint it
        image = transform.apply(image).convert("L" if grey else "RGB")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _resized(image: Image.Image, size: Size) -> Image.Image:
    return image if image.size == size[::-1] else ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS)


def _orientation(image: Image.Image) -> object:
    """Return the EXIF orientation, or None if the metadata is damaged. The picture itself may still be sound."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # whatever the garbage leads the parser to
        return None


def _turn_upright(image: Image.Image) -> None:
    """Load a picture, and turn it as its metadata says."""
    image.load()
    if _orientation(image) not in (None, 1):
        with contextlib.suppress(Exception):  # it turns the picture first, and may then fail to rewrite the metadata
            ImageOps.exif_transpose(image, in_place=True)


def _turned(levels: np.ndarray, orientation: object) -> np.ndarray:
    """Turn an array ``(h, w, c)`` upright, given the EXIF ``orientation`` that it was stored in."""
    levels = levels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else levels
    return levels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _colour_profile(image: Image.Image) -> bytes | None:
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) and not _is_srgb(profile) else None


@functools.lru_cache(64)
def _is_srgb(profile: bytes) -> bool:
    """A damaged profile counts as sRGB, as it does in a viewer."""
    try:
        name = ImageCms.getProfileDescription(io.BytesIO(profile)).strip()
    except ImageCms.PyCMSError:
        return True
    return name in ("sRGB", "sRGB IEC61966-2.1")


@functools.lru_cache(64)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build a transform that several threads can share, or return None if the profile is for another ``mode``."""
    try:
        flags = ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
        intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", intent, flags)
    except ImageCms.PyCMSError:
        return None
