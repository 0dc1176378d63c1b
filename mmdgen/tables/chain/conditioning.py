"""Rows with some known cells. Candidates get those cells in their turn, and are weighed by their probability."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.tables.chain.drawing import chances_within
from mmdgen.tables.chain.generator import Chain
from mmdgen.tables.chain.layout import Layout, Link
from mmdgen.tables.chain.rows import RowsInMaking
from mmdgen.tables.fields import Field

_BATCH = 4096
_IMPOSSIBLE = 1e-60  # the weight of a broken relation. It is not 0, since the known cells themselves may break one
_STILL_EMPTY = 1e-20  # the factor on an empty cell, where one is to be filled
_CANDIDATES = ((48, 6.0), (384, 1.5), (3072, 0.0))  # for a row to fill, and how many must count for that to do
_PILOT_BATCHES, _MOST_PILOT_BATCHES, _FEWEST_EFFECTIVE = 2, 32, 100
_CAPPED = 0.005  # the share of all weight that may lie above the bound for rejection sampling
_LEAST_ACCEPTED, _LEAST_LIFT = 1 / 2000, 0.01


def weighted_rows(
    chain: Chain, uniforms: Tensor, known: Tensor, is_known: Tensor, is_filling: bool
) -> tuple[Tensor, Tensor]:
    """Draw rows that have the ``known`` values ``(n, columns)`` where ``is_known``, and return their log weights too.

    Args:
        is_filling: Leave no other cell empty, unless a relation demands it.
    """
    layout, rows, log_weights = (
        chain.layout,
        RowsInMaking(chain, uniforms),
        torch.zeros(len(known), dtype=torch.float64),
    )
    states = {j: layout.relations.state(j, column) for j, column in enumerate(known.T)}
    for link in layout.links:
        choice, j = rows.next_choice(), link.column
        chances = choice.weights.double() / choice.weights.sum(1, keepdim=True).clamp_min(1e-38)
        solved, proposal = _solved(link, layout, rows, known, is_known)
        is_fixed = is_known[:, j] | ~solved.isnan()
        value, drawn = torch.where(is_known[:, j], known[:, j], solved), torch.ones_like(log_weights)
        if not is_fixed.all():
            hopeful = chances * _foresight(link, layout, rows.states, states, is_known)
            if is_filling and link.empty_particle is not None:
                hopeful[:, link.empty_particle] *= _STILL_EMPTY
            drawn = hopeful.sum(1)
            value = torch.where(
                is_fixed, value, choice.draw(*rows.uniforms(), torch.where(drawn[:, None] > 0, hopeful, chances))
            )
        location = rows.append(value)
        if is_fixed.any():
            within = chances_within(link, location, is_lenient=False)
            places = (start + particle[:, None] for start, particle in zip(link.starts, location.particles))
            fixed = sum(chances.gather(1, place)[:, 0] * each for place, each in zip(places, within))
            drawn = torch.where(is_fixed, fixed / torch.where(is_known[:, j], 1, proposal), drawn)
        rules = layout.rules[j]
        is_broken = choice.is_broken(value, rows.states[j]) & ~is_fixed
        for relation in list[Any]([*rules.orders, *filter(None, [rules.equation])]):
            is_broken |= relation.broken(rows.columns)
        for exclusion in rules.exclusions:
            is_broken |= ~exclusion.allowed[tuple(rows.states[k] for k in exclusion.columns)]
        log_weights += drawn.masked_fill(is_broken, 0).clamp_min(_IMPOSSIBLE).log()
    return rows.values(), log_weights


def _foresight(
    link: Link, layout: Layout, made: dict[int, Tensor], known: dict[int, Tensor], is_known: Tensor
) -> Tensor:
    """Return ``(n, particles)``: which of a column's particles no exclusion with a known later cell rules out."""
    allowed, j = torch.ones(len(is_known), link.size, dtype=torch.bool), link.column
    for exclusion in layout.relations.exclusions:
        later = [k for k in exclusion.columns if k != j and k not in made]
        if j in exclusion.columns and later and (applies := is_known[:, later].all(1)).any():
            own = exclusion.allowed_for(j, known | made)[:, layout.bin_states[j]]
            allowed[:, : link.binnings[0].size] &= own | ~applies[:, None]
    return allowed


def _solved(link: Link, layout: Layout, rows: RowsInMaking, known: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor]:
    """Work a column out from a known later one that is anchored to it, which a blind draw would hardly ever hit.

    Returns:
        Its value, or NaN where that cannot be done; and the probability of the remainder that was drawn for it.
    """
    solved, proposal = torch.full_like(known[:, 0], torch.nan), torch.ones_like(known[:, 0])
    for later in layout.links:
        if not (later.is_anchored and (anchor := later.binnings[1].anchor) and link.column in anchor.sources):
            continue
        needed = [later.column, *(k for k in anchor.sources if k != link.column and k not in rows.columns)]
        if (applies := is_known[:, needed].all(1) & solved.isnan()).any():
            bins, columns = later.binnings[1], dict(enumerate(known.T)) | rows.columns
            remainder = later.grid.snap(bins.quantile(rows.uniforms()[0].double()))
            value = link.grid.snap(anchor.solved_for(link.column, known[:, later.column] - remainder, columns))
            solved = torch.where(applies, value, solved)
            proposal = torch.where(applies, bins.share_near(remainder, later.grid.half).clamp_min(1e-12), proposal)
    low, *_, high = link.binnings[0].values  # a value out of range must not count as the nearest one in it
    is_outside = (solved < low - link.grid.half) | (solved > high + link.grid.half)
    return solved, proposal.masked_fill(is_outside, 1 / _STILL_EMPTY)


