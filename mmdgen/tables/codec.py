"""`TableCodec`: the codec of points, with each column's name, type and levels."""

import functools
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from torch import nn

from mmdgen import privacy
from mmdgen.errors import counted
from mmdgen.model.codec import CONTRADICTION, Codec, require
from mmdgen.model.generator import WeightedGenerator
from mmdgen.samples import Samples
from mmdgen.tables.fields import Field, TableSamples
from mmdgen.vectors.codec import VectorCodec
from mmdgen.vectors.marginals import Marginal
from mmdgen.vectors.quantiles import describe_category, describe_number, describe_outcome, knots_for

_COMPARED_ROWS, _COMPARED_COLUMNS = 20_000, 100  # to put a category's levels in order


@dataclass(frozen=True)
class TableCodec(VectorCodec):
    """Encodes a table whose cells have been turned into numbers by its ``fields``.

    Args:
        fields: The table's columns. Each has a marginal, except a label, which is the generator's input.
    """

    fields: list[Field] = field(default_factory=list)

    @classmethod
    def fit(cls, samples: Samples) -> Self:
        return replace(super().fit(samples), fields=cast(TableSamples, samples).fields)

    @classmethod
    def fit_marginals(cls, samples: Samples, values: np.ndarray, records: np.ndarray) -> list[Marginal]:
        privacy.require_enough(records, samples.name)
        learned = [field for field in cast(TableSamples, samples).fields if field.is_learned]
        rows = np.arange(0, len(values), -(-len(values) // _COMPARED_ROWS))

        @functools.cache
        def ranks() -> np.ndarray:
            some = values[rows, :_COMPARED_COLUMNS].T
            return np.stack([np.sort(column).searchsorted(column) / len(rows) for column in some], axis=1)

        def describe(j: int, column: np.ndarray) -> Marginal:
            if not learned[j].levels and samples.conditions is not None:
                return describe_outcome(column, records, knots_for(len(learned)))
            if not learned[j].levels:
                return describe_number(column, records, True, knots_for(len(learned)))
            others = np.delete(ranks(), j, axis=1) if j < _COMPARED_COLUMNS else ranks()
            return describe_category(column, len(learned[j].levels), rows, others)

        return [describe(j, column) for j, column in enumerate(np.ascontiguousarray(values.T))]

    @property
    def names(self) -> list[str]:
        return [str(field.name) for field in self.fields if field.is_learned]

    def describe(self) -> str:
        return f"rows with {counted(len(self.fields), 'column')}"

    def facts(self) -> dict[str, list]:
        return {"columns": [field.name for field in self.fields]}

    def succeeding(self, earlier: Codec, generator: nn.Module) -> Self:
        # A chain keeps its own quantiles, and a second set of averages could be subtracted from those.
        return (
            cast(Self, earlier) if isinstance(generator, WeightedGenerator) else super().succeeding(earlier, generator)
        )

    def as_header(self) -> dict[str, Any]:
        return super().as_header() | {"fields": [asdict(field) for field in self.fields]}

    @classmethod
    def from_header(cls, stored: dict[str, Any]) -> Self:
        return super().from_header(stored | {"fields": [Field.from_header(each) for each in stored["fields"]]})

    def check(self, classes: list[str]) -> None:
        super().check(classes)
        require(len(self.names) == len(self.marginals) > 0, CONTRADICTION)
        marginals = iter(self.marginals)
        for column in self.fields:
            column.check(next(marginals) if column.is_learned else None, classes)
