"""The rule on what a shared model of rows may hold, and the functions through which all of that is taken from data.

**A model holds a value, a level or a class only if at least five different records have it. Every other number that
it holds about a column is an average over at least five.**

A record is a row together with its duplicates, or all the rows of one person. Code that puts anything from a table or
from points into a model, other than by training, gets it from here.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mmdgen.errors import InputError, counted

LEAST_RECORDS = 5

KNOTS = 96
"""How many quantiles are spread evenly over a column, by default."""

NEGLIGIBLE = 1e-6
"""`expected_matches` stops early once all its results are below this, so smaller ones are upper bounds."""

_FAR_GROUP = 10  # values that lie apart from all others are outliers if there are fewer than this
_MOST_COPIES = 20  # of a row that count as one record. Beyond that, they are a common pattern
_WIDEST_WINDOW = 4 * LEAST_RECORDS
_MOST_ATOMS, _MOST_GAPS = 256, 16


def find_records(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Number the record of each row of ``values`` ``(n, columns)``, given ``keys`` that are equal for equal rows.

    Equal rows are one record that was saved again, unless chance explains them, as it does in a few discrete columns.
    """
    _, first, group, copies = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(copies > 1)
    if not len(repeated):
        return np.arange(len(keys))
    records = np.ones(len(copies), int)
    by_chance = np.ceil(LEAST_RECORDS * expected_matches(values, first[repeated], copies[repeated]))
    records[repeated] = np.maximum(by_chance, np.ceil(copies[repeated] / _MOST_COPIES)).clip(1, copies[repeated])
    turn = np.empty_like(group)  # of each row among its copies
    turn[group.argsort(kind="stable")] = np.arange(len(keys)) - np.repeat(copies.cumsum() - copies, copies)
    return (records.cumsum() - records)[group] + turn % records[group]


def expected_matches(values: np.ndarray, rows: np.ndarray, copies: np.ndarray | None = None) -> np.ndarray:
    """Return how many rows would equal each of some ``rows``, if the columns were independent.

    Args:
        copies: How often each of those rows is there. If given, a number that only they have is taken to be
            unrepeatable, unless it is 0 or its column is discrete.
    """
    expected = np.full(len(rows), float(len(values)))
    for column in values.T:
        distinct, place, counts = np.unique(column.astype(np.float64), return_inverse=True, return_counts=True)
        own = place[rows]
        expected *= counts[own] / len(values)
        if copies is not None and not _is_discrete(distinct, counts):
            expected *= (counts[own] > copies) | (np.nan_to_num(distinct[own]) == 0)
        if expected.max() < NEGLIGIBLE:
            break
    return expected


