"""A data set in memory, or mapped from disk."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mmdgen import privacy
from mmdgen.errors import InputError
from mmdgen.nets.fields import Field

_CHANNELS = (1, 3, 4)
_COMPARED_COLUMNS = 32


@dataclass
class Samples:
    """What a data module loads.

    Args:
        values: Points ``(n,)`` or ``(n, d)``, or images ``(n, h, w)`` or ``(n, h, w, c)`` or
            ``(n, c, h, w)``: integers, or floats in [0, 1], [-1, 1] or [0, 255].
            A memory map is read a batch at a time.
        labels: A class number for each row, if there are classes.
        classes: The name of each class number.
        held_out: How many of the last rows are a test split. With 0, some rows are picked.
        notes: Things that the user should hear about, such as files that were left out.
        name: What messages call the data.
        changes: How many images were resized or cropped, in words.
        corrected: Whether the values differ from those that version 1 of the checkpoint format took a digest of.
        value_range: The values of black and of white. `checked` sets it, and ``channels_first``.
        conditions: Numbers ``(n,)`` or ``(n, k)`` that each sample depends on, for a model of pairs.
        fields: A table's columns. Only then may values be NaN, for empty cells.
        records: For points and tables, a number for each row that its duplicates, or one person's rows, share.
            `checked` finds them if they are not given. See `mmdgen.privacy`.
        digest: Of a table as it was given, with its names, its levels and the columns that are left out.
        new_columns: For a table that is read by a trained model's fields, the columns that the model lacks.
        new_values: Likewise, in words, the levels that it lacks.
    """

    values: np.ndarray
    labels: np.ndarray | None = None
    classes: list[str] = field(default_factory=list)
    held_out: int = 0
    notes: list[str] = field(default_factory=list)
    name: str = "the data"
    changes: str = ""
    corrected: bool = False
    value_range: tuple[float, float] = (0.0, 1.0)
    channels_first: bool = False
    conditions: np.ndarray | None = None
    fields: list[Field] = field(default_factory=list)
    records: np.ndarray | None = None
    digest: str = ""
    new_columns: list[str] = field(default_factory=list)
    new_values: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """One sample's shape as networks see it: ``(d,)`` or ``(c, h, w)``."""
        row = self.values.shape[1:]
        if len(row) < 2:
            return row or (1,)
        return (row[2] if len(row) == 3 else 1, *row[:2])

    def checked(self) -> "Samples":
        """The samples with channels last and classes named, or an `InputError` if they cannot be learned."""
        values, labels = self.values, self.labels
        first = values.ndim == 4 and values.shape[1] in _CHANNELS and values.shape[3] not in _CHANNELS
        values = np.moveaxis(values, 1, 3) if first else values
        check_values(np.nan_to_num(values) if self.fields else values, self.name)
        if all(
            np.array_equal(chunk, np.broadcast_to(values[0], chunk.shape), equal_nan=bool(self.fields))
            for _, chunk in chunks(values)
        ):
            raise InputError("the samples are all the same, so there is no distribution to learn.")
        checked = replace(self, values=values, channels_first=first)
        if values.ndim > 2:
            checked.value_range = _value_range(values, self.name)
        if self.conditions is not None:
            conditions = np.asarray(self.conditions)
            check_values(conditions, "the array of conditions")
            if len(conditions) != len(values) or conditions.ndim > 2:
                raise InputError(
                    f"conditions must be a number or a vector for each of {len(values)} rows, not {conditions.shape}."
                )
            checked.conditions = conditions.reshape(len(values), -1).astype(np.float64)
        if labels is not None:
            checked.labels = labels = np.asarray(labels)
            if labels.shape != (len(values),) or labels.dtype.kind not in "iu" or labels.min() < -bool(self.fields):
                raise InputError(f"labels must be {len(values)} class numbers, one for each row.")
            checked.classes = self.classes or [str(number) for number in range(labels.max() + 1)]
        if values.ndim <= 2 and self.records is None:
            checked.records = checked._found_records()
        return checked

    def _found_records(self) -> np.ndarray:
        points = self.values.reshape(len(self.values), -1)
        beside = [part for part in (self.labels, self.conditions) if part is not None]
        keys = row_keys(np.column_stack([*np.divmod(row_keys(points), 2**32), *beside]))
        # The first columns are enough to tell whether equal rows could be chance.
        return privacy.find_records(np.column_stack([points[:, :_COMPARED_COLUMNS], *beside]), keys)

    def records_of(self, rows: np.ndarray) -> np.ndarray:
        """The record of each of some rows. Every picture is one."""
        return rows if self.records is None else self.records[rows]

    def with_classes(self, classes: list[str]) -> "Samples":
        """The samples with only these classes, in this order, unless there are none. Other rows get the label -1."""
        if not classes:
            return self
        numbers = np.array([*(classes.index(name) if name in classes else -1 for name in self.classes), -1])
        fields = [each.with_levels(classes) if each.is_label else each for each in self.fields]
        return replace(self, labels=numbers[self.labels], classes=classes, fields=fields)

    def fingerprint(self, with_labels: bool) -> str:
        """A digest of the contents, wherever they are stored."""
        digest = hashlib.sha256(repr((len(self.values), self.shape)).encode())
        for _, chunk in chunks(self.values):
            digest.update(np.ascontiguousarray(chunk).data)
        if with_labels and self.labels is not None:
            digest.update(repr(self.classes).encode() + self.labels.astype(np.int64).tobytes())
        if with_labels and self.conditions is not None:
            digest.update(self.conditions.tobytes())
        return digest.hexdigest()


