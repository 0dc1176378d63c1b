"""Images of any kind as pictures to look at, and grids of them."""

import math
from collections.abc import Sequence

import torch
from einops import rearrange
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional

from mmdgen.images.codec import ImageCodec

_MOST_BANDS_SHOWN = 8
_GOLDEN_TURN = 0.381966  # of the colour wheel, which keeps any number of hues apart


def shown(codec: ImageCodec, samples: Tensor) -> Tensor:
    """Return samples as grey, RGB or RGBA. A mask's values get colours, and other bands lie side by side in grey."""
    samples = samples.detach().cpu()
    if codec.categories and codec.bands != 3:
        return _distinct_colours(codec.shape[0])[codec.places(samples)].movedim(-1, 1)
    if codec.is_viewable:
        return samples[:, [0, 0, 0, 1]] if codec.bands == 2 else samples
    bands = torch.linspace(0, codec.bands - 1, min(codec.bands, _MOST_BANDS_SHOWN)).round().long()
    return rearrange(samples[:, bands], "n band h w -> n 1 h (band w)")


def as_pictures(images: Tensor) -> list[Image.Image]:
    """Convert images ``(n, c, h, w)`` in [0, 1], with up to 4 channels, to Pillow images."""
    return list(map(Image.fromarray, (255 * images).round().byte().movedim(1, -1).squeeze(-1).cpu().numpy()))


def image_grid(images: Tensor, columns: int | None = None, numbers: Sequence[int] | None = None) -> Image.Image:
    """Lay grey, RGB or RGBA images ``(n, c, h, w)`` side by side, and enlarge their pixels if the grid would be small.

    Args:
        numbers: One to write in the corner of each.
    """
    count, channels, height, width = images.shape
    columns = columns or min(count, math.ceil(math.sqrt(count / max(1, width // height))))
    padded = functional.pad(images, (1, 1, 1, 1, 0, 0, 0, -count % columns), value=float(channels < 4))
    (grid,) = as_pictures(rearrange(padded, "(row column) c h w -> 1 c (row h) (column w)", column=columns))
    zoom = max(min(4, max(1, 1000 // max(grid.size))), math.ceil(48 / width) if numbers else 1)
    grid = grid.resize((zoom * grid.width, zoom * grid.height), Image.Resampling.NEAREST)
    pen, font = ImageDraw.Draw(grid), ImageFont.load_default(max(11, zoom * height // 8)) if numbers else None
    for place, number in enumerate(numbers or ()):
        corner = zoom * (place % columns * (width + 2) + 1) + 2, zoom * (place // columns * (height + 2) + 1)
        pen.text(corner, str(number), "white", font, stroke_width=2, stroke_fill="black")
    return grid


def over_squares(picture: Image.Image) -> Image.Image:
    """Lay a transparent picture over grey squares, against which both white and black can be seen."""
    if picture.mode != "RGBA":
        return picture
    rows, columns = (torch.arange(side) // 8 for side in picture.size[::-1])
    squares = Image.fromarray((140 + 30 * ((rows[:, None] + columns) % 2)).byte().numpy())
    return Image.alpha_composite(squares.convert("RGBA"), picture).convert("RGB")


def _distinct_colours(count: int) -> Tensor:
    """Return black, and then bright colours that are easy to tell apart, as ``(count, 3)``."""
    number = torch.arange(count)[:, None]
    colours = 0.55 + 0.45 * torch.cos(2 * math.pi * (_GOLDEN_TURN * number + torch.arange(3) / 3))
    return colours * (number > 0) * (1 - 0.2 * (number // 8 % 3))
