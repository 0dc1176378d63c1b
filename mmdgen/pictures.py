"""Pictures of samples and of training progress."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from mmdgen.files import replacing

BLUE, GREY, ORANGE = "#1f6fb4", "#b8b8b8", "#e0701a"


def as_pictures(images: Tensor) -> list[Image.Image]:
    """Images ``(n, c, h, w)`` in [0, 1], one Pillow image each."""
    return [
        Image.fromarray(pixels) for pixels in (255 * images).round().byte().movedim(1, -1).squeeze(-1).cpu().numpy()
    ]


def image_grid(images: Tensor, columns: int | None = None) -> Image.Image:
    """Images side by side, with their pixels enlarged if the grid would be small."""
    columns = columns or math.ceil(math.sqrt(len(images)))
    padded = torch.nn.functional.pad(images, (1, 1, 1, 1, 0, 0, 0, -len(images) % columns), value=1.0)
    (grid,) = as_pictures(rearrange(padded, "(row column) c h w -> 1 c (row h) (column w)", column=columns))
    zoom = min(4, max(1, 1000 // max(grid.size)))
    return grid.resize((zoom * grid.width, zoom * grid.height), Image.Resampling.NEAREST)


def point_plot(points: Tensor, data: Tensor | None = None, fixed_view: bool = False) -> Image.Image:
    """A histogram of one column, or a scatter plot of the first two, with ``data`` behind it in grey.

    With ``fixed_view``, the axes follow ``data`` alone, as the frames of an animation need.
    """
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    for values, colour, name in [(data, GREY, "data"), (points, BLUE, "generated")]:
        if values is None:
            continue
        columns = values.cpu().numpy().T
        if len(columns) == 1:
            axes.hist(columns[0], bins=100, density=True, color=colour, alpha=0.7, label=name)
        else:
            axes.scatter(
                columns[0], columns[1], s=4 if len(values) > 500 else 16, color=colour, linewidths=0, label=name
            )
        if fixed_view:
            axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    if points.shape[1] > 2:
        axes.set_title(f"the first 2 of {points.shape[1]} columns")
    if data is not None and not fixed_view:
        figure.legend(loc="outside upper center", ncols=2, frameon=False, markerscale=3)
    return render(figure)


def loss_plot(history: Sequence[dict[str, float]]) -> Image.Image:
    """Held-out MMD² and the training loss against the step."""
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axes, key, title in zip(figure.subplots(1, 2), ["mmd2", "loss"], ["held-out MMD² (unbiased)", "training loss"]):
        axes.plot([row["step"] for row in history], [row.get(key, math.nan) for row in history], color=BLUE, marker=".")
        axes.set(title=title, xlabel="step")
    figure.axes[0].set_yscale("symlog", linthresh=1e-3)  # an unbiased estimate can be negative
    return render(figure)


def drawable(text: str) -> str:
    """Text with a box for each character that the plots' font lacks. Matplotlib would warn of each at every plot."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return "".join(each if each == "\n" or font.get_char_index(ord(each)) else "□" for each in text)


def render(figure: Figure) -> Image.Image:
    """A figure as a Pillow image. No window or global backend is involved."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def save_picture(picture: Image.Image, path: Path, private: bool = False) -> None:
    """Write a picture in the format that its ending names, for its owner alone if it is ``private``."""
    with replacing(path, private) as partial:
        picture.save(partial)


def save_animation(frames: Iterable[Image.Image], path: Path, milliseconds: int = 60) -> None:
    """Write a GIF that loops."""
    first, *rest = frames
    with replacing(path) as partial:
        first.save(partial, save_all=True, append_images=rest, duration=milliseconds, loop=0)
