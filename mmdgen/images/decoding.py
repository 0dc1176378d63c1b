"""Decoding one picture file to pixels: as a viewer would show it, or with its own bands and values."""

import contextlib
import functools
import io
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from mmdgen.errors import quiet
from mmdgen.images import depth, stacks
from mmdgen.images.framing import Frame, Size, cleared
from mmdgen.images.stacks import MAX_PIXELS, Layout

_LARGE_PIXELS = 30_000_000  # a small file can hold so many, and every thread decoding one would take gigabytes
_one_large_picture = threading.Lock()

Opener = Callable[[], IO[bytes]]
Colour = tuple[int, int, int]
WHITE = (255, 255, 255)

# EPS would run Ghostscript, and Pillow only recognises the others without decoding them.
_NOT_PICTURES = {"EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF", "IPTC"}
_NEED_A_PLUGIN = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
_MAX_METADATA = 2**26  # bytes in one chunk of a PNG. Pillow's own limit would reject some editors' files


class Header(NamedTuple):
    """What a file says of itself. An ordinary picture has no ``layout``."""

    size: Size  # upright
    layout: Layout | None
    may_be_transparent: bool
    is_lossy: bool = False
    colour_table: bytes = b""  # of an opaque indexed picture


@dataclass(frozen=True)
class Decoding:
    """How all the files of a set are decoded.

    Args:
        background: What transparent pictures are laid over, or None to keep their transparency.
        layout: The bands and the type to keep. By default, pictures become 8-bit sRGB.
    """

    frame: Frame
    background: Colour | None = WHITE
    layout: Layout | None = None

    @property
    def alpha(self) -> bool:
        return self.layout.alpha if self.layout else self.background is None

    @property
    def bands(self) -> int:
        return self.layout.bands if self.layout else 3 + self.alpha

    @property
    def is_opaque_colour(self) -> bool:
        return not (self.layout or self.alpha)


