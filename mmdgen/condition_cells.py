"""Conditions in the forms that people have them in, as columns of cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor


def columns_of(conditions: Any, width: int | None = None) -> list[tuple[str | None, np.ndarray]]:
    """Split conditions into their names and cells. Cells are numbers, dates, or objects for a category.

    Args:
        width: How many values a condition has. A flat list is then one condition, unless that is 1.
    """
    if hasattr(conditions, "to_frame"):  # a Series is a column, or if a condition has several values, a row
        conditions = conditions.to_frame() if width in (None, 1) else conditions.to_dict()
    if isinstance(conditions, Mapping) or hasattr(conditions, "columns"):
        return [(str(name), _cells(column)) for name, column in conditions.items()]
    if isinstance(conditions, Tensor):
        conditions = conditions.detach().cpu().double().numpy()
    array = conditions if isinstance(conditions, np.ndarray) else np.array(conditions, object)
    array = array.reshape((-1, 1) if width in (None, 1) else (1, -1)) if array.ndim < 2 else array
    return [(None, _cells(column)) for column in array.reshape(len(array), -1).T]


def _cells(column: Any) -> np.ndarray:
    if not hasattr(column, "isna"):
        cells = np.atleast_1d(column.numpy(force=True) if isinstance(column, Tensor) else column)
        return cells.astype(object) if cells.dtype.kind in "US" else cells
    if column.dtype.kind in "iuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "Mm":
        return column.to_numpy(f"{column.dtype.kind}8[us]")
    plain = (cell.item() if isinstance(cell, np.generic) else cell for cell in column.astype(object))
    kept = (cell if isinstance(cell, str | int | float) else str(cell) for cell in plain)
    return np.array([None if empty else cell for cell, empty in zip(kept, column.isna())], object)


def as_floats(cells: np.ndarray) -> np.ndarray:
    """Convert cells of numbers to float64. Dates and durations become seconds, and empty cells NaN."""
    if cells.dtype.kind in "Mm":
        return (cells - np.zeros((), cells.dtype)) / np.timedelta64(1, "s")
    return cells.astype(np.float64)


def comparable(conditions: Any) -> np.ndarray:
    """Return conditions as float64 ``(n, columns)``, in which equal cells and only those are equal numbers."""
    if isinstance(conditions, np.ndarray):
        return conditions
    columns = [cells for _, cells in columns_of(conditions)]
    coded = [np.unique(c.astype(str), return_inverse=True)[1] if c.dtype == object else as_floats(c) for c in columns]
    return np.stack(coded, axis=1).astype(np.float64)
