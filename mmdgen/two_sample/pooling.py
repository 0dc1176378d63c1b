"""Two samples as one pool of rows. No step looks at which sample a row is from, so the p-value stays valid."""

import sys
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.heads.base import as_samples

if TYPE_CHECKING:
    import pandas as pd

_MOST_LEVELS = 64  # the most values of a category that are told apart. All rarer ones are merged into one more


@dataclass(frozen=True)
class Pool:
    """The rows of ``x`` followed by those of ``y``.

    Attributes:
        points: The rows as numbers for a kernel, ``(rows, d)``: on the samples' device, or the CPU if that is MPS.
        is_indicator: For each of the ``d`` coordinates, whether it is a 0/1 mark of a category or of an empty cell.
        columns: The values by the name of their column: floats with NaN for an empty cell, or categories as integers.
        first: How many rows ``x`` has.
    """

    points: Tensor
    is_indicator: np.ndarray
    columns: dict[Any, np.ndarray]
    first: int


def pool(x: Any, y: Any) -> Pool:
    """Check two arrays, tensors or DataFrames, and put their rows together."""
    frames = ["pandas" in sys.modules and isinstance(sample, sys.modules["pandas"].DataFrame) for sample in (x, y)]
    if all(frames):
        return _pool_frames(x, y)
    dtypes = {str(getattr(sample, "dtype", "")).removeprefix("torch.") for sample in (x, y)}
    x, y = as_samples(x, y)
    _check_shapes(x, y)
    points = torch.cat([x, y]).detach()
    if dtypes == {"float32", "float64"}:  # compare in float32, or rounding alone would tell equal values apart
        points = points.float()
    if not points.isfinite().all():
        raise InputError("the samples hold NaN or infinity. If NaN stands for an empty cell, give two DataFrames.")
    columns = dict(enumerate(points.cpu().numpy().T))
    return Pool(points.cpu() if points.is_mps else points, np.zeros(len(columns), bool), columns, len(x))


def spreads(points: np.ndarray) -> np.ndarray:
    """A robust standard deviation for each column of ``(n, d)``, from its 10th and 90th percentiles. 1 if constant."""
    low, middle, high = np.quantile(points, [0.1, 0.5, 0.9], axis=0)
    found = (high - low) / 2.563
    for j in np.flatnonzero(found == 0):  # nearly all of its values are the same, so the others set the scale
        others = np.abs(points[:, j] - middle[j])
        found[j] = np.median(others[others > 0]) if others.any() else 1
    return found


def _check_shapes(x: Any, y: Any) -> None:
    if x.ndim != 2 or min(len(x), len(y)) < 2 or not x.shape[1]:
        raise InputError(f"the test needs two matrices of at least 2 rows, not {tuple(x.shape)} and {tuple(y.shape)}.")


def _pool_frames(x: "pd.DataFrame", y: "pd.DataFrame") -> Pool:
    _check_shapes(x, y)
    if x.columns.has_duplicates or y.columns.has_duplicates:
        raise InputError("two columns of a sample have the same name. Rename one.")
    if unshared := [name for name in (*x, *y) if name not in x or name not in y]:
        raise InputError(f"only one of the samples has the column {unshared[0]!r}. Drop it, or add it to the other.")
    columns = {name: _pooled_column(x[name], y[name]) for name in x}
    parts = [part for column in columns.values() for part in _coordinates(column)]
    points = torch.from_numpy(np.stack(parts, axis=1, dtype=np.float64))
    return Pool(points, np.array([part.dtype == bool for part in parts]), columns, len(x))


def _pooled_column(x: "pd.Series", y: "pd.Series") -> np.ndarray:
    import pandas as pd

    (x_kind, x_numbers), (y_kind, y_numbers) = _as_numbers(x), _as_numbers(y)
    if len(kinds := {x_kind, y_kind} - {"empty"}) > 1:
        raise InputError(f"column {x.name!r} holds {x_kind} in one sample and {y_kind} in the other. Give it one type.")
    if kinds == {"categories"}:
        return _pooled_categories(pd.Series(np.concatenate([x.to_numpy(object), y.to_numpy(object)]), dtype=object))
    numbers = np.concatenate([x_numbers, y_numbers])
    if "float32" in (str(x.dtype).lower(), str(y.dtype).lower()):  # or rounding alone would tell equal values apart
        numbers = numbers.astype(np.float32).astype(np.float64)
    if np.isinf(numbers).any():
        raise InputError(f"column {x.name!r} holds infinity. Drop such rows, or empty those cells.")
    return numbers


def _pooled_categories(cells: "pd.Series") -> np.ndarray:
    """Categories as integer codes. If most cells are rare values, as numbers stored as text are, their ranks."""
    import pandas as pd

    cells = cells.map(lambda cell: cell if isinstance(cell, Hashable) else str(cell))
    codes = pd.factorize(cells)[0] + 1  # 0 is the empty cell
    counts = np.bincount(codes)
    # Values of equal count are kept or merged together: choosing by first appearance would favour the first sample.
    least = max(2, np.sort(counts)[-_MOST_LEVELS - 1] + 1) if len(counts) > _MOST_LEVELS else 0
    rare = (counts[codes] < least) & (codes > 0)
    if rare.sum() <= (codes > 0).sum() / 2:
        return np.unique(np.where(rare, -1, codes), return_inverse=True)[1]
    texts = cells.astype(str).where(codes > 0)
    numbers = pd.to_numeric(texts, errors="coerce")
    return (numbers if numbers.count() >= 0.8 * texts.count() else texts).rank().to_numpy(np.float64)


def _as_numbers(column: "pd.Series") -> tuple[str, np.ndarray]:
    """A column's kind (empty, dates, durations, numbers or categories), and but for categories its values."""
    import pandas as pd
    from pandas.api import types

    if column.isna().all():
        return "empty", np.full(len(column), np.nan)
    inferred = types.infer_dtype(column)
    if inferred in ("datetime64", "datetime", "date"):
        since = pd.to_datetime(column, utc=True).dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
        return "dates", since.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if inferred in ("timedelta64", "timedelta"):
        return "durations", pd.to_timedelta(column).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if inferred in ("integer", "floating", "mixed-integer-float", "decimal"):
        return "numbers", column.to_numpy(np.float64, na_value=np.nan)
    return "categories", np.empty(0)


def _coordinates(column: np.ndarray) -> list[np.ndarray]:
    """A column's coordinates: one-hot categories; or numbers, with the median in empty cells and a mark of those."""
    if column.dtype.kind != "f":
        return [column == level for level in range(column.max() + 1)]
    empty = np.isnan(column)
    filled = np.where(empty, 0 if empty.all() else np.nanmedian(column), column)
    return [filled, empty] if empty.any() else [filled]
