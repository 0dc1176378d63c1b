"""Reading one picture as a trained model would have been shown it."""

import functools
import io
import os
from dataclasses import replace
from pathlib import Path
from typing import IO

from PIL import Image
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.images import decoding
from mmdgen.images.codec import ImageCodec
from mmdgen.images.fitting import ImageFit
from mmdgen.images.framing import Frame
from mmdgen.images.ranges import value_range
from mmdgen.images.samples import ImageSamples


def read_target(picture: "str | os.PathLike | Image.Image | Tensor", codec: ImageCodec) -> Tensor:
    """Return a file, a Pillow image or a sample in the network units of a model."""
    if isinstance(picture, Tensor):
        if list(picture.shape) != codec.sample_shape or not picture.isfinite().all():
            raise InputError(f"a tensor must be finite, of shape {codec.sample_shape}, but is {list(picture.shape)}.")
        return codec.encode_batch(picture.detach().cpu()[None])[0]
    name = "the picture" if isinstance(picture, Image.Image) else f"'{picture}'"
    size, opener = (codec.shape[1], codec.shape[2]), functools.partial(_open, picture)
    fit = ImageFit(size, background=codec.background, model=codec)
    with decoding.reading_pictures():
        layout = header.layout if (header := decoding.read_header(opener)) else None
        frame = Frame(size, "pad" if codec.alpha else "crop", (0,) if codec.categories else ())
        found = decoding.decode(opener, decoding.Decoding(frame, None if codec.alpha else fit.colour, layout))
    if isinstance(found, str):
        raise InputError(f"{name} cannot be read: {found}.")
    values, alpha = found.pixels[None], layout.alpha if layout else codec.alpha
    own = ImageSamples(values, name=name, row_names=[name], value_range=value_range(values), alpha=alpha)
    own = fit.framed(own)
    has_its_units = not codec.is_ordinary and (layout or codec.palettes)
    return codec.encode(own.values)[0] if has_its_units else codec.encode_batch(_levels(own))[0]


def _levels(samples: ImageSamples) -> Tensor:
    return ImageCodec.of_form(replace(samples, alpha=False)).encode(samples.values)


def _open(picture: "str | os.PathLike | Image.Image") -> IO[bytes]:
    if not isinstance(picture, Image.Image):
        return Path(picture).expanduser().open("rb")
    picture.save(file := io.BytesIO(), "TIFF", exif=picture.getexif())
    return io.BytesIO(file.getvalue())
