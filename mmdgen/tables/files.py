"""Reading a table from a file, as a spreadsheet or a program saves it."""

import csv
import gzip
import itertools
import math
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mmdgen.errors import InputError
from mmdgen.tables.headers import first_row_is
from mmdgen.tables.reading import Reading

MAX_COLUMNS = 2000
_DELIMITERS = ",;\t|"
_LINES_LOOKED_AT, _LONGEST_LINE = 200, 1_000_000
_LARGEST_WORKBOOK = 1_000_000_000


def read_table(path: Path, names: set[str], reading: Reading) -> tuple[pd.DataFrame, str | None]:
    """Return a file's cells and its delimiter. A text file's cells are strings, indexed by their row in the file.

    Args:
        names: A trained model's column names, if there is one. A first row that has them all is the header.
    """
    try:
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path), None
        cells, delimiter, titles = (
            _read_sheet(path, reading) if path.suffix.lower() == ".xlsx" else _read_text(path, reading)
        )
    except UnicodeError:
        raise _wrong_encoding(path, reading) from None
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"there is no file '{path}'.") from None
    except (ValueError, csv.Error, EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, KeyError) as error:
        raise InputError(f"'{path}' cannot be read as a table: {' '.join(str(error).split())}") from None
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells = cells[(cells != "").any(axis=1)]
    cells = cells.loc[:, (cells != "").any()]
    table = _with_header(cells, path, names, reading)
    if titles and len(table) == len(cells) and not reading.as_version_2:
        raise InputError(
            f"'{path}' has {cells.shape[1]} columns with no header, under a line that could be a title or a header. "
            "Remove that line, or if the cells were split wrongly, give the right --separator."
        )
    return table, delimiter


