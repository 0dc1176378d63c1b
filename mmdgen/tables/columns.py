"""Deciding what each column of a table is, and turning its values into numbers."""

import functools
import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mmdgen import privacy
from mmdgen.errors import ColumnError, InputError
from mmdgen.samples import row_keys
from mmdgen.tables import identifiers
from mmdgen.tables.fields import ColumnKind, Field
from mmdgen.tables.notation import Notation
from mmdgen.tables.reading import Reading
from mmdgen.tables.spelled import read_spelled, with_unit

MAX_LEVELS, MAX_DECLARED_LEVELS = 256, 2000
MOST_REPLACED = 0.3
"""The share of a category's cells that may have a level too rare to keep. Each is learned as another row's level."""


class Column:
    """One column of a DataFrame, as the user gave it.

    Args:
        declared: What the user says that it is: one of `DECLARED_KINDS`, or ``label``.
        field: The column of a trained model that it is to be read as.
        as_it_is: Do not look for dates and amounts in text or in whole numbers.

    Attributes:
        series: Its values. Dates and amounts that were text have been read.
        levels: A category's different values, as JSON can hold them.
        codes: For a category, each row's index in ``levels``, or -1 for an empty cell.
    """

    def __init__(
        self,
        series: pd.Series,
        declared: str | None = None,
        reading: Reading | None = None,
        field: Field | None = None,
        as_it_is: bool = False,
    ) -> None:
        wanted = field.kind if field else "category" if declared == "label" else declared
        self.declared, self.dtype, self.notation = (
            "key" if wanted == "key" else declared,
            _dtype_name(series),
            Notation(),
        )
        self.name = tuple(map(_plain, series.name)) if isinstance(series.name, tuple) else _plain(series.name)
        if wanted not in ("category", "key", "drop") and not as_it_is:
            try:
                series, self.notation = read_spelled(series, wanted, reading or Reading())
            except InputError as error:
                raise (ColumnError if field else InputError)(*error.args) from None
        if not field and _kind(series) == "date":
            self.notation = with_unit(series, self.notation)
        if not field and declared in ("number", "integer"):
            series = _as_declared(series, declared)
            self.dtype = self.dtype if self.notation.amount else _dtype_name(series)
        is_category = wanted == "category" or (not wanted and _is_too_fine(series))
        self.series, self.kind = series, "category" if is_category else _kind(series)
        self._field, self.empty = field, series.isna().to_numpy()
        self.codes, self.levels = _factorised(series) if self.kind == "category" else (np.empty(0, int), [])

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """The values as float64, with NaN for an empty cell: a category's codes, and a time's seconds."""
        if self.kind == "category":
            return np.where(self.empty, np.nan, self.codes)
        series, field = self.series, self._field
        if self.kind == "date":
            zone = getattr(types.pandas_dtype(field.dtype), "tz", None) if field else None
            series = (field.notation if field else self.notation).count(series, zone)
        elif self.kind == "duration":
            series = series.dt.total_seconds()
        return series.to_numpy(np.float64, na_value=np.nan)

    @functools.cached_property
    def identifier(self) -> identifiers.Identifier | None:
        """Why the column is left out, if it names rows or people and does not describe them."""
        if self.declared == "key":
            return identifiers.Identifier("a key", names_people=True)
        found = self._evident_identifier() if self.declared in (None, "drop", "label") else None
        if self.declared == "drop":  # it may still say whose rows they are
            return identifiers.Identifier("dropped", bool(found and found.names_people))
        return found

    def _evident_identifier(self) -> identifiers.Identifier | None:
        if _kind(self.series) in ("number", "integer"):
            return None if self.notation.amount else identifiers.of_numbers(self.name, self.series.dropna())
        if _kind(self.series) != "category" or types.is_bool_dtype(self.series) or not self.levels:
            return None
        found = identifiers.of_texts(self.name, sorted(map(str, self.levels)), int((~self.empty).sum()))
        too_many = len(self.levels) > MAX_LEVELS and not self._field
        return found or (identifiers.Identifier(f"{len(self.levels):,} different texts") if too_many else None)

    def storable(self, records: np.ndarray) -> np.ndarray:
        """Return, for each of a category's levels, whether enough records share it for a model to hold it."""
        allowed = privacy.may_hold(self.codes, records, len(self.levels))
        for place in np.flatnonzero(allowed):
            allowed[place] = not (isinstance(level := self.levels[place], str) and identifiers.is_personal(level))
        return allowed

    def why_left_out(self, records: np.ndarray) -> str | None:
        """Return the line that tells the user why the column is left out, or None if it is learned."""
        reason = self.identifier and self.identifier.reason
        if self.declared in ("key", "drop"):
            return None if self.declared == "key" else f"dropped: {self.name}"
        if not reason and self.levels and (~self.storable(records)[self.codes[~self.empty]]).mean() > MOST_REPLACED:
            reason = f"many cells have a value that under {privacy.LEAST_RECORDS} records share"
            if self.declared == "category":
                raise InputError(
                    f"column {self.name!r} cannot be a category: {reason}, and a model holds no such value."
                )
        name = "(unnamed)" if self.name == "" else self.name
        return f"left out, as it identifies rows: {name} ({reason})" if reason else None

    def field(self, records: np.ndarray, is_label: bool = False) -> Field:
        """Return the column's name and type, and for a category the levels that a model may hold."""
        series = self.series
        if self.declared == "key":
            dtype = (
                "int64"
                if self.kind in ("number", "integer")
                else "str"
                if self.dtype == "category" or self.kind != "category"
                else self.dtype
            )
            return Field(self.name, "key", dtype)
        if self.kind != "category":
            is_spelled = self.notation.pattern or self.notation.amount
            dtype = (
                self.dtype if is_spelled and self.dtype != "category" else "str" if is_spelled else _dtype_name(series)
            )
            return Field(
                self.name, self.kind, dtype, notation=replace(self.notation, exact=self._large_integers(records))
            )
        levels = [level for level, allowed in zip(self.levels, self.storable(records)) if allowed]
        if len(levels) > (most := MAX_LEVELS if is_label else MAX_DECLARED_LEVELS):
            raise InputError(
                f"{'the label ' * is_label}column {self.name!r} has {len(levels):,} values, past the limit of {most:,}."
            )
        is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
        if is_categorical:
            levels = [level for level in map(_plain, series.cat.categories) if level in levels]
        else:
            levels.sort(key=lambda level: (isinstance(level, str), level))
        # An empty cell is no value, but a class of them needs its records like any other.
        if privacy.may_hold(self.empty - 1, records, 1)[0] if is_label else self.empty.any():
            levels.append(None)
        return Field(
            self.name, "category", _dtype_name(series), levels, is_categorical and series.cat.ordered, is_label
        )

    def _large_integers(self, records: np.ndarray) -> list[int]:
        if self.kind != "integer" or not (is_large := np.abs(self.numbers) >= 2**53).any():
            return []
        codes, values = pd.factorize(self.series[is_large])
        return [int(value) for value in values[privacy.may_hold(codes, records[is_large], len(values))]]

    def places_in(self, field: Field) -> np.ndarray:
        """Return each row's index in a category field's levels, or -1 where the field lacks its value."""
        places = {level: place for place, level in enumerate(field.levels)}
        return np.array([places.get(level, -1) for level in (*self.levels, None)])[self.codes]

    def numbers_for(self, field: Field) -> np.ndarray:
        """Return the numbers that a model with this field learns. A level that it lacks becomes a random row's."""
        if field.kind == "category":
            places = self.places_in(field)
            known = places[places >= 0]
            places[places < 0] = np.random.default_rng(0).choice(known, (places < 0).sum()) if len(known) else 0
            return places.astype(np.float64)
        if (self.kind in ("number", "integer")) != (field.kind in ("number", "integer")) or self.kind == "category":
            raise ColumnError(f"column {field.name!r} is a {self.kind} here, but a {field.kind} in the model.")
        if (infinite := np.isinf(self.numbers)).any():
            raise InputError(f"column {field.name!r} has infinity in row {self.series.index[infinite.argmax()]}.")
        return self.numbers


