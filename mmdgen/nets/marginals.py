"""How each column of points goes into a network and comes out again, with the data's own distribution."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn


@dataclass
class Marginal:
    """One column. A network sees it in one or more slots.

    A number has one slot, and a second if it can be empty. Its output passes through a fixed
    monotone map, from the generator's quantiles to the data's. A category has a slot for each level,
    and the largest wins.

    Args:
        values: The data's quantiles, rising. A value that recurs is there twice, at each end of its share.
        shares: The share of the data below each of those. For a category, the share of each level.
        encoded: What the network sees for each of the ``values``. If empty, it sees the values themselves.
        outputs: The generator's quantiles at the ``shares``. For a category, what is added to each slot.
            Empty until they have been measured, and for a column that is only ``clipped``.
        step: Values are whole multiples of this over ``10**decimals``; 0 if they can be anything.
        empty: The share of empty cells.
        empty_above: The output of the second slot above which a cell is empty.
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
    clipped: bool = False

    @property
    def is_category(self) -> bool:
        return not self.values

    @property
    def is_plain(self) -> bool:
        """Whether the network sees the column as it is."""
        return not (self.is_category or self.encoded or self.empty)

    @property
    def slots(self) -> int:
        return len(self.shares) if self.is_category else 1 + bool(self.empty)

    def encode(self, column: np.ndarray) -> np.ndarray:
        """Values ``(n,)`` to slots ``(n, slots)``, not yet standardised. An empty cell stands at the median."""
        if self.is_category:
            return (column[:, None] == np.arange(self.slots)).astype(np.float64)
        empty = np.isnan(column)
        filled = np.where(empty, self.values[np.searchsorted(self.shares, 0.5)], column)
        seen = np.interp(filled, self.values, self.encoded) if self.encoded else filled
        return np.stack([seen, empty], axis=1)[:, : self.slots]


class Decoder(nn.Module):
    """Slots, no longer standardised, to values. It is float64, and made of operations that ONNX has."""

    inputs: Tensor
    values: Tensor
    rounding: Tensor
    empty_above: Tensor
    biases: Tensor
    slots: Tensor
    order: Tensor

    def __init__(self, marginals: list[Marginal]) -> None:
        super().__init__()
        starts = np.cumsum([0, *(marginal.slots for marginal in marginals)]).tolist()
        numbers = [j for j, marginal in enumerate(marginals) if not marginal.is_category]
        categories = [j for j, marginal in enumerate(marginals) if marginal.is_category]
        self.categories = [slice(starts[j], starts[j + 1]) for j in categories]
        knots = max((len(marginals[j].values) for j in numbers), default=2)
        chosen = [marginals[j] for j in numbers]
        tables = {
            "inputs": [_padded(m.outputs or m.encoded or m.values, knots) for m in chosen],
            "values": [_padded(m.values, knots) for m in chosen],
            "rounding": [[m.step for m in chosen], [10**m.decimals for m in chosen]],
            "empty_above": [m.empty_above if m.empty else np.inf for m in chosen],
            "biases": [b for m in marginals for b in (m.outputs if m.is_category and m.outputs else [0.0] * m.slots)],
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.float64), persistent=False)
        slots = [[starts[j] for j in numbers], [starts[j + 1] - 1 for j in numbers]]
        self.register_buffer("slots", torch.tensor(slots, dtype=torch.long), persistent=False)
        self.register_buffer("order", torch.tensor(numbers + categories).argsort(), persistent=False)

    def forward(self, slots: Tensor) -> Tensor:
        levels = [(slots[:, part] + self.biases[part]).argmax(1, keepdim=True).double() for part in self.categories]
        numbers = [self._numbers(slots)] if self.slots.numel() else []
        return torch.cat([*numbers, *levels], dim=1)[:, self.order]

    def _numbers(self, slots: Tensor) -> Tensor:
        x = slots[:, self.slots[0]].T.contiguous()
        if torch.compiler.is_exporting():  # ONNX has no search
            passed = (x[..., None] >= self.inputs[:, None]).sum(-1)
        else:
            passed = torch.searchsorted(self.inputs, x, right=True)
        below, above = (passed - 1).clamp_min(0), passed.clamp_max(self.inputs.shape[1] - 1)
        start, width = self.inputs.gather(1, below), self.inputs.gather(1, above) - self.inputs.gather(1, below)
        low, high = self.values.gather(1, below), self.values.gather(1, above)
        values = (low + (high - low) * (x - start) / torch.where(width > 0, width, 1)).T
        step, ten = self.rounding
        values = torch.where(step > 0, (values * ten / step.clamp_min(1)).round() * step / ten, values)
        return torch.where(slots[:, self.slots[1]] > self.empty_above, torch.nan, values)


def _padded(knots: list[float], count: int) -> list[float]:
    return knots + knots[-1:] * (count - len(knots))
