"""The resolution of a column: the grid on which its numbers lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mmdgen.vectors.marginals import Marginal


@dataclass(frozen=True)
class Grid:
    """The values that a column can have.

    Args:
        step: Values are whole multiples of ``step / 10**decimals``, or anything if it is 0.
        half: Two values are equal if they are nearer than this. It is half the spacing, if there is one.
        noise: The relative error of the column's floating-point type.
    """

    step: int = 1
    decimals: int = 0
    half: float = 0.5
    noise: float = 0.0

    @classmethod
    def of(cls, marginal: Marginal, dtype: str) -> "Grid":
        """Return the grid of a column with this marginal and this pandas type."""
        if marginal.step:
            return cls(marginal.step, marginal.decimals, marginal.step / 10**marginal.decimals / 2, 1e-15)
        low, high = marginal.values[0], marginal.values[-1]
        half = max(1e-9 * (high - low), 1e-15 * max(abs(low), abs(high)), 1e-300)
        return cls(0, 0, half, 4e-7 if "32" in dtype else 1e-15)

    def snap(self, values: Any) -> Any:
        """Round a float64 tensor or array to the grid."""
        ten = 10.0**self.decimals
        return (values * ten / self.step).round() * self.step / ten if self.step else values

    def below(self, values: np.ndarray) -> np.ndarray:
        """Return the edge just below each value, even one so large that `half` would not change it."""
        return np.minimum(values - self.half, np.nextafter(values, -np.inf))

    def above(self, values: np.ndarray) -> np.ndarray:
        """Return the edge just above each value."""
        return -self.below(-values)
