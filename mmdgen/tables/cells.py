"""Reading text cells as numbers, booleans or dates. A spelling that could mean two things is refused."""

import functools
import re
from typing import Any

import pandas as pd

from mmdgen.errors import InputError

EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "<na>", "-", "?", "."}
LONGEST = 100
"""A longer cell is text. Trying to read it as anything else could take very long."""

_MOSTLY = 0.8  # if this share of a column's cells are of one type, the others are taken for mistakes
_GROUPS = "[ \u00a0\u202f']"
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_NUMBER = {
    ".": rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:,|{_GROUPS})\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:\.|{_GROUPS})\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}",
}
_AMOUNT = r"[-+(]?\s*+[$€£¥]?\s*+-?\d[\d.,\s]*+(?:[%$€£¥)]|-)?"
_TIME = r"(?:[ T]\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}"
_YEAR_LAST = rf"(\d\d?)([-/.])(\d\d?)\2(?:\d{{4}}|\d\d){_TIME}"
_NAMED_MONTH = rf"(?:\d\d?[- .]+[A-Za-z]{{3,9}}[- .,]+\d{{2,4}}|[A-Za-z]{{3,9}} \d\d?, \d{{4}}){_TIME}"
_DATE = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH}"


def is_number(text: str) -> bool:
    """Return whether a cell reads as a number, with either decimal mark."""
    return any(re.fullmatch(pattern, text.replace("\u2212", "-")) for pattern in _NUMBER.values())


def is_date(text: str) -> bool:
    """Return whether a cell has the form of a date."""
    return re.fullmatch(_DATE, text) is not None


def with_types(cells: pd.DataFrame, delimiter: str) -> pd.DataFrame:
    """Give each column of a table of strings its type. The index is the row in the file, for messages."""
    columns = [_Column(cells.iloc[:, j]) for j in range(cells.shape[1])]
    marks = {mark for column in columns if (mark := column.evident_mark())}
    mark = marks.pop() if len(marks) == 1 else "." if delimiter == "," else None
    return pd.concat([column.typed(mark) for column in columns], axis=1).rename(columns=_unquoted)


def _unquoted(text: Any) -> Any:
    """Remove the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", text) if isinstance(text, str) else text


class _Column:
    """A column of strings. For speed, each different string is examined once."""

    def __init__(self, cells: pd.Series) -> None:
        self.cells, counts = cells, cells.value_counts(sort=False)
        self.counts = counts[~counts.index.str.lower().isin(EMPTY)]
        self.texts = pd.Series(self.counts.index, self.counts.index).str.replace("\u2212", "-")
        self.numbers = {mark: self._matches(pattern) for mark, pattern in _NUMBER.items()}

    def evident_mark(self) -> str | None:
        """Return the decimal mark, if the column reads as numbers with only one of the two marks."""
        fitting = [mark for mark, matches in self.numbers.items() if matches.all()]
        return fitting[0] if len(fitting) == 1 else None

    def typed(self, files_mark: str | None) -> pd.Series:
        texts = self.texts
        if texts.empty:
            return self._spread(texts.astype(float))
        if texts.str.lower().isin(["true", "false"]).all():
            values = self._spread(texts.str.lower() == "true")
            return values.astype("boolean" if values.hasnans else bool)
        if self._is_mostly(self.numbers["."] | self.numbers[","]) and not self._matches(r"0\d+").any():
            return self._numbers(files_mark)
        if self._is_mostly(amounts := self._matches(_AMOUNT)) and texts.str.contains("[%$€£¥(]").any():
            raise self._error(
                amounts & ~self.numbers["."], "is a number with a sign or unit. Format it as a plain number"
            )
        if self._is_mostly(dates := self._matches(_DATE)):
            return self._dates(dates)
        return self.cells.where(self.cells != "").map(_unquoted).astype("str").where(self.cells != "")

    def _numbers(self, files_mark: str | None) -> pd.Series:
        mark = self.evident_mark()
        if mark is None and not self.numbers["."].all():
            best = max(self.numbers.values(), key=lambda matches: self.counts[matches].sum())
            raise self._error(~best, "is not a number like the others. Correct it, or empty the cell")
        if mark is None and (marked := self.texts.str.contains("[.,]")).any():
            if files_mark is None:
                raise self._error(
                    marked, "could have a decimal mark or a thousands separator. Save numbers without separators"
                )
            mark = files_mark
        separators = f"{'[.]' if mark == ',' else ','}|{_GROUPS}"
        plain = self.texts.str.replace(separators, "", regex=True).str.replace(",", ".")
        values = self._spread(plain.astype(float))
        if plain.str.contains("[.eE]").any() or values.abs().max() >= 2**63:
            return values
        return values.astype("Int64" if values.hasnans else "int64")

    def _dates(self, dates: pd.Series) -> pd.Series:
        if not dates.all():
            raise self._error(~dates, "is not a date like the others. Correct it, or empty the cell")
        parts = self.texts.str.extract(f"^{_YEAR_LAST}").dropna()
        first, second = parts[0].astype(int), parts[2].astype(int)
        day_first = bool((first > 12).any() or (parts[1] == ".").any())
        if day_first == (second > 12).any() and (first != second).any():
            unclear = self.texts.isin(parts.index[first != second])
            raise self._error(unclear, "could have its day or its month first. Save dates as YYYY-MM-DD")
        zoned = bool(self.texts.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$").any())
        year_first = self._matches(_YEAR_FIRST)
        read = functools.partial(pd.to_datetime, format="mixed", utc=zoned, errors="coerce")
        spellings = [read(self.texts[year_first]), read(self.texts[~year_first], dayfirst=day_first)]
        values = pd.concat([part.dt.as_unit("us") for part in spellings if len(part)])
        if values.hasnans:
            raise self._error(self.texts.isin(values.index[values.isna()]), "is no date. Correct it, or empty the cell")
        return self._spread(values)

    def _matches(self, pattern: str) -> pd.Series:
        compiled = re.compile(pattern)
        found = [len(text) <= LONGEST and compiled.fullmatch(text) is not None for text in self.texts]
        return pd.Series(found, self.texts.index, bool)

    def _is_mostly(self, matches: pd.Series) -> bool:
        return bool(self.counts[matches].sum() >= _MOSTLY * self.counts.sum())

    def _spread(self, values: pd.Series) -> pd.Series:
        """Look up every cell's value, given the ``values`` of the different strings."""
        return self.cells.map(values)

    def _error(self, culprits: pd.Series, problem: str) -> InputError:
        row = self.cells.isin(self.texts.index[culprits]).idxmax()
        return InputError(f"{self.cells[row][:LONGEST]!r} in row {row} of column {self.cells.name!r} {problem}.")
