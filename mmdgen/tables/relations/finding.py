"""Finding all the relations of a table."""

import numpy as np

from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.equations import find_equations
from mmdgen.tables.relations.exclusions import find_cuts, find_exclusions
from mmdgen.tables.relations.kinds import EVIDENCE, EXCEPTIONS, Equation, Order, Relations

_ORDERED_ROWS, _SCREENED_ROWS = 50_000, 256
_BY_CHANCE = 0.02  # the share of rows that must break an order if its columns are independent


def find_relations(table: NumberedTable) -> Relations:
    """Return the equations, orders and exclusions that hold in all but `EXCEPTIONS` of the rows."""
    equations, cuts = find_equations(table), find_cuts(table)
    return Relations(cuts, equations, _find_orders(table, equations), find_exclusions(table, Relations(cuts)))


def _find_orders(table: NumberedTable, equations: list[Equation]) -> list[Order]:
    """Return the orders that others do not imply, starting with those that chance would break most often."""
    values, found, strengths = table.values[:_ORDERED_ROWS], dict[tuple[int, int], Order](), dict[Order, float]()
    for low in table.numbers:
        screened = (values[:_SCREENED_ROWS, [low]] > values[:_SCREENED_ROWS, table.numbers]).sum(0) <= 3
        for high in np.array(table.numbers)[screened].tolist():
            if high != low and table.are_alike(low, high) and (strength := _strength(values[:, [low, high]], table)):
                found[low, high] = Order(low, high, not (values[:, low] == values[:, high]).any())
                strengths[found[low, high]] = strength
    complete = [j for j in table.numbers if not np.isnan(values[:, j]).any()]
    parts_of_totals = {
        (part, each.column)
        for each in equations
        if not (each.formula.is_product or each.formula.is_logarithm)
        and each.formula.constant >= 0
        and min(each.formula.factors) >= 1
        if all(table.distinct[j][0][0] >= 0 for j in each.formula.sources)
        for part in each.formula.sources
    }

    def is_implied(low: int, high: int) -> bool:
        between = any((low, j) in found and (j, high) in found for j in complete if j < max(low, high))
        return between or (high, low) in found or (low, high) in parts_of_totals

    return sorted(
        (order for pair, order in found.items() if not is_implied(*pair)), key=lambda order: -strengths[order]
    )


def _strength(pair: np.ndarray, table: NumberedTable) -> float:
    """If the first of two columns is never above the second, return how often it would be by chance. Otherwise 0."""
    low, high = pair[~np.isnan(pair).any(1)].T
    if not len(low) or (exceptions := (low > high).sum()) > EXCEPTIONS * len(low):
        return 0.0
    by_chance = np.sort(high).searchsorted(low).mean()
    is_evident = by_chance >= max(EVIDENCE / table.independence, _BY_CHANCE * len(low), 50 * exceptions)
    return float(is_evident * by_chance / len(low))
