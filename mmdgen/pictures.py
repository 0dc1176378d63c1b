"""Rendering Matplotlib figures, and saving pictures and animations."""

import math
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageColor

from mmdgen.errors import InputError
from mmdgen.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, GREY, ORANGE = "#1f6fb4", "#b8b8b8", "#e0701a"
_SMALLEST_VIDEO = 512  # pixels on its longer side


def render(figure: "Figure") -> Image.Image:
    """Draw a Matplotlib figure as a Pillow image, without a window or a global backend."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # slow to import, and grids of images do without

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def save_picture(picture: Image.Image, path: Path, private: bool = False) -> None:
    """Write a picture in the format that its ending names, for its owner alone if it is ``private``."""
    with replacing(path, private) as partial:
        picture.save(partial)


def read_colour(text: str) -> tuple[int, int, int]:
    """Return the red, green and blue of a background that is given as a CSS colour."""
    try:
        red, green, blue = ImageColor.getrgb(text)[:3]
    except ValueError:
        raise InputError(f"background is {text!r}. Give a colour, such as black or '#336699'.") from None
    return red, green, blue


def opaque(picture: Image.Image) -> Image.Image:
    """Lay a picture over white if it is transparent, for a format that has no transparency."""
    if picture.mode != "RGBA":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def save_animation(frames: Iterable[Image.Image], path: Path, milliseconds: int = 60, lossless: bool = False) -> None:
    """Write ``frames``, each shown for so many ``milliseconds``, as an MP4, or as a GIF or a WebP that loops."""
    with replacing(path) as partial:
        if path.suffix.lower() == ".mp4":
            return _save_video(frames, partial, milliseconds)
        first, *rest = map(_clear_or_opaque, frames) if path.suffix.lower() == ".gif" else frames
        options: dict = {"disposal": 2 if first.mode == "RGBA" else 0, "lossless": lossless, "quality": 90}
        return first.save(partial, save_all=True, append_images=rest, duration=milliseconds, loop=0, **options)


def _clear_or_opaque(frame: Image.Image) -> Image.Image:
    """Round a frame's opacity, since a GIF would show any that is not 0 as opaque."""
    if frame.mode != "RGBA":
        return frame
    pixels = np.array(frame)
    pixels[..., 3] = 255 * (pixels[..., 3] > 127)
    return Image.fromarray(pixels * (pixels[..., 3:] > 0))


def _save_video(frames: Iterable[Image.Image], path: Path, milliseconds: int) -> None:
    """Write H.264, which stores colour once for 2 x 2 pixels. So small frames are enlarged, by an even factor."""
    import av

    with av.open(str(path), "w", "mp4", {"movflags": "faststart"}) as video:
        stream: Any = video.add_stream("h264", Fraction(1000, milliseconds), {"crf": "16"})
        for number, frame in enumerate(frames):
            zoom = 2 * math.ceil(_SMALLEST_VIDEO / 2 / max(frame.size)) if max(frame.size) < _SMALLEST_VIDEO else 1
            size = [zoom * side + zoom * side % 2 for side in frame.size]
            if not number:
                stream.width, stream.height, stream.pix_fmt = *size, "yuv420p"
            enlarged = opaque(frame).resize((size[0], size[1]), Image.Resampling.NEAREST)
            video.mux(stream.encode(av.VideoFrame.from_image(enlarged)))
        video.mux(stream.encode())
