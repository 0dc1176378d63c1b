"""The columns of a table: their names and types, and the numbers that stand for their values."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

from mmdgen.model.codec import require
from mmdgen.samples import Samples
from mmdgen.tables.notation import Notation
from mmdgen.vectors.marginals import Marginal

if TYPE_CHECKING:
    import pandas as pd

    from mmdgen.tables.schema import Table

ColumnKind = Literal["number", "integer", "category", "date", "duration", "key"]
_KEYS_A_SEED = 10**8


@dataclass(frozen=True)
class Field:
    """A column. As a number, a category is its index in ``levels``, a time is seconds, and an empty cell is NaN.

    Args:
        dtype: The pandas type that it comes back as.
        levels: A category's values. None is the empty cell.
        ordered: Whether it is an ordered pandas category.
        is_label: Its value is the sample's class, so the network does not make it.
        is_index: Whether it was a DataFrame's index.
        notation: How its values are written.
    """

    name: Any
    kind: ColumnKind
    dtype: str
    levels: list[Any] = field(default_factory=list)
    ordered: bool = False
    is_label: bool = False
    is_index: bool = False
    notation: Notation = field(default_factory=Notation)

    @classmethod
    def from_header(cls, stored: dict[str, Any]) -> "Field":
        """Invert `dataclasses.asdict`, and the change of a tuple to a list in JSON."""
        name = tuple(stored["name"]) if isinstance(stored["name"], list) else stored["name"]
        return cls(**dict[str, Any](stored | {"name": name, "notation": Notation(**stored.get("notation", {}))}))

    @property
    def is_learned(self) -> bool:
        """Whether the network makes it."""
        return not self.is_label and self.kind != "key"

    @property
    def quantity(self) -> str:
        """What its numbers count. Columns can be compared if this is the same."""
        return "number" if self.kind == "integer" else "month" if self.notation.unit == "month" else self.kind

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

        dtype: Any = self.dtype
        if self.kind == "category":
            known = [level for level in self.levels if level is not None]
            dtype = pd.CategoricalDtype(known, self.ordered) if self.dtype == "category" else dtype
            return (
                self._typed(pd.Series(self.levels, dtype=object), dtype)
                .take(numbers.astype(int))
                .reset_index(drop=True)
            )
        if self.kind in ("date", "duration"):
            series = self.notation.times(numbers, self.kind == "date", self.dtype)
            series = (
                pd.to_numeric(series) if pd.api.types.is_numeric_dtype(pd.api.types.pandas_dtype(dtype)) else series
            )
        elif self.notation.amount:
            series = self.notation.amounts(numbers)
        elif self.kind == "key" and "int" not in self.dtype.lower():
            series = pd.Series([f"new-{number:.0f}" for number in numbers.tolist()], dtype=object)
        else:
            series = pd.Series(numbers) if self.kind == "number" else self.notation.integers(numbers)
        return self._typed(series, dtype)

    def _typed(self, series: "pd.Series", dtype: Any) -> "pd.Series":
        typed = series.astype(dtype).rename(self.name)
        return typed.where(series.notna()) if self.dtype == "str" else typed  # before pandas 3, None becomes "None"

    def check(self, marginal: Marginal | None, classes: list[str]) -> None:
        """Raise a `ValueError` unless this field, from a stranger's file perhaps, fits its marginal or the classes."""
        column, levels = f"column {self.name!r}", self.levels
        parts = self.name if isinstance(self.name, tuple) else [self.name]
        require(all(isinstance(part, str | int | float | None) for part in parts), "a column's name is not plain")
        require(self.kind in get_args(ColumnKind), f"{column} is of no known kind")
        self.notation.check()
        require(isinstance(levels, list) and bool(levels) == (self.kind == "category"), f"{column} has no levels")
        require(all(isinstance(level, str | int | float | None) for level in levels), f"{column} has an odd level")
        numbers = np.arange(len(levels), dtype=float)
        if self.kind == "key":
            numbers = np.array([float(_KEYS_A_SEED)])
        elif marginal is None:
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


def made_fields(fields: list[Field]) -> list[Field]:
    """Return the label, if there is one, and then the learned fields. That is all but the keys."""
    return sorted((each for each in fields if each.kind != "key"), key=lambda each: not each.is_label)


def to_frame(fields: list[Field], numbers: np.ndarray, seed: int, first: int) -> "pd.DataFrame":
    """Build a table from the numbers of its `made_fields`. Keys depend on the ``seed`` and the ``first`` row."""
    import pandas as pd

    made = {id(each): column for each, column in zip(made_fields(fields), numbers.T)}
    keys = (
        int(np.random.default_rng(seed % 2**64).integers(1000, 10_000)) * _KEYS_A_SEED
        + first
        + np.arange(1.0, len(numbers) + 1)
    )
    return pd.concat([each.to_series(made.get(id(each), keys)) for each in fields], axis=1)


def with_index(frame: "pd.DataFrame", fields: list[Field]) -> "pd.DataFrame":
    """Make the columns that were a DataFrame's index its index again."""
    index = [each.name for each in fields if each.is_index]
    return frame.set_index(index) if index else frame
