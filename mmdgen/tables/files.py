"""Reading a table from a file, as a spreadsheet or a program saves it."""

import csv
import itertools
import re
from collections import Counter
from pathlib import Path

import pandas as pd

from mmdgen.errors import InputError
from mmdgen.tables.headers import first_row_is

MAX_COLUMNS = 2000
_DELIMITERS = ",;\t|"
_LINES_LOOKED_AT = 200


def read_table(path: Path, names: set[str]) -> tuple[pd.DataFrame, str | None]:
    """Return a file's cells and its delimiter. A text file's cells are strings, indexed by their row in the file.

    Args:
        names: A trained model's column names, if there is one. A first row that has them all is the header.
    """
    try:
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path), None
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(itertools.islice(file, _LINES_LOOKED_AT))
        delimiter, above, width = _layout(lines, path)
        options = {"dtype": str, "keep_default_na": False, "skip_blank_lines": False, "encoding": "utf-8-sig"}
        cells = pd.read_csv(
            path, sep=delimiter, header=None, names=range(width), skiprows=above, index_col=False, **options
        )
    except UnicodeDecodeError:
        raise InputError(f"'{path}' is not UTF-8 text. Save it again as 'CSV UTF-8'.") from None
    except InputError:
        raise
    except (ValueError, csv.Error) as error:
        raise InputError(f"'{path}' cannot be read as a table: {' '.join(str(error).split())}") from None
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += above + 1
    cells = cells[(cells != "").any(axis=1)]
    return _with_header(cells.loc[:, (cells != "").any()], path, names), delimiter


def _layout(lines: list[str], path: Path) -> tuple[str, int, int]:
    """Find the delimiter, the number of rows above the header, and the number of columns."""
    if any("\0" in line for line in lines):
        raise InputError(f"'{path}' is not UTF-8 text. Save it again as 'CSV UTF-8'.")
    if not any(line.strip() for line in lines):
        raise InputError(f"'{path}' is empty.")

    def reading(delimiter: str) -> tuple[tuple, str, int, int]:
        rows = list(csv.reader(lines, delimiter=delimiter))
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        widths = Counter(len(row) for row, count in zip(rows, filled) if count)
        width, agreeing = widths.most_common(1)[0] if widths else (1, 0)
        # A title fills few cells of its row, and a header all but that above the row numbers.
        used = len({j for row in rows for j, cell in enumerate(row[:width]) if cell.strip()})
        needed = used - 1 if used > 2 else used
        above = next((i for i, row in enumerate(rows) if filled[i] >= needed and len(row) in (used, width)), 0)
        heads_the_rows = len(rows[above]) in (used, width) and not any(filled[i] > 2 for i in range(above))
        return (width > 1 and heads_the_rows, agreeing, delimiter != ","), delimiter, above, width

    _, delimiter, above, width = max(map(reading, _DELIMITERS))
    if width > MAX_COLUMNS:
        raise InputError(f"'{path}' has {width:,} columns, past the limit of {MAX_COLUMNS:,}.")
    return delimiter, above, width


def _with_header(cells: pd.DataFrame, path: Path, names: set[str]) -> pd.DataFrame:
    if cells.empty:
        raise InputError(f"'{path}' is empty.")
    first = cells.iloc[0]
    reading = "names" if names and names <= set(first) else first_row_is(cells)
    if reading == "unclear":
        raise InputError(
            f"row {cells.index[0]} of '{path}' could be a record or the names of the columns. "
            "Give the file a header whose names are words that do not occur below them."
        )
    if reading == "a record":
        return cells.set_axis([f"column {j + 1}" for j in range(cells.shape[1])], axis=1)
    body = cells.iloc[1:]
    if (repeats := (body == first).all(axis=1)).any():
        raise InputError(
            f"'{path}' repeats its header in row {repeats.idxmax()}. Remove that row, or add a header if it has none."
        )
    if len(body) > 2 and (problem := _footer(body)):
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
