"""Reading a DataFrame or a file as samples. Importing this takes pandas, which other data need not wait for."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mmdgen.errors import InputError
from mmdgen.model import Codec
from mmdgen.tables import cells, files
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.dtypes import with_usual_type
from mmdgen.tables.fields import Field, TableSamples
from mmdgen.tables.reading import Reading
from mmdgen.tables.schema import Table


def read_samples(table: pd.DataFrame | str | os.PathLike, reading: Reading, model: Codec | None) -> TableSamples:
    """Read a table by the columns of a trained ``model`` of a table, or else by its own."""
    fields = model.fields if isinstance(model, TableCodec) else []
    analysed = Table(read_frame(table, reading, fields), reading, fields)
    return analysed.samples(fields or analysed.own_fields())


def read_frame(
    table: pd.DataFrame | str | os.PathLike,
    reading: Reading | None = None,
    fields: Sequence[Field] = (),
    fewest_rows: int = 2,
    names: set[str] | None = None,
    keeps_others: bool = False,
) -> pd.DataFrame:
    """Return a checked DataFrame with typed columns. Those that were a named index are listed in ``attrs["index"]``.

    Args:
        fields: A trained model's columns, which decide how a file's cells are read.
        names: A file's first row is its header if it has all of these. By default, those of the ``fields``.
        keeps_others: Leave as text a file's columns that are not among the ``fields``, to write them back.
    """
    frame, reading = table, reading or Reading()
    if isinstance(frame, str | os.PathLike):
        frame, delimiter = files.read_table(Path(frame).expanduser(), names or {str(f.name) for f in fields}, reading)
        kinds = dict.fromkeys(map(str, frame), "text") if keeps_others and fields else {}
        kinds |= reading.declared | {str(field.name): kind for field in fields if (kind := _in_a_file(field))}
        frame = cells.with_types(frame, delimiter, reading, kinds) if delimiter and len(frame) else frame
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(index) if index else frame
    if frame.shape[1] > files.MAX_COLUMNS:
        raise InputError(f"the table has {frame.shape[1]:,} columns, past the limit of {files.MAX_COLUMNS:,}.")
    if len(frame) < fewest_rows or not frame.shape[1]:
        raise InputError(f"the table has {len(frame)} row(s) and {frame.shape[1]} column(s): too few to learn from.")
    if (repeated := pd.Index(map(str, frame.columns)).duplicated()).any():
        raise InputError(f"the table has two columns named {frame.columns[repeated][0]!r}. Rename one.")
    columns, unused = frame.columns, {name for name, kind in reading.declared.items() if kind == "drop"}
    parts = [column if str(name) in unused else with_usual_type(column) for name, column in frame.items()]
    frame = pd.concat(parts, axis=1).set_axis(columns, axis=1)
    frame.attrs = {"index": [str(name) for name in frame.columns[: len(index)]]}
    return frame


def _in_a_file(field: Field) -> str | None:
    """Return the kind, as `TextColumn` takes it, as which a file's cells match a model's column. None for any."""
    if field.levels:
        return (
            "text" if any(field.levels) and all(isinstance(level, str | None) for level in field.levels) else "category"
        )
    if field.notation.pattern or field.notation.amount:
        return "known integer" if field.notation.pattern == "%Y%m%d" else None
    return "key" if field.kind == "key" else f"known {field.kind}"
