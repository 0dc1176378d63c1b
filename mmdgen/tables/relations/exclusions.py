"""Finding the values of different columns that never occur together."""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse

from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.kinds import EVIDENCE, EXCEPTIONS, Exclusion, Relations

_FEW_VALUES, _FREQUENT = 32, 0.05  # a number has a state for each value if they are few, or else for each frequent one
_FEW_LEVELS = 12  # in a column that may stand for ranges of a number, or take part in a relation of three
_MOST_IN_THREES = 30  # columns
_PAIRS_OF_CELLS, _FEWEST_ROWS = 2e8, 5000
_STRONG_EVIDENCE = 5 * EVIDENCE


def find_cuts(table: NumberedTable) -> list[list[float]]:
    """Return `Relations.cuts`: between levels, around frequent numbers, and where a number decides a level."""
    cuts = [np.arange(1, len(field.levels)) - 0.5 for field in table.fields]
    for j in table.numbers:
        (values, counts), grid = table.distinct[j], table.grids[j]
        own = values[table.shared_values(j) & ((len(values) <= _FEW_VALUES) | (counts >= _FREQUENT * counts.sum()))]
        cuts[j] = np.concatenate([grid.below(own), grid.above(own)])
    spread = [j for j in table.numbers if len(table.distinct[j][0]) > _FEW_VALUES]
    for i, (levels, _) in enumerate(table.distinct):
        if spread and 1 < len(levels) <= _FEW_LEVELS:
            parts = [table.values[:20_000, spread][table.values[:20_000, i] == level] for level in levels]
            for j, threshold in _thresholds(table, spread, [part for part in parts if len(part)]):
                cuts[j] = np.append(cuts[j], threshold)
    ordered = [np.sort(each) for each in cuts]
    return [each[np.diff(each, prepend=-np.inf) > grid.half].tolist() for each, grid in zip(ordered, table.grids)]


def _thresholds(table: NumberedTable, columns: list[int], parts: list[np.ndarray]) -> list[tuple[int, float]]:
    """Return each column and value that has some ``parts`` of the rows wholly below it, and all the others above.

    A threshold must be a round number or a shared value, since any other would give away the rows next to it.
    """
    lows, highs = (np.stack([extreme.reduce(part) for part in parts]) for extreme in (np.fmin, np.fmax))
    order, found = lows.argsort(0), []
    sizes = np.take_along_axis(np.stack([(~np.isnan(part)).sum(0) for part in parts]), order, 0).cumsum(0)
    below, above = np.fmax.accumulate(np.take_along_axis(highs, order, 0))[:-1], np.take_along_axis(lows, order, 0)[1:]
    enough = np.minimum(sizes, sizes[-1] - sizes)[:-1] * table.independence >= EVIDENCE
    for i, k in zip(*np.nonzero((below < above) & enough)):
        j, low, high = columns[k], below[i, k], above[i, k]
        shared, half = table.distinct[j][0][table.shared_values(j)], table.grids[j].half
        round_ones = (table.grids[j].snap(np.float64(f"{(low + high) / 2:.{digits}g}")) for digits in (1, 2, 3))
        for value in itertools.chain(round_ones, shared[(low <= shared) & (shared <= high)]):
            if low <= value <= high:
                found.append((j, float(value + half if value == low else value - half)))
                break
    return found


def find_exclusions(table: NumberedTable, divided: Relations) -> list[Exclusion]:
    """Return the exclusions between the states of ``divided``. Those that rule out most come first."""
    values = table.values[: max(_FEWEST_ROWS, int(_PAIRS_OF_CELLS / len(table.fields) ** 2))]
    states = np.stack([divided.state(j, torch.tensor(column)).numpy() for j, column in enumerate(values.T)], axis=1)
    sizes = [len(cuts) + 2 for cuts in divided.cuts]
    used = [j for j, column in enumerate(states.T) if column.min() < column.max()]
    if len(used) < 2:
        return []
    members, starts = _members(states[:, used], [sizes[j] for j in used])
    together, pairs = (members.T @ members).tocsr(), {}
    for a, i in enumerate(used):
        row = together[starts[a] : starts[a + 1]].toarray()
        for b, j in enumerate(used[a + 1 :], a + 1):
            counts = row[:, starts[b] : starts[b + 1]].astype(float)
            counts[-1] *= not table.fields[i].levels  # in a category, that state is a level too rare to keep
            counts[:, -1] *= not table.fields[j].levels
            if counts.any() and (found := _of_pair([i, j], counts, table.independence)):
                pairs[i, j] = found
    few = [j for j in used if len(np.unique(states[:, j])) <= _FEW_LEVELS][:_MOST_IN_THREES]
    found_all = [*pairs.values(), *_of_threes(states[:20_000], sizes, few, pairs, table.independence)]
    # Where a state stands for many numbers, it is only the state that is decided.
    plain = {j for j in used if table.fields[j].levels or len(table.distinct[j][0]) <= _FEW_VALUES}
    ranked = []
    for each in found_all:
        shares = [np.bincount(states[:, j], minlength=sizes[j]) / len(states) for j in each.columns]
        ruled_out = functools.reduce(np.multiply.outer, shares) * ~each.allowed.numpy()
        example = [int(state) for state in np.unravel_index(ruled_out.argmax(), ruled_out.shape)]
        ranked.append(
            (replace(each, decided=[j for j in each.decided if j in plain], example=example), ruled_out.sum())
        )
    return [each for each, _ in sorted(ranked, key=lambda pair: (-len(pair[0].decided), -pair[1]))]


