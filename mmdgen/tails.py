"""The tails of a column: a smooth map that tames skewed or long ones, and how far they may reach."""

import statistics
from typing import Any, NamedTuple

import numpy as np

_LEVELS = np.linspace(0.005, 0.995, 99)
_NORMAL_ENOUGH = 0.01  # the share of their variance by which a column's quantiles may miss a normal law's


def margin(count: int) -> float:
    """Return how far new values may well lie beyond the stored range of ``count`` values, as a share of that range.

    The range leaves out a few values at each end, which is much of a small column.
    """
    return min(1.5, 0.25 + 100 / count)


class Bend(NamedTuple):
    """The map ``asinh((x - centre) / softness)``, which is linear near its centre and a logarithm far from it.

    With a ``softness`` of 0, it only subtracts the centre.
    """

    centre: float
    softness: float = 0.0

    def __call__(self, x: Any) -> Any:
        return np.arcsinh((x - self.centre) / self.softness) if self.softness else x - self.centre

    def inverse(self, bent: Any) -> Any:
        return self.centre + (self.softness * np.sinh(bent) if self.softness else bent)

    @classmethod
    def to_normal(cls, values: np.ndarray, shares: np.ndarray) -> "Bend":
        """Return the bend that brings a column with these quantiles nearest to a normal law, if it helps much."""
        quantiles, normal = np.interp(_LEVELS, shares, values), list(map(statistics.NormalDist().inv_cdf, _LEVELS))

        def miss(bend: Bend) -> float:
            bent = bend(quantiles)
            return 1 - np.corrcoef(bent, normal)[0, 1] ** 2 if np.ptp(bent) else 1.0

        plain, low, high = cls(float(quantiles[len(_LEVELS) // 2])), float(values[0]), float(values[-1])
        if miss(plain) <= _NORMAL_ENOUGH or len(set(quantiles)) <= 10:
            return plain
        centres = plain.centre, low, high, *([0.0] if low > 0 else [])
        best = min((cls(centre, (high - low) * 2.0**-power) for centre in centres for power in range(1, 40)), key=miss)
        return best if miss(best) < miss(plain) / 3 else plain
