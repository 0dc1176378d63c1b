"""Choosing a column's anchors: earlier columns, or sums of them, that it often equals or lies very near."""

import itertools
import math

import numpy as np

from mmdgen import privacy
from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.equations import Sums, products_near
from mmdgen.tables.relations.kinds import EVIDENCE, Formula

_ROWS = 4000
_FEW_VALUES = 20  # the network alone can tell so many apart
_MOST_TIES, _TRIED = 3, 3
_TIE_GAIN, _REMAINDER_GAIN = 0.02, 0.5  # in the mean log probability of a value
_UNEXPLAINED = 0.02  # the share of rows that may be likelier without an anchor, in a column that always uses it


@np.errstate(divide="ignore", invalid="ignore")
def choose_anchors(
    table: NumberedTable, sums: Sums, j: int, earlier: list[int]
) -> tuple[Formula | None, bool, list[Formula]]:
    """Return the anchor of column ``j``'s remainder, whether every row uses it, and the columns that it often equals.

    Each is chosen by how much likelier it makes the column's values, in a mixture with those chosen before.
    """
    values, grid, earlier = table.values[:_ROWS], table.grids[j], [i for i in earlier if i in table.numbers]
    values = values[~np.isnan(values[:, j])]
    if len(table.distinct[j][0]) <= _FEW_VALUES or not earlier or len(values) * table.independence < 5 * EVIDENCE:
        return None, False, []
    column, alike = values[:, j], [i for i in earlier if table.are_alike(i, j)]
    chances = _chances(column, grid.half)
    gaps = np.abs(values[:, alike] - column[:, None])

    typical = np.nan_to_num(
        np.sort(gaps, axis=0)[(~np.isnan(gaps)).sum(0) // 2 % len(gaps), np.arange(len(alike))], nan=np.inf
    )
    formulas = [Formula([alike[i]], [1.0]) for i in typical.argsort()[:_TRIED]]
    for picked, factors, left in sums.path(j, earlier):
        terms = {i: float(f) for i, f in zip(picked, factors.round()) if f}
        if terms and left < 0.5 and (formula := Formula(list(terms), list(terms.values()))) not in formulas:
            formulas.append(formula)
    formulas += itertools.islice(products_near(table, j, earlier, 0.3), 8 * _TRIED)
    anchor, is_always = None, False
    tried = [(formula, _chances(column - grid.snap(formula(values.T)), grid.half)) for formula in formulas]
    mixed = [(formula, own, *_mixture(chances, own)) for formula, own in tried]
    if mixed:
        formula, own, weight, gain = max(mixed, key=lambda each: each[3] - 0.1 * len(each[0].sources))
        if gain > _REMAINDER_GAIN:
            usable = own > 0
            anchor, is_always = (
                formula,
                _mixture(chances[usable], own[usable])[0] > 1 - _UNEXPLAINED and gain > 4 * _REMAINDER_GAIN,
            )
            chances = (1 - weight) * chances + weight * own

    ties, equal = [], gaps < grid.half
    while len(ties) < _MOST_TIES and not is_always and alike:
        best = int((equal.T @ -np.log(chances)).argmax())
        weight, gain = _mixture(chances, equal[:, best])
        if gain < _TIE_GAIN or equal[:, best].sum() * table.independence < EVIDENCE:
            break
        ties.append(Formula([alike[best]], [1.0]))
        chances, equal[:, best] = (1 - weight) * chances + weight * equal[:, best], False
    return anchor, bool(is_always), ties


def _chances(values: np.ndarray, half: float) -> np.ndarray:
    """Estimate each value's probability from how often it occurs, or else from the spacing around it. NaN gets 0."""
    ordered = np.sort(values[~np.isnan(values)])
    if (count := len(ordered)) < EVIDENCE:
        return np.zeros(len(values))
    first, end = ordered.searchsorted(values - half), ordered.searchsorted(values + half)
    reach = math.isqrt(count) // 2 + 1
    low, high = (first - reach).clip(0, count - 1), (end + reach).clip(0, count - 1)
    spaced = (high - low) / count / ((ordered[high] - ordered[low]) / (2 * half) + 1)
    return np.where(np.isnan(values), 0, np.where(end - first >= privacy.LEAST_RECORDS, (end - first) / count, spaced))


def _mixture(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """Return the best weight for ``new`` probabilities in a mixture with ``old`` ones, and the gain in mean log."""
    weight = 0.5
    for _ in range(30):
        weight = min(1 - 1e-6, float((weight * new / (weight * new + (1 - weight) * old)).mean()))
    return weight, float(np.log(1 - weight + weight * new / old).mean())
