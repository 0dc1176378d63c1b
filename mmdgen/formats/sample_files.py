"""Writing a file of samples, in the form that its name asks for, where it cannot destroy anything else.

A file may be replaced only while it is exactly as mmdgen wrote it. A note in the cache folder remembers that.
"""

import contextlib
import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
from filelock import FileLock

from mmdgen.errors import InputError, counted
from mmdgen.files import private_folder, replacing, write_text
from mmdgen.model import Model, Picks
from mmdgen.model.picks import MAX_FRAMES, WALK_FRAMES
from mmdgen.pictures import read_colour
from mmdgen.resources import cache_folder
from mmdgen.writers import ANIMATIONS, FOLDER, PICTURES, Order

_NUMBERED = re.compile(r"\d{6,}\.(png|tif)")


def write_samples(
    source: Model | Picks,
    target: str | os.PathLike,
    n: int | None = None,
    overwrite: bool = False,
    *,
    per_class: int | None = None,
    frames: int | None = None,
    numbered: bool = False,
    background: str | None = None,
    **options: Any,
) -> int:
    """Write samples as ``mmdgen sample`` does, in the form that the ending of ``target`` names, and count them.

    Args:
        source: A model, or some `Picks` of one.
        n: How many samples of a model. By default, 64 images or 2,000 rows.
        overwrite: Replace files that mmdgen did not write.
        per_class: In place of ``n``, so many of each class, or of each that ``label`` lists. In a folder or an
            archive, each class gets a subfolder.
        frames: The length of a loop: through the picks, or for a model through each sample's own latents.
        numbered: Write each image's number on it, in a grid.
        background: A colour to lay transparent images over.
        options: For a model, the keyword arguments of `Model.sample`; for a table, also ``given``.
    """
    out, model = Path(target).expanduser(), source.model if isinstance(source, Picks) else source
    writers, ending = model.domain.modality.writers(model), out.suffix.lower()
    ending = FOLDER if os.fspath(target).endswith(("/", os.sep)) or out.is_dir() or not ending else ending
    if ending not in writers:
        known = ", ".join("a folder/" if each == FOLDER else each for each in writers)
        raise InputError(f"{model.domain.codec.describe()} cannot be written to '{target}'. Use one of: {known}.")
    if numbered and not (model.domain.modality.has_grids and ending in (*PICTURES, *ANIMATIONS)):
        raise InputError("numbers are written only on a grid of images, such as grid.png.")
    if background is not None and not (model.domain.modality.has_grids and ending not in (".npy", ".npz", ".pt")):
        raise InputError("a background is only for images that are written as pictures.")
    is_moving = ending in ANIMATIONS and (frames is not None or ending not in PICTURES)
    if isinstance(source, Picks):
        if n is not None or per_class is not None or options:
            raise InputError("picked samples are settled already, so they take no count, seed or class.")
        if not source.is_walk and (frames is not None or is_moving):
            source = source.walk(WALK_FRAMES if frames is None else frames)
        order = Order(model, len(source), {}, overwrite, source, len(source) * source.is_walk, numbered)
        is_moving = source.is_walk and ending in ANIMATIONS
    else:
        if frames is not None and not (is_moving and 2 <= frames <= MAX_FRAMES):
            raise InputError(
                f"frames must be from 2 to {MAX_FRAMES:,}, and need picks or one of: {', '.join(ANIMATIONS)}."
            )
        n, options = _settled(model, n, per_class, options)
        given = options.pop("given", None) or {}
        model.inputs(n, **options)  # a wrong option is refused before anything is written
        options = {name: value for name, value in options.items() if name != "guidance" or value}
        frames = (frames or WALK_FRAMES) * is_moving
        order = Order(model, n, options, overwrite, None, frames, numbered, per_class is not None, given)
    order = replace(order, background=None if background is None else read_colour(background))
    most = writers[ANIMATIONS[0] if is_moving else ending].most
    most = most * min(1, WALK_FRAMES / order.frames) if is_moving else most
    if order.n > most and not (is_moving and order.picks):
        roomy = next(each for each, writer in writers.items() if writer.most == float("inf"))
        raise InputError(f"one {ending} holds at most {counted(int(most), 'sample')}. Write more to a {roomy} file.")
    if ending == FOLDER:
        _keep_only(cast(Iterable[Path], writers[ending].write(order, out) or ()), out)
    else:
        with output_file(out, overwrite) as path:
            writers[ending].write(order, path)
    return order.n


def _settled(model: Model, n: int | None, per_class: int | None, options: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """Return the number of samples, and options that give the same ones each time that they are used."""
    options = options | ({"seed": int(torch.randint(2**62, ()))} if options.get("seed") is None else {})
    if per_class is None:
        return model.domain.modality.sample_count if n is None else n, options
    if n is not None:
        raise InputError("give a number of samples in all, or one for each class, but not both.")
    classes = model.domain.named_classes(options.get("label"))
    return per_class * len(classes), options | {"label": classes}


def _keep_only(written: Iterable[Path], folder: Path) -> None:
    """Go through the files that are being ``written`` to a folder, and then remove the samples of earlier calls."""
    note, fresh = _note_of(folder.resolve()), dict[str, str]()
    earlier: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError):
        earlier = json.loads(note.read_bytes())
    try:
        fresh.update((path.relative_to(folder).as_posix(), _stamp(path)) for path in written)
        for name in earlier.keys() - fresh.keys():
            if (path := folder / name).is_file() and _stamp(path) == earlier.pop(name):
                path.unlink()
                if path.parent != folder and not any(path.parent.iterdir()):
                    path.parent.rmdir()
    finally:
        with contextlib.suppress(OSError), _locked(note):
            write_text(note, json.dumps(earlier | fresh), private=True)
    if left := [path for path in folder.glob("*") if _NUMBERED.fullmatch(path.name) and path.name not in fresh]:
        warnings.warn(
            f"'{folder}' also holds {counted(len(left), 'numbered file')} that may not be samples, such as "
            f"{min(left).name}. Nothing that was changed, or was written by something else, is removed.",
            stacklevel=3,
        )


@contextlib.contextmanager
def output_file(path: Path, overwrite: bool, private: bool = False) -> Iterator[Path]:
    """Yield a path that will replace ``path``. Without ``overwrite``, refuse to replace a file of someone else's."""
    target = path.resolve()
    note = _note_of(target)

    def check() -> None:
        if target.exists() and not overwrite and not _is_noted(target, note):
            raise InputError(f"'{path}' exists, and mmdgen did not write it. Choose another name, or add --overwrite.")

    with _locked(note):
        check()
    with contextlib.ExitStack() as until_noted:
        with replacing(target, private) as partial:
            yield partial
            until_noted.enter_context(_locked(note))
            check()
        with contextlib.suppress(OSError):  # without a note, the next call needs ``overwrite``
            note.write_text(_stamp(target))


def _note_of(target: Path) -> Path:
    return cache_folder() / "written" / hashlib.sha256(os.fsencode(target)).hexdigest()[:24]


@contextlib.contextmanager
def _locked(note: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a home that cannot be written
            stack.enter_context(FileLock(private_folder(note.parent) / ".lock"))
        yield


def _is_noted(path: Path, note: Path) -> bool:
    return note.is_file() and note.read_text() == _stamp(path)


def _stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