def _is_discrete(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether a column's values fill much of a grid, or several are far more frequent than most."""
    steps = np.diff(distinct[~np.isnan(distinct)])
    popular = counts >= LEAST_RECORDS * np.bincount(counts).argmax()
    return bool(not len(steps) or steps.sum() < 4 * len(distinct) * steps.min() or popular.sum() >= LEAST_RECORDS)


def support(codes: np.ndarray, records: np.ndarray, count: int) -> np.ndarray:
    """Count the different records that have each of ``count`` codes. Rows with a code of -1 are ignored."""
    known, width = codes >= 0, int(records.max(initial=0)) + 1
    pairs = np.sort(codes[known].astype(np.int64) * width + records[known])
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // width, minlength=count)


def may_hold(codes: np.ndarray, records: np.ndarray, count: int) -> np.ndarray:
    """Return whether a model may hold each of ``count`` levels, classes or clusters, given each row's code."""
    return support(codes, records, count) >= LEAST_RECORDS


def require_enough(records: np.ndarray, name: str) -> None:
    """Raise an `InputError` if there are under five ``records``, since a model could then hold nothing."""
    if not _are_enough(records):
        rows = counted(len(np.unique(records)), "different row")
        raise InputError(f"{name} has {rows}. A model of fewer than {LEAST_RECORDS} would give them away.")


def classes_left_out(sizes: Mapping[str, int]) -> str:
    """Return the line that names the classes which are too small to learn, with their ``sizes``."""
    named = ", ".join(f"{name!r} ({count})" for name, count in list(sizes.items())[:20])
    return f"left out {len(sizes)} class(es) with too few different samples to learn without copying: {named}"


def one_row_each(records: np.ndarray) -> np.ndarray:
    """Return the index of the first row of every record, in rising order."""
    return np.sort(np.unique(records, return_index=True)[1])


class Quantiles(NamedTuple):
    """What a model may hold of a column of numbers. All is empty if fewer than five records have a number.

    Attributes:
        values: Rising. One that is frequent is there twice, at each end of its share.
        shares: The share of the column below each of the ``values``.
        has_atoms: Whether any value is frequent.
        usual: The column's values, sorted, without those that could show in its resolution. They are not to be stored.
    """

    values: np.ndarray
    shares: np.ndarray
    has_atoms: bool
    usual: np.ndarray


def quantiles(column: np.ndarray, records: np.ndarray, most: int = KNOTS, most_shared: int = 0) -> Quantiles:
    """Return about ``most`` quantiles of a column, and its frequent values. NaN is ignored, and outliers are dropped.

    Each is a value that five records share, or the mean of five or more neighbouring values, no two of which
    groups overlap.

    Args:
        most_shared: If given, so many of the values that five records share count as frequent, however small a share.
    """
    filled = ~np.isnan(column)
    if not _are_enough(records[filled]):
        return Quantiles(np.empty(0), np.empty(0), False, np.empty(0))
    entries = _Entries(column[filled], records[filled])
    atoms = entries.atoms(most_shared)
    knots = [(place, entries.values[first]) for first, end in atoms for place in (first, end)]
    first, end = entries.without_outliers()
    knots += entries.knots(first, end, atoms, most)
    places, values = (np.array(part) for part in zip(*sorted(knots))) if knots else (np.empty(0), np.empty(0))
    if not atoms and len(set(values)) < 2:  # too few for two groups
        kept = entries.values[first:end] if knots else entries.values
        places, values = np.array([0, len(entries.values)]), _around_the_mean(kept)
    shares = entries.below[places.astype(int)] / entries.below[-1]
    shares[[0, -1]] = 0, 1
    usual = entries.shared.copy()
    if _are_enough(entries.records[first:end][~usual[first:end]]) or not usual.any():
        usual[first:end] = True
    return Quantiles(np.maximum.accumulate(values), shares, bool(atoms), entries.values[usual])


def block_quantiles(ordered: np.ndarray, most: int) -> np.ndarray:
    """Return two to ``most`` quantiles at the middles of equal blocks, for sorted columns ``(columns, records)``.

    Each is a value that five of these records share, or else the mean of five or more values that are not shared.
    """
    count, runs = ordered.shape[1], np.cumsum(np.diff(ordered, prepend=np.nan) != 0).reshape(ordered.shape)
    shared, found = np.bincount(runs.ravel())[runs] >= LEAST_RECORDS, []
    if count < 2 * LEAST_RECORDS:
        middle = ordered[:, count // 2, None]  # if any value is shared, it is this one
        return np.where(shared.any(1, keepdims=True), middle, _around_the_mean(ordered))
    edges = np.linspace(0, count, min(most, count // LEAST_RECORDS) + 1).astype(int)
    for first, end in itertools.pairwise(edges):
        middle, rare = (first + end) // 2, ~shared[:, first:end]
        mean = (ordered[:, first:end] * rare).sum(1, dtype=np.float64) / rare.sum(1).clip(1)
        nearest = np.where(shared, np.abs(np.arange(count) - middle), count).argmin(1)
        snapped = shared[:, middle] | (rare.sum(1) < LEAST_RECORDS)
        found.append(np.where(snapped, ordered[np.arange(len(ordered)), nearest], mean))
    return np.maximum.accumulate(np.stack(found, axis=1), axis=1)


def _are_enough(records: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.bincount(records)) >= LEAST_RECORDS)


def _around_the_mean(values: np.ndarray) -> np.ndarray:
    """Return two numbers either side of the mean of the last axis, both within the values' range."""
    mean = values.mean(-1, keepdims=True, dtype=np.float64)
    share = 2**0.5 - 1  # under a half; and irrational, so that the result is never one of some round values
    return mean + np.abs(values - mean).mean(-1, keepdims=True) * np.array([-share, share])


class _Entries:
    """A column, sorted, with one entry for each value of each record. A place is the number of entries below it.

    Attributes:
        below: The number of rows below each place, and last that of all rows.
        shared: Whether five records have each entry's value.
    """

    def __init__(self, column: np.ndarray, records: np.ndarray) -> None:
        order = np.lexsort((records, column)) if np.bincount(records).max() > 1 else column.argsort()
        column, records = column[order], records[order]
        starts = np.flatnonzero((np.diff(column, prepend=np.nan) != 0) | (np.diff(records, prepend=-1) != 0))
        self.values, self.records, self.below = column[starts], records[starts], np.append(starts, len(column))
        self._firsts = np.flatnonzero(np.diff(self.values, prepend=np.nan) != 0)  # of each different value
        self._sizes = np.diff(self._firsts, append=len(starts))
        self.shared = np.repeat(self._sizes >= LEAST_RECORDS, self._sizes)
        self._averaged = np.zeros(len(starts), bool)

    def atoms(self, most_shared: int) -> list[tuple[int, int]]:
        """Return the range of entries of each *atom*: a shared value that is frequent enough to get its own share."""
        firsts, ends, rows = self._firsts, self._firsts + self._sizes, self.below[-1]
        counts = np.where(self._sizes >= LEAST_RECORDS, self.below[ends] - self.below[firsts], 0)
        least = 1 if most_shared or len(firsts) <= min(_MOST_ATOMS, rows / 4) else rows / 300
        (often,) = np.nonzero(counts >= least)
        often = np.sort(often[np.argsort(-counts[often], kind="stable")[: most_shared or _MOST_ATOMS]])
        return list(zip(firsts[often].tolist(), ends[often].tolist()))

    def without_outliers(self) -> tuple[int, int]:
        """Return the range of entries that remains when the few far values at each end are dropped."""

        def apart(values: np.ndarray) -> int:
            most = min(_FAR_GROUP - 1, max(LEAST_RECORDS - 1, len(values) // 4), len(values) - LEAST_RECORDS)
            steps = np.abs(np.diff(values[: 2 * _FAR_GROUP]))
            return next((k for k in range(most, 0, -1) if steps[k - 1] > 2 * steps[k : k + _FAR_GROUP].sum()), 0)

        end = len(self.values) - apart(self.values[::-1])
        return apart(self.values[:end]), end

    def knots(self, first: int, end: int, atoms: list[tuple[int, int]], most: int) -> list[tuple[int, float]]:
        """Return the place and the value of each quantile from entry ``first`` to ``end``, between the atoms."""
        count = len(self.values)
        edge = LEAST_RECORDS if count >= 100 else 0  # where they can be spared, the most extreme ones go, near or far
        first, end = max(first, edge), min(end, count - edge)
        tail = np.geomspace(_FAR_GROUP, max(_FAR_GROUP, count / most), max(1, int(2 * np.log2(count / most / 5 + 1))))
        even = np.linspace(0, count, min(most, count // (2 * LEAST_RECORDS)) + 2)
        wanted = np.unique(np.concatenate([even, tail, count - tail]).clip(first, end).astype(int))
        # At each end of the column, and on each side of a wide gap, a knot stands at the very edge.
        pinned, atom_starts = {first, end, *self._gaps(wanted)}, {start for start, _ in atoms}
        cuts = sorted(cut for cut in {*pinned, *itertools.chain(*atoms)} if first <= cut <= end)
        found = []
        for low, high in itertools.pairwise(cuts):
            if low in atom_starts or (low in pinned and any(start < low < stop for start, stop in atoms)):
                continue
            inner = wanted[np.searchsorted(wanted, low, "right") : np.searchsorted(wanted, high)].tolist()
            for place in (*(side for side in (low, high) if side in pinned), *inner):
                if knot := self._knot(place, low, high):
                    found.append((place if place in pinned else knot[0], knot[1]))
        return found

    def _gaps(self, places: np.ndarray) -> list[int]:
        """Return the places of the widest gaps, which a straight line between two knots would fill."""
        found = []
        for first, end in itertools.pairwise(places.tolist()):
            steps = np.diff(self.values[max(0, first - 1) : end + 1])
            if len(steps) >= LEAST_RECORDS and steps.max() > 0.6 * steps.sum():
                found.append((steps.max(), max(1, first) + int(steps.argmax())))
        return [place for _, place in sorted(found, reverse=True)[:_MOST_GAPS]]

    def _knot(self, place: int, low: int, high: int) -> tuple[int, float] | None:
        """Return a place near ``place``, with a shared value or a mean of entries between ``low`` and ``high``."""
        if self.shared[nearest := min(place, high - 1)]:
            return place, self.values[nearest]
        for size in range(LEAST_RECORDS, min(_WIDEST_WINDOW, high - low) + 1):
            first = min(max(low, place - size // 2), high - size)
            window = slice(first, first + size)
            if self._averaged[window].any():
                return None
            values = self.values[window]
            mean, span = values.mean(), values[-1] - values[0]
            enough = len(set(self.records[window][~self.shared[window]].tolist())) >= LEAST_RECORDS
            # Across one wide step, a mean would betray the few on its far side. Nor may it happen to be a row's value.
            if enough and np.diff(values).max() <= 0.8 * span and np.abs(values - mean).min() > 1e-3 * span:
                self._averaged[window] = True
                return first + size // 2, mean
        return None