@dataclass
class Decoded:
    """A picture at the size that was asked for.

    Attributes:
        pixels: ``(h, w, bands)``. A deep file among ordinary ones gives floats, in which its format's white is 1.
        own_size: Its size in the file, upright.
        levels: For such a file, its least and greatest value before it was resized.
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
    """For a block, let PNGs hold much metadata, and silence warnings about files that are reported anyway."""
    before, PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_CHUNK, _MAX_METADATA
    try:
        with quiet("tifffile"):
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


def read_header(opener: Opener) -> Header | None:
    """Return what a file says of itself, or None if that cannot be read. `decode` reports why."""
    with contextlib.suppress(Exception), opener() as file:
        if found := stacks.read_header(file):
            return Header(found[1], found[0], found[0].alpha)
    with contextlib.suppress(Exception), _open(opener) as (image, _):
        turned = image.width != image.height and image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
        size = image.size if turned else image.size[::-1]
        is_indexed = image.mode == "P" and not image.has_transparency_data
        table = bytes(image.getpalette() or ()) if is_indexed else b""
        return Header(size, None, image.has_transparency_data, image.format in ("JPEG", "MPO"), table)
    return None


def own_pixels(opener: Opener) -> np.ndarray | None:
    """Return a picture at its own size: its own bands, or RGBA if it is an ordinary one. None if it is damaged."""
    with contextlib.suppress(Exception):
        with opener() as file:
            if found := stacks.read_header(file):
                return stacks.read_bands(file, *found)
        with _open(opener) as (image, _):
            return cleared(np.asarray(image.convert("RGBA")))
    return None


def decode(opener: Opener, how: Decoding) -> Decoded | str:
    """Decode a picture, and frame it. If that fails, return the reason."""
    try:
        return _decode_bands(opener, how.frame, how.layout) if how.layout else _decode_picture(opener, how)
    except Image.UnidentifiedImageError:
        return "not in a format that Pillow reads"
    except Exception as error:  # each decoder has its own errors for a damaged file
        return str(error) or type(error).__name__


def _decode_bands(opener: Opener, frame: Frame, wanted: Layout) -> Decoded:
    with opener() as file, contextlib.ExitStack() as turn:
        if not (found := stacks.read_header(file)) and (wanted.bands, wanted.dtype) == (4, "uint8"):
            with _open(opener) as (image, _):  # an ordinary picture, whose fourth band the user says is not opacity
                _turn_upright(image)
                return Decoded(frame.of_bands(np.asarray(image.convert("RGBA")), False), image.size[::-1])
        if not found:
            raise ValueError(f"it does not have {wanted}, as the others do")
        own, size = found
        if size[0] * size[1] * own.bands > _LARGE_PIXELS:
            turn.enter_context(_one_large_picture)
        values = stacks.read_bands(file, own, size)
        if own.dtype != wanted.dtype:
            raise ValueError(f"it has {own}, where the others have {wanted}")
        if own.bands != wanted.bands or (own.alpha and wanted.bands == 3):  # grey beside colour, or opaque beside clear
            colours, shown = values[..., : own.bands - own.alpha], wanted.bands - wanted.alpha
            if colours.shape[2] != shown and (colours.shape[2], shown) != (1, 3):
                raise ValueError(f"it has {own}, where the others have {wanted}")
            opacity = values[..., -1:] if own.alpha else np.full_like(values[..., :1], stacks.opaque(values.dtype))
            values = np.concatenate([np.broadcast_to(colours, (*size, shown)), *[opacity] * wanted.alpha], axis=2)
        return Decoded(frame.of_bands(values, wanted.alpha).astype(wanted.dtype), size)


def _decode_picture(opener: Opener, how: Decoding) -> Decoded:
    with _open(opener) as (image, file), contextlib.ExitStack() as turn:
        stored, size = image.size, how.frame.size
        image.draft(None, (4 * max(size),) * 2)  # a large JPEG is decoded at a fraction of its size
        if image.width * image.height > _LARGE_PIXELS:
            turn.enter_context(_one_large_picture)
        if how.is_opaque_colour and (levels := depth.colour_levels(image, file, how.background)) is not None:
            levels = stacks.turned(levels, _orientation(image))
            own = levels.shape[0], levels.shape[1]
        else:
            _turn_upright(image)
            own = stored[::-1] if (image.width > image.height) == (stored[0] > stored[1]) else stored
            if image.mode[0] not in "IF":
                return Decoded(fit_picture(image, how, _colour_profile(image)), own)
            levels = depth.grey_levels(image)
        if how.alpha:
            return Decoded(fit_picture(Image.fromarray((255 * levels[..., 0].clip(0, 1)).astype(np.uint8)), how), own)
        pixels = np.broadcast_to(how.frame.of_levels(levels), (*size, 3))
        return Decoded(pixels, own, depth.Levels(levels.min(), levels.max(), image.mode == "F"))


def fit_picture(image: Image.Image, how: Decoding, profile: bytes | None = None) -> np.ndarray:
    """Frame an 8-bit picture, and convert it to sRGB: with its transparency, or over the background."""
    frame, opacity = how.frame, None
    fill: tuple[int, ...] | None = None
    is_exact, grey = bool(frame.exact_bands), image.mode in ("1", "L", "LA")
    if how.background is None:
        clear = frame.of_bands(np.asarray(image.convert("RGBA")), alpha=True)
        image, opacity = Image.fromarray(clear), clear[..., 3:]
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, how.background), image.convert("RGBA"))
        grey, fill = grey and len(set(how.background)) == 1, how.background
    mode = "L" if grey else "CMYK" if profile and image.mode == "CMYK" else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    image = frame.resized(image, is_exact) if opacity is None else image
    if profile and (transform := _to_srgb(profile, mode)):
        pixels = np.asarray(image)
        grey = grey or (mode == "RGB" and bool((pixels == pixels[..., :1]).all()))  # rounding must not tint it
        image = transform.apply(image).convert("L" if grey else "RGB")
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return frame.padded(pixels if opacity is None else cleared(np.concatenate([pixels, opacity], axis=2)), fill)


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
