"""Deciding what each column of a table is, and turning its values into numbers."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mmdgen.errors import InputError
from mmdgen.nets.fields import Field, Kind

MAX_LEVELS = 256
_RARE = 3  # a level with fewer rows could point at one of them
_FEW_LEVELS = 20  # a column with no more than this identifies nobody, whatever it is called
_IDENTIFYING = {"id", "uuid", "guid", "key", "index", "name", "surname", "firstname", "lastname", "username", "email"}
_IDENTIFYING |= {"phone", "mobile", "ssn", "iban", "passport", "address", "serial", "mrn"}
_NUMBERING = {"no", "nr", "number"}


def why_it_identifies(column: pd.Series) -> str | None:
    """The reason to leave a column out, if it names rows and does not describe them."""
    values = column.dropna()
    if _kind(column) in ("date", "duration") or types.is_bool_dtype(column) or values.empty:
        return None
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name)).lower())
    is_text = _kind(column) == "category"
    counts = (values.astype(str) if is_text else values).value_counts().loc[lambda counts: counts > 0]
    whole = is_text or bool((values % 1 == 0).all())
    last = words[-1] if words else ""
    if whole and len(counts) > min(_FEW_LEVELS, len(values) / 2):
        unique = len(counts) == len(values)
        if (last in _IDENTIFYING and (is_text or last != "index" or unique)) or (last in _NUMBERING and unique):
            return "its name is that of an identifier"
    if is_text:
        if len(counts) > MAX_LEVELS or counts[counts < _RARE].sum() > 0.3 * len(values):
            return f"{len(counts):,} different texts"
        words_in_each = np.mean([len(text.split()) for text in counts.index])
        return "free text" if len(counts) > _FEW_LEVELS and words_in_each > 5 else None
    if whole and len(counts) == len(values) >= 10:
        low, high = float(values.min()), float(values.max())
        if (
            high - low < 3 * len(values)
            or values.is_monotonic_increasing
            or (low >= 1e7 and high < 10 * low and len(values) >= 50)
        ):
            return "a number for each row"
    return None


def describe_column(column: pd.Series, is_label: bool) -> Field:
    """A column's name and type, and for a category the levels that are not rare."""
    name = column.name if isinstance(column.name, str | int) else str(column.name)
    kind = "category" if is_label else _kind(column)
    if kind != "category":
        return Field(name, kind, "float64" if column.dtype == object else str(column.dtype))
    counts = _as_levels(column).value_counts(dropna=False)
    usual = counts.index[counts >= (1 if is_label else min(_RARE, counts.max()))]
    if len(usual) > MAX_LEVELS:
        raise InputError(f"the label column {name!r} has {len(usual):,} values, past the limit of {MAX_LEVELS}.")
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if is_categorical:
        order = _as_levels(pd.Series(column.cat.categories)).tolist()
    else:
        order = sorted(usual.dropna(), key=_sorting_key)
    levels = [level for level in order if level in usual]
    if counts.index.hasnans:
        levels.append(None)
    return Field(name, kind, str(column.dtype), levels, is_categorical and column.cat.ordered, is_label)


def to_numbers(column: pd.Series, field: Field) -> np.ndarray:
    """A column as float64. A rare or unknown level takes that of another row, or is -1 for a label."""
    if field.kind == "category":
        known = pd.Index([level for level in field.levels if level is not None], dtype=object)
        places = known.get_indexer(pd.Index(_as_levels(column), dtype=object))
        places[column.isna().to_numpy()] = len(known) if None in field.levels else -1
        if (places < 0).all():
            raise InputError(f"column {field.name!r} has none of the model's values, such as {field.levels[0]!r}.")
        if not field.is_label:
            places[places < 0] = np.random.default_rng(0).choice(places[places >= 0], (places < 0).sum())
        return places.astype(np.float64)
    if (_kind(column) in ("number", "integer")) != (field.kind in ("number", "integer")) or _kind(column) == "category":
        raise InputError(f"column {field.name!r} is a {_kind(column)} here, but a {field.kind} in the model.")
    if field.kind == "date":
        column = pd.to_datetime(column, utc=True).dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
    if field.kind in ("date", "duration"):
        column = column.dt.total_seconds()
    numbers = column.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(numbers).any():
        raise InputError(f"column {field.name!r} has infinity in row {column.index[np.isinf(numbers).argmax()]}.")
    return numbers


def with_own_type(column: pd.Series) -> pd.Series:
    """A column of Python objects as numbers or dates, if that is what they all are."""
    inferred = types.infer_dtype(column) if column.dtype == object else None
    if inferred in ("date", "datetime"):
        return pd.to_datetime(column)
    return column.astype(float) if inferred in ("integer", "floating", "mixed-integer-float", "decimal") else column


def _kind(column: pd.Series) -> Kind:
    if types.is_datetime64_any_dtype(column):
        return "date"
    if types.is_timedelta64_dtype(column):
        return "duration"
    return "integer" if types.is_integer_dtype(column) else "number" if types.is_float_dtype(column) else "category"


def _as_levels(column: pd.Series) -> pd.Series:
    """Values that JSON can hold, with None for empty cells."""

    def plain(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, str | bool | int | float) else str(value)

    return pd.Series([None if empty else plain(v) for v, empty in zip(column, column.isna())], dtype=object)


def _sorting_key(level: Any) -> tuple:
    return (1, level) if isinstance(level, str) else (0, level)
