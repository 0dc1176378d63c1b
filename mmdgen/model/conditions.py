"""Conditions: the values ``c`` in a model of ``x`` given ``c``, and how a generator sees them."""

import functools
import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen import privacy
from mmdgen.condition_cells import as_floats, columns_of
from mmdgen.errors import ConditionWarning, InputError, counted
from mmdgen.model.codec import CONTRADICTION, require, require_finite
from mmdgen.samples import Samples
from mmdgen.tails import Bend, margin


@dataclass(frozen=True)
class ConditionColumn:
    """One value of a condition. As a number, a category is its index in ``levels``, and a date is seconds.

    Args:
        name: The column's name, if the conditions were a table.
        levels: A category's values, each of which gets an input of its own. None is the empty cell.
        is_date: Whether it holds dates.
        centre: With ``softness``, it makes a skewed number nearly normal, as ``asinh((value - centre) / softness)``.
        softness: 0 for a number that is used as it is.
        mean: What is subtracted from the result.
        scale: What it is then divided by.
        limits: The least and the greatest value that the generator is shown. Empty for no limits.
        can_be_empty: Whether a number has a second input, which says that its cell is empty.
    """

    name: str | None = None
    levels: list[Any] = field(default_factory=list)
    is_date: bool = False
    centre: float = 0.0
    softness: float = 0.0
    mean: float = 0.0
    scale: float = 1.0
    limits: list[float] = field(default_factory=list)
    can_be_empty: bool = False

    @classmethod
    def fit(cls, name: str | None, cells: np.ndarray, records: np.ndarray) -> "ConditionColumn":
        """Describe a column by levels and quantiles that five records stand behind. Outliers leave no trace."""
        if cells.dtype == object:
            places: dict[Any, int] = {}
            codes = np.array([places.setdefault(cell, len(places)) for cell in cells])
            allowed = [level for level, kept in zip(places, privacy.may_hold(codes, records, len(places))) if kept]
            return cls(name, sorted(allowed, key=str) or [None])
        numbers = as_floats(cells)
        values, shares, *_ = privacy.quantiles(numbers, records)
        if not len(values) or values[0] == values[-1]:
            constant = float(values[0]) if len(values) else 0.0
            form = dict(mean=constant, limits=[constant, constant])
        else:
            form = _nearly_normal(values, shares, numbers)
        return cls(name, is_date=cells.dtype.kind == "M", can_be_empty=bool(np.isnan(numbers).any()), **form)  # type: ignore[arg-type]

    def usual(self) -> Any:
        """Return the first level, or a value in the middle of the data's."""
        if self.levels:
            return self.levels[0]
        value = Bend(self.centre, self.softness).inverse(self.mean)
        return str(np.datetime64(round(value), "s")) if self.is_date else float(f"{value:.4g}")

    def numbers(self, cells: np.ndarray, label: str, strict: bool) -> np.ndarray:
        """Convert cells to numbers. A level that the column lacks becomes -1, or is refused if ``strict``."""
        if self.levels:
            places = {_spelling(level): place for place, level in enumerate(self.levels)}
            codes = np.array([places.get(_spelling(cell), -1) for cell in cells.tolist()], np.float64)
            if strict and (codes < 0).any():
                known = ", ".join(map(repr, self.levels[:30]))
                raise InputError(f"{label} has no value {cells.tolist()[codes.argmin()]!r}. Its values are: {known}.")
            return codes
        try:
            numbers = as_floats(cells.astype("datetime64[us]") if self.is_date else cells)
        except (TypeError, ValueError) as error:
            raise InputError(f"{label} must be a {'date' if self.is_date else 'number'} ({error}).") from None
        if np.isinf(numbers).any() or (np.isnan(numbers).any() and not self.can_be_empty):
            raise InputError(f"{label} must be finite, and cannot be empty, as it never was in training.")
        return numbers


