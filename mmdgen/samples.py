"""`Samples`, the arrays that a data module loads, and the checks that apply to every kind of data."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mmdgen import privacy
from mmdgen.condition_cells import comparable
from mmdgen.errors import InputError

if TYPE_CHECKING:
    from mmdgen.modality import Modality

_COMPARED_COLUMNS = 32  # enough to tell whether equal rows could be a coincidence


@dataclass(frozen=True)
class Samples:
    """A data set in its own units, as `DataModule.load` returns it.

    Args:
        values: One row for each sample. Points are ``(n,)`` or ``(n, d)``. Images are ``(n, h, w)``, ``(n, h, w, c)``
            or ``(n, c, h, w)``, of integers or of floats in [0, 1], [-1, 1] or [0, 255]. A memory map is read a
            batch at a time.
        labels: The class number of each row, if there are classes. Rows of a class that is left out get -1.
        classes: The name of each class number.
        held_out: How many of the last rows are a test split. With 0, a run picks its own held-out rows.
        notes: Lines to show the user, such as which files were left out.
        name: What error messages call the data.
        conditions: What each sample depends on: numbers ``(n,)`` or ``(n, k)``, or a DataFrame.
        records: A number for each row, shared by rows that count as one for privacy: duplicates, or the rows of one
            person. By default, duplicates are looked for.
        modality: The kind of data, if it is one of your own. By default, the shape says points or images.
        changes: What reading did to the samples, such as ``12 resized``, for a run's first line of output.
        source_digest: A hash of the whole source, if ``values`` leave some of it out. A run that resumes compares it.
        row_names: The path of each sample's file within its folder, if it has one. Conditions are matched by it.
    """

    values: np.ndarray
    labels: np.ndarray | None = None
    classes: list[str] = field(default_factory=list)
    held_out: int = 0
    notes: list[str] = field(default_factory=list)
    name: str = "the data"
    conditions: Any = None
    records: np.ndarray | None = None
    modality: "Modality | None" = None
    changes: str = ""
    source_digest: str = ""
    row_names: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one sample."""
        return self.values.shape[1:] or (1,)

    def checked(self) -> Self:
        """Return the samples with named classes and checked conditions, or raise an `InputError`."""
        values, labels, classes = self.values, self.labels, self.classes
        check_values(values, self.name)
        require_variety(values)
        if labels is not None:
            labels = np.asarray(labels)
            if labels.shape != (len(values),) or labels.dtype.kind not in "iu" or labels.min() < 0:
                raise InputError(f"labels must be {len(values)} class numbers, one for each row.")
            classes = classes or [str(number) for number in range(labels.max() + 1)]
        return replace(self, labels=labels, classes=classes).with_conditions(self.conditions)

    def with_conditions(self, conditions: Any) -> Self:
        """Return the samples with these conditions, after checking them. An array becomes float64 ``(n, k)``."""
        if conditions is None:
            return replace(self, conditions=None)
        if not (is_table := hasattr(conditions, "columns")):
            check_values(conditions := np.asarray(conditions), "the array of conditions")
        if len(conditions) != (count := len(self.values)) or conditions.ndim > 2:
            raise InputError(
                f"conditions must be a number or a vector for each of {count} rows, not {conditions.shape}."
            )
        return replace(self, conditions=conditions if is_table else conditions.reshape(count, -1).astype(np.float64))

    def with_records(self) -> Self:
        """Return the samples with ``records`` filled in, by looking for equal rows, unless they were given."""
        if self.records is not None:
            return self
        points = self.values.reshape(len(self.values), -1)
        beside = [] if self.labels is None else [self.labels]
        beside += [] if self.conditions is None else [comparable(self.conditions)]
        keys = row_keys(np.column_stack([*np.divmod(row_keys(points), 2**32), *beside]))
        compared = np.column_stack([points[:, :_COMPARED_COLUMNS], *beside])
        return replace(self, records=privacy.find_records(compared, keys))

    def records_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the record number of each of ``rows``. Without ``records``, every row is a record of its own."""
        return rows if self.records is None else self.records[rows]

    def with_classes(self, classes: list[str]) -> Self:
        """Return the samples with only these classes, numbered in this order. Rows of other classes get -1."""
        numbers = np.array([*(classes.index(name) if name in classes else -1 for name in self.classes), -1])
        return replace(self, labels=numbers[self.labels], classes=classes)

    def with_note(self, note: str) -> Self:
        """Return the samples with one more line for the user."""
        return replace(self, notes=[*self.notes, note])

    def fingerprint(self, with_labels: bool) -> str:
        """Hash the values, and if ``with_labels`` also the labels and conditions. Checkpoints store this hash."""
        digest = hashlib.sha256(repr((len(self.values), self.shape)).encode())
        for _, chunk in chunks(self.values):
            digest.update(np.ascontiguousarray(chunk).data)
        if with_labels and self.labels is not None:
            digest.update(repr(self.classes).encode() + self.labels.astype(np.int64).tobytes())
        if with_labels and self.conditions is not None:
            digest.update(comparable(self.conditions).tobytes())
            if hasattr(table := self.conditions, "columns"):
                texts = table.select_dtypes(exclude=["number", "datetime", "datetimetz", "timedelta"])
                digest.update(repr([list(table), [list(map(str, texts[name].unique())) for name in texts]]).encode())
        return digest.hexdigest()


def check_values(values: np.ndarray, source: str) -> None:
    """Raise an `InputError` that names the ``source``, unless ``values`` are at least two rows of finite numbers."""
    if values.dtype.kind not in "fiub":
        raise InputError(f"{source} holds {values.dtype} values from row 0 on. Give an array of real numbers.")
    if not values.ndim or 0 in values.shape[1:]:
        raise InputError(f"{source} has shape {values.shape}, but it needs a row of numbers for each sample.")
    if len(values) < 2:
        raise InputError(f"{source} has {len(values)} row(s), and a distribution needs at least 2.")
    for start, chunk in chunks(values) if values.dtype.kind == "f" else ():
        if (bad := ~np.isfinite(chunk.reshape(len(chunk), -1)).all(1)).any():
            raise InputError(f"{source} has NaN or infinity, first in row {start + bad.argmax()}. Drop such rows.")


def require_variety(values: np.ndarray) -> None:
    """Raise an `InputError` if all rows are equal."""
    parts = (chunk for _, chunk in chunks(values, 2**16))
    if all(np.array_equal(part, np.broadcast_to(values[0], part.shape), equal_nan=True) for part in parts):
        raise InputError("the samples are all the same, so there is no distribution to learn.")


def row_keys(points: np.ndarray) -> np.ndarray:
    """Hash each row to a uint64, which is the same for equal rows and in practice differs for all others."""
    factors = np.random.default_rng(0).integers(2**63, size=points[0].size, dtype=np.uint64) * 2 + 1
    bits = (
        (chunk.reshape(len(chunk), -1) + 0.0).astype(np.float64, order="C").view(np.uint64)
        for _, chunk in chunks(points)
    )
    return np.concatenate([((part ^ (part >> 32)) * factors).sum(1) for part in bits])


def chunks(values: np.ndarray, size: int = 2**22) -> Iterator[tuple[int, np.ndarray]]:
    """Yield consecutive rows, about ``size`` numbers at a time, each part with the index of its first row."""
    rows = max(1, size // values[0].size)
    return ((start, values[start : start + rows]) for start in range(0, len(values), rows))


def column_moments(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's float64 mean and standard deviation over all ``parts``. A constant's deviation is 0."""
    origin, count = parts[0][0].astype(np.float64), sum(map(len, parts))
    mean = sum((part - origin).sum(0) for part in parts) / count
    return origin + mean, np.sqrt(sum(((part - origin - mean) ** 2).sum(0) for part in parts) / count)
