"""Dividing a column into bins. All that is stored comes from the quantiles that `mmdgen.privacy` allows."""

import numpy as np

from mmdgen import privacy
from mmdgen.tables.chain.layout import Bins
from mmdgen.tables.grids import Grid

_RECORDS_A_BIN = 10
_MOST_ROUND_STEPS, _LEAST_GAIN = 2, 10
_TIME_STEPS = [60.0, 300.0, 900.0, 1800.0, 3600.0, 86400.0]


def bins_of(values: np.ndarray, shares: np.ndarray, grid: Grid, most: int, records: float, cuts: list[float]) -> Bins:
    """Return about ``most`` bins of equal share for some quantiles. A frequent value has a bin of its own.

    Args:
        records: How many records the quantiles stand for.
        cuts: Edges that the bins must have.
    """
    steps, is_atom = np.diff(shares), np.diff(values) == 0
    is_heavy = is_atom & ((steps >= 0.7 / most) | (is_atom.sum() <= 1.25 * most))
    light = np.append(0, (steps * ~is_heavy).cumsum())
    count = int(
        min(max(most * light[-1], most / 2 * (is_heavy.sum() < most / 2)), records * light[-1] / _RECORDS_A_BIN)
    )
    tails = np.array([0.08, 0.3]) / max(count, 1)
    inner = np.interp(np.concatenate([np.arange(1, count) / count, tails, 1 - tails]) * light[-1], light, values)
    heavy = values[:-1][is_heavy]
    wanted = np.concatenate(
        [grid.below(grid.snap(np.append(inner[: len(inner) * (count > 1)], heavy))), grid.above(grid.snap(heavy))]
    )

    required = np.array(cuts)
    wanted = wanted[np.abs(wanted[:, None] - required).min(1, initial=np.inf) > grid.half]
    edges, last, least = [], 0.0, (privacy.LEAST_RECORDS - 1) / records
    for edge, is_cut in sorted([*((edge, False) for edge in wanted.tolist()), *((cut, True) for cut in cuts)]):
        below = float(np.interp(edge, values, shares, left=0, right=1))
        if is_cut or min(below - last, 1 - below) >= least:
            edges.append(edge)
            last = below
    return Bins(values.tolist(), shares.tolist(), edges)


def bins_of_levels(counts: np.ndarray) -> Bins:
    """Return a bin for each level of a category."""
    levels, shares = np.arange(len(counts), dtype=float), np.cumsum([0, *counts]).repeat(2)[1:-1] / counts.sum()
    return Bins(levels.repeat(2).tolist(), shares.tolist(), (levels[1:] - 0.5).tolist())


def roundness(rare: np.ndarray, records: np.ndarray, bins: Bins, grid: Grid, is_time: bool) -> dict[str, list]:
    """Return `Link.round_steps` and `Link.round_shares`, from the values that are too ``rare`` to be stored."""
    finest, span = 2 * grid.half, bins.values[-1] - bins.values[0]
    candidates = _TIME_STEPS if is_time else [m * 10.0**e for e in range(-3, 7) for m in (1, 5)]
    candidates = [
        step for step in candidates if 1.5 * finest < step < span / 8 and (not grid.step or _is_on(step, finest))
    ]
    on = {step: _is_on(rare, step) for step in candidates}
    steps: list[float] = []
    while len(steps) < _MOST_ROUND_STEPS and (gains := {step: _gain(step, steps, on, finest, records) for step in on}):
        if gains[best := max(gains, key=gains.__getitem__)] < _LEAST_GAIN:
            break
        steps = sorted([*steps, best], reverse=True)
    if not steps:
        return {}
    places, count = np.searchsorted(bins.edges, rare), bins.size - 1
    overall = _round_shares(steps, on, finest, np.ones(len(rare), bool))
    own = enumerate(privacy.may_hold(places, records, count))
    shares = [_round_shares(steps, on, finest, places == k) if is_large else overall for k, is_large in own]
    return {"round_steps": steps, "round_shares": shares}


def _is_on(values: np.ndarray | float, step: float) -> np.ndarray:
    return np.abs(np.round(values / step) - values / step) < 1e-6


def _gain(step: float, chosen: list[float], on: dict[float, np.ndarray], finest: float, records: np.ndarray) -> float:
    """Return the log-likelihood that one more grid adds, if enough records lie on it and on no coarser one."""
    finer = max((each for each in chosen if each <= step), default=None)
    coarser = min((each for each in chosen if each > step), default=None)
    among = np.ones(len(records), bool) if finer is None else on[finer]
    among, chance = among & (True if coarser is None else ~on[coarser]), (finer or finest) / step
    hits, count = (among & on[step]).sum(), among.sum()
    if finer == step or hits <= chance * count or len(np.unique(records[among & on[step]])) < privacy.LEAST_RECORDS:
        return 0.0
    misses = count - hits
    return float(hits * np.log(hits / count / chance) + misses * np.log(max(misses, 1) / count / (1 - chance)))


def _round_shares(steps: list[float], on: dict[float, np.ndarray], finest: float, among: np.ndarray) -> list[float]:
    """Return the share of values to round to each grid or a coarser one, allowing for those that land there anyway."""
    grids, seen = np.array([*steps, finest]), [*(on[step][among].mean() for step in steps), 1.0]
    weights = np.linalg.solve(np.minimum(1, grids / grids[:, None]), seen).clip(0)
    return (weights.cumsum()[:-1] / weights.sum()).round(3).tolist()
