"""Folders and archives of pictures, decoded once into a cache that is mapped from disk."""

import functools
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np
from rich.console import Console
from rich.progress import track

from mmdgen.errors import InputError, printable
from mmdgen.images import depth
from mmdgen.images.cache import PictureCache
from mmdgen.images.decoding import Decoded, Size, decode, reading_pictures, upright_size
from mmdgen.images.fitting import ImageFit, count_changes
from mmdgen.images.listing import Listing, ZipListing
from mmdgen.images.samples import ImageSamples

TOP_CLASS = "unsorted"
"""The class of pictures that lie beside the class folders."""


class Folder:
    """The pictures in a folder or a zip archive, listed once. Subfolders give the labels."""

    def __init__(self, path: Path, cache: Path, dos_names: bool = False) -> None:
        self.listing, self.cache = Listing(path) if path.is_dir() else ZipListing(path, dos_names), cache

    def shows_colour(self) -> bool:
        """Return whether any of a few pictures has colour. Only `read` can tell that none of all of them has."""
        with reading_pictures():
            pictures = (self._decode(name, (8, 8)) for name in self._some(32))
            return any(isinstance(picture, Decoded) and not _is_grey(picture.pixels) for picture in pictures)

    def read(self, fit: ImageFit) -> ImageSamples:
        """Decode the pictures at the size that ``fit`` gives them, or map them from the cache."""
        listing = self.listing
        with reading_pictures():
            size = fit.size or fit.size_for(self._usual_size())
            cache = PictureCache(self.cache, listing.path, map(listing.stamp, listing.names))
            values, found = cache.read(size, functools.partial(self._decode_all, size))
        names = [name for name in listing.names if name not in found["unreadable"]]
        notes = _report(found["unreadable"])
        if len(names) < 2:
            problem = f"'{listing.path}' has {len(names)} readable image(s), and a distribution needs at least 2."
            raise InputError("\n".join([problem, *notes]))
        changes = count_changes({(height, width): count for height, width, count in found["sizes"]}, size)
        return ImageSamples(values, *_labels(names), notes=notes, changes=changes, row_names=names)

    def _decode(self, name: str, size: Size) -> Decoded | str:
        return decode(functools.partial(self.listing.open, name), size)

    def _some(self, count: int) -> list[str]:
        """Pick some file names at random. Every so many could fall in step with how the files are named."""
        names = self.listing.names
        return [names[i] for i in np.random.default_rng(0).permutation(len(names))[:count]]

    def _usual_size(self) -> Size | None:
        """Return the size that most pictures have, if there is one."""
        sizes = Counter(filter(None, (upright_size(functools.partial(self.listing.open, n)) for n in self._some(101))))
        return next((size for size, count in sizes.items() if 2 * count > sizes.total()), None)

    def _results(self, size: Size) -> Iterator[Decoded | str]:
        names, workers = self.listing.names, min(8, os.cpu_count() or 1)
        with ThreadPoolExecutor(workers) as pool:
            for start in range(0, len(names), 32 * workers):  # a block at a time bounds memory
                jobs = [names[i : i + 32] for i in range(start, start + 32 * workers, 32)]
                for done in pool.map(lambda job: [self._decode(name, size) for name in job], jobs):
                    yield from done

    def _decode_all(self, size: Size, file: IO[bytes]) -> dict[str, Any]:
        names, console = self.listing.names, Console(stderr=True)
        style: dict = {"console": console, "transient": True, "disable": not console.is_terminal}
        shown = track(self._results(size), "decoding", len(names), **style)
        unreadable, sizes, deep, grey = {}, Counter[Size](), {}, True
        with tempfile.TemporaryFile(dir=Path(file.name).parent) as waiting:  # deep pictures, until their range is known
            for result, name in zip(shown, names):
                if isinstance(result, str):
                    unreadable[name] = result
                    continue
                sizes[result.own_size] += 1
                grey = grey and _is_grey(result.pixels)
                if result.levels:
                    deep[file.tell()] = result.levels
                    waiting.write(result.pixels.tobytes())
                file.write(bytes(result.pixels.size) if result.levels else result.pixels.tobytes())
            if deep:
                _scale_into(file, waiting, deep, 3 * size[0] * size[1], alone=len(deep) == sizes.total())
        if grey:
            _keep_every_third_byte(file)
        return {
            "shape": (sizes.total(), *size, *([] if grey else [3])),
            "unreadable": unreadable,
            "sizes": [(*own, count) for own, count in sizes.items()],
        }


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels == pixels[..., :1]).all())


def _scale_into(file: IO[bytes], floats: IO[bytes], deep: dict[int, depth.Levels], each: int, alone: bool) -> None:
    """Write deep pictures as bytes, each at its offset in ``file``."""
    black, white = depth.shown_range(list(deep.values()), alone)
    floats.seek(0)
    for offset in deep:
        levels = (np.frombuffer(floats.read(4 * each), np.float32) - black) / (white - black)
        file.seek(offset)
        file.write((255 * levels.clip(0, 1)).round().astype(np.uint8).tobytes())


def _keep_every_third_byte(file: IO[bytes]) -> None:
    total, block = file.seek(0, os.SEEK_END), 3 * 2**22
    for start in range(0, total, block):
        file.seek(start)
        kept = file.read(block)[::3]
        file.seek(start // 3)
        file.write(kept)
    file.truncate(total // 3)


def _report(unreadable: dict[str, str], shown: int = 20) -> list[str]:
    if not unreadable:
        return []
    lines = [f"  {printable(name)}: {reason}" for name, reason in list(unreadable.items())[:shown]]
    more = [f"  and {len(unreadable) - shown} more"] if len(unreadable) > shown else []
    return [f"left out {len(unreadable)} unreadable file(s):", *lines, *more]


def _labels(names: list[str]) -> tuple[np.ndarray | None, list[str]]:
    """Return each picture's class number, and the classes: the first level of folders in which paths differ."""
    shared = os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071
    folders = [name[shared:].partition("/")[0] if "/" in name[shared:] else TOP_CLASS for name in names]
    numbers = {name: i for i, name in enumerate(sorted(set(folders)))}
    if len(numbers) < 2:
        return None, []
    return np.array([numbers[name] for name in folders]), list(numbers)
