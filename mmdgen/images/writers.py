"""Writing generated images: as a grid, as an animation, or as one file each in a folder or an archive."""

import functools
import io
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.images import stacks
from mmdgen.images.codec import ImageCodec
from mmdgen.images.showing import as_pictures, image_grid, shown
from mmdgen.pictures import opaque, save_animation
from mmdgen.writers import ANIMATIONS, FOLDER, PICTURES, Order, Writer, walk

_MOST_IN_A_GRID, _MOST_IN_A_WALK = 4096, 256
_NOT_IN_A_NAME = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')  # on any system
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # names that Windows reserves


def image_writers() -> dict[str, Writer]:
    """Return the writers of pictures, by file ending."""
    grids = dict.fromkeys(PICTURES, Writer(_write_grid, _MOST_IN_A_GRID))
    walks = dict.fromkeys(ANIMATIONS, Writer(_write_walk, _MOST_IN_A_WALK))
    each = {".tif": Writer(_write_one, 1), ".tiff": Writer(_write_one, 1), ".zip": Writer(_write_zip)}
    return walks | grids | each | {FOLDER: Writer(_write_folder)}


def _codec(order: Order) -> ImageCodec:
    return cast(ImageCodec, order.model.domain.codec)


def _over_background(order: Order, images: Tensor) -> Tensor:
    if order.background is None or not (_codec(order).alpha and _codec(order).is_viewable):
        return images
    return (images.new_tensor(order.background)[:, None, None] / 255).lerp(images[:, :-1], images[:, -1:])


def _picture(order: Order, samples: Tensor) -> Image.Image:
    images = _over_background(order, shown(_codec(order), samples))
    if len(images) == 1 and not order.numbered:
        return as_pictures(images)[0]
    numbers = (order.picks.numbers if order.picks else range(order.n)) if order.numbered else None
    classes = order.options.get("label")
    each = len(classes) if order.by_class and isinstance(classes, list) else 0  # a column for each, in turn
    return image_grid(images, each * math.ceil(math.sqrt(len(images)) / each / 1.5) if each else None, numbers)


def _write_grid(order: Order, path: Path) -> None:
    ending = path.suffix.lower()
    if order.frames and ending in ANIMATIONS:
        _write_walk(order, path)
    elif order.n == 1 and not order.numbered and ending == ".png" and _layout(_codec(order)).stored_as == "png":
        _write_one(order, path)
    else:
        picture = _picture(order, order.samples())
        (opaque(picture) if ending.startswith(".jp") else picture).save(path, lossless=_is_drawn(order))


def _write_walk(order: Order, path: Path) -> None:
    frames = map(functools.partial(_picture, order), walk(order))
    save_animation(frames, path, lossless=_is_drawn(order))


def _is_drawn(order: Order) -> bool:
    """Return whether a lossy format would spoil the samples' few colours, or their edges."""
    return bool(_codec(order).palettes or _codec(order).alpha)


def _layout(codec: ImageCodec) -> stacks.Layout:
    """Return the form of a file that holds one sample: that of the data's files, or a PNG if one can."""
    if codec.is_ordinary:
        return stacks.Layout(codec.bands, "uint8", codec.alpha, "png")
    ends = codec.ends
    is_bytes = np.dtype(codec.dtype).kind != "f" and ends.min() >= 0 and ends.max() <= 255
    dtype = "uint8" if is_bytes and not codec.stored_as and codec.dtype not in ("uint16", "int16") else codec.dtype
    suits_png = codec.is_viewable and dtype in ("uint8", "uint16")
    return stacks.Layout(codec.bands, dtype, codec.alpha, codec.stored_as or ("png" if suits_png else "tiff"))


def _contents(order: Order, layout: stacks.Layout) -> Iterator[bytes]:
    codec = _codec(order)
    if order.background and codec.alpha and not codec.is_ordinary:
        raise InputError("these samples have more than 8 bits, so only a grid or a walk of them takes a background.")
    for batch in order.batches():
        levels = (255 * _over_background(order, batch)).round().movedim(1, -1).cpu().numpy()
        for values in (levels if codec.is_ordinary else codec.to_pixels(batch)).astype(layout.dtype):
            file = io.BytesIO()
            if codec.colour_table and codec.palettes and layout.stored_as == "png":
                _indexed(values, codec.colour_table).save(file, "PNG")
            else:
                stacks.write_bands(
                    file, values, layout._replace(bands=values.shape[2], alpha=layout.alpha and not order.background)
                )
            yield file.getvalue()


def _indexed(pixels: np.ndarray, table: list[int]) -> Image.Image:
    """Return a picture with the data's own table of colours, so that each has the index that it had there."""
    colours, places = np.unique(pixels.reshape(-1, pixels.shape[2]), axis=0, return_inverse=True)
    indices = np.abs(colours[:, None] - np.reshape(table, (-1, 3))).sum(2).argmin(1)
    picture = Image.fromarray(indices[places].reshape(pixels.shape[:2]).astype(np.uint8))
    picture.putpalette(table)
    return picture


def _write_one(order: Order, path: Path) -> None:
    layout = _layout(_codec(order))
    layout = layout._replace(stored_as="tiff") if layout.stored_as == "png" != path.suffix.lower()[1:] else layout
    path.write_bytes(next(_contents(order, layout)))


def _files(order: Order) -> Iterator[tuple[str, bytes]]:
    """Yield each sample's path within a folder, and the contents of its file."""
    layout, model, digits = _layout(_codec(order)), order.model, max(6, len(str(order.n - 1)))
    folders = _folder_names(model.domain.classes)
    classes = (name for inputs in order.inputs() for name in model.classes_of([inputs]))
    for i, contents in enumerate(_contents(order, layout)):
        folder = f"{folders[next(classes)]}/" if order.by_class else ""
        yield f"{folder}{i:0{digits}d}.{'png' if layout.stored_as == 'png' else 'tif'}", contents


def _folder_names(classes: list[str]) -> dict[str, str]:
    """Give each class a folder of its own. Its name may be a stranger's, and must not lead anywhere else."""
    names: dict[str, str] = {}
    taken = set()
    for number, name in enumerate(classes):
        folder = _NOT_IN_A_NAME.sub("_", name.encode(errors="replace")[:200].decode(errors="ignore"))
        while not folder or folder.casefold() in taken or _DEVICES.fullmatch(folder):
            folder = f"{number}_{folder}"
        taken.add(folder.casefold())
        names[name] = folder
    return names


def _write_folder(order: Order, out: Path) -> Iterator[Path]:
    if not order.overwrite and (found := next(out.glob("[!.]*"), None)):
        raise InputError(f"'{out}' already holds files, such as '{found.name}'. Choose an empty or new folder.")
    for name, contents in _files(order):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        with (out / name).open("wb" if order.overwrite else "xb") as file:  # of two writers, the second stops at once
            file.write(contents)
        yield out / name


def _write_zip(order: Order, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in _files(order):
            archive.writestr(zipfile.ZipInfo(name), contents)