def _read_text(path: Path, reading: Reading) -> tuple[pd.DataFrame, str, bool]:
    """Return a text file's cells from its header on, its delimiter, and whether there is text above that header."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=reading.codec, newline="") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _LINES_LOOKED_AT))
    if any("\0" in line for line in lines):
        raise _wrong_encoding(path, reading)
    if not any(line.strip() for line in lines):
        raise InputError(f"'{path}' is empty.")
    is_one_column = "," not in lines[0] and all(
        re.fullmatch(r"-?[\d.]+(,\d+)?", line.strip() or "0") for line in lines[1:]
    )
    delimiters = reading.delimiter or (
        ";" if is_one_column and not re.search("[\t|]", lines[0]) and not reading.as_version_2 else _DELIMITERS
    )
    layouts = {each: _layout(list(csv.reader(lines, delimiter=each)), each) for each in delimiters}
    delimiter = max(layouts, key=lambda each: (layouts[each].fit, each))
    _, above, width = layouts[delimiter]
    if width > MAX_COLUMNS:
        raise InputError(f"'{path}' has {width:,} columns, past the limit of {MAX_COLUMNS:,}.")
    options = {"dtype": str, "keep_default_na": False, "skip_blank_lines": False, "encoding": reading.codec}
    with opener(path, "rb") as file:
        cells = pd.read_csv(
            file, sep=delimiter, header=None, names=range(width), skiprows=above, index_col=False, **options
        )
    return (
        cells.set_axis(cells.index + above + 1),
        delimiter,
        any(line.strip().strip(delimiter) for line in lines[:above]),
    )


def _read_sheet(path: Path, reading: Reading) -> tuple[pd.DataFrame, str, bool]:
    """Do what `_read_text` does for a workbook. Its cells become text as in a CSV file, and are then read alike."""
    with zipfile.ZipFile(path) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > _LARGEST_WORKBOOK:
            raise InputError(
                f"'{path}' unpacks to {size:,} bytes, past the limit of {_LARGEST_WORKBOOK:,}. Save it as CSV."
            )
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
    sheets = {name: sheet for name, sheet in sheets.items() if sheet.size}
    if not sheets:
        raise InputError(f"'{path}' is empty.")
    if (name := reading.sheet or next(iter(sheets))) not in sheets or (len(sheets) > 1 and not reading.sheet):
        raise InputError(f"'{path}' has the sheets {', '.join(map(repr, sheets))}. Name one with --sheet.")
    cells = sheets[name].fillna("").map(str).astype(str)
    above = _layout(cells[:_LINES_LOOKED_AT].to_numpy().tolist(), ",").above
    return cells.set_axis(cells.index + 1)[above:], ",", False


def _wrong_encoding(path: Path, reading: Reading) -> InputError:
    return InputError(
        f"'{path}' is not {reading.encoding or 'UTF-8'} text. Give its encoding, such as --encoding cp1252 or "
        "--encoding utf-16, or save it again as 'CSV UTF-8'."
    )


class _Layout(NamedTuple):
    fit: tuple  # higher for a delimiter that explains the rows better
    above: int  # rows above the header
    width: int


def _layout(rows: list[list[str]], delimiter: str) -> _Layout:
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widths = Counter(len(row) for row, count in zip(rows, filled) if count)
    width, agreeing = widths.most_common(1)[0] if widths else (1, 0)
    # A title fills few cells of its row, and a header all but that above the row numbers.
    used = len({j for row in rows for j, cell in enumerate(row[:width]) if cell.strip()})
    needed = used - 1 if used > 2 else used
    above = next((i for i, row in enumerate(rows) if filled[i] >= needed and len(row) in (used, width)), 0)
    if above and width > 1 and filled[above - 1] == len(rows[above - 1]) > width:  # rows omit their last empty cells
        above, width = above - 1, len(rows[above - 1])
    heads_the_rows = len(rows[above]) in (used, width) and not any(filled[i] > 2 for i in range(above))
    splits_quotes = any(cell.count('"') % 2 for row in rows for cell in row[:1] + row[-1:] if len(row) > 1)
    return _Layout(
        (width > 1 and heads_the_rows, not (splits_quotes and above), agreeing, delimiter != ","), above, width
    )


def _with_header(cells: pd.DataFrame, path: Path, names: set[str], reading: Reading) -> pd.DataFrame:
    if cells.empty:
        raise InputError(f"'{path}' is empty.")
    first = cells.iloc[0]
    first_row = "names" if names and names <= set(first) else first_row_is(cells)
    if first_row == "unclear":
        raise InputError(
            f"row {cells.index[0]} of '{path}' could be a record or the names of the columns. "
            "Give the file a header whose names are words that do not occur below them."
        )
    if first_row == "a record":
        return cells.set_axis([f"column {j + 1}" for j in range(cells.shape[1])], axis=1)
    body = cells.iloc[1:]
    if (repeats := (body == first).all(axis=1)).any():
        raise InputError(
            f"'{path}' repeats its header in row {repeats.idxmax()}. Remove that row, or add a header if it has none."
        )
    if len(body) > 2 and (problem := _footer(body) or (not reading.as_version_2 and _sums(body))):
        raise InputError(f"row {body.index[-1]} of '{path}' looks like {problem}, not like data. Remove that row.")
    return body.set_axis(first.tolist(), axis=1)


def _footer(body: pd.DataFrame) -> str | None:
    """Say what the last row looks like, a total or a note, if it is unlike all the others."""
    last, filled = body.iloc[-1], (body != "").sum(axis=1)
    first_text = next(cell for cell in last if cell)
    is_new = not (body.iloc[:-1] == first_text).any(axis=None)
    if is_new and re.fullmatch(r"(grand )?(totals?|sum|summe|gesamt|average|mean):?", first_text, re.IGNORECASE):
        return "a total"
    return "a note" if is_new and filled.iloc[-1] == 1 and filled.iloc[:-1].min() > 2 else None


def _sums(body: pd.DataFrame) -> str | None:
    """Say that the last row is a total if a number in it is the sum of many above it, whatever the row is called."""
    for _, column in body.items():
        texts = column.str.replace(",", ".")
        last, first = (
            pd.to_numeric(part, errors="coerce").astype(float).abs() for part in (texts.iloc[-1:], texts.iloc[:20])
        )
        if last.iloc[0] > 3 * first.iloc[:-1].median():  # which spares most columns the conversion
            above = pd.to_numeric(texts.iloc[:-1], errors="coerce").astype(float)
            if (
                above.nunique() > 4
                and last.iloc[0] > 2 * above.abs().max()
                and math.isclose(abs(above.sum()), last.iloc[0], rel_tol=1e-6)
            ):
                return "a total"
    return None
