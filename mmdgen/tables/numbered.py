"""`NumberedTable`: a table's cells as numbers, in the form in which relations are sought and a chain is fitted."""

import functools
from dataclasses import dataclass
from typing import cast

import numpy as np

from mmdgen import privacy
from mmdgen.dataset import Dataset
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.fields import Field, TableSamples, made_fields
from mmdgen.tables.grids import Grid
from mmdgen.vectors.marginals import Marginal

_MOST_ROWS, _MOST_CELLS = 200_000, 5_000_000


@dataclass(frozen=True)
class NumberedTable:
    """The rows of a table, shuffled, or a random part of a large one. Its label, if it has one, is column 0.

    Attributes:
        values: ``(n, columns)``. A number's empty cell is NaN, and so is a category's level that is too rare to keep.
        records: The record of each row.
        marginals: For each column. A label has none.
    """

    values: np.ndarray
    records: np.ndarray
    fields: list[Field]
    marginals: list[Marginal | None]
    grids: list[Grid]

    @classmethod
    def of(cls, data: Dataset) -> "NumberedTable":
        samples, codec = cast(TableSamples, data.samples), TableCodec.of(data)
        fields = made_fields(samples.fields)
        marginals: list[Marginal | None] = [*[None] * fields[0].is_label, *codec.marginals]
        rows = np.random.default_rng(0).permutation(np.concatenate([data.partition.train, data.partition.held_out]))
        rows = rows[: min(_MOST_ROWS, _MOST_CELLS // len(fields))]
        grids = [
            Grid() if field.levels or marginal is None else Grid.of(marginal, field.dtype)
            for field, marginal in zip(fields, marginals)
        ]
        labels = [cast(np.ndarray, samples.labels)[rows]] if fields[0].is_label else []
        values = np.column_stack([*labels, samples.values[rows]]).astype(np.float64, order="F")
        for column, field, grid, marginal in zip(values.T, fields, grids, marginals):
            column[:] = np.nan if marginal and marginal.empty == 1 else grid.snap(column)
            if field.levels:
                column[samples.table.columns[str(field.name)].places_in(field)[rows] < 0] = np.nan
        return cls(values, samples.records_of(rows), fields, marginals, grids)

    @functools.cached_property
    def independence(self) -> float:
        """The number of records for each row. Evidence that is counted in rows is discounted by it."""
        return len(privacy.one_row_each(self.records)) / len(self.records)

    @functools.cached_property
    def distinct(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each column, its different values in rising order, and how many rows have each."""
        return [np.unique(column[~np.isnan(column)], return_counts=True) for column in self.values.T]

    @functools.cached_property
    def numbers(self) -> list[int]:
        """The columns that hold numbers or times, and that are not constant."""
        return [j for j, field in enumerate(self.fields) if not field.levels and len(self.distinct[j][0]) > 1]

    def shared_values(self, j: int) -> np.ndarray:
        """Return whether each of a column's `distinct` values is one that a model may hold."""
        column, values = self.values[:, j], self.distinct[j][0]
        return privacy.may_hold(np.where(np.isnan(column), -1, values.searchsorted(column)), self.records, len(values))

    def are_alike(self, i: int, j: int) -> bool:
        """Return whether two columns can be compared: both are plain numbers, or times of one kind."""
        first, second = (self.fields[k].quantity for k in (i, j))
        return first == second
