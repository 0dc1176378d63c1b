"""Choosing a column's anchors: earlier columns, or formulas of them, that it equals or keeps near to."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from mmdgen import privacy
from mmdgen.tables.grids import Grid
from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.equations import Sums, products_near
from mmdgen.tables.relations.kinds import EVIDENCE, Formula

_ROWS, _SCREENED_ROWS, _MOST_SCREENED = 4000, 1500, 32
_FEW_VALUES = 20  # the network alone can tell so many apart
_MOST_REMAINDERS, _MOST_TIES, _TRIED = 2, 3, 3

# A *gain* is the rise in the mean log probability of a column's values.
_TIE_GAIN, _REMAINDER_GAIN = 0.02, 0.1  # the least that is worth the particles
_TERM_COST = 0.1  # the gain that each further column in a formula must bring
_OF_THE_COPULA = 0.5  # the share of the linear fit's gain that a remainder must reach
_BINS_GAIN = 2.0  # about the most that a column's own bins can gain from knowing its anchor
_LEAST_WEIGHT, _MOST_WEIGHT = 0.02, 0.9  # of an anchor at the start. One that the linear fit beats gets the least
_UNEXPLAINED = 0.02  # the share of rows that may be likelier without an anchor, in a column that always uses it


class Anchor(NamedTuple):
    """A formula that a column's remainder is taken from: as a ratio to it, or else as a difference.

    Attributes:
        weight: The share that it starts with, of the rows that the anchors chosen after it leave.
    """

    formula: Formula
    is_ratio: bool = False
    weight: float = _LEAST_WEIGHT


class Anchors(NamedTuple):
    """What a column is drawn relative to.

    Attributes:
        of_remainders: The best one first.
        is_always: Whether every row is drawn relative to that one.
        ties: Columns that it often equals.
    """

    of_remainders: list[Anchor]
    is_always: bool
    ties: list[Anchor]


@np.errstate(divide="ignore", invalid="ignore")
def remainders_of(values: np.ndarray, j: int, grid: Grid, anchor: Anchor) -> np.ndarray:
    """Return the remainder of column ``j`` in each of some rows, or NaN where it has none."""
    base = anchor.formula(values.T)
    return (
        values[:, j] / np.where(base > 0, base, np.nan)
        if anchor.is_ratio
        else grid.snap(values[:, j] - grid.snap(base))
    )


@np.errstate(divide="ignore", invalid="ignore")
def choose_anchors(table: NumberedTable, sums: Sums, j: int, earlier: list[int]) -> Anchors:
    """Choose column ``j``'s anchors by how much likelier each makes its values, in a mixture with those before."""
    values, grid, earlier = table.values[:_ROWS], table.grids[j], [i for i in earlier if i in table.numbers]
    values = values[~np.isnan(values[:, j])]
    if len(table.distinct[j][0]) <= _FEW_VALUES or not earlier or len(values) * table.independence < 5 * EVIDENCE:
        return Anchors([], False, [])
    column, tried, chosen = values[:, j], [], list[Anchor]()
    chances = _chances(column, grid.half)
    for anchor in _candidates(table, sums, j, earlier):
        own = _anchored_chances(values, j, grid, anchor)
        weight, gain = _mixture(chances, own)
        if gain > _OF_THE_COPULA * (linear := min(_BINS_GAIN, _copula_gain(column, anchor.formula(values.T)))):
            anchor = anchor._replace(weight=min(weight, _MOST_WEIGHT)) if gain > linear + _REMAINDER_GAIN else anchor
            tried.append((anchor, own, _TERM_COST * (len(anchor.formula.sources) - 1 + anchor.is_ratio / 10)))

    def best_of(candidates: list) -> tuple[int, float, float]:
        mixtures = [(*_mixture(chances, own), cost) for _, own, cost in candidates]
        place = int(np.argmax([gain - cost for _, gain, cost in mixtures]))
        return place, mixtures[place][0], mixtures[place][1] - mixtures[place][2]

    if differences := [each for each in tried if not each[0].is_ratio]:
        place, _, gain = best_of(differences)
        anchor, own, _ = differences[place]
        if gain > _BINS_GAIN and _mixture(chances[own > 0], own[own > 0])[0] > 1 - _UNEXPLAINED:
            return Anchors([anchor], True, [])
    alike = [i for i in earlier if table.are_alike(i, j)]
    ties, chances = _ties(np.abs(values[:, alike] - column[:, None]) < grid.half, chances, table.independence)
    while tried and len(chosen) < _MOST_REMAINDERS:
        place, weight, gain = best_of(tried)
        if gain < _REMAINDER_GAIN:
            break
        anchor, own, _ = tried[place]
        chosen, chances = (
            [*chosen, anchor._replace(weight=min(weight, anchor.weight))],
            (1 - weight) * chances + weight * own,
        )
        tried = [each for each in tried if each[0].formula != anchor.formula]
    return Anchors(chosen, False, [Anchor(Formula([alike[i]], [1.0]), weight=weight) for i, weight in ties.items()])


