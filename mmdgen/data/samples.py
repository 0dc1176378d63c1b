"""A data set in memory, or mapped from disk."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mmdgen.errors import InputError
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
        name: What messages call the data.
    """

    values: np.ndarray
    labels: np.ndarray | None = None
    classes: list[str] = field(default_factory=list)
    held_out: int = 0
    notes: list[str] = field(default_factory=list)
    name: str = "the data"

    @property
    def shape(self) -> tuple[int, ...]:
        """One sample's shape as networks see it: ``(d,)`` or ``(c, h, w)``."""
        row = self.values.shape[1:]
        if len(row) < 2:
            return row or (1,)
        return (row[2] if len(row) == 3 else 1, *row[:2])

    def checked(self) -> "Samples":
        """The same samples with their classes named, or an `InputError` if they cannot be learned."""
        check_values(self.values, self.name)
        if all((chunk == self.values[0]).all() for _, chunk in chunks(self.values)):
            raise InputError("the samples are all the same, so there is no distribution to learn.")
        if self.labels is None:
            return self
        labels = np.asarray(self.labels)
        if labels.shape != (len(self.values),) or labels.dtype.kind not in "iu" or labels.min() < 0:
            raise InputError(f"labels must be {len(self.values)} class numbers, one for each row.")
        return replace(self, labels=labels, classes=self.classes or [str(n) for n in range(labels.max() + 1)])

    def with_class_order(self, classes: list[str]) -> "Samples":
        """The same samples with their classes numbered as in ``classes``, unless that is empty."""
        if not classes:
            return self
        numbers = np.array([classes.index(name) for name in self.classes])
        return replace(self, labels=numbers[self.labels], classes=classes)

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


def check_values(values: np.ndarray, source: str) -> None:
    """Raise an `InputError` unless ``values`` are at least two finite points or images."""
    if values.dtype.kind not in "fiub":
        raise InputError(f"{source} holds {values.dtype} values from row 0 on. Give an array of real numbers.")
    if not 1 <= values.ndim <= 4 or 0 in values.shape[1:]:
        raise InputError(
            f"{source} has shape {values.shape}. Points are (n,) or (n, d); images are (n, h, w) or (n, h, w, c)."
        )
    if values.ndim == 4 and values.shape[3] not in (1, 3, 4):
        raise InputError(
            f"{source} has shape {values.shape}, but images are (n, h, w, c) with 1, 3 or 4 channels last. "
            "If the channels come first, save array.transpose(0, 2, 3, 1)."
        )
    if len(values) < 2:
        raise InputError(f"{source} has {len(values)} row(s), and a distribution needs at least 2.")
    images = values.ndim > 2
    if images and values.dtype.kind != "f" and values.dtype != np.uint8:
        raise InputError(f"{source} holds {values.dtype} images. Save them as uint8, or as floats in [0, 1].")
    if images and min(values.shape[1:3]) < 8:
        raise InputError(
            f"{source} has shape {values.shape}, which is read as images, but those need 8 pixels a side. "
            "To treat each row as a point, save array.reshape(len(array), -1)."
        )
    if values.dtype.kind == "f":
        for start, chunk in chunks(values):
            rows = chunk.reshape(len(chunk), -1)
            if (bad := ~np.isfinite(rows).all(1)).any():
                raise InputError(f"{source} has NaN or infinity, first in row {start + bad.argmax()}. Drop such rows.")
            if images and (bad := ((rows < -1e-3) | (rows > 1 + 1e-3)).any(1)).any():
                raise InputError(
                    f"{source} holds float images, which must lie in [0, 1], but row {start + bad.argmax()} spans "
                    f"{rows[bad.argmax()].min():g} to {rows[bad.argmax()].max():g}. Rescale them, or save uint8."
                )


def chunks(values: np.ndarray, size: int = 2**22) -> Iterator[tuple[int, np.ndarray]]:
    """Consecutive rows, about ``size`` numbers at a time, with the position of the first."""
    rows = max(1, size // values[0].size)
    return ((start, values[start : start + rows]) for start in range(0, len(values), rows))
