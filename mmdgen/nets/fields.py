"""The columns of a table: their names and types, and the numbers that stand for their values."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["number", "integer", "category", "date", "duration"]


@dataclass
class Field:
    """A column. As numbers, a category is its place in ``levels``, a time is seconds, and an empty cell is NaN.

    Args:
        dtype: The pandas type that it comes back as.
        levels: A category's values. None is the empty cell.
        ordered: Whether a pandas category's levels are.
        is_label: Its value is the sample's class, so the network does not make it.
    """

    name: str | int
    kind: Kind
    dtype: str
    levels: list[Any] = field(default_factory=list)
    ordered: bool = False
    is_label: bool = False

    @property
    def level_names(self) -> list[str]:
        return ["(empty)" if level is None else str(level) for level in self.levels]

    def with_levels(self, names: list[str]) -> "Field":
        """The field with only the levels that have these names."""
        return replace(self, levels=[level for level, name in zip(self.levels, self.level_names) if name in names])

    def to_series(self, numbers: np.ndarray) -> "pd.Series":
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


def to_frame(fields: list[Field], numbers: np.ndarray, classes: list[str] | None) -> "pd.DataFrame":
    """A table from the numbers of its learned columns, and from the name of each row's class if it has a label."""
    import pandas as pd

    columns, series = iter(numbers.T), []
    for column in fields:
        if column.is_label:
            places = {name: i for i, name in enumerate(column.level_names)}
            series.append(column.to_series(np.array([places[name] for name in classes or ()])))
        else:
            series.append(column.to_series(next(columns)))
    return pd.concat(series, axis=1)
