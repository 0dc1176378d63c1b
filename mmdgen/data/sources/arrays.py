"""Arrays of points or images, in memory or in a file."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mmdgen.data.base import DataModule
from mmdgen.data.fitting import DEFAULT_FALLBACK, ImageFit
from mmdgen.data.samples import Samples
from mmdgen.errors import InputError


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
        fallback_size: int = DEFAULT_FALLBACK,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.data, self.labels = data, labels
        self.image_fit = ImageFit.square(size, fallback_size)

    def load(self) -> Samples:
        if isinstance(self.data, str | Path):
            values, name = read_npy(Path(self.data).expanduser()), f"'{self.data}'"
        else:
            values = np.asarray(self.data.detach().cpu() if isinstance(self.data, Tensor) else self.data)
            name = "the array"
        if self.labels is None:
            return Samples(values, name=name)
        classes, labels = np.unique(np.asarray(self.labels), return_inverse=True)
        return Samples(values, labels, [str(label) for label in classes], name=name)


def read_npy(path: Path) -> np.ndarray:
    """Map a ``.npy`` file into memory. Nothing is ever unpickled."""
    if not path.is_file():
        raise InputError(f"there is no file '{path}'.")
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        if "Python objects" in str(error):
            raise InputError(
                f"'{path}' is an object array: from row 0 on it holds pickled Python objects, which are never "
                "loaded. Save rows of equal length as numbers, with np.save(path, np.array(rows, dtype=float))."
            ) from None
        raise InputError(f"'{path}' is not a whole .npy file ({error}). Write it with np.save.") from None
