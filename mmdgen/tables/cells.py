"""Reading text cells as numbers, booleans or dates. A spelling that could mean two things is refused."""

import contextlib
import functools
import re
from typing import Any

import numpy as np
import pandas as pd

from mmdgen.errors import InputError
from mmdgen.files import as_command
from mmdgen.tables.reading import Reading

EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "<na>", "-", "?", "."}
LONGEST = 100
"""A longer cell is text. Trying to read it as anything else could take very long."""

_MOSTLY = 0.8  # if this share of a column's cells are of one type, the others are taken for mistakes
_MANY_MARKS = 20
_OF_NUMBERS = ("number", "integer", "known number", "known integer")
_GROUPS = "[ \u00a0\u202f']"
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_NUMBER = {
    ".": rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:,|{_GROUPS})\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:\.|{_GROUPS})\d{{3}})+)(?:,\d*)?|,\d+){_EXPONENT}",
}
_DURATION = r"-?\d+ days?(?: \+?\d\d:\d\d:\d\d(?:\.\d+)?)?"
_NEARLY_A_NUMBER = r"[<>≤≥]=? ?\d+|\d+ ?[A-Za-z+]?"  # as in 4+ or 16a
_TIME = r"(?:[ T]\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}"
_YEAR_LAST = rf"(\d\d?)([-/.])(\d\d?)[-/.](\d{{4}}|\d\d){_TIME}"
_NAMED_MONTH = rf"(?:\d\d?[- .]+[A-Za-z]{{3,9}}[- .,]+\d{{2,4}}|[A-Za-z]{{3,9}} \d\d?, \d{{4}}){_TIME}"
_DATE = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED_MONTH}"


def is_number(text: str) -> bool:
    """Return whether a cell reads as a number, with either decimal mark."""
    return any(re.fullmatch(pattern, text.replace("\u2212", "-")) for pattern in _NUMBER.values())


def is_date(text: str) -> bool:
    """Return whether a cell has the form of a date."""
    return re.fullmatch(_DATE, text) is not None


def with_types(cells: pd.DataFrame, delimiter: str, reading: Reading, kinds: dict[str, str]) -> pd.DataFrame:
    """Give each column of a table of strings its type. The index is the row in the file, for messages.

    Args:
        kinds: What some columns are known to be, by their names, as `TextColumn` takes it.
    """
    columns = [TextColumn(column, reading, kinds.get(str(_unquoted(name)))) for name, column in cells.items()]
    # Between commas, a few cells such as "1,2" are more likely lists than decimals.
    least = _MANY_MARKS if delimiter == "," and not reading.as_version_2 else 0
    marks = {mark for c in columns if (mark := c.evident_mark()) and (mark == "." or len(c.texts) > least)}
    mark = marks.pop() if len(marks) == 1 else "." if delimiter == "," else None
    return pd.concat([column.typed(mark) for column in columns], axis=1).rename(columns=_unquoted)


def _unquoted(text: Any) -> Any:
    """Remove the apostrophe that keeps a spreadsheet from taking text for a formula."""
    return re.sub(r"^'(?=[=+\-@])", "", text) if isinstance(text, str) else text


