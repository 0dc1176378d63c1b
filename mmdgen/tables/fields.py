"""The columns of a table: their names and types, and the numbers that stand for their values."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

from mmdgen.model.codec import require
from mmdgen.samples import Samples
from mmdgen.vectors.marginals import Marginal

if TYPE_CHECKING:
    import pandas as pd

    from mmdgen.tables.schema import Table

ColumnKind = Literal["number", "integer", "category", "date", "duration"]


@dataclass(frozen=True)
class Field:
    """A column. As a number, a category is its index in ``levels``, a time is seconds, and an empty cell is NaN.

    Args:
        dtype: The pandas type that it comes back as.
        levels: A category's values. None is the empty cell.
        ordered: Whether it is an ordered pandas category.
        is_label: Its value is the sample's class, so the network does not make it.
    """

    name: str | int
    kind: ColumnKind
    dtype: str
    levels: list[Any] = field(default_factory=list)
    ordered: bool = False
    is_label: bool = False

    @property
    def level_names(self) -> list[str]:
        return ["(empty)" if level is None else str(level) for level in self.levels]

    def places_of(self, names: list[str]) -> np.ndarray:
        """Return the index in ``levels`` of each of some `level_names`."""
        places = {name: i for i, name in enumerate(self.level_names)}
        return np.array([places[name] for name in names])

    def with_levels(self, names: list[str]) -> "Field":
        """Return the field with only the levels that have these names."""
        return replace(self, levels=[level for level, name in zip(self.levels, self.level_names) if name in names])

    def to_series(self, numbers: np.ndarray) -> "pd.Series":
        """Convert numbers back to a column of this name and type."""
        import pandas as pd  # takes half a second, which other models need not wait for

        if self.kind == "category":
            series = pd.Series(np.array(self.levels, object)[numbers.astype(int)], dtype=object, name=self.name)
            known = [level for level in self.levels if level is not None]
            if self.dtype == "str":  # before pandas 3, that would write "None" in the empty cells
                return series.astype("str").where(series.notna())
            return series.astype(pd.CategoricalDtype(known, self.ordered) if self.dtype == "category" else self.dtype)
        series = pd.Series(numbers, name=self.name)
        if self.kind in ("date", "duration"):
            spans = pd.to_timedelta((series * 1e6).round().astype("Int64"), unit="us")
            zone = getattr(pd.api.types.pandas_dtype(self.dtype), "tz", None)
            epoch = pd.Timestamp(0, tz="UTC" if zone else None).as_unit("us")
            series = spans if self.kind == "duration" else epoch + spans
        return series.astype(self.dtype).rename(self.name)

    def check(self, marginal: Marginal | None, classes: list[str]) -> None:
        """Raise a `ValueError` unless this field, from a stranger's file perhaps, fits its marginal or the classes."""
        column, levels = f"column {self.name!r}", self.levels
        require(isinstance(self.name, str | int) and self.kind in get_args(ColumnKind), f"{column} is of no known kind")
        require(isinstance(levels, list) and bool(levels) == (self.kind == "category"), f"{column} has no levels")
        require(all(isinstance(level, str | int | float | None) for level in levels), f"{column} has an odd level")
        numbers = np.arange(len(levels), dtype=float)
        if marginal is None:
            require(set(classes) <= set(self.level_names), f"{column} lacks the levels of the classes")
        elif levels:
            require(len(marginal.order) == len(levels) and not marginal.empty, f"{column} has too few or many levels")
        else:
            numbers = np.round([marginal.values[0], marginal.values[-1], *([np.nan] if marginal.empty else [])])
        try:
            require(isinstance(self.dtype, str), "it is not text")
            self.to_series(numbers)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"{column} cannot have the dtype {self.dtype!r}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class TableSamples(Samples):
    """A table's rows as numbers, with NaN for an empty cell.

    Args:
        fields: The columns. ``values`` has all but the label.
        table: The whole table, from which they were taken.
        lacking: If the fields are a trained model's, the columns and levels of the table that it lacks, in words.
    """

    fields: list[Field]
    table: "Table"
    lacking: list[str] = field(default_factory=list)

    def with_classes(self, classes: list[str]) -> Self:
        fields = [each.with_levels(classes) if each.is_label else each for each in self.fields]
        return replace(super().with_classes(classes), fields=fields)


def to_frame(fields: list[Field], numbers: np.ndarray, classes: list[str]) -> "pd.DataFrame":
    """Build a table from the numbers of its learned columns, and from each row's class if one column is the label."""
    import pandas as pd

    columns = iter(numbers.T)
    return pd.concat(
        [each.to_series(each.places_of(classes) if each.is_label else next(columns)) for each in fields], axis=1
    )
