"""Measuring a generator's own quantiles, so that its samples can be mapped onto the data's."""

import dataclasses

import numpy as np
import torch

from mmdgen.nets import Model
from mmdgen.nets.domain import Domain
from mmdgen.nets.marginals import Marginal

_FEWEST, _MOST, _MOST_NUMBERS = 20_000, 200_000, 4_000_000


@torch.no_grad()
def calibrated(model: Model, rough: bool = False) -> Domain:
    """The model's domain, with the outputs of each marginal measured. It depends on the weights alone.

    A ``rough`` measurement is quicker, and does not resolve the farthest tails.
    """
    domain = model.domain
    mapped = [marginal for marginal in domain.marginals if not marginal.clipped]
    if not mapped:
        return domain
    rarest = 1.0 if rough else min(_rarest(marginal) for marginal in mapped)
    count = int(min(max(_FEWEST, 16 / rarest), _MOST, max(_FEWEST / 4, _MOST_NUMBERS / domain.shape[0])))
    weight, batches = next(model.parameters()), model.inputs(count, seed=0)
    with model.evaluating():
        outputs = [model.outputs(latents.to(weight), label, condition) for latents, label, condition in batches]
    slots = domain.unstandardise(torch.cat(outputs).nan_to_num()).T.contiguous().numpy()
    ends = np.cumsum([marginal.slots for marginal in domain.marginals])
    parts = zip(domain.marginals, np.split(slots, ends[:-1]))
    return dataclasses.replace(domain, marginals=[_measured(marginal, part) for marginal, part in parts])


def _rarest(marginal: Marginal) -> float:
    shares = np.array([*marginal.shares, marginal.empty])
    tails = np.minimum(shares, 1 - shares)
    return float(tails[tails > 0].min(initial=0.5))


def _measured(marginal: Marginal, slots: np.ndarray) -> Marginal:
    if marginal.clipped:
        return marginal
    numbers, empty_above = slots[0], marginal.empty_above
    if marginal.empty:
        empty_above = float(np.quantile(slots[1], 1 - marginal.empty)) if marginal.empty < 1 else -1e300
        numbers = numbers[filled] if (filled := slots[1] <= empty_above).any() else numbers
    distinct, counts = np.unique(numbers, return_counts=True)  # an output that recurs goes to the middle of its share
    middles, beyond = (counts.cumsum() - counts / 2) / len(numbers), distinct[-1] + 1e-9 * (1 + abs(distinct[-1]))
    outputs = np.interp(marginal.shares, np.append(middles, 1), np.append(distinct, beyond))
    return dataclasses.replace(marginal, outputs=outputs.tolist(), empty_above=empty_above)