class TextColumn:
    """A column of strings. For speed, each different string is examined once.

    Args:
        kind: What the user says that it is; or for a trained model's column, ``text`` or ``known`` and its kind.
    """

    def __init__(self, cells: pd.Series, reading: Reading, kind: str | None) -> None:
        self.cells, self.reading, self.kind, counts = cells, reading, kind, cells.value_counts(sort=False)
        self.counts = counts[~counts.index.str.lower().isin(EMPTY)]
        self.texts = pd.Series(self.counts.index, self.counts.index, self.counts.index.dtype).str.replace("\u2212", "-")
        self.numbers = {mark: self._matches(pattern) for mark, pattern in _NUMBER.items()}

    def evident_mark(self) -> str | None:
        """Return the decimal mark, if the column reads as numbers with only one of the two marks."""
        fitting = [mark for mark, matches in self.numbers.items() if matches.all()]
        return fitting[0] if len(fitting) == 1 else None

    def typed(self, files_mark: str | None) -> pd.Series:
        """Return the column as booleans, numbers, dates, durations or text."""
        if self.kind not in ("text", "key", "drop", "category"):
            return self._typed(files_mark)
        with contextlib.suppress(InputError):  # levels and keys may be anything, but whole numbers should stay so
            typed = self._typed(files_mark)
            if self.kind != "text" and (
                self.kind != "category" or typed.nunique() == len(self.texts) or typed.dtype.kind != "f"
            ):
                return typed
        return self._text()

    def _typed(self, files_mark: str | None) -> pd.Series:
        texts, is_number = self.texts, self.numbers["."] | self.numbers[","]
        if texts.empty:
            return self._spread(texts.astype(float))
        if texts.str.lower().isin(["true", "false"]).all():
            values = self._spread(texts.str.lower() == "true")
            return values.astype("boolean" if values.hasnans else bool)
        if (dates := self._in_given_format()) is not None:
            return dates
        if self._is_mostly(is_number) and (self.kind in _OF_NUMBERS or not self._are_codes(is_number)):
            return self._numbers(self.reading.decimal_mark or files_mark)
        if self._is_mostly(dates := self._matches(_DATE)) and not self._are_versions():
            return self._dates(dates)
        if (
            not self.reading.as_version_2
            and re.fullmatch(_DURATION, texts.iloc[0][:LONGEST])
            and self._matches(_DURATION).all()
        ):
            return self._spread(pd.to_timedelta(texts))
        return self._text()

    def _text(self) -> pd.Series:
        return self.cells.str.replace(r"^'([=+\-@])", r"\1", regex=True).astype("str").where(self.cells != "")

    def _are_codes(self, is_number: pd.Series) -> bool:
        """Return whether whole numbers are labels: they are padded with zeros, or some are like ``4+`` or ``16a``."""
        if not is_number.all():
            return bool(self._matches(_NEARLY_A_NUMBER).all())
        if self.reading.as_version_2:
            return bool(self._matches(r"0\d+").any())
        padded = self.counts[self._matches(r"0\d+")].sum() if self.texts.str.startswith("0").any() else 0
        return bool(
            padded
            and (
                (self.texts.str.len().nunique() == 1 and len(self.texts.iloc[0]) > 2)
                or padded > 0.05 * self.counts.sum()
            )
        )

    def _are_versions(self) -> bool:
        is_known = self.kind in ("date", "known date")
        return not is_known and bool(self._matches(r"\d\.\d\d?\.\d\d?|\d\d\.\d\.\d\d?").any())

    def _numbers(self, files_mark: str | None) -> pd.Series:
        mark = self.reading.decimal_mark or self.evident_mark()
        if not self.numbers[mark or "."].all():
            best = (
                self.numbers[mark]
                if mark
                else max(self.numbers.values(), key=lambda matches: self.counts[matches].sum())
            )
            raise self._error(
                ~best,
                f"is not a number like the others. Correct it, empty the cell, or give {self._setting('category')}",
            )
        if mark is None and (marked := self.texts.str.contains("[.,]")).any():
            if files_mark is None:
                raise self._error(
                    marked,
                    "could have a decimal mark or a thousands separator. Give --decimal_mark . or --decimal_mark ,",
                )
            mark = files_mark
        separators = f"{'[.]' if mark == ',' else ','}|{_GROUPS}"
        plain = self.texts.str.replace(separators, "", regex=True).str.replace(",", ".")
        values = plain.astype(float)
        if plain.str.contains("[.eE]").any() or values.abs().max() > 2**63:
            return self._spread(values)
        if values.abs().max() >= 2**53:  # which a float cannot hold
            values = plain.astype(object).map(int).astype(object)
            if values.max() >= 2**63:
                return self._spread(values.astype(float))
        whole = self._spread(values.astype("Int64"))
        return whole if whole.hasnans else whole.astype("int64")

    def _in_given_format(self) -> pd.Series | None:
        if not (pattern := self.reading.date_format) or self.kind in _OF_NUMBERS:
            return None
        try:
            values = pd.to_datetime(self.texts.str[:LONGEST], format=pattern, errors="coerce", utc="%z" in pattern)
        except (ValueError, re.error) as error:
            raise InputError(f"date_format {pattern!r} cannot be used: {error}.") from None
        if not self._is_mostly(values.notna()):
            return None
        if values.hasnans:
            raise self._error(
                values.isna(), f"does not have the date_format {pattern!r}. Correct it, or empty the cell"
            )
        if "%y" in pattern:
            self._require_century(values.dt.year % 100)
        return self._spread(values.dt.as_unit("us"))

    def _dates(self, dates: pd.Series) -> pd.Series:
        if not dates.all():
            raise self._error(~dates, "is not a date like the others. Correct it, or empty the cell")
        year_first, texts = self._matches(_YEAR_FIRST), self.texts
        parts = texts[~year_first].str.extract(f"^{_YEAR_LAST}").dropna()
        first, second = parts[0].astype(int), parts[2].astype(int)
        day_first = bool((first > 12).any() or (parts[1] == ".").any())
        if day_first == (second > 12).any() and (first != second).any():
            unclear = texts.isin(parts.index[first != second])
            raise self._error(unclear, "could have its day or its month first. Say which, as in --date_format %d/%m/%Y")
        if not self.reading.as_version_2:
            self._require_year_last(parts[parts[3].str.len() == 2])
            short = texts[~year_first].str.extract(r"^\d\d?[-/. ]+\w+[-/., ]+(\d\d)(?![\d:])")[0].dropna()
            self._require_century(short.astype(int))
            texts = (
                texts.str.replace(r" ?(?:GMT|UTC)(?=[+-]\d)", " ", regex=True)
                if texts.str.contains("GMT|UTC").any()
                else texts
            )
            texts = (
                texts.str.replace(r"( [+-])(\d(?::\d\d)?)$", r"\g<1>0\2", regex=True)
                if texts is not self.texts
                else texts
            )
        zoned = bool(texts.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$").any())
        read = functools.partial(pd.to_datetime, format="mixed", utc=zoned, errors="coerce")
        spellings = [read(texts[year_first]), read(texts[~year_first], dayfirst=day_first)]
        values = pd.concat([part.dt.as_unit("us") for part in spellings if len(part)])
        if values.hasnans:
            raise self._error(self.texts.isin(values.index[values.isna()]), "is no date. Correct it, or empty the cell")
        return self._spread(values)

    def _require_year_last(self, parts: pd.DataFrame) -> None:
        """Refuse dates of three short numbers, if the first could as well be the year."""
        could_be = len(parts) and parts[2].astype(int).max() <= 12 and parts[3].astype(int).between(1, 31).all()
        if could_be and ((parts[1] == "-").any() or parts[0].nunique() < parts[3].nunique()):
            raise self._error(
                self.texts.index.isin(parts.index),
                "could have its year first or last. Say which, as in --date_format %y-%m-%d",
            )

    def _require_century(self, years: pd.Series) -> None:
        if (unclear := years.between(40, 68)).any():
            raise self._error(
                self.texts.index.isin(years.index[unclear]), "could be in either century. Save years with four digits"
            )

    def _setting(self, kind: str) -> str:
        return as_command(f"--columns.{self.cells.name}", kind)

    def _matches(self, pattern: str) -> pd.Series:
        return (self.texts.str.len() <= LONGEST) & self.texts.str[:LONGEST].str.fullmatch(f"(?:{pattern})")

    def _is_mostly(self, matches: pd.Series) -> bool:
        return bool(self.counts[matches].sum() >= _MOSTLY * self.counts.sum())

    def _spread(self, values: pd.Series) -> pd.Series:
        """Look up every cell's value, given the ``values`` of the different strings."""
        return self.cells.map(values)

    def _error(self, culprits: pd.Series | np.ndarray, problem: str) -> InputError:
        row = self.cells.isin(self.texts.index[culprits]).idxmax()
        return InputError(f"{self.cells[row][:LONGEST]!r} in row {row} of column {self.cells.name!r} {problem}.")
