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

    Columns that identify rows or people are left out. Other arguments are those of `DataModule`.

    Args:
        label_column: Its values are the classes of a conditional generator.
    """

    load_reads = ("label_column", "fields", "is_unabridged")

    def __init__(
        self, table: "pd.DataFrame | str | os.PathLike", label_column: str | None = None, **options: Any
    ) -> None:
        super().__init__(**{"conditional": True} | options if label_column is not None else options)
        self.table, self.label_column = table, label_column
        self.fields: list[Field] = []  # if set, the columns are read as a trained model's
        self.is_unabridged = False

    def data_kind(self) -> Kind:
        return "table"

    def labelled_by(self, column: str) -> Self:
        """A copy with another ``label_column``."""
        return self.configured(label_column=column, conditional=True)

    def fitted_to(self, model: Domain) -> Self:
        # Version 0.2 kept a level for a class that it left out.
        fields = [each.with_levels(model.classes) if each.is_label and model.classes else each for each in model.fields]
        return self.configured(fields=fields) if fields else self

    def following(self, model: Domain, resuming: bool = False) -> Self:
        if model.fields and not resuming:  # a run that resumes compares its data by their digest
            _check_learnable(self.fitted_to(model).samples, model)
        return super().following(model, resuming)

    def unabridged(self) -> Self:
        return self.configured(is_unabridged=True, conditional=None) if self.fields else self

    def load(self) -> Samples:
        from mmdgen.data.sources.schema import Table  # imports pandas, which other data need not wait for

        if self.fields:
            table = Table(self._frame(), {str(field.name) for field in self.fields if field.kind == "category"})
            return table.unabridged(self.fields) if self.is_unabridged else table.samples(self.fields)
        label = None if self.label_column is None else str(self.label_column)
        table = Table(self._frame(), set() if label is None else {label})
        return table.samples(table.own_fields(label))

    def _frame(self) -> "pd.DataFrame":
        from mmdgen.data.sources import cells, columns, table_files

        frame = self.table
        if isinstance(frame, str | os.PathLike):
            names = {str(field.name) for field in self.fields}
            frame, delimiter = table_files.read_table(Path(frame).expanduser(), names)
            frame = cells.with_types(frame, delimiter) if delimiter and len(frame) else frame
        if frame.shape[1] > table_files.MAX_COLUMNS:
            raise InputError(
                f"the table has {frame.shape[1]:,} columns, past the limit of {table_files.MAX_COLUMNS:,}."
            )
        if len(frame) < 2 or not frame.shape[1]:
            raise InputError(
                f"the table has {len(frame)} row(s) and {frame.shape[1]} column(s): too few to learn from."
            )
        if (repeated := frame.columns.map(str).duplicated()).any():
            raise InputError(f"the table has two columns named {frame.columns[repeated][0]!r}. Rename one.")
        return frame.apply(columns.with_own_type) if object in frame.dtypes.tolist() else frame


def _check_learnable(samples: Samples, model: Domain) -> None:
    """Refuse to train a model further on a table that holds what it has no room for."""
    lacking = [*(f"the column {name!r}" for name in samples.new_columns), *samples.new_values]
    for name, marginal, column in zip(model.column_names, model.marginals, samples.values.T):
        if marginal.empty and not np.isnan(column).any():
            raise InputError(
                f"the model makes empty cells in column {name!r}, but the table has none. Train a new one."
            )
        if not marginal.empty and np.isnan(column).any():
            lacking.append(f"empty cells in column {name!r}")
    if lacking:
        raise InputError(
            f"the table has what the model lacks, and cannot be given: {'; '.join(lacking[:10])}. Train a new model."
        )
