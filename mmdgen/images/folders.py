"""Folders and archives of pictures, decoded once into a cache that is mapped from disk."""

import functools
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from rich.console import Console
from rich.progress import track

from mmdgen.errors import InputError, printable
from mmdgen.images import depth
from mmdgen.images.cache import PictureCache
from mmdgen.images.decoding import Decoded, Decoding, Opener, decode, reading_pictures
from mmdgen.images.fitting import ImageFit, count_changes
from mmdgen.images.framing import Frame, Size
from mmdgen.images.listing import Listing, ZipListing
from mmdgen.images.palettes import find_palettes
from mmdgen.images.ranges import value_range
from mmdgen.images.samples import ImageSamples
from mmdgen.images.survey import Survey

TOP_CLASS = "unsorted"
"""The class of pictures that lie beside the class folders."""


class Folder:
    """The pictures in a folder or a zip archive, listed once. Subfolders give the labels.

    Args:
        as_version_2: Read as version 0.2 did, for a run that it began: every picture cropped and blended, in 8 bits
            and over white, and an archive's names in code page 437 unless they are marked as UTF-8.
    """

    def __init__(self, path: Path, cache: Path, as_version_2: bool = False) -> None:
        self.listing, self.cache = Listing(path) if path.is_dir() else ZipListing(path, as_version_2), cache
        self.survey, self.as_version_2 = Survey(self.listing.names, self._opener), as_version_2

    def glimpse(self, fit: ImageFit) -> ImageSamples | None:
        """Return a few of the pictures, which are enough to choose a preset; or None if they are grey, or too few."""
        with reading_pictures():
            how = self.survey.decoding(fit)
            results = [decode(self._opener(name), how) for name in self.survey.names[:32]]
        pictures = [each.pixels for each in results if isinstance(each, Decoded) and not each.levels]
        if not pictures or (how.is_opaque_colour and all(map(_is_grey, pictures))):
            return None
        return fit.apply(_as_samples(np.stack(pictures), how, self.survey.names[: len(pictures)]))

    def read(self, fit: ImageFit) -> ImageSamples:
        """Decode the pictures at the size that ``fit`` gives them, or map them from the cache."""
        with reading_pictures():
            how = Decoding(Frame(fit.size_for(None))) if self.as_version_2 else self.survey.decoding(fit)
            samples = self._read(how)
            if how.frame.exact_bands and not find_palettes(samples.pixels, samples.alpha):  # the survey was misled
                samples = self._read(replace(how, frame=replace(how.frame, exact_bands=())))
            return replace(samples, colour_table=self.survey.colour_table) if how.frame.exact_bands else samples

    def _read(self, how: Decoding) -> ImageSamples:
        listing = self.listing
        cache = PictureCache(self.cache, listing.path, map(listing.stamp, listing.names))
        values, found = cache.read(repr(how), functools.partial(self._decode_all, how))
        names = [name for name in listing.names if name not in found["unreadable"]]
        notes = _report(found["unreadable"])
        if len(names) < 2:
            problem = f"'{listing.path}' has {len(names)} readable image(s), and a distribution needs at least 2."
            raise InputError("\n".join([problem, *notes]))
        changes = count_changes({(height, width): count for height, width, count in found["sizes"]}, how.frame)
        labels, classes = _labels(names)
        named = {"name": f"'{listing.path}'", "labels": labels, "classes": classes, "notes": notes, "changes": changes}
        return replace(_as_samples(values, how, names), **named)  # type: ignore[arg-type]

    def _opener(self, name: str) -> Opener:
        return functools.partial(self.listing.open, name)

    def _results(self, how: Decoding) -> Iterator[Decoded | str]:
        names, workers = self.listing.names, min(8, os.cpu_count() or 1)
        with ThreadPoolExecutor(workers) as pool:
            for start in range(0, len(names), 32 * workers):  # a block at a time bounds memory
                jobs = [names[i : i + 32] for i in range(start, start + 32 * workers, 32)]
                for done in pool.map(lambda job: [decode(self._opener(name), how) for name in job], jobs):
                    yield from done

    def _decode_all(self, how: Decoding, file: IO[bytes]) -> dict[str, Any]:
        names, console, size = self.listing.names, Console(stderr=True), how.frame.size
        style: dict = {"console": console, "transient": True, "disable": not console.is_terminal}
        shown = track(self._results(how), "decoding", len(names), **style)
        unreadable, sizes, deep, grey = {}, Counter[Size](), {}, how.is_opaque_colour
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
            "shape": (sizes.total(), *size, *([] if grey or how.bands == 1 else [how.bands])),
            "dtype": how.layout.dtype if how.layout else "uint8",
            "unreadable": unreadable,
            "sizes": [(*own, count) for own, count in sizes.items()],
        }


def _as_samples(values: np.ndarray, how: Decoding, names: list[str]) -> ImageSamples:
    stored_as = how.layout.stored_as if how.layout else ""
    return ImageSamples(values, row_names=names, value_range=value_range(values), alpha=how.alpha, stored_as=stored_as)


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
