"""The search for copies in data where a fresh sample can come near a real one by chance."""

import functools
import math
from typing import NamedTuple

import numpy as np

from mmdgen import privacy
from mmdgen.dataset import Dataset
from mmdgen.metrics.copies import COPY_RATIO, CopyFinder, Criterion
from mmdgen.metrics.nearest import NEIGHBOUR, NearestReal
from mmdgen.samples import row_keys

_CLOSER = 1 / 16  # of the usual ratio, for a second look: chance seldom matches so well
_MOST_SAMPLES = 12_000
_SAMPLES_A_ROW = 20  # so many that 5% of them would match most rows
_PAIRS = 2**25  # of a sample and a row, that a check may compare


class RowCopyFinder(CopyFinder):
    """Allows for chance matches, which are common in few columns and in discrete ones.

    With under 3 columns of many values, any point would often be a near copy, so the ratio shrinks to that of an
    equally small volume.

    Args:
        is_number: For each column, whether its values are numbers and not the levels of a category.
    """

    def __init__(self, nearest: NearestReal, is_number: np.ndarray | bool = True) -> None:
        super().__init__(nearest)
        self._dim, rows = _free_columns(self.data, is_number), nearest.count
        self.ratio = COPY_RATIO ** max(1, 3 / self._dim)
        self.sample_count = min(_MOST_SAMPLES, _SAMPLES_A_ROW * rows, _PAIRS // rows)

    @functools.cached_property
    def criteria(self) -> list[Criterion]:
        """Near copies, and matches 16 times closer; each among all rows, and among the more isolated half alone."""
        rows, real = self.in_turn
        ratios, reaches = (self.ratio, self.ratio * _CLOSER), (0, float(np.median(real.reaches)))
        kinds = (Criterion(ratio, reach) for ratio in ratios for reach in reaches)
        return [kind._replace(chance=self._chance(kind, np.ones(len(rows), bool))) for kind in kinds]

    def chance_in_class(self, name: str) -> float:
        samples, chance = self.data.samples, super().chance_in_class(name)
        if samples.labels is None or name not in samples.classes:
            return chance
        among = samples.labels[self.in_turn[0]] == samples.classes.index(name)
        return max(chance, self._chance(self.criteria[0], among) + 0.1)

    def _chance(self, criterion: Criterion, among: np.ndarray) -> float:
        """Estimate generously how often a fresh row would meet a criterion, from those ``among`` `in_turn`'s rows."""
        rows, real = self.in_turn
        count = max(1, len(np.unique(self.nearest.first_equal[rows[among]])))
        met = criterion.met_by(real) | (self._repeats.by_nature[rows] & (real.reaches >= criterion.least_reach))
        share = met[among].sum() / max(1, among.sum())
        # Evenly spaced rows never match each other, and yet a fresh one might: in few dimensions, or on a full grid.
        share = max(share, (NEIGHBOUR + 1) * criterion.ratio**self._dim, self._repeats.filled)
        error = math.sqrt((share + 0.25 / count) / count)  # not 0 even if no real row met it
        return min(1.0, share + max(0, share * (1 - share)) / 2 + 3 * error + 3 / count)

    @functools.cached_property
    def _repeats(self) -> "_Repeats":
        return _find_repeats(self.data.samples.values.reshape(self.nearest.count, -1))


class _Repeats(NamedTuple):
    """What equal rows say about chance.

    Attributes:
        by_nature: For each row, whether it could come up again by chance, and is there more often than most rows are.
        filled: The share of made-up rows that would be real ones if each column were drawn on its own.
    """

    by_nature: np.ndarray
    filled: float


def _find_repeats(values: np.ndarray) -> _Repeats:
    _, first, group, copies = np.unique(row_keys(values), return_index=True, return_inverse=True, return_counts=True)
    expected, by_nature = privacy.expected_matches(values, first, copies), copies > np.bincount(copies).argmax()
    if (unclear := by_nature & (expected < privacy.NEGLIGIBLE)).any():  # in a few columns, a number may just be popular
        by_nature[unclear] = privacy.expected_matches(values, first[unclear]) > 0.01
    return _Repeats(by_nature[group], float(expected.sum() / len(values)))


def _free_columns(data: Dataset, is_number: np.ndarray | bool) -> int:
    """Count the columns that take many values, or return 1. Only these can differ a little between two rows."""
    values = data.samples.values[np.linspace(0, len(data.samples.values) - 1, 256).astype(int)]
    different = 1 + (np.diff(np.sort(np.asarray(values, np.float64).reshape(256, -1), axis=0), axis=0) > 0).sum(0)
    return max(1, int((is_number & (different > min(10, different.max() / 2))).sum()))
