"""Writing a file of samples, in the form that its name asks for, where it cannot destroy anything else.

A file may be replaced only while it is exactly as mmdgen wrote it. A note in the cache folder remembers that.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmdgen.errors import InputError
from mmdgen.files import private_folder, replacing
from mmdgen.model import Model
from mmdgen.resources import cache_folder
from mmdgen.writers import FOLDER, Order


def write_samples(model: Model, target: str, n: int, overwrite: bool = False, **options: Any) -> None:
    """Write ``n`` samples with the one of the model's `Modality.writers` that the ending of ``target`` names.

    Args:
        overwrite: Replace files that mmdgen did not write.
        options: The keyword arguments of `Model.sample`.
    """
    out, modality, order = Path(target).expanduser(), model.domain.modality, Order(model, n, options, overwrite)
    # Refuse a wrong option before anything is written. Given values are checked by the model that takes them.
    model.inputs(n, **{name: value for name, value in options.items() if name != "given"})
    writers, ending = modality.writers(model), out.suffix.lower()
    ending = FOLDER if target.endswith(("/", os.sep)) or out.is_dir() or not ending else ending
    if ending not in writers:
        known = ", ".join("a folder/" if each == FOLDER else each for each in writers)
        raise InputError(f"{model.domain.codec.describe()} cannot be written to '{target}'. Use one of: {known}.")
    if n > (most := writers[ending].most):
        roomy = next(each for each, writer in writers.items() if writer.most == float("inf"))
        raise InputError(f"one {ending} holds at most {most:,} samples. Write more to a {roomy} file.")
    with contextlib.nullcontext(out) if ending == FOLDER else output_file(out, overwrite) as path:
        writers[ending].write(order, path)


@contextlib.contextmanager
def output_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a path that will replace ``path``. Without ``overwrite``, refuse to replace a file of someone else's."""
    target = path.resolve()
    note = cache_folder() / "written" / hashlib.sha256(os.fsencode(target)).hexdigest()[:24]

    def check() -> None:
        if target.exists() and not overwrite and not _is_noted(target, note):
            raise InputError(f"'{path}' exists, and sample did not write it. Choose another --out, or add --overwrite.")

    with _locked(note):
        check()
    with contextlib.ExitStack() as until_noted:
        with replacing(target) as partial:
            yield partial
            until_noted.enter_context(_locked(note))
            check()
        with contextlib.suppress(OSError):  # without a note, the next call needs ``overwrite``
            note.write_text(_stamp(target))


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
