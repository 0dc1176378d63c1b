"""The kinds of relation. Each says which rows break it, and how it reads in words."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.tables.fields import Field
from mmdgen.tables.grids import Grid
from mmdgen.vectors.marginals import count_up_to

Columns = Mapping[int, Any] | Tensor | np.ndarray
"""Float64 values, looked up by the number of their column. NaN is an empty cell, which breaks no equation or order."""

EXCEPTIONS = 0.001
"""The share of rows that may break a relation, and are taken for mistakes."""

EVIDENCE = 10
"""A relation needs so many records that would break it if its columns were independent."""


@dataclass(frozen=True)
class Formula:
    """``constant + Σ factor · source``; or if ``is_product``, ``constant · Π source ** factor``, with factors of ±1.

    If ``is_logarithm``, it is ``factor · log(source + constant)`` of one source.
    """

    sources: list[int]
    factors: list[float]
    constant: float = 0.0
    is_product: bool = False
    is_logarithm: bool = False

    def __call__(self, columns: Columns) -> Any:
        if self.is_logarithm:
            inner = columns[self.sources[0]] + self.constant
            result = self.factors[0] * (inner.log() if isinstance(inner, Tensor) else np.log(inner))
        else:
            result = self._without(None, columns)
        return result + 0 * result  # infinity becomes NaN

    def solved_for(self, source: int, result: Tensor, columns: Columns) -> Tensor:
        """Return the value of one source at which the formula gives ``result``, or NaN if there is none."""
        if self.is_logarithm:
            return (result / self.factors[0]).exp() - self.constant
        factor, rest = self.factors[self.sources.index(source)], self._without(source, columns)
        value = (result / rest) ** factor if self.is_product else (result - rest) / factor
        return value + 0 * value

    def _without(self, left_out: int | None, columns: Columns) -> Any:
        result: Any = self.constant
        for source, factor in zip(self.sources, self.factors):
            if source != left_out and self.is_product:
                result = result * columns[source] if factor > 0 else result / columns[source]
            elif source != left_out:
                result = result + factor * columns[source]
        return result

    def in_words(self, fields: list[Field]) -> str:
        if self.is_logarithm:
            base = "" if self.factors == [1] else round(math.exp(1 / self.factors[0]))
            return f"log{base}({'1 + ' * bool(self.constant)}{fields[self.sources[0]].name})"
        terms = sorted(zip(self.factors, self.sources), key=lambda term: (term[0] < 0, term[1]))
        if self.is_product:
            words = "".join(f" {'*' if factor > 0 else '/'} {fields[source].name}" for factor, source in terms)
            return f"{self.constant:g}{words}".removeprefix("1 * ")
        parts = [(f, f"{abs(f):g} * {fields[source].name}".removeprefix("1 * ")) for f, source in terms]
        parts += [(self.constant, f"{abs(self.constant):.12g}")] if self.constant else []
        return " ".join(f"{'+' if sign > 0 else '-'} {text}" for sign, text in parts).removeprefix("+ ")


@dataclass(frozen=True)
class Equation:
    """A column that is a formula of others, rounded to its own ``grid``."""

    column: int
    formula: Formula
    grid: Grid

    def broken(self, columns: Columns) -> Any:
        value, sources = columns[self.column], self.formula.sources
        size = abs(value) + (0 if self.formula.is_product else sum(abs(columns[source]) for source in sources))
        return abs(value - self.formula(columns)) > self.grid.half * (1 + 1e-6) + self.grid.noise * size

    def in_words(self, fields: list[Field]) -> str:
        return f"{fields[self.column].name} = {self.formula.in_words(fields)}"


@dataclass(frozen=True)
class Order:
    """A column that is never above another, and if ``is_strict`` never equal to it."""

    low: int
    high: int
    is_strict: bool

    def broken(self, columns: Columns) -> Any:
        low, high = columns[self.low], columns[self.high]
        return low >= high if self.is_strict else low > high

    def in_words(self, fields: list[Field]) -> str:
        return f"{fields[self.low].name} {'<' if self.is_strict else '<='} {fields[self.high].name}"


@dataclass(frozen=True)
class Exclusion:
    """Values of two or three columns that never occur together. It looks at each cell's `Relations.state`.

    Args:
        shape: How many states each of the ``columns`` has.
        bits: Whether each combination of states is allowed, as packed bits in hexadecimal.
        decided: Those of the ``columns`` whose state follows from the others'.
        example: The states of the excluded combination that chance would give most often.
    """

    columns: list[int]
    shape: list[int]
    bits: str
    decided: list[int] = field(default_factory=list)
    example: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, columns: list[int], allowed: np.ndarray, decided: list[int]) -> "Exclusion":
        return cls(columns, list(allowed.shape), np.packbits(allowed).tobytes().hex(), decided)

    @functools.cached_property
    def allowed(self) -> Tensor:
        """A table of booleans with an axis for each column."""
        bits = np.unpackbits(np.frombuffer(bytes.fromhex(self.bits), np.uint8))
        return torch.from_numpy(bits[: math.prod(self.shape)].reshape(self.shape).astype(bool))

    def allowed_for(self, column: int, states: Mapping[int, Tensor]) -> Tensor:
        """Return ``(n, states)``: which states one column may have, given those of the others."""
        others = tuple(states[other] for other in self.columns if other != column)
        return self.allowed.movedim(self.columns.index(column), -1)[others]

    def in_words(self, fields: list[Field], cuts: list[list[float]]) -> str:
        names = {column: str(fields[column].name) for column in self.columns}
        if not self.decided:
            states = (_state_in_words(fields[j], cuts[j], state) for j, state in zip(self.columns, self.example))
            return f"some values of {' and '.join(names.values())} never meet, such as {' and '.join(states)}"
        if len(self.decided) > 1:
            return f"{' and '.join(names.values())} decide each other"
        result = names.pop(self.decided[0])
        return f"{' and '.join(names.values())} decide{'s' * (len(names) == 1)} {result}"


def _state_in_words(column: Field, cuts: list[float], state: int) -> str:
    if column.levels or state > len(cuts):
        return (
            repr(column.levels[state])
            if state < len(column.levels) and column.levels[state] is not None
            else "an empty cell"
        )
    if column.quantity != "number":
        return "some times"
    bounds = [
        *(f"over {cut:.10g}" for cut in cuts[:state][-1:]),
        *(f"under {cut:.10g}" for cut in cuts[state : state + 1]),
    ]
    return f"a number {' but '.join(bounds)}".strip()


@dataclass(frozen=True)
class Relations:
    """All the relations of a table.

    Args:
        cuts: For each column, the rising values that divide it into states.
    """

    cuts: list[list[float]]
    equations: list[Equation] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    exclusions: list[Exclusion] = field(default_factory=list)

    @classmethod
    def from_header(cls, stored: dict[str, Any]) -> "Relations":
        """Invert `dataclasses.asdict`."""
        equations = [Equation(e["column"], Formula(**e["formula"]), Grid(**e["grid"])) for e in stored["equations"]]
        orders, exclusions = [Order(**e) for e in stored["orders"]], [Exclusion(**e) for e in stored["exclusions"]]
        return cls(stored["cuts"], equations, orders, exclusions)

    @functools.cached_property
    def cut_tensors(self) -> list[Tensor]:
        return [torch.tensor(cuts, dtype=torch.float64, device="cpu") for cuts in self.cuts]

    def state(self, column: int, values: Tensor) -> Tensor:
        """Return the *state* of each value: the number of cuts below it, or one more than any for an empty cell."""
        cuts = self.cut_tensors[column]
        return torch.where(values.isnan(), len(cuts) + 1, count_up_to(cuts, values) if len(cuts) else 0)

    def broken(self, values: Tensor) -> Tensor:
        """Return ``(relations, n)``: which of some rows ``(n, columns)`` break each, in the order of `in_words`."""
        columns = values.T.contiguous()
        states = [self.state(j, column) for j, column in enumerate(columns)]
        found = [*(each.broken(columns) for each in self.equations), *(each.broken(columns) for each in self.orders)]
        found += [~each.allowed[tuple(states[j] for j in each.columns)] for each in self.exclusions]
        return torch.stack(found) if found else torch.zeros(0, len(values), dtype=torch.bool)

    def columns(self) -> list[list[int]]:
        """Return the columns of each relation, in the order of `in_words`."""
        found = [[each.column, *each.formula.sources] for each in self.equations]
        return [*found, *([each.low, each.high] for each in self.orders), *(each.columns for each in self.exclusions)]

    def in_words(self, fields: list[Field]) -> list[str]:
        """Describe the equations, then the orders, and then the exclusions."""
        plain = [*(each.in_words(fields) for each in self.equations), *(each.in_words(fields) for each in self.orders)]
        return [*plain, *(each.in_words(fields, self.cuts) for each in self.exclusions)]
