"""The data modules for toys, arrays and images."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mmdgen.data.arrays import check_values, fit_images, read_npy
from mmdgen.data.base import DataModule
from mmdgen.data.decoding import MAX_OWN_SIZE
from mmdgen.data.folders import read_folder
from mmdgen.data.named import read_named
from mmdgen.data.samples import Samples
from mmdgen.data.toys import draw_toy
from mmdgen.errors import InputError
from mmdgen.resources import DATA_SETS, cache_folder

MAX_SIZE = 512


class ToyDataModule(DataModule):
    """100,000 points of ``ring``, ``grid``, ``moons``, ``spiral`` or ``checkerboard``.

    Other arguments are those of `DataModule`.
    """

    def __init__(self, name: str = "ring", **options: Any) -> None:
        super().__init__(**options)
        self.points = draw_toy(name, 100_000)

    def load(self) -> Samples:
        return Samples(self.points)


class ArrayDataModule(DataModule):
    """An array or a ``.npy`` file, which is mapped from disk.

    Args:
        data: Points ``(n,)`` or ``(n, d)``; or images ``(n, h, w)`` or ``(n, h, w, c)``, as uint8 or
            as floats in [0, 1].
        labels: A class name or number for each row.
        size: As for `ImageDataModule`, and so is ``fallback_size``.
    """

    def __init__(
        self,
        data: np.ndarray | Tensor | str | Path,
        labels: Any = None,
        size: int | None = None,
        fallback_size: int = 32,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        _check_sizes(size, fallback_size)
        self.data, self.labels, self.size, self.fallback_size = data, labels, size, fallback_size

    def load(self) -> Samples:
        if isinstance(self.data, str | Path):
            values, name = read_npy(Path(self.data).expanduser()), f"'{self.data}'"
        else:
            values = np.asarray(self.data.detach().cpu() if isinstance(self.data, Tensor) else self.data)
            name = "the array"
        check_values(values, name)
        if values.ndim > 2:
            size = self.size or (self.fallback_size if max(values.shape[1:3]) > MAX_OWN_SIZE else None)
            values = fit_images(values, (size, size) if size else values.shape[1:3])
        if self.labels is None:
            return Samples(values)
        classes, labels = np.unique(np.asarray(self.labels), return_inverse=True)
        return Samples(values, labels, [str(name) for name in classes])


class ImageDataModule(DataModule):
    """A folder of pictures, or ``mnist``, ``fashion-mnist`` or ``cifar10``.

    Args:
        source: A folder, or a name. A folder that exists wins over a name.
        size: Shrink and centre-crop the images to this many pixels square.
        fallback_size: The size used when none is given and the images differ in size or are larger
            than 64 pixels.
        cache_dir: Where downloads and decoded folders are kept. By default, ``~/.cache/mmdgen``.
    """

    def __init__(
        self,
        source: str | Path,
        size: int | None = None,
        fallback_size: int = 32,
        cache_dir: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        _check_sizes(size, fallback_size)
        self.source, self.size, self.fallback_size = source, size, fallback_size
        self.cache = cache_folder(cache_dir)

    def load(self) -> Samples:
        folder = Path(self.source).expanduser()
        if folder.is_dir():
            return read_folder(folder, self.size, self.fallback_size, self.cache)
        if self.source not in DATA_SETS:
            raise InputError(f"'{self.source}' is neither a folder nor one of: {', '.join(DATA_SETS)}.")
        samples = read_named(str(self.source), self.cache)
        if self.size:
            samples.values = fit_images(samples.values, (self.size, self.size))
        return samples


def _check_sizes(*sizes: int | None) -> None:
    for size in sizes:
        if size is not None and not 8 <= size <= MAX_SIZE:
            raise InputError(f"an image size must be from 8 to {MAX_SIZE} pixels, not {size}.")
