"""Describing each column of points by a few dozen numbers."""

import itertools

import numpy as np

from mmdgen.nets.marginals import Marginal

_KNOTS = 96  # spread evenly, at most
RUN = 5  # rows behind every stored number, where there are enough
_MOST_ATOMS = 256
_MOST_GAPS = 16
_TAME = 12  # standard deviations that a column may span, and still go into a network as it is


def describe_category(column: np.ndarray, levels: int, rows: np.ndarray, others: np.ndarray) -> Marginal:
    """A category as a number, with its levels in an order that puts like ones side by side.

    They are compared by the ``others`` columns of some ``rows``.
    On real tables, that does better than a slot for each level.
    """
    column, others = column.astype(int), others.astype(np.float32)
    counts = np.bincount(column, minlength=levels)
    sums = np.eye(levels, dtype=np.float32)[column[rows]].T @ others
    means = sums / np.bincount(column[rows], minlength=levels).clip(1)[:, None]
    distances = np.linalg.norm(means[:, None] - means, axis=2)
    order = [int(distances.sum(1).argmax())]
    while len(order) < levels:
        distances[:, order[-1]] = np.inf
        order.append(int(distances[order[-1]].argmin()))
    values = np.arange(levels, dtype=float).repeat(2)
    shares = np.cumsum([0, *counts[order]]).repeat(2)[1:-1] / len(column)
    encoded = values / max(1, levels - 1) + (shares[::2] + shares[1::2]).repeat(2) / 2
    return Marginal(values.tolist(), shares.tolist(), encoded.tolist(), step=1, order=order)


def describe_number(column: np.ndarray, in_table: bool, knots: int = _KNOTS) -> Marginal:
    """A column's quantiles, and how a network should see it.

    They are no copy of it: a value is stored only if it recurs, and other knots lie between rows. The
    few most extreme rows are left out, so that an outlier has no effect.
    """
    ordered = np.sort(column[~np.isnan(column)])
    empty = 1 - len(ordered) / len(column)
    ordered = ordered if len(ordered) else np.zeros(1)
    step, decimals = _resolution(ordered)
    atoms = _atoms(ordered)
    values, shares, gapped = _quantiles(ordered, atoms, knots)
    if step:
        values = np.round(values * 10**decimals / step) * step / 10**decimals
    marginal = Marginal(values.tolist(), shares.tolist(), step=step, decimals=decimals, empty=empty)
    tame = ordered[-1] - ordered[0] <= _TAME * ordered.std()
    if in_table or len(atoms[0]) or not tame:
        marginal.encoded = _warp(values, shares).tolist()
    elif gapped:  # mapping one column at a time would move points into the gaps between modes
        marginal.values, marginal.shares, marginal.clipped = values[[0, -1]].tolist(), [0.0, 1.0], True
    return marginal


def _resolution(ordered: np.ndarray) -> tuple[int, int]:
    """The `Marginal`'s step and decimals."""
    some = ordered[:: max(1, len(ordered) // 5000)]
    for decimals in range(7):
        if abs(ordered[[0, -1]]).max() * 10**decimals > 2**53 / (1 if decimals == 0 else 1000):
            break
        if all((np.round(part * 10**decimals) / 10**decimals == part).all() for part in (some, ordered)):
            step = int(np.gcd.reduce(np.round(ordered * 10**decimals).astype(np.int64)))
            return max(1, step), decimals
    return 0, 0


def _atoms(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the past-last row of each value that recurs often enough to be kept as it is."""
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    counts = np.diff(starts, append=len(ordered))
    is_discrete = len(starts) <= min(_MOST_ATOMS, len(ordered) / 4)
    least = min(RUN, len(ordered) / 4 + 1) if is_discrete else max(RUN, len(ordered) / 300)
    often = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_ATOMS, (counts >= least).sum())])
    return starts[often], (starts + counts)[often]


def _quantiles(
    ordered: np.ndarray, atoms: tuple[np.ndarray, np.ndarray], knots: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Knots' values and shares, and whether the bulk of the column has a wide gap."""
    count, (firsts, ends) = len(ordered), atoms
    edge = min(RUN, count // 20)
    tail = np.geomspace(RUN, max(RUN, count / knots), max(1, int(np.log2(max(2, count / knots / RUN)) * 2)))
    places = np.concatenate([np.linspace(0, count, min(knots, count // (2 * RUN)) + 2), tail, count - tail])
    places = np.unique(places.clip(edge, count - edge).astype(int))  # each is the number of rows below a knot

    def between(places: np.ndarray) -> np.ndarray:
        return (ordered[(places - 1).clip(0)] + ordered[places.clip(max=count - 1)]) / 2

    gaps = _gaps(ordered, places)
    places = np.setdiff1d(places, np.concatenate([gaps, firsts, ends]))
    pairs = [(places, between(places)), (gaps, between(gaps - 1)), (gaps, between(gaps + 1))]
    pairs += [(firsts, ordered[firsts]), (ends, ordered[firsts])]
    places, values = (np.concatenate(parts) for parts in zip(*pairs))
    order = np.lexsort((values, places))
    values, shares = np.maximum.accumulate(values[order]), places[order] / count
    shares[[0, -1]] = 0, 1
    bulk = np.quantile(ordered, np.linspace(0.02, 0.98, 100))
    return values, shares, bool(np.diff(bulk).max() > 0.06 * (bulk[-1] - bulk[0]))


def _gaps(ordered: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The number of rows below each of the widest gaps, which a straight line between two knots would fill."""
    found = []
    for first, end in itertools.pairwise(places):
        steps = np.diff(ordered[max(0, first - 1) : end + 1])
        place = max(1, first) + int(steps.argmax()) if len(steps) >= RUN else 0
        if RUN <= place <= len(ordered) - RUN and steps.max() > 0.6 * steps.sum():
            found.append((steps.max(), place))
    return np.unique([place for _, place in sorted(found, reverse=True)[:_MOST_GAPS]]).astype(int)


def _warp(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Ranks, which tell near values apart, plus the values with their tails compressed, which keep far ones far."""
    first, last = np.searchsorted(values, values, "left"), np.searchsorted(values, values, "right") - 1
    ranks = (shares[first] + shares[last]) / 2
    low, middle, high = np.interp([0.1, 0.5, 0.9], shares, values)
    distances = np.abs(values - middle)
    spread = (high - low) / 2 or (np.median(distances[distances > 0]) if distances.any() else 1.0)
    return 2 * ranks + np.arcsinh((values - middle) / spread)
