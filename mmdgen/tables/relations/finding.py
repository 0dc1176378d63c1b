"""Finding all the relations of a table."""

import numpy as np

from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.equations import find_equations
from mmdgen.tables.relations.exclusions import find_cuts, find_exclusions
from mmdgen.tables.relations.kinds import EVIDENCE, EXCEPTIONS, Equation, Order, Relations

_ORDERED_ROWS, _SCREENED_ROWS = 50_000, 256
_BY_CHANCE = 0.005  # the share of rows that must break an order if its columns are independent


def find_relations(table: NumberedTable) -> Relations:
    """Return the equations, orders and exclusions that hold in all but `EXCEPTIONS` of the rows."""
    equations, cuts = find_equations(table), find_cuts(table)
    return Relations(cuts, equations, _find_orders(table, equations), find_exclusions(table, Relations(cuts)))


def _find_orders(table: NumberedTable, equations: list[Equation]) -> list[Order]:
    values, found = table.values[:_ORDERED_ROWS], dict[tuple[int, int], bool]()
    for low in table.numbers:
        screened = (values[:_SCREENED_ROWS, [low]] > values[:_SCREENED_ROWS, table.numbers]).sum(0) <= 3
        for high in np.array(table.numbers)[screened].tolist():
            if high != low and table.are_alike(low, high):
                if (is_strict := _order(values[:, low], values[:, high], table.independence)) is not None:
                    found[low, high] = is_strict
    complete = [j for j in table.numbers if not np.isnan(values[:, j]).any()]

    def is_implied(low: int, high: int) -> bool:
        between = (j for j in complete if j < max(low, high) and (low, j) in found and (j, high) in found)
        is_total = (
            each.column == high
            and not each.formula.is_product
            and each.formula.constant >= 0
            and low in each.formula.sources
            and min(each.formula.factors) >= 1
            and all(table.distinct[j][0][0] >= 0 and j in complete for j in each.formula.sources)
            for each in equations
        )
        return (high, low) in found or next(between, None) is not None or any(is_total)

    return [Order(low, high, is_strict) for (low, high), is_strict in found.items() if not is_implied(low, high)]


def _order(low: np.ndarray, high: np.ndarray, independence: float) -> bool | None:
    """Return whether ``low`` is strictly below ``high``, or None if it is not below it, or if any row's would be."""
    filled = ~np.isnan(low + high)
    low, high = low[filled], high[filled]
    exceptions, ordered = (low > high).sum(), np.sort(high)
    if not len(low) or exceptions > EXCEPTIONS * len(low):
        return None
    by_chance = ordered.searchsorted(low).mean()
    if by_chance < max(EVIDENCE / independence, _BY_CHANCE * len(low), 50 * exceptions):
        return None
    return bool(not (low == high).any())