@dataclass(frozen=True)
class Conditions:
    """The columns of a model's conditions. Encoded, a condition replaces the generator's first latents."""

    columns: list[ConditionColumn] = field(default_factory=list)

    @classmethod
    def fit(cls, samples: Samples) -> "Conditions":
        """Describe a data set's conditions, if it has any."""
        if samples.conditions is None:
            return cls()
        records = samples.records_of(np.arange(len(samples.values)))
        privacy.require_enough(records, "the array of conditions")
        return cls([ConditionColumn.fit(name, cells, records) for name, cells in columns_of(samples.conditions)])

    @functools.cached_property
    def width(self) -> int:
        """How many inputs of the generator an encoded condition takes; 0 if the model takes none."""
        return sum(len(column.levels) or 1 + column.can_be_empty for column in self.columns)

    def widened(self, own: "Conditions") -> "Conditions":
        """Return these conditions for new data, whose ``own`` may have a wider range but must have no more columns."""
        fitted = {column.name: column for column in own.columns}
        by_name = all(column.name is not None and column.name in fitted for column in self.columns)
        if not by_name and (
            len(own.columns) != len(self.columns) or None not in (own.columns[0].name, self.columns[0].name)
        ):
            raise InputError(f"the data's conditions are not the model's. {self._wanted()}")
        columns = []
        for j, old in enumerate(self.columns):
            new = fitted[old.name] if by_name else own.columns[j]
            if lacking := set(map(_spelling, new.levels)) - set(map(_spelling, old.levels)):
                raise InputError(f"{self._label(j)} has the new value {min(lacking)!r}. Train a new model.")
            ends = [*old.limits, *new.limits]
            columns.append(replace(old, limits=[min(ends), max(ends)]) if ends else old)
        return Conditions(columns)

    def example(self) -> Any:
        """Return a usual condition, in a form that `read` takes."""
        values = [column.usual() for column in self.columns]
        return values if self.columns[0].name is None else dict(zip((column.name for column in self.columns), values))

    def read(self, condition: Any, count: int, strict: bool = True) -> Tensor | None:
        """Convert what a user gives to float64 numbers ``(count, columns)``, which is what `Model.decode` takes.

        Args:
            condition: One condition or ``count`` of them: numbers or a list of values in the columns' order, or a
                mapping or a DataFrame with the columns' names.
            strict: Refuse a level that the model lacks, and warn of a number that is far outside the data's.
        """
        if self._is_absent(condition):
            return None
        given = columns_of(condition, len(self.columns))
        if given and given[0][0] is not None and self.columns[0].name is not None:
            if missing := [column.name for column in self.columns if column.name not in dict(given)]:
                raise InputError(f"the condition lacks {', '.join(map(repr, missing[:10]))}. {self._wanted()}")
            given = [(column.name, dict(given)[column.name]) for column in self.columns]
        if len(given) != len(self.columns) or any(len(cells) not in (1, count) for _, cells in given):
            rows = max((len(cells) for _, cells in given), default=0)
            found = f"{counted(rows, 'row')} of {counted(len(given), 'value')}"
            raise InputError(f"give a condition once or for each of {count} samples, not {found}. {self._wanted()}")
        parts = [
            own.numbers(cells, self._label(j), strict) for j, (own, (_, cells)) in enumerate(zip(self.columns, given))
        ]
        numbers = torch.from_numpy(np.stack(np.broadcast_arrays(*parts), axis=1))
        if strict and (far := self.is_far(numbers)).any():
            row, j = far.nonzero()[0].tolist()
            warnings.warn(
                f"{counted(int(far.any(1).sum()), 'condition')} far outside the training data: {self._label(j)} is "
                f"{numbers[row, j]:g}, where the model knows nothing. It was read as "
                f"{numbers[row, j].clamp(*self.columns[j].limits):g}, and its samples cannot be trusted.",
                ConditionWarning,
                stacklevel=2,
            )
        return numbers.expand(count, -1)

    def is_far(self, numbers: Tensor) -> Tensor:
        """Return which of some ``numbers`` ``(n, columns)`` lie far outside the range of the training data."""
        *_, low, high = self._table.to(numbers.device)
        return (numbers < low) | (numbers > high)

    def encode(self, numbers: Tensor) -> Tensor:
        """Convert numbers ``(n, columns)`` to the generator's float32 inputs ``(n, width)``."""
        centre, softness, mean, scale, low, high = self._table.to(numbers.device)
        numbers = numbers.double()
        held = torch.maximum(torch.minimum(numbers, high), low) - centre
        ratio = held / torch.where(softness > 0, softness, 1)
        bent = ratio.sign() * (ratio.abs() + (ratio.square() + 1).sqrt()).log()  # ONNX has no float64 asinh
        standard = torch.where(numbers.isnan(), 0, (torch.where(softness > 0, bent, held) - mean) / scale)
        sources, levels = self._inputs.to(numbers.device)
        marked = ((levels == -2) & numbers.isnan()[:, sources]) | ((levels >= 0) & (numbers[:, sources] == levels))
        return torch.where(levels == -3, standard[:, sources], marked.double()).float()

    def insert(self, latents: Tensor, numbers: Tensor | None) -> Tensor:
        """Return a generator's input: ``latents`` with the first few replaced by the encoded conditions."""
        if self._is_absent(numbers) or numbers is None:
            return latents
        encoded = self.encode(numbers.reshape(-1, len(self.columns))).to(latents)
        return torch.cat([encoded.expand(latents.shape[0], -1), latents[:, self.width :]], dim=1)

    def prepare(self) -> None:
        """Build the cached tensors that `encode` needs. `torch.export` could not build them while it traces."""
        _ = self._table, self._inputs, self.width

    def as_header(self) -> list[dict[str, Any]]:
        """Return the columns as JSON values, for the model's file."""
        return [dict(vars(column)) for column in self.columns]

    @classmethod
    def from_header(cls, stored: list[dict[str, Any]]) -> "Conditions":
        """Invert `as_header`, and raise a `ValueError` or a `TypeError` if a value cannot be used."""
        columns = [ConditionColumn(**each) for each in stored]
        for each in columns:
            require_finite(conditions=[each.centre, each.softness, each.mean, each.scale, *each.limits])
            require(len(each.limits) in (0, 2) and each.scale > 0 and each.can_be_empty in (False, True), CONTRADICTION)
            texts = (each.name, *each.levels)
            require(all(isinstance(text, str | int | float | None) for text in texts), "a condition has an odd level")
        return cls(columns)

    def _is_absent(self, condition: Any) -> bool:
        if (condition is None) != (not self.columns):
            raise InputError(
                f"this model needs a condition. {self._wanted()}" if self.columns else "this model takes no condition."
            )
        return condition is None

    def _label(self, j: int) -> str:
        return (
            f"value {j + 1} of the condition"
            if self.columns[j].name is None
            else f"the condition {self.columns[j].name!r}"
        )

    def _wanted(self) -> str:
        names = ", ".join(repr(column.name) for column in self.columns[:30] if column.name is not None)
        return f"A condition has {counted(len(self.columns), 'value')}{f': {names}' if names else ''}."

    @functools.cached_property
    def _table(self) -> Tensor:
        rows = [[c.centre, c.softness, c.mean, c.scale, *(c.limits or (-math.inf, math.inf))] for c in self.columns]
        return torch.tensor(rows, dtype=torch.float64, device="cpu").reshape(-1, 6).T

    @functools.cached_property
    def _inputs(self) -> Tensor:
        """For each input, its column and what it shows: the level that it marks, -2 for empty, or -3 for the number."""
        kinds = (range(len(each.levels)) or (-3, -2)[: 1 + each.can_be_empty] for each in self.columns)
        return torch.tensor([(j, kind) for j, own in enumerate(kinds) for kind in own], device="cpu").reshape(-1, 2).T


def _spelling(level: Any) -> str:
    """Return the text by which a level is looked up, so that ``3``, ``3.0`` and a typed ``"3"`` are one."""
    if level is None or level != level:
        return ""
    if str(level) in ("true", "false"):
        return level.capitalize()
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _nearly_normal(values: np.ndarray, shares: np.ndarray, numbers: np.ndarray) -> dict[str, Any]:
    """Return the `ConditionColumn` fields that bring a column with these quantiles near to a standard normal law."""
    bend = Bend.to_normal(values, shares)
    ends, bent = bend(values[[0, -1]]), bend(numbers[~np.isnan(numbers)].clip(values[0], values[-1]))
    limits = bend.inverse(ends + margin(len(bent)) * (ends - ends[::-1])).tolist()
    return {**bend._asdict(), "mean": float(bent.mean()), "scale": float(bent.std()) or 1.0, "limits": limits}
