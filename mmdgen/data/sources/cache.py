"""The cache of decoded pictures. It holds copies of users' pictures, so it is private and forgets what they delete."""

import contextlib
import hashlib
import json
import math
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

from mmdgen.files import private_folder, replacing, write_text

_VERSION = 2
_OF_VERSION_1 = re.compile(r"[0-9a-f]{24}")


class PictureCache:
    """The entries of one source, one for each size. Those of its earlier states are removed.

    Args:
        stamps: Text for each picture, which changes when the picture does.
    """

    def __init__(self, root: Path, source: Path, stamps: Iterable[str]) -> None:
        self.root, self.source = private_folder(root / "folders"), str(source.resolve())
        self.folder, self.state = self.root / f"v{_VERSION}-{_digest([self.source])}", _digest(stamps)

    def read(self, size: tuple[int, int], fill: Callable[[IO[bytes]], dict[str, Any]]) -> tuple[np.ndarray, dict]:
        """The pixels, mapped from disk, and their index.

        If need be, ``fill`` writes the pixels to a file and returns the index, with their ``shape``.
        """
        name = f"{self.state}-{size[0]}x{size[1]}"
        pixels, index = private_folder(self.folder) / f"{name}.bin", self.folder / f"{name}.json"
        with FileLock(self.folder / ".lock"):
            write_text(self.folder / "source", json.dumps(self.source), private=True)
            self._forget()
            found = _whole_index(index, pixels)
            if found is None:
                with replacing(pixels, private=True) as partial, partial.open("w+b") as file:
                    found = fill(file)
                write_text(index, json.dumps(found), private=True)
            shape = tuple(found["shape"])
            return np.memmap(pixels, np.uint8, "r", shape=shape) if shape[0] else np.empty(shape, np.uint8), found

    def _forget(self) -> None:
        """Remove this source's earlier states, and all of sources that are gone or that an earlier version cached."""
        for path in self.folder.iterdir():
            if not path.name.startswith((self.state, ".lock", "source")):
                with contextlib.suppress(PermissionError):  # on Windows, while another run has it mapped
                    path.unlink()
        for other in self.root.iterdir():
            with contextlib.suppress(OSError, ValueError):
                if _OF_VERSION_1.fullmatch(other.name) or _has_lost_its_source(other):
                    shutil.rmtree(other)


def _has_lost_its_source(folder: Path) -> bool:
    ours = folder.name.startswith(f"v{_VERSION}-")
    return ours and not Path(json.loads((folder / "source").read_bytes())).exists()


def _whole_index(index: Path, pixels: Path) -> dict[str, Any] | None:
    try:
        found = json.loads(index.read_bytes())
        return found if pixels.stat().st_size == math.prod(found["shape"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(parts)).encode()).hexdigest()[:24]
