"""Writing a file of samples where it cannot destroy anything else.

A file may be replaced only while it is just as we wrote it. A note in the cache folder remembers that.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from mmdgen.errors import InputError
from mmdgen.files import private_folder, replacing
from mmdgen.resources import cache_folder


@contextlib.contextmanager
def output_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Like `replacing`, but without ``overwrite`` it refuses a file that it did not write, before and after."""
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
