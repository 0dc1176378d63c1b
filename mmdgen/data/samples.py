"""A data set in memory, or mapped from disk."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from mmdgen.nets.domain import Domain


@dataclass
class Samples:
    """What a data module loads.

    Args:
        values: Points ``(n,)`` or ``(n, d)``, or images ``(n, h, w)`` or ``(n, h, w, c)`` as uint8
            or as floats in [0, 1]. A memory map is read a batch at a time.
        labels: A class number for each row, if there are classes.
        classes: The name of each class number.
        held_out: How many of the last rows are a test split. With 0, some rows are picked.
        notes: Things that the user should hear about, such as files that were left out.
    """

    values: np.ndarray
    labels: np.ndarray | None = None
    classes: list[str] = field(default_factory=list)
    held_out: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """One sample's shape as networks see it: ``(d,)`` or ``(c, h, w)``."""
        row = self.values.shape[1:]
        if len(row) < 2:
            return row or (1,)
        return (row[2] if len(row) == 3 else 1, *row[:2])

    def describe(self) -> Domain:
        """The shape and units of the samples."""
        values = self.values
        shapes = list(self.shape), list(values.shape[1:])
        if values.ndim > 2:
            return Domain(*shapes, "uint8" if values.dtype == np.uint8 else "float32")
        origin = values[0].astype(np.float64)  # measuring from a row makes a constant column exactly 0
        mean = sum((chunk - origin).sum(0) for _, chunk in chunks(values)) / len(values)
        variance = sum(((chunk - origin - mean) ** 2).sum(0) for _, chunk in chunks(values)) / len(values)
        dtype = "float32" if values.dtype.kind == "f" and values.dtype.itemsize <= 4 else "float64"
        return Domain(*shapes, dtype, np.ravel(origin + mean).tolist(), np.ravel(np.sqrt(variance)).tolist())

    def fingerprint(self, with_labels: bool) -> str:
        """A digest of the contents, wherever they are stored."""
        digest = hashlib.sha256(repr((len(self.values), self.shape)).encode())
        for _, chunk in chunks(self.values):
            digest.update(np.ascontiguousarray(chunk).data)
        if with_labels and self.labels is not None:
            digest.update(repr(self.classes).encode() + self.labels.astype(np.int64).tobytes())
        return digest.hexdigest()


def chunks(values: np.ndarray, size: int = 2**22) -> Iterator[tuple[int, np.ndarray]]:
    """Consecutive rows, about ``size`` numbers at a time, with the position of the first."""
    rows = max(1, size // values[0].size)
    return ((start, values[start : start + rows]) for start in range(0, len(values), rows))
