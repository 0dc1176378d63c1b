"""Bringing the many types that a DataFrame's columns can have to the few that the rest of the package reads."""

import pandas as pd
import pyarrow
from pandas.api import types

from mmdgen.errors import InputError


def with_usual_type(column: pd.Series) -> pd.Series:
    """Return a column as numbers, dates, durations or levels, or refuse it by name."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind not in "iufbU":
        column = pyarrow.array(column).to_pandas().set_axis(column.index).rename(column.name)
    inferred = types.infer_dtype(column) if column.dtype == object else None
    if inferred == "complex" or column.dtype.kind == "c":
        raise InputError(f"column {column.name!r} holds complex numbers. Give their two parts as two columns.")
    if inferred in ("date", "datetime"):
        zones = {str(getattr(cell, "tzinfo", None)) for cell in column.dropna()}
        if len(zones) > 1 and "None" in zones:
            raise InputError(
                f"column {column.name!r} has some times with a zone and some without. Give all or none one."
            )
        return pd.to_datetime(column, utc=len(zones) > 1)
    if inferred == "timedelta":
        return pd.to_timedelta(column)
    if inferred == "integer" and column.dropna().abs().max() < 2**63:
        return column.astype("Int64" if column.hasnans else "int64")
    if inferred in ("integer", "integer-na", "floating", "mixed-integer-float", "decimal"):
        return column.where(column.notna(), float("nan")).astype(float)
    if inferred == "bytes":
        try:
            return column.str.decode("utf-8")
        except UnicodeDecodeError:
            raise InputError(
                f"column {column.name!r} holds bytes that are not UTF-8 text. Decode it, or drop it."
            ) from None
    return column