def fill(chain: Chain, known: Tensor, is_known: Tensor, seed: int) -> Tensor:
    """Return rows with their other cells drawn. A row gets more candidates if a few of them have all the weight."""
    rng = torch.Generator().manual_seed(seed % 2**63)
    filled, waiting = known.clone(), (~is_known).any(1).nonzero()[:, 0]
    for count, enough in _CANDIDATES:
        again = [waiting[:0]]
        for some in waiting.split(max(1, _BATCH // count)) if len(waiting) else ():
            strata = torch.rand(len(some), chain.latent_dim, count, generator=rng).argsort(2).mT  # a Latin hypercube
            uniforms = ((strata + torch.rand(strata.shape, generator=rng)) / count).flatten(0, 1)
            repeated = some.repeat_interleave(count)
            rows, log_weights = weighted_rows(chain, uniforms, known[repeated], is_known[repeated], is_filling=True)
            weights = log_weights.view(-1, count).softmax(1)
            picked = torch.multinomial(weights, 1, generator=rng)[:, 0]
            filled[some] = rows.unflatten(0, (-1, count))[torch.arange(len(some)), picked]
            is_broken = log_weights.view(-1, count).amax(1) <= math.log(_IMPOSSIBLE)
            again.append(some[(1 / weights.square().sum(1) < enough) | (is_broken & (count < _CANDIDATES[1][0]))])
        waiting = torch.cat(again)
    return filled


class GivenValues:
    """Draws rows that all have some given values, by rejection sampling. It refuses values that it cannot honour.

    Args:
        values: By the number of their column.
        fields: Name the columns in errors.
    """

    def __init__(self, chain: Chain, values: dict[int, float], fields: list[Field]) -> None:
        self.chain, self.known = chain, torch.full((1, len(fields)), torch.nan, dtype=torch.float64)
        self.is_known = torch.zeros(1, len(fields), dtype=torch.bool)
        for j, value in values.items():
            self.known[0, j], self.is_known[0, j] = value, True
        alone = [self._chance_alone(j, fields[j]) for j in values]
        relations, rng = chain.layout.relations, np.random.default_rng(0)
        for words, columns, is_broken in zip(
            relations.in_words(fields), relations.columns(), relations.broken(self.known)
        ):
            if is_broken and set(columns) <= set(values):
                raise InputError(f"the given values are impossible, since in the data {words}.")
        parts, effective = list[Tensor](), 0.0
        while len(parts) < _PILOT_BATCHES or (effective < _FEWEST_EFFECTIVE and len(parts) < _MOST_PILOT_BATCHES):
            parts.append(self._candidates(rng)[1])
            effective = float(1 / torch.cat(parts).softmax(0).square().sum())
        top = torch.cat(parts).max()
        weights = (torch.cat(parts) - top).exp().sort(descending=True).values
        above = weights.cumsum(0) - torch.arange(1, len(weights) + 1) * weights
        bound = weights[above <= _CAPPED * weights.sum()][-1]
        self.log_bound, names = top + bound.log(), " and ".join(repr(fields[j].name) for j in values)
        if top + weights.mean().log() < sum(map(math.log, alone)) + math.log(_LEAST_LIFT):
            raise InputError(
                f"the values given for {names} hardly ever occur together, so the model knows no such rows."
            )
        if weights.mean() / bound < _LEAST_ACCEPTED or effective < _FEWEST_EFFECTIVE / 4:
            raise InputError(
                f"the values given for {names} are too rare to honour: under 1 in {1 / _LEAST_ACCEPTED:,.0f} of the "
                "model's rows would suit them. Give fewer, or train on a table in which these columns come first."
            )

    def accepted(self, rng: np.random.Generator) -> Tensor:
        """Return those of a batch of candidates that pass."""
        rows, log_weights = self._candidates(rng)
        return rows[torch.from_numpy(rng.random(_BATCH)).log() < log_weights - self.log_bound]

    def _candidates(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        uniforms = torch.from_numpy(rng.random((_BATCH, self.chain.latent_dim), np.float32))
        return weighted_rows(
            self.chain, uniforms, self.known.expand(_BATCH, -1), self.is_known.expand(_BATCH, -1), is_filling=False
        )

    def _chance_alone(self, j: int, field: Field) -> float:
        """Return the probability of one given value, or refuse it if that is 0."""
        link, value = self.chain.layout.links[self.chain.layout.places[j]], self.known[:, j]
        bins, grid = link.binnings[0], link.grid
        if value.isnan():
            if not link.empty:
                raise InputError(f"column {field.name!r} is never empty in the data.")
            return link.empty
        low, high, shown = (
            str(each) for each in field.to_series(np.append(grid.snap(np.array(bins.values)[[0, -1]]), value))
        )
        if not bins.values[0] - grid.half <= value <= bins.values[-1] + grid.half:
            raise InputError(
                f"the model's values of {field.name!r} run from {low} to {high}, which leaves out {shown}."
            )
        chance = float(bins.share_near(value, grid.half)) * (1 - link.empty)
        if abs(grid.snap(value) - value) > 1e-3 * grid.half + 4e-7 * value.abs() * ("32" in field.dtype):
            nearest = field.to_series(grid.snap(value).numpy()).iloc[0]
            raise InputError(f"the values of {field.name!r} are rounder than the one given. The nearest is {nearest}.")
        if chance <= 0:
            raise InputError(f"column {field.name!r} never has the value {shown}, or has it in under five records.")
        return chance
