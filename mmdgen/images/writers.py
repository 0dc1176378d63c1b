"""Writing generated images: as a grid, or one PNG each in a folder or an archive."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import torch
from einops import rearrange
from PIL import Image
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.writers import FOLDER, Order, Writer


def as_pictures(images: Tensor) -> list[Image.Image]:
    """Convert images ``(n, c, h, w)`` in [0, 1] to Pillow images."""
    return list(map(Image.fromarray, (255 * images).round().byte().movedim(1, -1).squeeze(-1).cpu().numpy()))


def image_grid(images: Tensor, columns: int | None = None) -> Image.Image:
    """Lay images ``(n, c, h, w)`` side by side, and enlarge their pixels if the grid would be small."""
    columns = columns or math.ceil(math.sqrt(len(images)))
    padded = torch.nn.functional.pad(images, (1, 1, 1, 1, 0, 0, 0, -len(images) % columns), value=1.0)
    (grid,) = as_pictures(rearrange(padded, "(row column) c h w -> 1 c (row h) (column w)", column=columns))
    zoom = min(4, max(1, 1000 // max(grid.size)))
    return grid.resize((zoom * grid.width, zoom * grid.height), Image.Resampling.NEAREST)


def file_writers() -> dict[str, Writer]:
    """Return the writers that give each image a file of its own."""
    return {".zip": Writer(_write_zip), FOLDER: Writer(_write_folder)}


def _files(order: Order) -> Iterator[tuple[str, Image.Image]]:
    each = (picture for batch in order.batches() for picture in as_pictures(batch))
    return ((f"{i:0{max(6, len(str(order.n - 1)))}d}.png", picture) for i, picture in enumerate(each))


def _write_folder(order: Order, out: Path) -> None:
    if not order.overwrite and (found := next(out.glob("[!.]*"), None)):
        raise InputError(f"'{out}' already holds files, such as '{found.name}'. Choose an empty or new folder.")
    out.mkdir(parents=True, exist_ok=True)
    for name, picture in _files(order):
        with (out / name).open("wb" if order.overwrite else "xb") as file:  # of two writers, the second stops at once
            picture.save(file, "PNG")


def _write_zip(order: Order, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, picture in _files(order):
            with archive.open(name, "w") as file:
                picture.save(file, "PNG")
