"""Measuring a generator's own quantiles, so that its samples can be mapped onto the data's."""

import dataclasses

import numpy as np
import torch

from mmdgen.nets import Model
from mmdgen.nets.domain import Domain
from mmdgen.nets.marginals import Marginal

_FEWEST, _MOST, _MOST_NUMBERS = 20_000, 200_000, 10_000_000
_BALANCING_ROUNDS = 12


@torch.no_grad()
def calibrated(model: Model) -> Domain:
    """The model's domain, with the outputs of each marginal measured. It depends on the weights alone."""
    domain = model.domain
    mapped = [marginal for marginal in domain.marginals if not marginal.clipped]
    if not mapped:
        return domain
    rarest = min(_rarest(marginal) for marginal in mapped)
    count = int(min(max(_FEWEST, 16 / rarest), _MOST, max(_FEWEST / 4, _MOST_NUMBERS / domain.shape[0])))
    weight, batches = next(model.parameters()), model.inputs(count, seed=0)
    with model.evaluating():
        outputs = [model.outputs(latents.to(weight), *rest) for latents, *rest in batches]
    slots = domain.unstandardise(torch.cat(outputs)).numpy()
    ends = np.cumsum([marginal.slots for marginal in domain.marginals])
    parts = zip(domain.marginals, np.split(np.nan_to_num(slots), ends[:-1], axis=1))
    return dataclasses.replace(domain, marginals=[_measured(marginal, part) for marginal, part in parts])


def _rarest(marginal: Marginal) -> float:
    shares = np.array([*marginal.shares, marginal.empty])
    tails = np.minimum(shares, 1 - shares)
    return float(tails[tails > 0].min(initial=0.5))


def _measured(marginal: Marginal, slots: np.ndarray) -> Marginal:
    if marginal.clipped:
        return marginal
    if marginal.is_category:
        return dataclasses.replace(marginal, outputs=_biases(slots[:_FEWEST], np.array(marginal.shares)).tolist())
    numbers, empty_above = slots[:, 0], marginal.empty_above
    if marginal.empty:
        empty_above = float(np.quantile(slots[:, 1], 1 - marginal.empty)) if marginal.empty < 1 else -1e300
        numbers = numbers[filled] if (filled := slots[:, 1] <= empty_above).any() else numbers
    ordered = np.sort(numbers)
    outputs = np.interp(marginal.shares, np.linspace(0, 1, len(ordered)), ordered)
    return dataclasses.replace(marginal, outputs=outputs.tolist(), empty_above=empty_above)


def _biases(slots: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """What to add to each slot, so that it is the largest in its share of the rows.

    Each round finds every level's right bias given the others', and moves half way there.
    """
    biases, columns = np.zeros(len(shares)), np.ascontiguousarray(slots.T)
    places = np.round(shares * len(slots)).astype(int).clip(0, len(slots) - 1)
    for _ in range(_BALANCING_ROUNDS):
        scores = columns + biases[:, None]
        second, first = np.partition(scores, -2, axis=0)[-2:]
        shortfalls = np.where(scores == first, second, first) - scores
        biases += np.array([np.partition(row, place)[place] for row, place in zip(shortfalls, places)]) / 2
    return np.where(shares > 0, biases, -1e300)
