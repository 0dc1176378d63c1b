"""Continuous conditions: the numbers ``c`` in a model of ``x`` given ``c``."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen import privacy
from mmdgen.errors import InputError
from mmdgen.samples import Samples, column_moments


@dataclass(frozen=True)
class Conditions:
    """How a model standardises its conditions, which then replace the generator's first latents.

    Args:
        mean: The mean of each number in a condition. It is empty for a model that takes no condition.
        scale: The standard deviation of each.
    """

    mean: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, samples: Samples) -> "Conditions":
        """Measure a data set's conditions. Outliers are clipped first, since one far value would show in the mean."""
        if samples.conditions is None:
            return cls()
        records = samples.records_of(np.arange(len(samples.values)))
        privacy.require_enough(records, "the array of conditions")
        low, high = np.array([privacy.quantiles(each, records).values[[0, -1]] for each in samples.conditions.T]).T
        mean, scale = column_moments([samples.conditions.clip(2 * low - high, 2 * high - low)])
        return cls(mean.tolist(), scale.tolist())

    @property
    def width(self) -> int:
        """How many numbers a condition has; 0 if the model takes none."""
        return len(self.mean)

    def broadcast(self, condition: Any, count: int) -> Tensor | None:
        """Check one condition, or one for each of ``count`` samples, and return it as float64 ``(count, width)``."""
        width = self.width
        if (condition is None) != (width == 0):
            raise InputError(
                f"this model needs a condition of {width} number(s)." if width else "this model takes no condition."
            )
        if condition is None:
            return None
        given = torch.as_tensor(condition, dtype=torch.float64, device="cpu")
        one_each = [(count, width), (count,)] if width == 1 else [(count, width)]
        if not (given.numel() == width or given.shape in one_each) or not given.isfinite().all():
            raise InputError(
                f"a condition is {width} finite number(s), once or for each of {count} samples, "
                f"not {tuple(given.shape)}."
            )
        return given.reshape(-1, width).expand(count, -1)

    def standardise(self, conditions: Tensor) -> Tensor:
        """Convert conditions ``(n, width)`` from the data's units to float32 of mean 0 and variance 1."""
        mean, scale = (conditions.new_tensor(part, dtype=torch.float64) for part in (self.mean, self.scale))
        return ((conditions - mean) / torch.where(scale > 0, scale, 1)).float()

    def insert(self, latents: Tensor, conditions: Tensor | None) -> Tensor:
        """Return a generator's input: ``latents`` with the first few replaced by the standardised ``conditions``."""
        if conditions is None or not self.width:
            self.broadcast(conditions, 1)  # refuses a condition that is missing or unwanted
            return latents
        standard = self.standardise(conditions.reshape(-1, self.width)).to(latents)
        return torch.cat([standard.expand(latents.shape[0], -1), latents[:, self.width :]], dim=1)
