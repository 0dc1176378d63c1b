"""Writing files so that an interruption leaves the old contents."""

import csv
import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

PARTIAL = f".{'[0-9a-f]' * 12}.partial*"
"""Matches the files that `replacing` leaves behind if its process is killed."""

_PAUSES = (0.01, 0.05, 0.2, 0.5)  # seconds


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a hidden path beside ``path``, which replaces it once the block has succeeded.

    Each call has a path of its own, so of several writers one wins whole. The new file keeps the
    old one's permissions, or is for its owner alone if it is ``private``.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial{path.suffix}")
    try:
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        if path.exists() and not private:
            partial.chmod(path.stat().st_mode & 0o777 | 0o600)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        _move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _move(source: Path, target: Path) -> None:
    """Rename a file, and retry for a moment: Windows refuses while a virus scanner has the target open."""
    for pause in _PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def private_folder(path: Path) -> Path:
    """Create a folder if need be, and close it to other users."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path


def is_private(path: Path) -> bool:
    """Return whether other users cannot read a file or folder, by its own permissions or a parent folder's."""
    path = path.resolve()
    return not (path.stat().st_mode & 0o004 and all(parent.stat().st_mode & 0o001 for parent in path.parents))


def as_command(*words: str | os.PathLike) -> str:
    """Join words into a command, quoted as this system's shell needs them."""
    texts = [os.fspath(word) for word in words]
    if sys.platform != "win32":
        return shlex.join(texts)
    return " ".join(text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"' for text in texts)


def write_text(path: Path, text: str, private: bool = False) -> None:
    """Write a UTF-8 text file, whole or not at all."""
    with replacing(path, private) as partial:
        partial.write_text(text, encoding="utf-8")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write a CSV file, whole or not at all, with a column for every key of any row."""
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)
