"""Turning a DataFrame into samples, with fields that are chosen for it or are those of a trained model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mmdgen import privacy
from mmdgen.errors import ColumnError, InputError, counted
from mmdgen.tables.columns import MOST_REPLACED, Column, digest, find_records, people_column
from mmdgen.tables.fields import Field, TableSamples, made_fields
from mmdgen.tables.reading import Reading

_SMALLEST_NEW_CLASS = 8  # a smaller one is left out of any run, by default


class Table:
    """A DataFrame's columns, and the record that each row belongs to.

    Args:
        fields: The columns of a trained model, by which those of the same names are read.
    """

    def __init__(self, frame: pd.DataFrame, reading: Reading, fields: list[Field]) -> None:
        self.label, self.index = (
            None if reading.label_column is None else str(reading.label_column),
            frame.attrs["index"],
        )
        declared, known = (
            {str(name): kind for name, kind in (reading.columns or {}).items()},
            {str(f.name): f for f in fields},
        )
        names = [str(name) for name in frame]
        for name in () if fields else reading.declared:
            if name not in names:
                raise InputError(f"there is no column {name!r}. The columns are: {', '.join(names[:50])}.")
        if self.label is not None and declared.setdefault(self.label, "label") not in ("label", "category"):
            raise InputError(
                f"the label column {self.label!r} holds classes, so it cannot be given as {declared[self.label]}."
            )
        self.columns = {
            name: Column(series, declared.get(name), reading, known.get(name))
            for name, (_, series) in zip(names, frame.items())
        }
        self.people = people_column(list(self.columns.values()))
        self.records = find_records(list(self.columns.values()), self.people)
        reasons = {name: column.why_left_out(self.records) for name, column in self.columns.items()}
        self.left_out = {name: reason for name, reason in reasons.items() if reason}

    def own_fields(self) -> list[Field]:
        """Return the fields of a new model."""
        privacy.require_enough(self.records, "the table")
        label = self.label
        if label in self.left_out:
            raise InputError(f"the label column {label!r} cannot hold classes, since it is {self.left_out[label]}.")
        learned = (name for name in self.columns if name not in self.left_out)
        return [
            replace(self.columns[name].field(self.records, name == label), is_index=name in self.index)
            for name in learned
        ]

    def samples(self, fields: list[Field]) -> TableSamples:
        """Return the rows as a model with these fields learns them. A row of a class that it lacks gets label -1."""
        names = {str(field.name) for field in fields}
        notes = [reason for name, reason in self.left_out.items() if name not in names]
        if any(note.startswith("left out") for note in notes):
            notes.append(
                "to learn such a column or give it fresh keys, say what it is: --columns.NAME category, integer or key"
            )
        if not (learned := [field for field in fields if field.is_learned]):
            raise InputError("\n".join(["the table has no column to learn.", *notes]))
        values = np.stack([self._column(field).numbers_for(field) for field in learned], axis=1)
        notes = [*self._readings(fields), *notes]
        if (count := int(self.records.max()) + 1) < len(values):
            same = f"one person's rows, by {self.people.name}," if self.people else "duplicates"
            notes.append(f"{len(values):,} rows make {counted(count, 'record')}, as {same} count once")
        if lacking := [*(f"the column {name!r}" for name in self.new_columns(fields)), *self._new_values(fields)]:
            notes.append(f"the model lacks {'; '.join(lacking[:10])}")
        labels, classes = None, []
        for field in (field for field in fields if field.is_label):
            labels, classes = self._column(field).places_in(field), field.level_names
            if (labels < 0).any():
                dropped = self._column(field).series[labels < 0].astype(str).fillna("(empty)").value_counts()
                notes.append(privacy.classes_left_out(dropped.to_dict()))
        samples = self._as_samples(values, fields)
        whole = digest(list(self.columns.values()))
        return replace(samples, labels=labels, classes=classes, notes=notes, source_digest=whole, lacking=lacking)

    def unabridged(self, fields: list[Field]) -> TableSamples:
        """Return the rows with nothing replaced or dropped, to score a model with these fields against.

        The model's learned columns come first, then its label, and then those that it lacks. Every category gets two
        more levels: one for all values that the model lacks, and a last one for a cell that it does not make at all.
        """
        new = [self.columns[name].field(self.records) for name in self.new_columns(fields)]
        widened, columns = [], []
        for field in (*sorted(made_fields(fields), key=lambda field: field.is_label), *made_fields(new)):
            if field.kind == "category":
                places = self._column(field).places_in(field)
                columns.append(np.where(places < 0, len(field.levels), places).astype(np.float64))
                field = replace(field, levels=[*field.levels, "(another value)", "(not made)"], is_label=False)
            else:
                columns.append(self._column(field).numbers_for(field))
            widened.append(field)
        return self._as_samples(np.stack(columns, axis=1), widened)

    def _as_samples(self, values: np.ndarray, fields: list[Field]) -> TableSamples:
        return TableSamples(values, name="the table", records=self.records, fields=fields, table=self)

    def _column(self, field: Field) -> Column:
        if str(field.name) not in self.columns:
            raise ColumnError(f"the table has no column {field.name!r}, which the model has.")
        return self.columns[str(field.name)]

    def new_columns(self, fields: list[Field]) -> list[str]:
        """Return the names of the columns that could be learned, and that are not among these fields."""
        known = {*self.left_out, *(str(field.name) for field in fields)}
        return [name for name in self.columns if name not in known]

    def _new_values(self, fields: list[Field]) -> list[str]:
        """Name the levels that the table has and these fields lack, apart from those too rare for any model."""
        found = []
        for field in (field for field in fields if field.kind == "category"):
            column = self._column(field)
            lacking = column.places_in(field) < 0
            sizes = privacy.support(np.where(lacking, column.codes, -1), self.records, len(column.levels))
            least = _SMALLEST_NEW_CLASS if field.is_label else privacy.LEAST_RECORDS
            least = 1 if lacking.mean() > MOST_REPLACED else least
            found += [
                f"the value {column.levels[i]!r} in column {field.name!r}" for i in np.flatnonzero(sizes >= least)
            ]
            if (lacking & column.empty).sum() >= (least if field.is_label else 1):
                found.append(f"empty cells in column {field.name!r}")
        return found

    def _readings(self, fields: list[Field], shown: int = 40) -> list[str]:
        """Return a line for each kind of column, which tells the user how the columns were read."""
        kinds: dict[str, list[str]] = {}
        for field in fields:
            if field.kind == "key":
                kinds.setdefault("key, with fresh values", []).append(str(field.name))
                continue
            column, known = self._column(field), [level for level in field.levels if level is not None]
            is_boolean = bool(known) and all(isinstance(level, bool) for level in known)
            kind = (
                "label"
                if field.is_label
                else "boolean"
                if is_boolean
                else "time of day"
                if field.notation.pattern.startswith("%H")
                else field.kind
            )
            details = [counted(len(known), "value")] if known and not is_boolean else []
            if lacking := len(set(column.levels) - set(known)):
                details.append(f"{lacking} left out")
            if column.empty.any():
                details.append(f"{100 * column.empty.mean():.2g}% empty".replace("1e+02", "100"))
                if not known and not column.empty.all() and not privacy.may_hold(-1 * column.empty, self.records, 1)[0]:
                    details.append("too few values to learn")
            kinds.setdefault(kind, []).append(f"{field.name}" + (f" ({', '.join(details)})" if details else ""))
        return [
            f"{kind}: {', '.join(names[:shown])}" + (f", and {len(names) - shown} more" if len(names) > shown else "")
            for kind, names in kinds.items()
        ]
