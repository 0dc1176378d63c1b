"""Arrays of points or images, in memory or in a file."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mmdgen.data.base import DataModule
from mmdgen.data.fitting import ImageFit
from mmdgen.data.samples import Samples, check_not_series
from mmdgen.data.sources.array_files import are_conditions, as_array, detach_from_file, read_arrays
from mmdgen.resources import cache_folder


class ArrayDataModule(DataModule):
    """An array, a tensor, or a ``.npy``, ``.npz`` or ``.pt`` file.

    Args:
        data: Points or images, in any form that `Samples` takes. A file may hold labels too.
        labels: A class name or number for each row. Fractions and vectors are taken as ``conditions``.
        conditions: Numbers ``(n,)`` or ``(n, k)`` that each row depends on.
        size: As for `ImageDataModule`, and so are ``fallback_size`` and ``cache_dir``.
    """

    def __init__(
        self,
        data: np.ndarray | Tensor | str | Path,
        labels: Any = None,
        size: int | None = None,
        fallback_size: int | None = None,
        cache_dir: str | Path | None = None,
        conditions: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.data, self.labels, self.cache = data, labels, cache_folder(cache_dir)
        self.given_conditions = conditions
        self.image_fit = ImageFit.square(size, fallback_size)

    @functools.cached_property
    def samples(self) -> Samples:
        if self.image_fit.size is None and self._loaded.values.ndim > 2:  # with a size, they are known to be images
            check_not_series(self._loaded.values, self._loaded.name)
        return super().samples

    def load(self) -> Samples:
        if isinstance(self.data, str | Path):
            (values, labels), name = read_arrays(Path(self.data).expanduser()), f"'{self.data}'"
        else:
            values, labels, name = as_array(self.data), None, "the array"
        values = detach_from_file(values, self.cache)
        labels = labels if self.labels is None else as_array(self.labels)
        conditions = None if self.given_conditions is None else as_array(self.given_conditions)
        if labels is not None and conditions is None and are_conditions(labels):
            labels, conditions = None, labels
        if labels is None:
            return Samples(values, name=name, conditions=conditions)
        classes, numbers = np.unique(labels.ravel(), return_inverse=True)
        return Samples(values, numbers, [str(label) for label in classes], name=name, conditions=conditions)