def check_values(values: np.ndarray, source: str) -> None:
    """Raise an `InputError` unless ``values`` are at least two finite points or images."""
    if values.dtype.kind not in "fiub":
        raise InputError(f"{source} holds {values.dtype} values from row 0 on. Give an array of real numbers.")
    if not 1 <= values.ndim <= 4 or 0 in values.shape[1:]:
        raise InputError(
            f"{source} has shape {values.shape}. Points are (n,) or (n, d); images are (n, h, w) or (n, h, w, c)."
        )
    if values.ndim == 4 and values.shape[3] not in _CHANNELS:
        raise InputError(f"{source} has shape {values.shape}, but images have 1, 3 or 4 channels, first or last.")
    if len(values) < 2:
        raise InputError(f"{source} has {len(values)} row(s), and a distribution needs at least 2.")
    images = values.ndim > 2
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


def _value_range(images: np.ndarray, source: str) -> tuple[float, float]:
    """The values that stand for black and for white."""
    if images.dtype == np.uint8:
        return 0.0, 255.0
    low, high = float(images.min()), float(images.max())
    if images.dtype.kind != "f":  # masks, bytes in a wider type, or a scanner's own range
        return (0.0, 1.0 if high <= 1 else 255.0) if low >= 0 and high <= 255 else (low, high)
    for black, white in [(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)]:
        slack = 1e-3 * (white - black)
        too_dark = white > 1 and high < white / 16
        if black - slack <= low and high <= white + slack and not too_dark:
            return black, white
    raise InputError(
        f"{source} holds float images from {low:g} to {high:g}, so it is not clear what is black and what is white. "
        "Undo any normalisation, so that they span [0, 1], [-1, 1] or [0, 255]. "
        "If they are not images, give array.reshape(len(array), -1)."
    )


def check_not_series(values: np.ndarray, source: str) -> None:
    """Refuse an array ``(n, h, w)`` whose rows are so long and thin that they are as likely series as grey images."""
    short, long = sorted(values.shape[1:3])
    if values.ndim == 3 and (long > 8 * short or (short < 16 and long >= 3 * short)):
        raise InputError(
            f"{source} has shape {values.shape}, which could be series or grey images. To treat each row as a point, "
            "give array.reshape(len(array), -1). For images, give array[..., None]."
        )


def row_keys(points: np.ndarray) -> np.ndarray:
    """A number for each point, which is the same for equal points and in practice differs for all others."""
    factors = np.random.default_rng(0).integers(2**63, size=points[0].size, dtype=np.uint64) * 2 + 1
    bits = (
        (chunk.reshape(len(chunk), -1) + 0.0).astype(np.float64, order="C").view(np.uint64)
        for _, chunk in chunks(points)
    )
    return np.concatenate([((part ^ (part >> 32)) * factors).sum(1) for part in bits])


def chunks(values: np.ndarray, size: int = 2**22) -> Iterator[tuple[int, np.ndarray]]:
    """Consecutive rows, about ``size`` numbers at a time, with the position of the first."""
    rows = max(1, size // values[0].size)
    return ((start, values[start : start + rows]) for start in range(0, len(values), rows))
