"""`Tables`, the modality of DataFrames and of CSV and Parquet files. Once encoded, a table's rows are points."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from mmdgen.dataset import Dataset
from mmdgen.dataset.options import TABLE_OPTIONS
from mmdgen.errors import InputError, counted
from mmdgen.metrics.report import Report, ScoreRow, Scoring
from mmdgen.model import Codec, Model
from mmdgen.samples import Samples, require_variety
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.fields import TableSamples
from mmdgen.tables.model import TableModel
from mmdgen.tables.reading import Reading
from mmdgen.vectors.modality import Vectors
from mmdgen.vectors.writers import TABLE_FILES, table_writers, write_table
from mmdgen.writers import PICTURES, Order, Writer

if TYPE_CHECKING:
    import pandas as pd

_MOST_CHAINED = 256  # columns. A chain's time grows faster than their number
_PARTS_OF_A_CHAIN = re.compile(r"generator\.(width|depth|bins|dropout)|head\.(kernel.*|smoothing|ridge)")


class Tables(Vectors):
    """Rows with named columns of numbers, dates and categories, which may have empty cells."""

    name, codec, model = "tables", TableCodec, TableModel
    own_options = TABLE_OPTIONS
    sample_file = "samples.csv"

    def check(self, samples: Samples) -> Samples:
        require_variety(samples.values)  # reading the table has checked all else
        return samples

    def preset(self, samples: Samples, device: torch.device) -> str:
        return (
            "conditions"
            if samples.conditions is not None
            else "chain"
            if samples.shape[0] <= _MOST_CHAINED
            else "tables"
        )

    def preset_for_parts(self, preset: str, named: Mapping[str, Any]) -> str:
        def suits_a_chain(name: str, value: Any) -> bool:
            if name in ("generator", "head"):
                return str(value).rpartition(".")[2] in ("Chain", "Discrete")
            if name in ("clusters", "paired", "terms"):
                return str(value) in ("None", "0", "0.0") or (name, str(value)) == ("clusters", "1")
            return not name.startswith(("generator.", "head.", "encoders")) or bool(_PARTS_OF_A_CHAIN.fullmatch(name))

        return "tables" if preset == "chain" and not all(itertools.starmap(suits_a_chain, named.items())) else preset

    def check_trainable(self, samples: Samples, model: Codec) -> None:
        if not (isinstance(model, TableCodec) and isinstance(samples, TableSamples)):
            return
        lacking = list(samples.lacking)
        for name, marginal, column in zip(model.names, model.marginals, samples.values.T):
            if marginal.empty and not np.isnan(column).any():
                raise InputError(
                    f"the model makes empty cells in column {name!r}, but the table has none. Train a new one."
                )
            if not marginal.empty and np.isnan(column).any():
                lacking.append(f"empty cells in column {name!r}")
        if lacking:
            raise InputError(
                f"the table has what the model lacks, and cannot be given: {'; '.join(lacking[:10])}. "
                "Train a new model."
            )

    def evaluate(self, model: Model, data: Dataset, scoring: Scoring) -> Report:
        from mmdgen.tables.scores import score_table

        if not isinstance(model.domain.codec, TableCodec):
            return super().evaluate(model, data, scoring)
        return score_table(model, model.domain.codec, data, scoring)

    def score_rows(self, scores: Report) -> list[ScoreRow]:
        from mmdgen.tables.scores import table_rows

        return [*super().score_rows(scores), *table_rows(scores)]

    def given_options(self, model: Model, words: list[str]) -> dict[str, Any]:
        names, given = sorted((str(field.name) for field in cast(TableModel, model).fields), key=len, reverse=True), {}
        for word in words:  # a name and a value may both have an equals sign
            name = next((name for name in names if word.startswith(f"{name}=")), word.partition("=")[0])
            if name == word or name in given:
                raise InputError(f"--given takes COLUMN=VALUE, once for each column, but was given {word!r}.")
            given[name] = word[len(name) + 1 :]
        return {"given": given}

    def fill_file(self, model: Model, source: Path, target: Path, seed: int, reading: Mapping[str, Any]) -> str:
        from mmdgen.tables.source import read_frame

        assert isinstance(model, TableModel)
        if target.suffix.lower() not in TABLE_FILES:
            raise InputError(f"a filled table is written to one of: {', '.join(TABLE_FILES)}.")
        table = read_frame(source, Reading(**reading), model.fields, fewest_rows=1, keeps_others=True)
        filled = model.fill(table, seed)
        write_table(iter([filled]), target, filled.to_csv().isascii())
        left = int(filled.isna().sum().sum())
        return f"filled {counted(int(table.isna().sum().sum()) - left, 'cell')}" + (
            f", left {left:,} empty" if left else ""
        )

    def writers(self, model: Model) -> dict[str, Writer]:
        assert isinstance(model, TableModel)
        texts = (text for field in model.fields for text in (field.name, *field.levels, *field.notation.amount))
        is_ascii = all(str(text).isascii() for text in texts)

        def frames(order: Order) -> Iterator["pd.DataFrame"]:
            if order.picks:
                return iter([model.frame_of(order.picks)])
            return model.frames(order.n, **order.options, given=order.given)

        def plot(order: Order, path: Path) -> None:
            if order.given:
                raise InputError(f"rows with given values are written to one of: {', '.join(TABLE_FILES)}.")
            self.plot(order.samples()).save(path)

        pictures = dict.fromkeys(PICTURES, Writer(plot, 1_000_000))
        return table_writers(frames, is_ascii) | pictures
