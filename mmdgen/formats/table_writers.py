"""Writing generated tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".parquet")
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def write_table(parts: Iterator["pd.DataFrame"], path: Path, is_ascii: bool) -> None:
    """Write a table, part by part, in the format that the ending of ``path`` names.

    Text that ``is_ascii`` needs no byte-order mark, without which a spreadsheet misreads other text.
    """
    if path.suffix.lower() == ".parquet":
        return _write_parquet(parts, path)
    with path.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
        for i, part in enumerate(parts):
            texts = part.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz", "timedelta"])
            part[texts.columns] = texts.map(_as_text)
            part = part.rename(columns=_as_text)
            part.to_csv(file, sep="\t" if path.suffix.lower() == ".tsv" else ",", index=False, header=i == 0)
    return None


def _as_text(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_A_FORMULA) else value


def _write_parquet(parts: Iterator["pd.DataFrame"], path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    first = pyarrow.Table.from_pandas(next(parts), preserve_index=False)
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(pyarrow.Table.from_pandas(part, first.schema, preserve_index=False))
