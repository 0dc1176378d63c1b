"""Fitting a chain's `Layout` to a table."""

from dataclasses import replace

import numpy as np

from mmdgen import privacy
from mmdgen.tables.chain.anchors import Anchor, choose_anchors, remainders_of
from mmdgen.tables.chain.binning import bins_of, bins_of_levels, roundness
from mmdgen.tables.chain.layout import Bins, Layout, Link
from mmdgen.tables.grids import Grid
from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.equations import Sums
from mmdgen.tables.relations.finding import find_relations
from mmdgen.tables.relations.kinds import Relations


def fit_layout(table: NumberedTable, bins: int) -> Layout:
    """Find a table's relations, and give each column about ``bins`` particles, and fewer for a remainder."""
    relations, sums = find_relations(table), Sums(table)
    order, equations = _chain_order(relations), {each.column: each.formula for each in relations.equations}
    links = []
    for place, j in enumerate(order):
        link = _category(table, j) if table.fields[j].levels else _number(table, j, bins, relations.cuts[j])
        if j in equations:
            link = replace(link, binnings=[*link.binnings, _tie(Anchor(equations[j]), link)], is_anchored=True)
        elif j in table.numbers:
            chosen = choose_anchors(table, sums, j, order[:place])
            most = bins if chosen.is_always else 3 * bins // 8
            remainders = [each for anchor in chosen.of_remainders for each in _remainder(table, j, anchor, most)]
            binnings = [*link.binnings, *(_tie(anchor, link) for anchor in chosen.ties), *remainders]
            link = replace(link, binnings=binnings, is_anchored=chosen.is_always and bool(remainders))
        links.append(link)
    return Layout(links, relations)


def _chain_order(relations: Relations) -> list[int]:
    """Return the table's own order, except that a computed column waits for its sources."""
    sources = {each.column: set(each.formula.sources) for each in relations.equations}
    order, waiting = list[int](), list(range(len(relations.cuts)))
    while waiting:
        order.append(next(j for j in waiting if j not in sources or sources[j] <= set(order)))
        waiting.remove(order[-1])
    return order


def _category(table: NumberedTable, j: int) -> Link:
    marginal, levels = table.marginals[j], table.fields[j].levels
    if marginal is None:
        ranks, counts = (
            np.arange(len(levels)),
            np.bincount(table.values[:, j].astype(int), minlength=len(levels)).clip(1),
        )
    else:
        counts = np.diff(marginal.shares)[::2][ranks := np.argsort(marginal.order)]
    empty = levels.index(None) if None in levels else None
    return Link(j, table.grids[j], [bins_of_levels(counts)], 0.0, empty, ranks.tolist())


def _number(table: NumberedTable, j: int, most: int, cuts: list[float]) -> Link:
    """The codec's own quantiles are used again, since two sets of averages could be subtracted to give single rows."""
    marginal, grid, column = table.marginals[j], table.grids[j], table.values[:, j]
    assert marginal is not None
    values, filled = np.array(marginal.values), ~np.isnan(column)
    bins = bins_of(values, np.array(marginal.shares), grid, most, max(1, filled.sum() * table.independence), cuts)
    rare = filled & ~np.isin(column, grid.snap(values[1:][np.diff(values) == 0]))
    rounding = roundness(
        column[rare], table.records[rare], bins, grid, table.fields[j].quantity in ("date", "duration")
    )
    return Link(j, grid, [bins], marginal.empty, bins.size - 1, [], False, **rounding)


def _remainder(table: NumberedTable, j: int, anchor: Anchor, most: int) -> list[Bins]:
    """Return the bins of a column's remainder, unless too few records have one."""
    remainders = remainders_of(table.values, j, table.grids[j], anchor)
    values, shares, *_ = privacy.quantiles(remainders, table.records)
    if not len(values):
        return []
    grid = Grid(0, 0, 1e-9 * max(np.abs(values).max(), 1e-200)) if anchor.is_ratio else table.grids[j]
    bins = bins_of(values, shares, grid, most, (~np.isnan(remainders)).sum() * table.independence, [])
    return [replace(bins, anchor=anchor.formula, is_ratio=anchor.is_ratio, weight=anchor.weight)]


def _tie(anchor: Anchor, link: Link) -> Bins:
    """Return bins that make only the anchor itself. They still tell later columns if a value is below or above it."""
    return Bins([0.0, 0.0], [0.0, 1.0], [-link.grid.half, link.grid.half], anchor.formula, weight=anchor.weight)
