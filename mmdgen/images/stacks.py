"""Files that an 8-bit picture cannot stand for: 16-bit PNGs, and TIFFs of other types or with other bands."""

import struct
from typing import IO, Any, NamedTuple

import numpy as np

from mmdgen.images.framing import Size
from mmdgen.images.samples import MAX_BANDS, has_bands_first

MAX_PIXELS = 150_000_000

_PNG, _TIFFS = b"\x89PNG\r\n\x1a\n", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_BANDS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type
_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2  # a TIFF's photometric interpretations
_PREMULTIPLIED, _STRAIGHT = 1, 2  # the kinds of extra sample that are alpha
_ORIENTATION, _NO_DATA = 274, 42113  # tags


class Layout(NamedTuple):
    """What a file holds.

    Attributes:
        alpha: Whether it says that its last band is opacity.
        stored_as: ``png``, ``tiff``, or ``pages`` for a TIFF with its bands on separate pages.
    """

    bands: int
    dtype: str
    alpha: bool
    stored_as: str

    def __str__(self) -> str:
        return f"{self.bands} band(s) of {self.dtype}"


def read_header(file: IO[bytes]) -> tuple[Layout, Size] | None:
    """Return a file's layout and upright size, or None if it is an ordinary picture."""
    file.seek(0)
    start = file.read(26)
    if start.startswith(_PNG):
        width, height, bits, kind = struct.unpack(">IIBB", start[16:])
        return (Layout(_PNG_BANDS[kind], "uint16", kind > 2, "png"), (height, width)) if bits == 16 else None
    if not start.startswith(_TIFFS):
        return None
    with _tiff(file) as tiff:
        pages = _pages(tiff)
        first, extra = pages[0], tuple(pages[0].extrasamples)
        alpha = len(pages) == 1 and extra[-1:] in ((_PREMULTIPLIED,), (_STRAIGHT,))
        bands, size = len(pages) * first.samplesperpixel, (first.imagelength, first.imagewidth)
        is_plain = len(pages) == 1 and len(extra) == alpha and bands - alpha == (3 if first.photometric == _RGB else 1)
        if first.photometric > _RGB or (first.bitspersample <= 8 and first.dtype.kind != "i" and is_plain):
            return None
        size = size[::-1] if first.tags.valueof(_ORIENTATION) in (5, 6, 7, 8) else size
        if _is_one_row_a_page(tiff):
            height, width, bands = tiff.series[0].shape
            return Layout(bands, first.dtype.name, False, "tiff"), (height, width)
        return Layout(bands, first.dtype.name, bool(alpha), "pages" if len(pages) > 1 else "tiff"), size


def read_bands(file: IO[bytes], layout: Layout, size: Size) -> np.ndarray:
    """Return the upright values ``(h, w, c)`` of a file for which `read_header` gave this layout and size."""
    if layout.bands > MAX_BANDS or size[0] * size[1] * max(1, layout.bands / 4) > MAX_PIXELS:
        raise ValueError(f"{size[1]} x {size[0]} pixels in {layout.bands} band(s) is past the limit")
    if layout.stored_as == "png":
        import imagecodecs

        file.seek(0)
        return np.atleast_3d(imagecodecs.png_decode(file.read()))[..., : layout.bands]
    with _tiff(file) as tiff:
        first, *_ = pages = _pages(tiff)
        if _is_one_row_a_page(tiff):
            values = tiff.series[0].asarray()
        else:  # a page is (planes, 1, h, w, interleaved bands)
            values = np.concatenate([plane for page in pages for plane in page.asarray(squeeze=False)[:, 0]], axis=2)
        if values.dtype.kind not in "fiub" or not np.isfinite(values).all():
            raise ValueError("it holds NaN, infinity or complex numbers")
        if (missing := first.tags.valueof(_NO_DATA)) and np.isclose(values, float(missing), 1e-6, 0).any():
            raise ValueError(f"some of its pixels are marked as having no data ({float(missing):g})")
        if first.photometric == _WHITE_IS_ZERO and values.dtype.kind == "u":
            values = 2**first.bitspersample - 1 - values
        if layout.alpha and first.extrasamples[-1] == _PREMULTIPLIED:
            full = opaque(values.dtype)
            values[..., :-1] = (values[..., :-1] / (values[..., -1:] / full).clip(1e-9)).clip(None, full)
        return turned(values, first.tags.valueof(_ORIENTATION))


def write_bands(file: IO[bytes], values: np.ndarray, layout: Layout) -> None:
    """Write a picture ``(h, w, c)`` in the form of a ``layout``."""
    if layout.stored_as == "png":
        import imagecodecs

        file.write(imagecodecs.png_encode(np.ascontiguousarray(values)))
        return
    import tifffile

    if layout.stored_as == "pages" or layout.bands == 1:
        tifffile.imwrite(file, np.moveaxis(values, 2, 0).squeeze(0 if layout.bands == 1 else ()), photometric=_GREY)
        return
    shown = 3 if layout.bands - layout.alpha == 3 else 1
    extra = [0] * (layout.bands - layout.alpha - shown) + [_STRAIGHT] * layout.alpha
    tifffile.imwrite(file, values, photometric=_RGB if shown == 3 else _GREY, planarconfig="contig", extrasamples=extra)


def opaque(dtype: np.dtype) -> float:
    """Return the alpha of a pixel that hides all behind it, in a file of this type."""
    return np.iinfo(dtype).max if dtype.kind in "iu" else 1


def turned(levels: np.ndarray, orientation: object) -> np.ndarray:
    """Turn an array ``(h, w, c)`` upright, given the EXIF ``orientation`` that it was stored in."""
    levels = levels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else levels
    return levels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _tiff(file: IO[bytes]) -> Any:
    import tifffile

    file.seek(0)
    return tifffile.TiffFile(file)


def _is_one_row_a_page(tiff: Any) -> bool:
    """Return whether a file is an array ``(h, w, bands)`` that tifffile stored as it does by default, and says so."""
    shape = tiff.series[0].shape if tiff.is_shaped and tiff.pages.first.samplesperpixel == 1 else ()
    return len(shape) == 3 and not has_bands_first(*shape)


def _pages(tiff: Any) -> list[Any]:
    """Return the pages that are like the first. Others are previews or masks."""
    first, pages = tiff.pages.first, (page for _, page in zip(range(MAX_BANDS + 1), tiff.pages))
    return [page for page in pages if (page.shape, page.dtype) == (first.shape, first.dtype)]
