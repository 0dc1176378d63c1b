"""Turning the user's given values, and tables with empty cells, into a model's numbers and back."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mmdgen.errors import ColumnError, InputError
from mmdgen.tables import cells
from mmdgen.tables.columns import Column
from mmdgen.tables.fields import Field, made_fields
from mmdgen.tables.reading import Reading
from mmdgen.tables.source import read_frame


def read_given(given: Mapping[Any, Any], fields: list[Field]) -> dict[int, float]:
    """Return given values as numbers, by their place among `made_fields`. Any value may be text, as it is typed."""
    made, found = made_fields(fields), {}
    names = [str(field.name) for field in made]
    for name, value in given.items():
        if str(name) not in names:
            raise InputError(f"the model has learned no column {name!r}. It has learned: {', '.join(names[:50])}.")
        if not pd.api.types.is_scalar(value):
            raise InputError(f"give one value for {name!r}, not a {type(value).__name__}.")
        field = made[j := names.index(str(name))]
        value = None if pd.isna(value) or value == "" else value
        found[j] = _level(value, field) if field.levels else np.nan if value is None else _number(value, field)
    return found


def _level(value: Any, field: Field) -> float:
    for form in (lambda each: each, str, lambda each: str(each).casefold(), lambda each: str(each).removesuffix(".0")):
        if form(value) in (levels := [form(level) for level in field.levels]) and (value is None) == (
            field.levels[levels.index(form(value))] is None
        ):
            return levels.index(form(value))
    raise InputError(
        f"column {field.name!r} never has the value {value!r}, or has it in under five records. "
        f"Its values are: {', '.join(field.level_names[:50])}."
    )


def _number(value: Any, field: Field) -> float:
    series = pd.Series([value], name=field.name)
    try:
        if isinstance(value, str):
            series = cells.with_types(series.to_frame(), ",", Reading(), {}).iloc[:, 0]
        if field.kind == "date" and not field.notation.pattern:
            series = pd.to_datetime(series)
            zone = getattr(pd.api.types.pandas_dtype(field.dtype), "tz", None)
            series = series.dt.tz_localize(zone) if zone and series.dt.tz is None else series
        return float(Column(series, field=field).numbers_for(field)[0])
    except (ValueError, TypeError):
        advice = ". Write it as in 2024-01-31" if field.kind == "date" else ""
        raise InputError(
            f"column {field.name!r} holds {field.kind}s, and {value!r} cannot be read as one{advice}."
        ) from None


def fill_table(
    table: pd.DataFrame | str | os.PathLike,
    fields: list[Field],
    draw: Callable[[Tensor, Tensor], Tensor],
    options: dict[str, Any],
) -> pd.DataFrame:
    """Return a copy of a table with its empty cells from ``draw``, which takes the known ones and their mask."""
    reading, made = Reading(**options), made_fields(fields)
    frame = read_frame(table, reading, fields, fewest_rows=0, keeps_others=True)
    result = table.copy() if isinstance(table, pd.DataFrame) else frame.reset_index(drop=True)
    own, given = ({str(name): name for name in each} for each in (frame, result))
    if missing := [field.name for field in made if str(field.name) not in own]:
        raise ColumnError(
            f"the table has no column {missing[0]!r}, which the model has. Add it, empty, to have it filled."
        )
    columns = [Column(frame[own[str(field.name)]], reading=reading, field=field) for field in made]
    known = np.stack([_known(column, field) for column, field in zip(columns, made)], axis=1)
    drawn = draw(torch.from_numpy(known), torch.from_numpy(~np.isnan(known))).numpy()
    for column, field, numbers in zip(columns, made, drawn.T):
        if column.empty.any() and str(field.name) in given:
            name = given[str(field.name)]
            result[name] = _with_cells(result[name], column.empty, field.to_series(numbers[column.empty]))
    return result


def _known(column: Column, field: Field) -> np.ndarray:
    """Return a column's numbers, with NaN for an empty cell and for a level that the model lacks."""
    if column.empty.all():
        return np.full(len(column.empty), np.nan)
    if not field.levels:
        return column.numbers_for(field)
    places = column.places_in(field)
    return np.where(column.empty | (places < 0), np.nan, places)


def _with_cells(series: pd.Series, places: np.ndarray, new: pd.Series) -> pd.Series:
    """Put new cells in a column, which keeps its type if that can hold them."""
    merged, dtype = series.to_numpy(object, copy=True), series.dtype
    merged[places] = np.where(new.isna(), merged[places], new.to_numpy(object))
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = series.cat.add_categories(new[~new.isin(dtype.categories)].dropna().unique().tolist()).dtype
    elif dtype.kind == "f" and new.dtype.kind not in "fiu":  # the column was all empty
        dtype = new.dtype if new.notna().all() and places.all() else np.dtype(object)
    elif dtype.kind in "iu" and new.dtype.kind == "f" and (new.dropna() % 1 != 0).any():
        dtype = new.dtype
    filled = pd.Series(merged, series.index, object)
    return filled.astype(dtype).where(filled.notna())