def _ties(equal: np.ndarray, chances: np.ndarray, independence: float) -> tuple[dict[int, float], np.ndarray]:
    """Weigh the best of some columns, given where each is ``equal`` to one. Return that one's new ``chances`` too."""
    chosen: dict[int, float] = {}
    while len(chosen) < min(_MOST_TIES, equal.shape[1]):
        best = int((equal.T @ -np.log(chances)).argmax())
        weight, gain = _mixture(chances, equal[:, best])
        if gain < _TIE_GAIN or equal[:, best].sum() * independence < EVIDENCE:
            break
        chosen[best] = min(weight, _MOST_WEIGHT)
        chances, equal[:, best] = (1 - weight) * chances + weight * equal[:, best], False
    return chosen, chances


def _candidates(table: NumberedTable, sums: Sums, j: int, earlier: list[int]) -> Iterator[Anchor]:
    """Yield the formulas that lie nearest to a column, by difference and by ratio."""
    values, is_number = table.values[:_SCREENED_ROWS], table.fields[j].quantity != "date"
    alike = [i for i in earlier if table.are_alike(i, j)]
    gaps = (
        np.ma.median(np.ma.masked_invalid(np.abs(values[:, alike] - values[:, [j]])), axis=0) if alike else np.empty(0)
    )
    formulas = [Formula([alike[i]], [1.0]) for i in np.ma.argsort(gaps)[:_TRIED]]
    for picked, factors, left in sums.path(j, earlier):
        terms = {i: float(factor) for i, factor in zip(picked, factors.round()) if factor}
        is_plain = all(abs(factor) == 1 or not table.are_alike(i, j) for i, factor in terms.items())
        if (
            terms
            and is_plain
            and left < 0.5
            and (formula := Formula(list(terms), list(terms.values()))) not in formulas
        ):
            formulas.append(formula)
    yield from (Anchor(formula, False) for formula in formulas)
    if is_number:
        near, grid = [i for i in earlier[-_MOST_SCREENED:] if table.fields[i].quantity != "date"], table.grids[j]
        values = values[~np.isnan(values[:, j])]
        ratios, alone = [Anchor(Formula([i], [1.0]), True) for i in near], _chances(values[:, j], grid.half)
        gains = [_mixture(alone, _anchored_chances(values, j, grid, anchor))[1] for anchor in ratios]
        yield from (ratios[i] for i in np.argsort(gains)[::-1][: 2 * _TRIED])
        products = {(*each.sources, *each.factors): each for each in products_near(table, j, earlier, 0.3)}
        yield from (Anchor(replace(each, constant=1.0), True) for each in list(products.values())[:_TRIED])


def _anchored_chances(values: np.ndarray, j: int, grid: Grid, anchor: Anchor) -> np.ndarray:
    """Estimate the probability of each value of column ``j``, from the law of its remainder."""
    half = grid.half / (anchor.formula(values.T) if anchor.is_ratio else 1)
    return _chances(remainders_of(values, j, grid, anchor), half)


def _chances(values: np.ndarray, half: float | np.ndarray) -> np.ndarray:
    """Estimate each value's probability from how often it occurs, or else from the spacing around it. NaN gets 0."""
    ordered = np.sort(values[~np.isnan(values)])
    if (count := len(ordered)) < EVIDENCE:
        return np.zeros(len(values))
    first, end = ordered.searchsorted(values - half), ordered.searchsorted(values + half, "right")
    reach = math.isqrt(count) // 2 + 1
    low, high = (first - reach).clip(0, count - 1), (end + reach).clip(0, count - 1)
    spaced = (high - low) / count / ((ordered[high] - ordered[low]) / (2 * half) + 1)
    return np.where(np.isnan(values), 0, np.where(end - first >= privacy.LEAST_RECORDS, (end - first) / count, spaced))


def _copula_gain(column: np.ndarray, anchor: np.ndarray) -> float:
    """Return the gain that the network's linear fit has without an anchor, from the correlation of normal scores."""
    pair = np.stack([column, anchor])[:, ~np.isnan(anchor)]
    scores = special.ndtri(stats.rankdata(pair, axis=1) / (pair.shape[1] + 1))
    return float(-np.log1p(-(np.nan_to_num(np.corrcoef(scores)[0, 1]) ** 2)) / 2)


def _mixture(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """Return the best weight for ``new`` probabilities in a mixture with ``old`` ones, and the gain in mean log."""
    weight = 0.5
    for _ in range(15):
        weight = min(1 - 1e-6, float((weight * new / (weight * new + (1 - weight) * old)).mean()))
    return weight, float(np.log(1 - weight + weight * new / old).mean())
