"""Writing a model's samples: a grid, a folder of PNGs, an array or a latent walk."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmdgen import pictures
from mmdgen.errors import InputError
from mmdgen.files import replacing
from mmdgen.formats.model_file import is_built_in
from mmdgen.nets import Model

# The most samples in one picture, for images and for points. Folders and arrays have no limit.
_GRID_LIMITS, _WALK_LIMITS = (4096, 1_000_000), (256, 10_000)
_WALK_FRAMES, _WALK_STOPS = 72, 3


def write_samples(model: Model, target: str, n: int | None = None, **options: Any) -> int:
    """Write samples in the form that the name of ``target`` asks for, and return how many there were.

    ``options`` are those of `Model.sample`.
    """
    out = Path(target).expanduser()
    images, suffix = model.domain.is_images, out.suffix.lower()
    n = (64 if images else 2000) if n is None else n
    batches = model.stream(n, **options)
    if target.endswith(("/", os.sep)) or out.is_dir() or not suffix:
        _write_folder(model, batches, n, out)
    elif suffix == ".npy":
        _write_array(model, batches, n, out)
    elif suffix in (".png", ".jpg", ".jpeg", ".webp", ".gif"):
        if n > (limit := (_WALK_LIMITS if suffix == ".gif" else _GRID_LIMITS)[not images]):
            raise InputError(f"one {suffix} holds at most {limit:,} samples. Write more to a folder or a .npy file.")
        if suffix == ".gif":
            pictures.save_animation(_walk(model, n, **options), out)
        else:
            draw = pictures.image_grid if images else pictures.point_plot
            pictures.save_picture(draw(torch.cat(list(batches))), out)
    else:
        raise InputError(f"cannot write '{out}'. Use .png, .jpg, .webp, .gif, .npy, or a folder with a / at its end.")
    return n


def _write_folder(model: Model, batches: Iterator[torch.Tensor], n: int, out: Path) -> None:
    if not model.domain.is_images:
        raise InputError("points cannot be written as a folder of pictures. Use --out FILE.npy or plot.png.")
    if found := next(out.glob("[!.]*"), None):
        raise InputError(f"'{out}' already holds files, such as '{found.name}'. Choose an empty or new folder.")
    out.mkdir(parents=True, exist_ok=True)
    for i, picture in enumerate(picture for batch in batches for picture in pictures.as_pictures(batch)):
        picture.save(out / f"{i:0{max(6, len(str(n - 1)))}d}.png")


def _write_array(model: Model, batches: Iterator[torch.Tensor], n: int, out: Path) -> None:
    header = {"descr": np.dtype(model.domain.dtype).str, "fortran_order": False, "shape": (n, *model.domain.row_shape)}
    with replacing(out) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(model.domain.to_array(batch).tobytes())


def _walk(model: Model, n: int, **options: Any) -> Iterator[Image.Image]:
    """Each sample goes round a great circle, on which every latent is as likely as the first.

    An image passes through other clusters on the way, and other classes unless one is asked for.
    """
    latent_blocks, label_blocks = zip(*model.inputs(_WALK_STOPS * n, **options))
    start, towards, *_ = torch.cat(latent_blocks).chunk(_WALK_STOPS)
    stops = torch.cat(label_blocks).view(_WALK_STOPS, n) if model.domain.label_weights else None
    mixes = model.domain.is_images and is_built_in(model.generator)  # another may not take mixtures of labels
    first = model.decode(start, None if stops is None else stops[0])
    for frame in range(_WALK_FRAMES):
        turn, labels = frame / _WALK_FRAMES, None
        if stops is not None:
            labels = _between(stops, turn, len(model.domain.label_weights)) if mixes else stops[0]
        samples = model.decode(math.cos(2 * math.pi * turn) * start + math.sin(2 * math.pi * turn) * towards, labels)
        yield (pictures.image_grid(samples) if model.domain.is_images else pictures.point_plot(samples, first, True))


def _between(stops: torch.Tensor, turn: float, count: int) -> torch.Tensor:
    """Mixtures of ``count`` labels, part of the way round a loop through ``stops``. It lingers at each."""
    passed, part = divmod(turn * len(stops), 1)
    last, following = (
        torch.nn.functional.one_hot(stops[i % len(stops)], count) for i in (int(passed), int(passed) + 1)
    )
    return last.float().lerp(following.float(), part**2 * (3 - 2 * part))
