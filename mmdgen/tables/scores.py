"""``mmdgen eval`` for tables. A column, a level or a class that the model lacks counts against it."""

from typing import cast

import numpy as np

from mmdgen.dataset import DataOptions, Dataset, prepare
from mmdgen.metrics.report import Report, Scoring
from mmdgen.model import Model
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.fields import TableSamples
from mmdgen.vectors.scores import score_points


def score_table(model: Model, codec: TableCodec, data: Dataset, scoring: Scoring) -> Report:
    """Score a model with this ``codec`` against the whole table, and look for copies in the columns that it makes."""
    whole = cast(TableSamples, data.samples).table.unabridged(codec.fields)
    label = next((field for field in codec.fields if field.is_label and model.domain.classes), None)

    def draw(n: int) -> np.ndarray:
        columns = [model.sample(n, scoring.seed).cpu().double().numpy()]
        for field in whole.fields[len(codec.names) :]:
            if label and field.name == label.name:
                columns.append(label.places_of(model.classes_of(model.inputs(n, scoring.seed))))
            else:  # the model does not make this column, which its last level or an empty cell says
                columns.append(np.full(n, len(field.levels) - 1 if field.levels else np.nan))
        return np.column_stack(columns)

    modality = data.domain.modality
    return score_points(model, prepare(modality, whole, DataOptions()), scoring, modality.copy_finder(data), draw)


def table_rows(scores):
    return []
