"""The cache of decoded pictures. It holds copies of users' pictures, so it is private and forgets what they delete."""

import contextlib
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from mmdgen.files import PARTIAL, private_folder, replacing, write_text
from mmdgen.resources import cache_folder

_VERSION = 2
_ENTRY = re.compile(r"[0-9a-f]{24}-(\d+x\d+|[0-9a-f]{24})\.(bin|json|features)")
_MOST_FEATURE_FILES = 16  # of data that is not in a folder


class PictureCache:
    """The decoded pictures of one folder or archive, with an entry for each form. Outdated entries are removed.

    Args:
        stamps: Text for each picture, which changes when the picture does.
    """

    def __init__(self, root: Path, source: Path, stamps: Iterable[str]) -> None:
        self.root, self.source = root / "folders", str(source.resolve())
        self.root.mkdir(0o700, parents=True, exist_ok=True)  # if it exists, it may be the user's own
        self.folder, self.state = self.root / _folder_name(self.source), _digest(stamps)

    def read(self, form: str, fill: Callable[[IO[bytes]], dict[str, Any]]) -> tuple[np.ndarray, dict]:
        """Return the pixels, mapped from disk, and their index of JSON values.

        If need be, ``fill`` writes the pixels to a file and returns the index, with their ``shape`` and ``dtype``.
        """
        name = f"{self.state}-{_digest([form])}"
        pixels, index = private_folder(self.folder) / f"{name}.bin", self.folder / f"{name}.json"
        with FileLock(self.folder / ".lock"):
            write_text(self.folder / "source", json.dumps(self.source), private=True)
            self._forget()
            found = _whole_index(index, pixels)
            if found is None:
                with replacing(pixels, private=True) as partial, partial.open("w+b") as file:
                    found = fill(file)
                write_text(index, json.dumps(found), private=True)
            shape, dtype = tuple(found["shape"]), found["dtype"]
            return np.memmap(pixels, dtype, "r", shape=shape) if shape[0] else np.empty(shape, dtype), found

    def _forget(self) -> None:
        """Remove this source's earlier states, and the entries of sources that are gone. Nothing else is touched."""
        _remove_entries(self.folder, but=self.state)
        for other in self.root.iterdir():
            with contextlib.suppress(OSError, ValueError, TypeError):
                source = json.loads((other / "source").read_bytes())
                if other.name == _folder_name(source) and not Path(source).exists():  # the name proves that it is ours
                    _remove_entries(other)
                    for name in ("source", ".lock"):
                        (other / name).unlink(missing_ok=True)
                    other.rmdir()


def derived_file(pixels: np.ndarray, key: str) -> Path:
    """Return a private path for features that are computed from some ``pixels``.

    For a folder's pictures it lies beside them, and is removed when they are. Of other data, only the latest are kept.
    """
    mapped = Path(getattr(pixels, "filename", None) or "")
    if _ENTRY.fullmatch(mapped.name):
        return mapped.with_name(f"{mapped.name[:24]}-{key[:24]}.features")
    folder = cache_folder() / "features"
    with contextlib.suppress(OSError):
        ours = [path for path in private_folder(folder).iterdir() if _ENTRY.fullmatch(path.name)]
        for path in sorted(ours, key=lambda path: path.stat().st_mtime)[:-_MOST_FEATURE_FILES]:
            path.unlink()
    return folder / f"{key[24:48]}-{key[:24]}.features"


def _folder_name(source: str) -> str:
    return f"v{_VERSION}-{_digest([source])}"


def _remove_entries(folder: Path, but: str | None = None) -> None:
    for path in folder.iterdir():
        if path.match(PARTIAL) or (_ENTRY.fullmatch(path.name) and not (but and path.name.startswith(but))):
            with contextlib.suppress(PermissionError):  # on Windows, while another run has it mapped
                path.unlink()


def _whole_index(index: Path, pixels: Path) -> dict[str, Any] | None:
    try:
        found = json.loads(index.read_bytes())
        return found if pixels.stat().st_size == math.prod(found["shape"]) * np.dtype(found["dtype"]).itemsize else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(parts)).encode()).hexdigest()[:24]
