"""How each column of points goes into a network and comes out again, with the data's own distribution."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


@dataclass
class Marginal:
    """One column. A network sees it in one slot, and in a second whether it is empty, if it can be.

    The network's output passes through a fixed monotone map, from its own quantiles to the data's.

    Args:
        values: The data's quantiles, rising. A value that recurs is there twice, at each end of its share.
        shares: The share of the data below each of those.
        encoded: What the network sees for each of the ``values``. If empty, it sees the values themselves.
        outputs: The generator's quantiles at the ``shares``.
            Empty until they have been measured, and for a column that is only ``clipped``.
        step: Values are whole multiples of this over ``10**decimals``; 0 if they can be anything.
        empty: The share of empty cells.
        empty_above: The output of the second slot above which a cell is empty.
        order: For a category, its levels with like ones side by side. Its ``values`` are places in this list.
        clipped: Keep the generator's own distribution, and only hold it to the data's range.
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

    def encode(self, column: np.ndarray) -> np.ndarray:
        """Values ``(n,)`` to slots ``(n, slots)``, not yet standardised. An empty cell stands at the median."""
        column = np.argsort(self.order)[column.astype(int)] if self.order else column
        empty = np.isnan(column)
        filled = np.where(empty, self.values[np.searchsorted(self.shares, 0.5)], column)
        seen = np.interp(filled, self.values, self.encoded) if self.encoded else filled
        return np.stack([seen, empty], axis=1)[:, : self.slots]


class Decoder:
    """Slots, no longer standardised, to values. It is float64, and made of operations that ONNX has."""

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
        if torch.compiler.is_exporting():  # ONNX has no search
            passed = (x[..., None] >= self.inputs[:, None]).sum(-1)
        else:
            passed = torch.searchsorted(self.inputs, x, right=True)
        below, above = (passed - 1).clamp_min(0), passed.clamp_max(self.inputs.shape[1] - 1)
        start, width = self.inputs.gather(1, below), self.inputs.gather(1, above) - self.inputs.gather(1, below)
        low, high = self.values.gather(1, below), self.values.gather(1, above)
        values = low + (high - low) * (x - start) / torch.where(width > 0, width, 1)
        rounded = (values * self.ten / self.step.clamp_min(1)).round() * self.step / self.ten
        values = torch.where(self.step > 0, rounded, values)
        levels = self.levels.gather(1, values.long().clamp(0, self.levels.shape[1] - 1))
        values = torch.where(self.is_category, levels, values)
        return torch.where(self.empty_above < slots[:, self.last_slots].T, torch.nan, values).T


def _table(rows: Sequence[Sequence[float]]) -> Tensor:
    """Each row with its last number repeated, to the length of the longest."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in rows], dtype=torch.float64)
