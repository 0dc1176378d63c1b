"""``mmdgen eval`` for tables. A column, a level or a class that the model lacks counts against it."""

from typing import Any, cast

import numpy as np
import torch

from mmdgen.dataset import DataOptions, Dataset, prepare
from mmdgen.errors import InputError, printable
from mmdgen.metrics.report import Report, ScoreRow, Scoring
from mmdgen.model import Model
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.fields import Field, TableSamples
from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.finding import find_relations
from mmdgen.tables.usefulness import nearer_to_training, prediction_score
from mmdgen.vectors.codec import point_rows
from mmdgen.vectors.scores import score_points

_DRAWN, _FEWEST_HELD_OUT = 10_000, 30
_NAMED = 10  # relations, in print


def score_table(model: Model, codec: TableCodec, data: Dataset, scoring: Scoring) -> Report:
    """Score a model with this ``codec`` against the whole table, and look for copies in the columns that it makes."""
    whole = cast(TableSamples, data.samples).table.unabridged(codec.fields)
    label = next((field for field in codec.fields if field.is_label and model.domain.classes), None)
    if (target := scoring.target) is not None and target not in (names := [str(field.name) for field in whole.fields]):
        raise InputError(f"there is no column {target!r} to predict. The columns are: {', '.join(names[:50])}.")

    def draw(n: int) -> np.ndarray:
        columns = [model.sample(n, scoring.seed).cpu().double().numpy()]
        for field in whole.fields[len(codec.names) :]:
            if label and field.name == label.name:
                columns.append(label.places_of(model.classes_of(model.inputs(n, scoring.seed))))
            else:  # the model does not make this column, which its last level or an empty cell says
                columns.append(np.full(n, len(field.levels) - 1 if field.levels else np.nan))
        return np.column_stack(columns)

    real, made = prepare(data.domain.modality, whole, DataOptions()), draw(_DRAWN)
    report = score_points(model, real, scoring, data.domain.modality.copy_finder(data), draw)
    report |= {"relations": _relations(real, made), "prediction": None, "nearer_to_training": None}
    if len(held := real.partition.held_out) < _FEWEST_HELD_OUT:
        return report
    train, test = point_rows(real, real.partition.train), point_rows(real, held)
    j = [str(field.name) for field in whole.fields].index(target or str(label.name if label else codec.names[-1]))
    report["nearer_to_training"] = nearer_to_training(made, train, test, whole.fields)
    return report | {
        "prediction": _prediction(made[: len(train)], train[: len(made)], test, whole.fields, j, scoring.seed)
    }


def _relations(real: Dataset, made: np.ndarray) -> list[dict[str, Any]]:
    """Return each relation of the real table, with the shares of rows that break it. The most broken come first."""
    table = NumberedTable.of(real)
    relations = find_relations(table)
    snapped = np.column_stack([grid.snap(column) for grid, column in zip(table.grids, made.T)])
    shares = (relations.broken(torch.from_numpy(rows)).double().mean(1).tolist() for rows in (snapped, table.values))
    found = zip(relations.in_words(table.fields), *shares)
    return [
        dict(relation=words, generated=ours, real=theirs)
        for words, ours, theirs in sorted(found, key=lambda each: -each[1])
    ]


def _prediction(
    made: np.ndarray, train: np.ndarray, test: np.ndarray, fields: list[Field], j: int, seed: int
) -> dict | None:
    (name, ours), (_, theirs) = (prediction_score(rows, test, fields, j, seed) for rows in (made, train))
    return None if theirs is None else {"column": str(fields[j].name), "score": name, "generated": ours, "real": theirs}


def table_rows(scores: Report) -> list[ScoreRow]:
    """Return the lines that ``mmdgen eval`` prints for the parts of a report that only tables have."""
    rows = list[ScoreRow]()
    if (nearer := scores.get("nearer_to_training", False)) is None:
        rows.append(("too few rows are held out to score prediction, or nearness to training rows", None, None))
    elif nearer is not False:
        rows.append(("share nearer to training than to held-out rows (0.5 is best)", nearer, None))
    if (found := scores.get("prediction")) and found["generated"] is not None:
        rows.append(
            (
                f"predicting {printable(found['column'])} in held-out rows, after training on samples or on real rows:",
                None,
                None,
            )
        )
        rows.append((f"  {found['score']}", found["generated"], found["real"]))
    if relations := scores.get("relations"):
        broken = [each for each in relations if each["generated"] > each["real"]]
        heading = f"samples break {len(broken):,} of the table's {len(relations):,} relations, in these shares of rows:"
        rows.append(
            (heading if broken else f"samples keep all {len(relations):,} of the table's relations", None, None)
        )
        rows += [(f"  {printable(each['relation'])}", each["generated"], each["real"]) for each in broken[:_NAMED]]
    return rows
