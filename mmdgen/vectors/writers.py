"""Writing generated rows as CSV, TSV, Excel or Parquet, and points as a walk."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from PIL import Image
from torch import Tensor

from mmdgen.vectors.codec import VectorCodec
from mmdgen.writers import Order, Writer, walk_writer

if TYPE_CHECKING:
    import pandas as pd

TABLE_FILES = (".csv", ".tsv", ".parquet", ".xlsx")

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_ROWS_A_SHEET = 2**20 - 1


def point_writers() -> dict[str, Writer]:
    """Return the writers that only points have: tables with numbered columns, and a walk as a scatter plot."""
    return table_writers(_as_frames, is_ascii=True) | walk_writer(_walk_frames, 10_000)


def table_writers(as_frames: Callable[[Order], Iterator["pd.DataFrame"]], is_ascii: bool) -> dict[str, Writer]:
    """Return the writers of ``.csv``, ``.tsv``, ``.xlsx`` and ``.parquet`` files.

    Args:
        as_frames: Makes the rows, a part at a time.
        is_ascii: Whether all text is. Other text gets a byte-order mark, without which a spreadsheet misreads it.
    """
    writer = Writer(lambda order, path: write_table(as_frames(order), path, is_ascii))
    return dict.fromkeys(TABLE_FILES, writer) | {".xlsx": writer._replace(most=_ROWS_A_SHEET)}


def _as_frames(order: Order) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    codec, batches = cast(VectorCodec, order.model.domain.codec), order.batches()
    while parts := list(itertools.islice(batches, 200)):
        rows = codec.to_array(torch.cat(parts))
        yield pd.DataFrame(rows.reshape(len(rows), -1), columns=codec.column_names)


def _walk_frames(steps: Iterator[Tensor]) -> Iterator[Image.Image]:
    from mmdgen.vectors.plots import walk_frames  # imports Matplotlib, which other files do without

    return walk_frames(steps)


def write_table(parts: Iterator["pd.DataFrame"], path: Path, is_ascii: bool) -> None:
    """Write the parts of a table to one file, in the format that its name ends with."""
    if path.suffix.lower() == ".parquet":
        return _write_parquet(parts, path)
    if path.suffix.lower() == ".xlsx":
        return _write_workbook(parts, path)
    with path.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
        for i, part in enumerate(map(_without_formulas, parts)):
            part.to_csv(file, sep="\t" if path.suffix.lower() == ".tsv" else ",", index=False, header=i == 0)
    return None


def _without_formulas(part: "pd.DataFrame") -> "pd.DataFrame":
    """Return a table whose names and cells are all `_as_text`."""
    part = part.set_axis([_as_text(str(name) if isinstance(name, tuple) else name) for name in part], axis=1)
    for name in part.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz", "timedelta"]):
        if changed := {cell: text for cell in part[name].dropna().unique() if (text := _as_text(cell)) is not cell}:
            part[name] = part[name].astype(object).map(lambda cell, changed=changed: changed.get(cell, cell))
    return part


def _write_workbook(parts: Iterator["pd.DataFrame"], path: Path) -> None:
    import pandas as pd

    table = pd.concat(map(_without_formulas, parts))
    for name in table.select_dtypes(["datetimetz", "timedelta"]):  # which a sheet has no cells for
        table[name] = table[name].astype(str).where(table[name].notna())
    table.to_excel(path, index=False, engine="openpyxl")


def _as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_A_FORMULA) else value


def _write_parquet(parts: Iterator["pd.DataFrame"], path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    first = pyarrow.Table.from_pandas(next(parts), preserve_index=False)
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(pyarrow.Table.from_pandas(part, first.schema, preserve_index=False))
