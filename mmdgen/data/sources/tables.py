"""The data module for tables."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mmdgen.data.base import DataModule, Kind
from mmdgen.data.samples import Samples
from mmdgen.errors import InputError
from mmdgen.nets.domain import Domain
from mmdgen.nets.fields import Field

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".parquet")


class TableDataModule(DataModule):
    """A pandas DataFrame, or a ``.csv``, ``.tsv`` or ``.parquet`` file.

    Columns that identify rows are left out. Other arguments are those of `DataModule`.

    Args:
        label_column: Its values are the classes of a conditional generator.
    """

    load_reads = ("label_column", "fields")

    def __init__(
        self, table: "pd.DataFrame | str | os.PathLike", label_column: str | None = None, **options: Any
    ) -> None:
        super().__init__(**{"conditional": True} | options if label_column is not None else options)
        self.table, self.label_column = table, label_column
        self.fields: list[Field] = []  # if set, the columns are read as a trained model's

    def data_kind(self) -> Kind:
        return "table"

    def labelled_by(self, column: str) -> Self:
        """A copy with another ``label_column``."""
        return self.configured(label_column=column, conditional=True)

    def fitted_to(self, model: Domain) -> Self:
        return self.configured(fields=model.fields) if model.fields else self

    def load(self) -> Samples:
        from mmdgen.data.sources import columns  # imports pandas, which other data need not wait for

        frame, notes = self._frame(), []
        fields = self.fields
        if not fields:
            label = self._label_among(frame)
            left_out = {name: why for name in frame if (why := columns.why_it_identifies(frame[name]))}
            if label in left_out:
                raise InputError(f"the label column {label!r} identifies rows ({left_out[label]}).")
            fields = [columns.describe_column(frame[name], name == label) for name in frame if name not in left_out]
            notes = [
                f"left out, as it identifies rows: {'(unnamed)' if name == '' else name} ({why})"
                for name, why in left_out.items()
            ]
        by_name = {str(name): frame[name] for name in frame}
        if missing := [field.name for field in fields if str(field.name) not in by_name]:
            raise InputError(f"the table has no column {missing[0]!r}, which the model has.")
        learned = [field for field in fields if not field.is_label]
        if not learned:
            raise InputError("\n".join(["the table has no column to learn.", *notes]))
        values = np.stack([columns.to_numbers(by_name[str(field.name)], field) for field in learned], axis=1)
        samples = Samples(values, notes=[*_readings(fields, by_name), *notes], name="the table", fields=fields)
        for field in (field for field in fields if field.is_label):
            labels = columns.to_numbers(by_name[str(field.name)], field).astype(int)
            known = labels >= 0
            samples.values, samples.labels, samples.classes = values[known], labels[known], field.level_names
        return samples

    def _frame(self) -> "pd.DataFrame":
        from mmdgen.data.sources import cells, columns, table_files

        frame = self.table
        if isinstance(frame, str | os.PathLike):
            frame, delimiter = table_files.read_table(Path(frame).expanduser())
            frame = cells.with_types(frame, delimiter) if delimiter and len(frame) else frame
        if frame.shape[1] > table_files.MAX_COLUMNS:
            raise InputError(
                f"the table has {frame.shape[1]:,} columns, past the limit of {table_files.MAX_COLUMNS:,}."
            )
        if len(frame) < 2:
            raise InputError(f"the table has {len(frame)} row(s), and a distribution needs at least 2.")
        if (repeated := frame.columns.duplicated()).any():
            raise InputError(f"the table has two columns named {frame.columns[repeated][0]!r}. Rename one.")
        return frame.apply(columns.with_own_type) if object in frame.dtypes.tolist() else frame

    def _label_among(self, frame: "pd.DataFrame") -> Any:
        if self.label_column is None:
            return None
        names = {str(name): name for name in frame}
        if str(self.label_column) not in names:
            raise InputError(
                f"there is no column {self.label_column!r}. The columns are: {', '.join(list(names)[:50])}."
            )
        return names[str(self.label_column)]


def _readings(fields: list[Field], columns: dict[str, "pd.Series"], shown: int = 40) -> list[str]:
    """A line for each kind of column, which says how they were read."""
    kinds: dict[str, list[str]] = {}
    for field in fields:
        column, known = columns[str(field.name)], [level for level in field.levels if level is not None]
        is_boolean = bool(known) and all(isinstance(level, bool) for level in known)
        kind = "label" if field.is_label else "boolean" if is_boolean else field.kind
        details = [f"{len(known)} values"] if known and not is_boolean else []
        if known and (rare := column.dropna().astype(str).nunique() - len(known)) > 0:
            details.append(f"{rare} rare left out")
        if column.hasnans:
            details.append(f"{100 * column.isna().mean():.2g}% empty".replace("1e+02", "100"))
        kinds.setdefault(kind, []).append(f"{field.name}" + (f" ({', '.join(details)})" if details else ""))
    return [
        f"{kind}: {', '.join(names[:shown])}" + (f", and {len(names) - shown} more" if len(names) > shown else "")
        for kind, names in kinds.items()
    ]
