"""Conditions that come as a table, from a DataFrame or a file, for samples of any kind."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from mmdgen.data.array_files import are_conditions, as_array, read_arrays
from mmdgen.errors import InputError
from mmdgen.samples import Samples

_MOST_CLASSES, _SMALLEST_CLASS = 20, 8


def is_table(conditions: Any) -> bool:
    """Return whether conditions have named columns."""
    return hasattr(conditions, "columns") or isinstance(conditions, Mapping)


def require_clear_classes(labels: np.ndarray) -> None:
    """Refuse whole numbers that may well be a quantity: many different ones that skip some, or that are rare."""
    if labels.dtype.kind not in "iuf" or are_conditions(labels):
        return
    values, counts = np.unique(labels, return_counts=True)
    are_numbered = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) and counts.min() >= _SMALLEST_CLASS
    if len(values) > _MOST_CLASSES and not are_numbered:
        raise InputError(
            f"the second array holds {len(values):,} different whole numbers, from {values[0]:g} to {values[-1]:g}. "
            "Are they a quantity, such as ages, or classes? For a quantity, give mmdgen.data.ArrayDataModule(x, "
            "conditions=c) as the data. For classes, give ArrayDataModule(x, labels, conditional=True)."
        )


def require_same_order(samples: Any, conditions: Any) -> None:
    """Refuse two pandas objects whose indexes have the same labels in another order. Rows are paired by position."""
    if hasattr(samples, "iloc") and hasattr(conditions, "iloc"):
        first, second = samples.index, conditions.index
        if not first.equals(second) and len(first) == len(second) and first.isin(second).all():
            raise InputError(
                "the samples and their conditions have one index in two orders, but rows are paired by position. "
                "Give conditions.loc[samples.index], or reset both indexes."
            )


def read_conditions(source: Any, names: set[str] | None = None) -> Any:
    """Read a ``.npy`` file as an array, and a ``.csv``, ``.tsv`` or ``.parquet`` file as a DataFrame.

    Args:
        names: The columns that a table is expected to have, which tell its header from a first row of text.
    """
    if not (path := Path(source).expanduser()).is_file():
        raise InputError(f"there is no file '{source}' of conditions.")
    if path.suffix.lower() == ".npy":
        return np.array(read_arrays(path)[0])
    from mmdgen.tables.source import read_frame  # imports pandas, which arrays need not wait for

    return read_frame(path, fewest_rows=1, names=names)


def attach_conditions(samples: Samples, conditions: Any) -> Samples:
    """Return samples with these conditions: an array, a DataFrame or a file, with a row for each sample.

    Samples that came from files are matched by a column of file names. Columns that identify people or rows are left
    out, and the rows of one person become one record, as in a table that is itself learned.
    """
    if isinstance(conditions, str | os.PathLike):
        conditions = read_conditions(conditions)
    if hasattr(conditions, "to_frame"):
        conditions = conditions.to_frame("condition" if conditions.name is None else conditions.name)
    if not is_table(conditions) and (conditions := as_array(conditions)).dtype.kind not in "OUSM":
        if samples.row_names:
            raise InputError("conditions for a folder must be a table, with a column of file names to match them by.")
        return samples.with_conditions(conditions)
    import pandas as pd

    from mmdgen.tables import columns, identifiers
    from mmdgen.tables.source import read_frame

    frame = read_frame(pd.DataFrame(conditions).reset_index(drop=True))
    frame = _by_file_name(frame, samples.row_names) if samples.row_names else frame
    if len(frame) != len(samples.values):
        raise InputError(f"there are {len(frame):,} rows of conditions for {len(samples.values):,} samples.")
    analysed = [columns.Column(frame[name], as_it_is=True) for name in frame]
    people = columns.people_column(analysed)
    records = columns.find_records(analysed, people) if people else np.arange(len(frame))
    for name, column in zip(list(frame), analysed):
        # A number such as a year or a rising dose may look like a row's number, and is a condition all the same.
        doubtful = column.kind == "category" or column is people or str(name).lower() in ("", "id", "index")
        if doubtful and (reason := column.why_left_out(records)):
            frame, samples = frame.drop(columns=name), samples.with_note(f"condition {reason}")
        elif personal := [each for each in column.levels if isinstance(each, str) and identifiers.is_personal(each)]:
            frame = frame.copy()
            frame[name] = frame[name].mask(frame[name].isin(personal))
    if frame.columns.empty:
        raise InputError("\n".join(["the table of conditions has no column to use.", *samples.notes]))
    return replace(samples, conditions=frame.reset_index(drop=True), records=records if people else samples.records)


def _by_file_name(frame: Any, names: list[str]) -> Any:
    """Return the row of each file, from the column that has their paths, their names, or those without an ending."""
    forms = [names, [PurePosixPath(name).name for name in names], [PurePosixPath(name).stem for name in names]]
    options = ((frame[column].astype(str).str.replace("\\", "/"), form) for column in frame for form in forms)
    keys, wanted = max(options, key=lambda option: (len(set(option[1]) & set(option[0])), len(set(option[1]))))
    if missing := sorted(set(wanted) - set(keys)):
        raise InputError(
            f"the conditions have no row for {len(missing):,} of {len(names):,} files, such as '{missing[0]}'. "
            "One of their columns must hold each file's name."
        )
    if len(set(wanted)) < len(wanted) or keys[keys.isin(wanted)].duplicated().any():
        raise InputError(f"names in column {keys.name!r} of the conditions recur. Give each file's path in its folder.")
    return frame.drop(columns=keys.name).set_axis(keys).loc[wanted]