def _members(states: np.ndarray, sizes: list[int]) -> tuple[sparse.csr_array, np.ndarray]:
    """Return a one-hot matrix with a column for each state of each column, and where each column's states start."""
    starts, (rows, width) = np.cumsum([0, *sizes]), states.shape
    parts = np.ones(states.size, np.int32), (states + starts[:-1]).ravel(), np.arange(rows + 1) * width
    return sparse.csr_array(parts, shape=(rows, starts[-1])), starts


def _of_pair(columns: list[int], counts: np.ndarray, independence: float) -> Exclusion | None:
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum() * independence
    absent = counts <= EXCEPTIONS * expected
    # Where some combinations occur only once or twice, others may be absent by chance.
    scarce = (expected >= EVIDENCE) & ~absent & (counts * independence <= 3)
    is_clean = 4 * scarce.sum() <= (absent & (expected >= EVIDENCE)).sum()
    forbidden, decided = absent & (expected >= (EVIDENCE if is_clean else _STRONG_EVIDENCE)), []
    for axis in (0, 1):
        others = _other_than_decided(np.moveaxis(counts, axis, -1), independence)
        if others is not None:
            forbidden |= np.moveaxis(others, -1, axis)
            decided.append(columns[axis])
    return Exclusion.of(columns, ~forbidden, decided) if forbidden.any() else None


def _other_than_decided(counts: np.ndarray, independence: float) -> np.ndarray | None:
    """If the other axes decide the last, return the combinations that are thereby ruled out."""
    flat = counts.reshape(-1, counts.shape[-1])
    exceptions, unusual = flat.sum() - flat.max(1).sum(), flat.sum() - flat.sum(0).max()
    if unusual * independence < EVIDENCE or exceptions > min(EXCEPTIONS * flat.sum(), unusual / 100):
        return None
    is_known = counts.sum(-1, keepdims=True) * independence >= 3
    return is_known & (counts < counts.max(-1, keepdims=True))


def _of_threes(
    states: np.ndarray,
    sizes: list[int],
    columns: list[int],
    pairs: dict[tuple[int, int], Exclusion],
    independence: float,
) -> list[Exclusion]:
    """Return the cases in which two columns decide a third, and rule out more than pairs do. One for each column."""
    if len(columns) < 3:
        return []
    members, starts = _members(states[:, columns], [sizes[j] for j in columns])
    done, found = {j for each in pairs.values() for j in each.decided}, list[Exclusion]()
    for i, j in itertools.combinations(columns, 2):
        joint = _members((states[:, i] * sizes[j] + states[:, j])[:, None], [sizes[i] * sizes[j]])[0]
        together = (joint.T @ members).toarray()
        agreeing = np.maximum.reduceat(together, starts[:-1], axis=1).sum(0)
        for place in np.flatnonzero(agreeing >= (1 - EXCEPTIONS) * len(states)):
            if (k := columns[place]) in {i, j, *done} or any({i, j, k} == set(each.columns) for each in found):
                continue
            counts = together[:, starts[place] : starts[place + 1]].reshape(sizes[i], sizes[j], -1)
            if (forbidden := _other_than_decided(counts, independence)) is None:
                continue
            expected = counts.sum(2, keepdims=True) * counts.sum((0, 1)) / len(states) * independence
            new = forbidden & _allowed(pairs, i, k, sizes)[:, None] & _allowed(pairs, j, k, sizes)
            if (expected * new).sum() >= math.log(len(columns) ** 3) + EVIDENCE:  # since so many are tried
                found.append(Exclusion.of([i, j, k], ~forbidden, [k]))
                done.add(k)
    return found


def _allowed(pairs: dict[tuple[int, int], Exclusion], i: int, j: int, sizes: list[int]) -> np.ndarray:
    if (found := pairs.get((min(i, j), max(i, j)))) is None:
        return np.ones((sizes[i], sizes[j]), bool)
    return found.allowed.numpy() if i < j else found.allowed.numpy().T
