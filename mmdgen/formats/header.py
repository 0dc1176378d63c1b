"""Checking a model's header, which may come from anyone, before anything is built from it."""

import math
from typing import Any, get_args

import numpy as np

from mmdgen.formats.bounded import MAX_DEPTH
from mmdgen.nets.domain import Domain
from mmdgen.nets.fields import Field, Kind
from mmdgen.nets.marginals import Marginal

_MAX_DECIMALS = 15
_MAX_TABLE = 2**26  # numbers in one of the tables that sampling builds: columns by quantiles, or classes by labels


def check_header(header: dict[str, Any], domain: Domain) -> None:
    """Raise a `ValueError` or a `TypeError` that names what is wrong, unless samples can be read by ``domain``."""
    _check_depth(header, MAX_DEPTH)
    for name in ("shape", "row_shape"):
        _require(all(type(side) is int and side > 0 for side in getattr(domain, name)), f"{name} is not of counts")
    for name in ("mean", "scale", "label_weights", "value_range", "condition_mean", "condition_scale"):
        _require(_are_finite(getattr(domain, name)), f"{name} is not a list of finite numbers")
    _require(all(isinstance(name, str) for name in (*domain.classes, *header["encoders"])), "a name is not text")
    _require(isinstance(domain.dtype, str) and np.dtype(domain.dtype).kind in "fiub", "dtype is not one of numbers")
    _require(len(domain.classes) * len(domain.label_weights) <= _MAX_TABLE, "its classes are past the limit")
    widest = max((max(len(each.values), len(each.order)) for each in domain.marginals), default=0)
    _require(len(domain.marginals) * widest <= _MAX_TABLE, "its quantiles are past the limit")
    _require(_agrees(domain, header["generator"]["args"]), "its description of the data contradicts itself")
    for marginal in domain.marginals:
        _check_marginal(marginal)
    marginals = iter(domain.marginals)
    for field in domain.fields:
        _check_field(field, None if field.is_label else next(marginals), domain.classes)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _check_depth(value: Any, depth: int) -> None:
    _require(depth, f"it is nested more than {MAX_DEPTH} deep")
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            _check_depth(item, depth - 1)


def _are_finite(numbers: Any) -> bool:
    return isinstance(numbers, list) and all(map(math.isfinite, numbers))


def _agrees(domain: Domain, arguments: dict[str, Any]) -> bool:
    columns, weights = 0 if domain.is_images else domain.shape[0], domain.label_weights
    return (
        len(domain.shape) in (1, 3)
        and len(domain.value_range) == 2
        and math.prod(domain.row_shape) == (len(domain.marginals) or math.prod(domain.shape))
        and sum(marginal.slots for marginal in domain.marginals) in (0, columns)
        and sum(not field.is_label for field in domain.fields) == (len(domain.marginals) if domain.fields else 0)
        and len(domain.mean) == len(domain.scale) == columns
        and len(domain.condition_mean) == len(domain.condition_scale)
        and arguments.get("shape", domain.shape) == domain.shape
        and arguments.get("num_classes", len(weights)) == len(weights) >= len(domain.classes)
        and min(weights, default=0) >= 0
    )


def _check_marginal(marginal: Marginal) -> None:
    lists = marginal.values, marginal.shares, marginal.encoded or marginal.values, marginal.outputs or marginal.values
    _require(all(map(_are_finite, lists)) and marginal.values, "a column's quantiles are not finite numbers")
    _require(len({len(each) for each in lists}) == 1, "a column's lists of quantiles differ in length")
    _require(marginal.decimals in range(_MAX_DECIMALS + 1), f"decimals is past the limit of {_MAX_DECIMALS}")
    _require(type(marginal.step) is int and 0 <= marginal.step < 2**63, "a column's step is not a count")
    _require(_are_finite([marginal.empty, marginal.empty_above]), "a column's share of empty cells is not a number")
    _require(sorted(marginal.order) == list(range(len(marginal.order))), "a column's order is not one of its levels")


def _check_field(field: Field, marginal: Marginal | None, classes: list[str]) -> None:
    column = f"column {field.name!r}"
    _require(isinstance(field.name, str | int) and field.kind in get_args(Kind), f"{column} is of no known kind")
    _require(
        isinstance(field.levels, list) and bool(field.levels) == (field.kind == "category"), f"{column} has no levels"
    )
    _require(all(isinstance(level, str | int | float | None) for level in field.levels), f"{column} has an odd level")
    if marginal is None:
        _require(set(classes) <= set(field.level_names), f"{column} lacks the levels of the classes")
        numbers = np.arange(len(field.levels), dtype=float)
    elif field.levels:
        _require(
            len(marginal.order) == len(field.levels) and not marginal.empty, f"{column} has too few or many levels"
        )
        numbers = np.arange(len(field.levels), dtype=float)
    else:
        numbers = np.array([*np.round(marginal.values[:: max(1, len(marginal.values) - 1)]), np.nan])
        numbers = numbers[: -1 if not marginal.empty else None]
    try:
        _require(isinstance(field.dtype, str), "it is not text")
        field.to_series(numbers)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{column} cannot have the dtype {field.dtype!r}: {error}") from None
