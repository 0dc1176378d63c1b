"""Rendering Matplotlib figures, and saving pictures and animations."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from mmdgen.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, GREY, ORANGE = "#1f6fb4", "#b8b8b8", "#e0701a"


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


def save_animation(frames: Iterable[Image.Image], path: Path, milliseconds: int = 60) -> None:
    """Write ``frames`` as a GIF that loops, each shown for so many ``milliseconds``."""
    first, *rest = frames
    with replacing(path) as partial:
        first.save(partial, save_all=True, append_images=rest, duration=milliseconds, loop=0)
