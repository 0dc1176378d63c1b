"""Reading a DataFrame or a file as samples. Importing this takes pandas, which other data need not wait for."""

import os
from pathlib import Path

import pandas as pd

from mmdgen.errors import InputError
from mmdgen.model import Codec
from mmdgen.tables import cells, columns, files
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.fields import TableSamples
from mmdgen.tables.schema import Table


def read_samples(table: pd.DataFrame | str | os.PathLike, label_column: object, model: Codec | None) -> TableSamples:
    """Read a table by the columns of a trained ``model`` of a table, or else by its own, with that label column."""
    if isinstance(model, TableCodec):
        frame = read_frame(table, {str(field.name) for field in model.fields})
        categories = {str(field.name) for field in model.fields if field.kind == "category"}
        return Table(frame, categories).samples(model.fields)
    label = None if label_column is None else str(label_column)
    analysed = Table(read_frame(table, set()), set() if label is None else {label})
    return analysed.samples(analysed.own_fields(label))


def read_frame(table: pd.DataFrame | str | os.PathLike, names: set[str], fewest_rows: int = 2) -> pd.DataFrame:
    """Return a checked DataFrame with typed columns. A file's first row is its header if it has all the ``names``."""
    frame = table
    if isinstance(frame, str | os.PathLike):
        frame, delimiter = files.read_table(Path(frame).expanduser(), names)
        frame = cells.with_types(frame, delimiter) if delimiter and len(frame) else frame
    if frame.shape[1] > files.MAX_COLUMNS:
        raise InputError(f"the table has {frame.shape[1]:,} columns, past the limit of {files.MAX_COLUMNS:,}.")
    if len(frame) < fewest_rows or not frame.shape[1]:
        raise InputError(f"the table has {len(frame)} row(s) and {frame.shape[1]} column(s): too few to learn from.")
    if (repeated := frame.columns.map(str).duplicated()).any():
        raise InputError(f"the table has two columns named {frame.columns[repeated][0]!r}. Rename one.")
    return frame.apply(columns.with_own_type) if object in frame.dtypes.tolist() else frame
