"""Writing generated rows as CSV, TSV or Parquet, and points as a walk."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import torch
from PIL import Image
from torch import Tensor

from mmdgen.model import Inputs, Model
from mmdgen.vectors.codec import VectorCodec
from mmdgen.writers import Order, Writer, walk_writer

if TYPE_CHECKING:
    import pandas as pd

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def point_writers() -> dict[str, Writer]:
    """Return the writers that only points have: tables with numbered columns, and a walk as a scatter plot."""
    return table_writers(_as_frame, is_ascii=True) | walk_writer(_walk_frames, 10_000)


def table_writers(as_frame: Callable[[Any, list[Inputs]], "pd.DataFrame"], is_ascii: bool) -> dict[str, Writer]:
    """Return the writers of ``.csv``, ``.tsv`` and ``.parquet`` files.

    Args:
        as_frame: Makes the rows, from the model and some batches of its inputs.
        is_ascii: Whether all text is. Other text gets a byte-order mark, without which a spreadsheet misreads it.
    """

    def write(order: Order, path: Path) -> None:
        inputs = order.inputs()
        parts = iter(lambda: list(itertools.islice(inputs, 200)), [])
        _write_table((as_frame(order.model, batches) for batches in parts), path, is_ascii)

    return dict.fromkeys((".csv", ".tsv", ".parquet"), Writer(write))


def _as_frame(model: Model, batches: list[Inputs]) -> "pd.DataFrame":
    import pandas as pd

    codec = cast(VectorCodec, model.domain.codec)
    rows = codec.to_array(torch.cat([model.decode(*inputs) for inputs in batches]))
    return pd.DataFrame(rows.reshape(len(rows), -1), columns=codec.column_names)


def _walk_frames(steps: Iterator[Tensor]) -> Iterator[Image.Image]:
    from mmdgen.vectors.plots import walk_frames  # imports Matplotlib, which other files do without

    return walk_frames(steps)


def _write_table(parts: Iterator["pd.DataFrame"], path: Path, is_ascii: bool) -> None:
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
