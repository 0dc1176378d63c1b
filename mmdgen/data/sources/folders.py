"""Folders of pictures, decoded once into a cache that is mapped from disk."""

import hashlib
import json
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from mmdgen.data.decoding import decode, picture_suffixes, upright_size
from mmdgen.data.fitting import MAX_SIZE, ImageFit
from mmdgen.data.samples import Samples
from mmdgen.errors import InputError
from mmdgen.files import replacing, write_text

_CACHE_VERSION = 1
_JUNK_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
TOP_CLASS = "unsorted"
"""The class of pictures that lie beside the class folders."""


class Folder:
    """Every picture in a folder and below it, listed once. Subfolders give the labels."""

    def __init__(self, path: Path, cache: Path) -> None:
        self.path, self.cache, self.names = path, cache, _find_pictures(path)

    def has_colour(self, looked_at: int = 32) -> bool:
        """Whether any of a few pictures, spread evenly over the folder, is not grey."""
        spread = self.names[:: math.ceil(len(self.names) / looked_at)]
        with warnings.catch_warnings(action="ignore"):
            pictures = (decode(self.path / name, (8, 8)) for name in spread)
            return not all(isinstance(pixels, str) or _is_grey(pixels) for pixels in pictures)

    def read(self, fit: ImageFit) -> Samples:
        """The pictures, at the size that ``fit`` gives them."""
        folder, names = self.path, self.names
        entry = self.cache / "folders" / _digest([str(folder.resolve()), fit.size, fit.fallback])
        state = _digest([_CACHE_VERSION, *(_stamp(folder, name) for name in names)])
        entry.mkdir(parents=True, exist_ok=True)
        pixels, index = entry / f"{state}.bin", entry / f"{state}.json"
        with FileLock(entry / ".lock"):
            if not (index.exists() and pixels.exists()):
                for stale in entry.glob("[!.]*"):
                    stale.unlink()
                with warnings.catch_warnings(action="ignore"):  # Pillow's, about files that are reported anyway
                    found = _decode_all(folder, names, fit.size or fit.size_for(_own_size(folder, names)), pixels)
                write_text(index, json.dumps(found))
            found = json.loads(index.read_text())
            names = [name for name in names if name not in found["unreadable"]]
            notes = _report(found["unreadable"])
            if len(names) < 2:
                problem = f"'{folder}' has {len(names)} readable image(s), and a distribution needs at least 2."
                raise InputError("\n".join([problem, *notes]))
            values = np.memmap(pixels, np.uint8, "r", shape=(len(names), *found["shape"]))
        return Samples(values, *_labels(names), notes=notes)


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def _find_pictures(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot list '{error.filename}': {error.strerror}.")

    suffixes, seen = picture_suffixes(), set()
    names: list[str] = []
    others: Counter[str] = Counter()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or {"config.yaml", ".lock"} <= set(files):  # a loop of links, or a run's own samples
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _JUNK_FOLDERS)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in sorted(name for name in files if name[0] != "."):
            suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122  (ten times faster than Path)
            if suffix in suffixes:
                names.append(prefix + name)
            else:
                others[suffix or "with no ending"] += 1
    if not names:
        found = ", ".join(f"{count} {suffix}" for suffix, count in others.most_common(4))
        raise InputError(
            f"no images in '{folder}' or its subfolders"
            + (f", only {others.total()} other file(s): {found}" if others else "")
            + ". Give a folder of pictures (PNG, JPEG, WebP, TIFF, ...) or a .npy file."
        )
    return names


def _stamp(folder: Path, name: str) -> str:
    try:
        stat = os.stat(f"{folder}/{name}")  # noqa: PTH116
    except OSError:  # a dangling link; decoding reports it
        return name
    return f"{name} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def _digest(parts: list) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def _own_size(folder: Path, names: list[str]) -> tuple[int, int] | None:
    sizes = filter(None, (upright_size(folder / name) for name in names))
    first = next(sizes, None)
    return first if first and max(first) <= MAX_SIZE and all(size == first for size in sizes) else None


def _decode_all(folder: Path, names: list[str], size: tuple[int, int], path: Path) -> dict:
    def results() -> Iterator[np.ndarray | str]:
        workers = min(8, os.cpu_count() or 1)
        with ThreadPoolExecutor(workers) as pool:
            for start in range(0, len(names), 32 * workers):  # a block at a time bounds memory
                jobs = [names[i : i + 32] for i in range(start, start + 32 * workers, 32)]
                for done in pool.map(lambda job: [decode(folder / name, size) for name in job], jobs):
                    yield from done

    unreadable, grey, console = {}, True, Console(stderr=True)
    shown = track(results(), "decoding", len(names), console=console, transient=True, disable=not console.is_terminal)
    with replacing(path) as partial, partial.open("w+b") as file:
        for result, name in zip(shown, names):
            if isinstance(result, str):
                unreadable[name] = result
            else:
                grey = grey and _is_grey(result)
                file.write(result.tobytes())
        if grey:  # keep every third byte, in place
            total, block = file.tell(), 3 * 2**22
            for start in range(0, total, block):
                file.seek(start)
                kept = file.read(block)[::3]
                file.seek(start // 3)
                file.write(kept)
            file.truncate(total // 3)
    return {"shape": size if grey else (*size, 3), "unreadable": unreadable}


def _report(unreadable: dict[str, str], shown: int = 20) -> list[str]:
    if not unreadable:
        return []
    lines = [f"  {name}: {reason}" for name, reason in list(unreadable.items())[:shown]]
    more = [f"  and {len(unreadable) - shown} more"] if len(unreadable) > shown else []
    return [f"left out {len(unreadable)} unreadable file(s):", *lines, *more]


def _labels(names: list[str]) -> tuple[np.ndarray | None, list[str]]:
    """Classes are the first level of folders at which the pictures part ways."""
    shared = os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071
    folders = [name[shared:].partition("/")[0] if "/" in name[shared:] else TOP_CLASS for name in names]
    numbers = {name: i for i, name in enumerate(sorted(set(folders)))}
    if len(numbers) < 2:
        return None, []
    return np.array([numbers[name] for name in folders]), list(numbers)
