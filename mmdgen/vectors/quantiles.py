"""Fitting a `Marginal` to a column of data."""

import numpy as np

from mmdgen import privacy
from mmdgen.tails import Bend, margin
from mmdgen.vectors.marginals import Marginal

_ALL_KNOTS = 20_000  # quantiles in all columns together, which bounds the size of a model's header
_SHARED_A_KNOT = 6  # values that recur, which a table keeps as they are
_MOST_DECIMALS = 10
_TAME = 12  # standard deviations that a column may span, and still go into a network as it is
_MOST_STEPS = 1000  # in the range of a column that counts something
_EDGE = 0.02  # the share of the data that shows whether it stops abruptly at an end


def knots_for(columns: int) -> int:
    """Return how many quantiles each column gets, in data with this many columns."""
    return min(privacy.KNOTS, max(16, _ALL_KNOTS // columns))


def describe_category(column: np.ndarray, levels: int, rows: np.ndarray, others: np.ndarray) -> Marginal:
    """Fit the marginal of a category, as one number whose order puts similar levels side by side.

    Levels are compared by the means of the ``others`` columns, which are given for some ``rows``.
    On real tables, that does better than a one-hot slot for each level.
    """
    column, others = column.astype(int), others.astype(np.float32)
    counts = np.bincount(column, minlength=levels)
    sums = np.zeros((levels, others.shape[1]), np.float32)
    np.add.at(sums, column[rows], others)
    means = sums / np.bincount(column[rows], minlength=levels).clip(1)[:, None]
    distances = np.stack([np.linalg.norm(mean - means, axis=1) for mean in means])
    order = [int(distances.sum(1).argmax())]
    while len(order) < levels:
        distances[:, order[-1]] = np.inf
        order.append(int(distances[order[-1]].argmin()))
    values = np.arange(levels, dtype=float).repeat(2)
    shares = np.cumsum([0, *counts[order]]).repeat(2)[1:-1] / len(column)
    encoded = values / max(1, levels - 1) + (shares[::2] + shares[1::2]).repeat(2) / 2
    return Marginal(values.tolist(), shares.tolist(), encoded.tolist(), step=1, order=order)


def describe_number(column: np.ndarray, records: np.ndarray, in_table: bool, knots: int = privacy.KNOTS) -> Marginal:
    """Fit the marginal of a column of numbers, from the quantiles that `mmdgen.privacy` allows.

    A column in which too few ``records`` have a number becomes one that is always empty.

    Args:
        in_table: Keep more of the values that recur, and always show the network ranks and compressed values.
            Otherwise it sees those only if the column is discrete or has long tails.
    """
    values, shares, has_atoms, usual = privacy.quantiles(column, records, knots, _SHARED_A_KNOT * knots * in_table)
    if not len(values):
        return Marginal([0.0, 0.0], [0.0, 1.0], [1.0, 1.0], empty=1.0)
    step, decimals = _resolution(usual)
    cells: dict = dict(step=step, decimals=decimals, empty=float(np.isnan(column).mean()))
    if in_table or has_atoms or np.ptp(column) > _TAME * column.clip(values[0], values[-1]).std():
        return Marginal(values.tolist(), shares.tolist(), _warp(values, shares).tolist(), **cells)
    if _has_wide_gap(column):  # mapping one column at a time would move points into the gaps between modes
        return Marginal(values[[0, -1]].tolist(), [0.0, 1.0], clipped=True, **cells)
    return Marginal(values.tolist(), shares.tolist(), **cells)


def describe_outcome(column: np.ndarray, records: np.ndarray, knots: int) -> Marginal:
    """Fit the marginal of a column that is to be generated given conditions.

    A map from quantile to quantile would bend a simple law for each condition into a rough one. So a network sees the
    column as it is, or with smoothly compressed tails, and samples may go a little past an end at which the data thins
    out. Only a column with empty cells, or with frequent values that are no counts, is mapped as without conditions.
    """
    values, shares, has_atoms, usual = privacy.quantiles(column, records, knots)
    if not len(values) or values[0] == values[-1] or np.isnan(column).any():
        return describe_number(column, records, False, knots)
    (step, decimals), span = _resolution(usual), values[-1] - values[0]
    is_count = has_atoms and span * 10**decimals <= _MOST_STEPS * step
    if has_atoms and not is_count:
        return describe_number(column, records, False, knots)
    bend = (
        Bend.to_normal(values, shares) if not is_count and span > _TAME * _spread(values, shares) else Bend(values[0])
    )
    bent = bend(values)
    near, width = np.interp([_EDGE, 1 - _EDGE], shares, bent), bent[-1] - bent[0]
    thins_out = (abs(near - bent[[0, -1]]) > 3 * _EDGE * width) | (len(column) < 20 / _EDGE)
    beyond = np.where(thins_out, margin(len(column)), privacy.LEAST_RECORDS / len(column))
    ends = bend.inverse(bent[[0, -1]] + np.array([-1, 1]) * width * beyond)
    ends = ends if not is_count else (ends * 10**decimals / step).round() * step / 10**decimals
    ends = ends.clip(0 if values[0] >= 0 else -np.inf, 0 if values[-1] <= 0 else np.inf)
    encoded = np.linspace(bend(ends[0]), bend(ends[1]), knots if bend.softness else 2)
    grid = [ends[0], *bend.inverse(encoded[1:-1]), ends[1]]
    form: dict = dict(step=step, decimals=decimals, clipped=True)
    return Marginal(list(map(float, grid)), np.linspace(0, 1, len(grid)).tolist(), encoded.tolist(), **form)


def _spread(values: np.ndarray, shares: np.ndarray) -> float:
    """Return the standard deviation of the normal law that has these quartiles."""
    return float(np.ptp(np.interp([0.25, 0.75], shares, values))) / 1.349


def _has_wide_gap(column: np.ndarray) -> bool:
    bulk = np.quantile(column, np.linspace(0.02, 0.98, 100))
    return bool(np.diff(bulk).max() > 0.06 * (bulk[-1] - bulk[0]))


def _resolution(ordered: np.ndarray) -> tuple[int, int]:
    """Return the `Marginal.step` and the decimals of the coarsest grid that holds some sorted values."""
    some = ordered[:: max(1, len(ordered) // 5000)]
    if abs(ordered[[0, -1]]).max() > 2**53 and (some % 1 == 0).all() and abs(some).min() < 2**31:
        return 1, 0  # whole numbers, of which a huge one may stand for "unknown"
    is_single = bool((some.astype(np.float32) == some).all())  # then 0.1 was rounded to the nearest float32
    for decimals in range(_MOST_DECIMALS + 1):
        if (largest := abs(ordered[[0, -1]]).max() * 10**decimals) > 2**53 / (1 if decimals == 0 else 1000):
            break
        kind = np.float32 if is_single and largest < 2**21 else np.float64
        if all(((np.round(part * 10**decimals) / 10**decimals).astype(kind) == part).all() for part in (some, ordered)):
            step = int(np.gcd.reduce(np.round(ordered * 10**decimals).astype(np.int64)))
            return max(1, step), decimals
    return 0, 0


def _warp(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Add ranks, which tell near values apart, to the values with compressed tails, which keep far ones far."""
    first, last = np.searchsorted(values, values, "left"), np.searchsorted(values, values, "right") - 1
    ranks = (shares[first] + shares[last]) / 2
    low, middle, high = np.interp([0.1, 0.5, 0.9], shares, values)
    distances = np.abs(values - middle)
    spread = (high - low) / 2 or (np.median(distances[distances > 0]) if distances.any() else 1.0)
    return 2 * ranks + np.arcsinh((values - middle) / spread)
