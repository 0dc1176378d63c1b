"""The shape and the units of a data set."""

import functools

import numpy as np

from mmdgen import privacy
from mmdgen.data.marginals import KNOTS, describe_category, describe_number
from mmdgen.data.samples import Samples, chunks
from mmdgen.nets.domain import Domain
from mmdgen.nets.marginals import Marginal

_DESCRIBED_NUMBERS = 30_000_000  # a larger set is described by some of its rows
_COMPARED_ROWS, _COMPARED_COLUMNS = 20_000, 100  # for the order of a category's levels
_ALL_KNOTS = 20_000  # in all columns together, which bounds a model's header


def describe(samples: Samples, with_marginals: bool = True) -> Domain:
    """The domain of checked samples, without its labels."""
    values, row_shape = samples.values, list(samples.values.shape[1:])
    if values.ndim > 2:
        dtype = "float32" if values.dtype.kind == "f" else values.dtype.name
        domain = Domain(list(samples.shape), row_shape, dtype)
        domain.value_range, domain.channels_first = list(samples.value_range), samples.channels_first
    else:
        domain = _describe_points(samples, with_marginals)
    if samples.conditions is not None:
        moments = _moments([_without_outliers(samples.conditions, samples.records_of(np.arange(len(values))))])
        domain.condition_mean, domain.condition_scale = (part.tolist() for part in moments)
    return domain


def _without_outliers(conditions: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Conditions held to three times their usual range, since one far beyond it would show in their mean."""
    privacy.require_enough(records, "the array of conditions")
    low, high = np.array([privacy.quantiles(column, records, KNOTS).values[[0, -1]] for column in conditions.T]).T
    return conditions.clip(2 * low - high, 2 * high - low)


def _describe_points(samples: Samples, with_marginals: bool) -> Domain:
    values = samples.values.reshape(len(samples.values), -1)
    rows = np.arange(len(values)) if samples.labels is None else np.flatnonzero(samples.labels >= 0)
    if len(rows) * values.shape[1] > _DESCRIBED_NUMBERS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _DESCRIBED_NUMBERS // values.shape[1], replace=False))
    values = values if len(rows) == len(values) else values[rows]
    if values.dtype.kind == "f":
        dtype = "float32" if values.dtype.itemsize <= 4 else "float64"
    else:
        dtype = values.dtype.name if with_marginals else "float64"
    domain = Domain([], list(samples.values.shape[1:]), dtype, fields=samples.fields)
    if with_marginals:
        privacy.require_enough(samples.records_of(rows), samples.name)
        domain.marginals = _marginals(samples, values, samples.records_of(rows))
        domain.least_records = privacy.LEAST_RECORDS
    mean, scale = _moments([domain.encode(chunk) for _, chunk in chunks(values)])  # encoding clips any outlier
    start = 0
    for marginal in domain.marginals:  # a rare level or value must not outweigh everything else
        slots = slice(start, start + marginal.slots)
        start = slots.stop
        span = marginal.encoded[-1] - marginal.encoded[0] if marginal.encoded else 0
        scale[slots] = np.maximum(scale[slots], [span / 8, 0.25][: marginal.slots])
    domain.shape, domain.mean, domain.scale = [len(mean)], mean.tolist(), scale.tolist()
    return domain


def _marginals(samples: Samples, values: np.ndarray, records: np.ndarray) -> list[Marginal]:
    learned: list = [field for field in samples.fields if not field.is_label] or [None] * values.shape[1]
    knots = min(KNOTS, max(16, _ALL_KNOTS // len(learned)))
    marginals: list[Marginal] = []
    rows = np.arange(0, len(values), -(-len(values) // _COMPARED_ROWS))

    @functools.cache
    def ranks() -> np.ndarray:
        some = values[rows, :_COMPARED_COLUMNS].T
        return np.stack([np.sort(column).searchsorted(column) / len(rows) for column in some], axis=1)

    for field, column in zip(learned, np.ascontiguousarray(values.T)):
        if field and field.levels:
            others = np.delete(ranks(), len(marginals), axis=1) if len(marginals) < _COMPARED_COLUMNS else ranks()
            marginals.append(describe_category(column, len(field.levels), rows, others))
        else:
            marginals.append(describe_number(column.astype(np.float64), records, field is not None, knots))
    return marginals


def _moments(parts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation."""
    origin, count = parts[0][0].astype(np.float64), sum(map(len, parts))  # from a row, a constant is exactly 0
    mean = sum((part - origin).sum(0) for part in parts) / count
    return origin + mean, np.sqrt(sum(((part - origin - mean) ** 2).sum(0) for part in parts) / count)
