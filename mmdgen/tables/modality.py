"""`Tables`, the modality of DataFrames and of CSV and Parquet files. Once encoded, a table's rows are points."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from mmdgen.dataset import Dataset
from mmdgen.errors import InputError
from mmdgen.metrics.report import Report, Scoring
from mmdgen.model import Codec, Inputs, Model
from mmdgen.samples import Samples, require_variety
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.fields import TableSamples, to_frame
from mmdgen.vectors.modality import Vectors
from mmdgen.vectors.writers import table_writers
from mmdgen.writers import Writer, picture_writers

if TYPE_CHECKING:
    import pandas as pd


class TableModel(Model):
    """A model of a table. `Model.sample` gives its rows as numbers, and `sample_table` as a DataFrame."""

    sampling_method = "sample_table"

    def sample_table(self, n: int, *args: Any, **options: Any) -> "pd.DataFrame":
        """Draw ``n`` rows with the training table's columns and types. It takes the arguments of `Model.sample`."""
        return self.as_table(list(self.inputs(n, *args, **options)))

    def as_table(self, batches: list[Inputs]) -> "pd.DataFrame":
        """Return the rows for some batches of `Model.inputs`."""
        numbers = torch.cat([self.decode(*inputs) for inputs in batches]).numpy()
        return to_frame(cast(TableCodec, self.domain.codec).fields, numbers, self.classes_of(batches))

    def _repr_png_(self) -> None:
        return None

    def _repr_html_(self) -> str | None:
        return None if self.domain.conditions.width else self.sample_table(10, seed=0).to_html()


class Tables(Vectors):
    """Rows with named columns of numbers, dates and categories, which may have empty cells."""

    name, codec, model = "tables", TableCodec, TableModel
    own_options = ("label_column",)
    sample_file = "samples.csv"

    def check(self, samples: Samples) -> Samples:
        require_variety(samples.values)  # reading the table has checked all else
        return samples

    def preset(self, samples: Samples, device: torch.device) -> str:
        return "tables" if samples.conditions is None else "conditions"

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

    def writers(self, model: Model) -> dict[str, Writer]:
        fields = cast(TableCodec, model.domain.codec).fields
        is_ascii = all(str(text).isascii() for field in fields for text in (field.name, *field.levels))
        return table_writers(TableModel.as_table, is_ascii) | picture_writers(self.plot, 1_000_000)
