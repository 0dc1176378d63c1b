"""`Notation`: how the values of a column are written, where that is not plain from their type."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from mmdgen.model.codec import require

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Notation:
    """Turns a column's numbers back into what the table had.

    Args:
        pattern: For dates or times of day that are text or whole numbers, their form for `time.strftime`.
        unit: Dates count seconds in UTC; with ``local``, on their own zone's clock; or months with ``month``.
        amount: For numbers that are text: what stands before them, their decimal mark, and what stands after.
        decimals: How many such a number has.
        exact: Whole numbers that five records share, and that are too large for a float64 to hold.
    """

    pattern: str = ""
    unit: str = ""
    amount: list[str] = field(default_factory=list)
    decimals: int = 0
    exact: list[int] = field(default_factory=list)

    def count(self, dates: "pd.Series", zone: Any) -> "pd.Series":
        """Return dates as numbers. ``zone`` is that of the model's column, if it has one."""
        import pandas as pd

        if self.unit and dates.dt.tz is not None:
            dates = dates.dt.tz_convert(zone or dates.dt.tz).dt.tz_localize(None)
        if self.unit == "month":
            return (dates.dt.year - 1970) * 12 + dates.dt.month - 1
        return (
            pd.to_datetime(dates, utc=True).dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
        ).dt.total_seconds()

    def times(self, numbers: np.ndarray, is_date: bool, dtype: str) -> "pd.Series":
        """Invert `count`; or unless ``is_date``, convert seconds to durations or to times of day."""
        import pandas as pd

        empty, unit = np.isnan(numbers), "M" if self.unit == "month" else "us"
        whole = np.where(empty, 0, numbers * (1 if unit == "M" else 1e6)).round().astype(np.int64)
        if not (is_date or self.pattern):
            return pd.Series(whole.astype("m8[us]")).mask(empty)
        dates = pd.Series(whole.astype(f"M8[{unit}]").astype("M8[us]")).mask(empty)
        if self.pattern:
            codes, different = pd.factorize(dates)  # formatting is slow
            texts = np.array([*different.tz_localize("UTC").strftime(self.pattern), None], object)
            return pd.Series(texts[codes], dtype=object)
        if zone := getattr(pd.api.types.pandas_dtype(dtype), "tz", None):
            summer = np.ones(len(dates), bool)
            return dates.dt.tz_localize(zone if self.unit else "UTC", ambiguous=summer, nonexistent="shift_forward")
        return dates

    def amounts(self, numbers: np.ndarray) -> "pd.Series":
        """Write numbers as text, with their sign before all else."""
        import pandas as pd

        before, mark, after = self.amount
        digits = (f"{abs(number):.{self.decimals}f}".replace(".", mark) for number in numbers.tolist())
        texts = [f"{'-' * (number < 0)}{before}{text}{after}" for number, text in zip(numbers.tolist(), digits)]
        return pd.Series(np.where(np.isnan(numbers), None, np.array(texts, object)), dtype=object)  # type: ignore[call-overload]

    def integers(self, numbers: np.ndarray) -> "pd.Series":
        """Convert numbers to integers, of which a large one may be one of the `exact` ones."""
        import pandas as pd

        series, is_large = pd.Series(numbers), np.abs(numbers) >= 2**53
        if not is_large.any():
            return series
        exact, cells = {float(number): number for number in self.exact}, np.full(len(numbers), None)
        cells[~np.isnan(numbers)] = [
            exact.get(number, int(number) - (number in (2.0**63, 2.0**64))) for number in series.dropna()
        ]
        return pd.Series(cells, dtype=object)

    def check(self) -> None:
        """Raise a `ValueError` unless the fields, which may come from a stranger's file, are of the right form."""
        require(
            all(isinstance(text, str) and len(text) < 50 for text in (self.pattern, *self.amount)), "a notation is odd"
        )
        require(not any(each.isdigit() for each in self.pattern), "a date's pattern has a width")
        require(self.unit in ("", "local", "month") and self.decimals in range(16), "a notation is odd")