def people_column(columns: list[Column]) -> Column | None:
    """Return the column that tells most people apart, if there are five people and some have several rows."""
    named = [column for column in columns if column.identifier and column.identifier.names_people]
    repeated = [c for c in named if c.declared != "key" or c.series.nunique() < c.series.count()]  # others number rows
    column = max(repeated, key=lambda column: column.series.nunique(), default=None)
    return column if column and privacy.LEAST_RECORDS <= column.series.nunique() < column.series.count() else None


def find_records(columns: list[Column], people: Column | None) -> np.ndarray:
    """Number each row's record: its person in the ``people`` column, or else the row with its duplicates."""
    described = [np.where(column.empty, np.nan, column.numbers) for column in columns if not column.identifier]
    values = np.stack(described or [np.arange(len(columns[0].series), dtype=float)], axis=1)
    records = privacy.find_records(values, row_keys(values))
    if people is None:
        return records
    return np.unique(np.where(people.empty, -1 - records, pd.factorize(people.numbers)[0]), return_inverse=True)[1]


def digest(columns: list[Column]) -> str:
    """Hash the names and the cells of all columns, whatever their order and whichever types hold them."""
    found = hashlib.sha256()
    for column in sorted(columns, key=lambda column: str(column.name)):
        if column.kind == "category" and _kind(column.series) != "category":  # a label, which the settings chose
            column = Column(column.series, as_it_is=True)
        found.update(ascii((str(column.name), column.levels)).encode())
        found.update(column.empty.tobytes() + (column.numbers[~column.empty] + 0.0).tobytes())
    return found.hexdigest()


def _dtype_name(series: pd.Series) -> str:
    name = str(series.dtype)
    return f"string[{series.dtype.storage}]" if name == "string" else name


def _as_declared(series: pd.Series, kind: str) -> pd.Series:
    if types.is_bool_dtype(series):
        series = series.astype("Int64" if series.hasnans else "int64")
    if _kind(series) not in ("number", "integer") or (
        kind == "integer" and (series.dropna().astype(float) % 1 != 0).any()
    ):
        raise InputError(
            f"column {series.name!r} cannot be read as {kind}s. Give it another kind in the setting columns."
        )
    if _kind(series) == kind:
        return series
    return series.astype(float if kind == "number" else "Int64" if series.hasnans else "int64")


def _is_too_fine(series: pd.Series) -> bool:
    """Return whether a column has a few different whole numbers that float64 cannot tell apart."""
    if (
        _kind(series) != "integer"
        or not (different := series.dropna().drop_duplicates()).astype(float).abs().max() >= 2**53
    ):
        return False
    return len(different) <= MAX_LEVELS and bool(different.astype(float).duplicated().any())


def _kind(column: pd.Series) -> ColumnKind:
    if types.is_datetime64_any_dtype(column):
        return "date"
    if types.is_timedelta64_dtype(column):
        return "duration"
    return "integer" if types.is_integer_dtype(column) else "number" if types.is_float_dtype(column) else "category"


def _factorised(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    if column.dtype == object and types.infer_dtype(column) != "string":  # its cells need not even be hashable
        column = pd.Series(
            [None if empty else _plain(cell) for cell, empty in zip(column, column.isna())], dtype=object
        )
    codes, levels = pd.factorize(column)
    return codes, [_plain(level) for level in levels]


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | bool | int | float | None) else str(value)
