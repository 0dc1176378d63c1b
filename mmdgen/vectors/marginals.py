"""How one column of points goes into a network, and comes out again with the data's own distribution."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from mmdgen.model.codec import require, require_finite

_MAX_DECIMALS = 15


@dataclass(frozen=True)
class Marginal:
    """The distribution of one column, as quantiles.

    A network sees the column as one number, its *slot*. If cells can be empty, a second slot says whether one is.
    Decoding passes the network's output through a fixed monotone map, from the generator's quantiles to the data's.

    Args:
        values: The data's quantiles, rising. A frequent value is listed twice, at each end of its share.
        shares: The share of the data below each of the ``values``.
        encoded: What the network sees for each of the ``values``. If empty, it sees the values themselves.
        outputs: The generator's quantiles at the ``shares``. They are empty until `matched_to` measures them.
        step: Values are whole multiples of ``step / 10**decimals``, or anything if it is 0.
        empty: The share of empty cells.
        empty_above: The output of the second slot above which a cell is empty.
        order: For a category, its levels with similar ones side by side. Its ``values`` are indices into this list.
        clipped: Keep the generator's own distribution, and only clip it to the data's range.
    """

    values: list[float] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)
    encoded: list[float] = field(default_factory=list)
    outputs: list[float] = field(default_factory=list)
    step: int = 0
    decimals: int = 0
    empty: float = 0.0
    empty_above: float = 0.5
    order: list[int] = field(default_factory=list)
    clipped: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether the network sees the column as it is."""
        return not (self.encoded or self.empty)

    @property
    def slots(self) -> int:
        return 2 if self.empty else 1

    @property
    def slot_ranges(self) -> list[tuple[float, float]]:
        """The least and the greatest value that decoding tells apart in each slot, before it is standardised."""
        seen = self.encoded or self.values
        return [(seen[0], seen[-1]), (0, 1)][: self.slots]

    @property
    def least_scales(self) -> list[float]:
        """The smallest number that each slot may be divided by."""
        return [(self.encoded[-1] - self.encoded[0]) / 8 if self.encoded else 0, 0.25][: self.slots]

    @property
    def rarest_share(self) -> float:
        """The smallest tail, or share of empty cells, that the quantiles resolve."""
        shares = np.array([*self.shares, self.empty])
        tails = np.minimum(shares, 1 - shares)
        return float(tails[tails > 0].min(initial=0.5))

    def encode(self, column: np.ndarray) -> np.ndarray:
        """Map values ``(n,)`` to slots ``(n, slots)``, not yet standardised. An empty cell gets the median."""
        column = np.argsort(self.order)[column.astype(int)] if self.order else column
        empty = np.isnan(column)
        filled = np.where(empty, self.values[np.searchsorted(self.shares, 0.5)], column)
        seen = np.interp(filled, self.values, self.encoded) if self.encoded else filled
        return np.stack([seen, empty], axis=1)[:, : self.slots]

    def matched_to(self, slots: np.ndarray) -> "Marginal":
        """Return the marginal with the quantiles of a generator, measured on its outputs ``(slots, n)``."""
        if self.clipped:
            return self
        numbers, empty_above = slots[0], self.empty_above
        if self.empty:
            empty_above = float(np.quantile(slots[1], 1 - self.empty)) if self.empty < 1 else -1e300
            numbers = numbers[filled] if (filled := slots[1] <= empty_above).any() else numbers
        distinct, counts = np.unique(numbers, return_counts=True)  # a repeated output goes to the middle of its share
        middles, beyond = (counts.cumsum() - counts / 2) / len(numbers), distinct[-1] + 1e-9 * (1 + abs(distinct[-1]))
        outputs = np.interp(self.shares, np.append(middles, 1), np.append(distinct, beyond))
        return replace(self, outputs=outputs.tolist(), empty_above=empty_above)

    def check(self) -> None:
        """Raise a `ValueError` unless the fields, which may come from a stranger's file, can be decoded."""
        lists = dict(values=self.values, shares=self.shares, encoded=self.encoded, outputs=self.outputs)
        require_finite(**lists, empty=[self.empty, self.empty_above])
        lengths = {len(self.shares), *(len(each) for each in lists.values() if each)}
        require(self.values and len(lengths) == 1, "a column's lists of quantiles are empty or differ in length")
        require(self.decimals in range(_MAX_DECIMALS + 1), f"decimals is past the limit of {_MAX_DECIMALS}")
        require(type(self.step) is int and 0 <= self.step < 2**63, "a column's step is not a count")
        require(sorted(self.order) == list(range(len(self.order))), "a column's order is not one of its levels")


class Decoder:
    """Maps the slots of all columns, no longer standardised, to float64 values, by operations that ONNX has."""

    def __init__(self, marginals: list[Marginal]) -> None:
        ends = torch.tensor([marginal.slots for marginal in marginals]).cumsum(0)
        self.first_slots, self.last_slots = ends - torch.tensor([marginal.slots for marginal in marginals]), ends - 1
        self.inputs = _table([m.outputs or m.encoded or m.values for m in marginals])
        self.values, self.levels = _table([m.values for m in marginals]), _table([m.order or [0] for m in marginals])
        self.step, self.ten = _table([[m.step, 10**m.decimals] for m in marginals]).split(1, dim=1)
        self.empty_above = _table([[m.empty_above if m.empty else np.inf] for m in marginals])
        self.is_category = torch.tensor([[bool(m.order)] for m in marginals])

    def __call__(self, slots: Tensor) -> Tensor:
        x = slots[:, self.first_slots].T.contiguous()
        passed = count_up_to(self.inputs, x)
        below, above = (passed - 1).clamp_min(0), passed.clamp_max(self.inputs.shape[1] - 1)
        start, width = self.inputs.gather(1, below), self.inputs.gather(1, above) - self.inputs.gather(1, below)
        low, high = self.values.gather(1, below), self.values.gather(1, above)
        values = low + (high - low) * (x - start) / torch.where(width > 0, width, 1)
        rounded = (values * self.ten / self.step.clamp_min(1)).round() * self.step / self.ten
        values = torch.where(self.step > 0, rounded, values)
        levels = self.levels.gather(1, values.long().clamp(0, self.levels.shape[1] - 1))
        values = torch.where(self.is_category, levels, values)
        return torch.where(self.empty_above < slots[:, self.last_slots].T, torch.nan, values).T


def count_up_to(table: Tensor, values: Tensor) -> Tensor:
    """Count the entries of a rising ``table`` ``(..., m)`` that are at most each of some ``values`` ``(..., n)``."""
    if torch.compiler.is_exporting():  # ONNX has no search
        return (values[..., None] >= table[..., None, :]).sum(-1)
    return torch.searchsorted(table, values.contiguous(), right=True)


def _table(rows: Sequence[Sequence[float]]) -> Tensor:
    """Stack lists of numbers, repeating the last number of each up to the length of the longest."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in rows], dtype=torch.float64)
