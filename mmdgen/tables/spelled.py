"""Recognising dates, times and amounts that a table holds as text or as whole numbers, such as ``12%`` or 20240131."""

import re
import warnings

import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from mmdgen.errors import InputError
from mmdgen.tables.cells import EMPTY, LONGEST, TextColumn, is_date
from mmdgen.tables.notation import Notation
from mmdgen.tables.reading import Reading

_FEW_VALUES = 20  # text with no more is a category, whatever it looks like
_PATTERNS = {
    r"(19|20)\d\d-(0\d|1[0-2])": "%Y-%m",
    r"(19|20)\d\d/(0\d|1[0-2])": "%Y/%m",
    r"(0\d|1[0-2])/(19|20)\d\d": "%m/%Y",
    r"([01]?\d|2[0-3]):[0-5]\d": "%H:%M",
    r"([01]?\d|2[0-3]):[0-5]\d:[0-5]\d": "%H:%M:%S",
}
_CURRENCY = (
    r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺]|(?:AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|INR|JPY|MXN|NOK|NZD|PLN|SEK|USD|ZAR|kr\.?))"
)
_AMOUNT = re.compile(
    rf"([-(\u2212]?)({_CURRENCY}\s?|)(-?)(\d(?:[\d.,'\s]*\d)?)(\s?(?:%|{_CURRENCY}|°[CF]?|[kcm]?[gml])|\s[A-Za-z]{{1,4}}|)\)?"
)


def read_spelled(series: pd.Series, kind: str | None, reading: Reading) -> tuple[pd.Series, Notation]:
    """Return a column as numbers, dates or durations if it spells those, with the notation that writes them back.

    Args:
        kind: What the column is known to be. It is then refused if it cannot be read so, and otherwise left as it is.
    """
    if types.is_numeric_dtype(series) and not types.is_bool_dtype(series):
        return _from_digits(series, kind) if kind in (None, "date") else (series, Notation())
    if types.is_datetime64_any_dtype(series) or types.is_timedelta64_dtype(series) or series.isna().all():
        return series, Notation()
    found = None
    if (kind or series.nunique() > _FEW_VALUES) and (kind or types.infer_dtype(series) in ("string", "time")):
        texts = series.astype(object).where(series.notna(), "").astype(str).str.strip()
        filled = texts[~texts.str.lower().isin(EMPTY)]
        if kind and filled.empty:
            return pd.Series(float("nan"), series.index, name=series.name), Notation()
        try:
            found = (
                _from_text(texts, filled, kind, reading) if len(filled) and filled.str.len().max() <= LONGEST else None
            )
        except InputError:
            if kind:
                raise
    if found is None and kind:
        raise InputError(
            f"column {series.name!r} cannot be read as {kind}s: it has {str(series.dropna().iloc[0])[:LONGEST]!r}."
        )
    return found or (series, Notation())


def with_unit(dates: pd.Series, notation: Notation) -> Notation:
    """Return a notation that counts months if all dates are firsts, or uses the local clock if all are midnights."""
    filled = dates.dropna()
    if len(filled) and (filled == filled.dt.normalize()).all():
        unit = "month" if (filled.dt.day == 1).all() else "" if filled.dt.tz is None or notation.pattern else "local"
        return Notation(notation.pattern, unit)
    return notation


def _from_digits(series: pd.Series, kind: str | None) -> tuple[pd.Series, Notation]:
    filled = series.dropna()
    if len(filled) and filled.between(18000101, 21001231).all() and (filled.astype(float) % 1 == 0).all():
        different = filled.drop_duplicates()
        dates = pd.to_datetime(different.astype("int64").astype(str), format="%Y%m%d", errors="coerce")
        if dates.notna().all() and (kind or len(different) > 3):
            return series.map(dates.set_axis(different)), Notation("%Y%m%d")
    if kind and len(filled):
        raise InputError(
            f"column {series.name!r} cannot be read as dates. As whole numbers, they must be like 20240131."
        )
    return series, Notation()


def _from_text(
    texts: pd.Series, filled: pd.Series, kind: str | None, reading: Reading
) -> tuple[pd.Series, Notation] | None:
    first, different = filled.iloc[0], filled.drop_duplicates()
    if kind not in ("number", "integer"):
        for form, pattern in _PATTERNS.items():
            if re.fullmatch(form, first) and different.str.fullmatch(form).all():
                dates = pd.to_datetime(texts, format=pattern, errors="coerce")
                return dates - dates.dt.normalize() if "%H" in pattern else dates, Notation(pattern)
        if kind or is_date(first) or reading.date_format:
            dates = TextColumn(texts, reading, "date" if kind else None).typed(None)
            if types.is_datetime64_any_dtype(dates):
                return dates, Notation(reading.date_format or _pattern_of(filled, dates.dropna()))
    if kind in ("date", "duration") or not _AMOUNT.fullmatch(first):
        return None
    parts = pd.DataFrame(
        [match.groups() if (match := _AMOUNT.fullmatch(text)) else [None] * 5 for text in different], different
    )
    if parts[3].isna().any() or parts[1].nunique() > 1 or parts[4].nunique() > 1:
        return (TextColumn(texts, reading, "number").typed("."), Notation()) if kind else None
    before, after = parts[1].iloc[0], parts[4].iloc[0]
    if not (kind or before or after or parts[3].str.fullmatch(r"\d+\.\d+").mean() > 0.5):
        return None  # digits alone are a code
    signed = ((parts[0] + parts[2]) != "").map({True: "-", False: ""}) + parts[3]
    column = TextColumn(texts.map(signed).fillna(""), reading, "number")
    mark = reading.decimal_mark or column.evident_mark() or (None if "€" in before + after else ".")
    decimals = max(len(text.partition(mark or ".")[2]) for text in parts[3])
    return column.typed(mark), Notation(amount=[before, mark or ".", after], decimals=min(decimals, 15))


def _pattern_of(texts: pd.Series, dates: pd.Series) -> str:
    """Return a pattern that writes dates as these texts do, or else ISO 8601."""
    with warnings.catch_warnings(action="ignore"):
        guesses = (guess_datetime_format(texts.iloc[0], dayfirst) for dayfirst in (False, True))
        for pattern in filter(None, guesses):
            if (
                pd.to_datetime(texts[:200], format=pattern, errors="coerce", utc=True)
                == pd.to_datetime(dates[:200], utc=True)
            ).all():
                return str(pattern)
    return (
        "%Y-%m-%d" if (dates == dates.dt.normalize()).all() else "%Y-%m-%d %H:%M:%S" + "%z" * (dates.dt.tz is not None)
    )
