"""Drawing one column's values from its weighted particles, within the relations that it must keep."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mmdgen.tables.chain.layout import Layout, Link
from mmdgen.vectors.marginals import count_up_to

_TINY = 1e-20  # the probability within a bin of a value that it never makes


class Location(NamedTuple):
    """Where a column's values lie in each of its binnings."""

    particles: list[Tensor]
    remainders: list[Tensor]
    anchors: list[Any]


def locate(link: Link, layout: Layout, columns: Mapping[int, Tensor]) -> Location:
    """Find the particles of a column's values, given those and the values of earlier columns."""
    value, equation, anchors = columns[link.column], layout.rules[link.column].equation, link.anchors(columns)
    remainders = [bins.remainder(value, anchor) for bins, anchor in zip(link.binnings, anchors)]
    if equation:  # which may round a tie the other way
        remainders[1] = torch.where(equation.broken(columns), remainders[1], remainders[1] * 0)
    return Location([bins.particle(each) for bins, each in zip(link.binnings, remainders)], remainders, anchors)


def chances_within(link: Link, location: Location, is_lenient: bool) -> list[Tensor]:
    """Return, for each binning, the probability that the particle of a value would give that very value.

    Args:
        is_lenient: Where a column has no other way to be made, a remainder out of range counts as the nearest in it.
    """
    found, remainders = [], location.remainders
    for i, (bins, particle, remainder, anchor) in enumerate(zip(link.binnings, *location)):
        is_last_resort = i == 0 or (is_lenient and link.is_anchored and bins.values[0] < bins.values[-1])
        near = remainder.clamp(bins.values[0], bins.values[-1]) if is_last_resort else remainder
        chance = bins.share_near(near, link.grid.half / anchor if bins.is_ratio else link.grid.half)
        whole = functional.pad(bins.below.diff(), (0, 1))[particle]
        found.append(chance / whole.clamp_min(_TINY) * (whole > 0))
    if link.is_anchored:
        found[0] = found[0] * remainders[1].isnan()
    found[0] = torch.where(remainders[0].isnan(), 1, found[0].clamp_min(_TINY))
    return found


class Choice:
    """A column's particles in each of some rows, with the weight taken from those that would break a relation.

    Args:
        weights: ``(n, particles)``, from the network.
        columns: The values of the earlier columns.
        states: Their `Relations.state`.

    Attributes:
        is_stuck: The rows in which no particle keeps every relation. Their weights are the network's.
    """

    def __init__(
        self, link: Link, layout: Layout, weights: Tensor, columns: Mapping[int, Tensor], states: Mapping[int, Tensor]
    ) -> None:
        self.link, self.layout, self.rules = link, layout, layout.rules[link.column]
        self.anchors, (self.low, self.high) = link.anchors(columns), self._bounds(columns, weights)
        self.allowed_states: Tensor | None = None
        for exclusion in self.rules.exclusions:
            allowed = exclusion.allowed_for(link.column, states)
            self.allowed_states = allowed if self.allowed_states is None else self.allowed_states & allowed
        self.windows: list[tuple[Tensor, Tensor]] = []  # of each binning's shares, between the bounds
        self.is_stuck, self.weights = torch.zeros_like(weights[:, 0], dtype=torch.bool), weights
        if self.low is not None or self.allowed_states is not None:
            usable = self._usable(weights)
            kept = usable * torch.cat([self._keeping(i) for i in range(len(link.binnings))], dim=1)
            self.is_stuck = kept.sum(1) <= 0
            self.weights = torch.addcmul(kept, usable, self.is_stuck.float()[:, None])

    def _usable(self, weights: Tensor) -> Tensor:
        """Return the weights without those of remainders that have no anchor, or of own bins where one must be used."""
        link = self.link
        if len(link.binnings) == 1:
            return weights
        parts, has_anchor = (
            list(weights.split([b.size for b in link.binnings], dim=1)),
            [(~a.isnan()).float()[:, None] for a in self.anchors[1:]],
        )
        if link.is_anchored:
            parts[0] = parts[0] * (1 - has_anchor[0] * (1 - link.binnings[0].from_on[-1]))
            parts[1] = parts[1] + _TINY * functional.pad(link.binnings[1].below.diff(), (0, 1)).float()
        return torch.cat([parts[0], *(part * factor for part, factor in zip(parts[1:], has_anchor))], dim=1)

    def _keeping(self, i: int) -> Tensor:
        """Return 1 for each particle of binning ``i`` that has some value within the relations, and otherwise 0."""
        bins, factors = self.link.binnings[i], list[Tensor]()
        if self.low is not None:
            low, high = (bins.share_below(bins.remainder(end, self.anchors[i])) for end in (self.low, self.high))
            self.windows.append((low, high))
            first, end = count_up_to(bins.below[1:], low), bins.size - 1 - count_up_to(-bins.below[:-1].flip(0), -high)
            within = bins.from_on.index_select(0, first) - bins.from_on.index_select(
                0, torch.where(low < high, end, first)
            )
            factors.append(within + bins.from_on[-1])
        if self.allowed_states is not None and i:
            factors.append(self.allowed_states[:, :-1].float().amax(1, keepdim=True))
        elif self.allowed_states is not None:
            factors.append(self.allowed_states.T.float().index_select(0, self.layout.bin_states[self.link.column]).T)
        return functools.reduce(torch.mul, factors)

    def draw(self, pick: Tensor, within: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return a value for each row. Two uniform numbers choose its particle, and its place within that one."""
        link, cumulative = self.link, (self.weights if weights is None else weights).cumsum(1)
        threshold = pick.clamp(1e-7, 1 - 1e-7)[:, None] * cumulative[:, -1:]
        particle = (
            (cumulative[:, :-1] < threshold).sum(1)
            if torch.compiler.is_exporting()
            else torch.searchsorted(cumulative, threshold)[:, 0]
        )
        if link.ranks:
            return particle.double()
        value, within = torch.full_like(within, torch.nan, dtype=torch.float64), within.double().clamp(1e-6, 1 - 1e-6)
        for i, (bins, start, anchor) in enumerate(zip(link.binnings, link.starts, self.anchors)):
            own = (particle - start).clamp(0, bins.size - 2)
            drawn: Any = bins.values[0]
            if bins.values[0] < bins.values[-1]:
                low, high = bins.below[own], bins.below[own + 1]
                if self.windows:
                    low = torch.where(self.is_stuck, low, low.maximum(self.windows[i][0]))
                    high = torch.where(self.is_stuck, high, high.minimum(self.windows[i][1]))
                drawn = bins.quantile(low + within * (high - low))
                drawn = self._rounded(drawn, own, within) if link.round_steps and not i else drawn
            value = torch.where(particle - start == own, bins.value(drawn, anchor) + 0 * within, value)
        if self.rules.equation and not link.grid.step:  # so that a frequent value comes out to the last bit
            known = link.binnings[0].share_below.inputs
            nearest = known[(count_up_to(known, value + link.grid.half / 2) - 1).clamp_min(0)]
            value = torch.where((nearest - value).abs() < link.grid.half / 2, nearest, value)
        return link.grid.snap(value) + 0.0

    def is_broken(self, value: Tensor, state: Tensor) -> Tensor:
        """Return which rows' values break a relation after all, as a remainder's may."""
        if self.allowed_states is None or len(self.link.binnings) == 1:
            return self.is_stuck
        return self.is_stuck | ~self.allowed_states.gather(1, state[:, None])[:, 0]

    def _bounds(self, columns: Mapping[int, Tensor], like: Tensor) -> tuple[Any, Any]:
        """Return the ends of each row's range, off the grid. None if the column's own bins could not leave it."""
        link, half = self.link, self.link.grid.half
        if not self.rules.orders and len(link.binnings) == 1:
            return None, None
        ends = (link.binnings[0].values[0], link.binnings[0].values[-1])
        low, high = (link.grid.snap(torch.full_like(like[:, 0], end, dtype=torch.float64)) for end in ends)
        for order in self.rules.orders:
            sign, other = (1, order.low) if order.high == link.column else (-1, order.high)
            bound = link.grid.snap(columns[other] + sign * half * (1 + (1e-3 if order.is_strict else -1e-3)))
            if sign > 0:
                low = torch.where(bound > low, bound, low)
            else:
                high = torch.where(bound < high, bound, high)
        margin = half if link.grid.step else half / 2
        return low - margin, high + margin

    def _rounded(self, value: Tensor, particle: Tensor, within: Tensor) -> Tensor:
        """Round as many values to coarser grids as the data has there, unless that moves them out of their bin."""
        link, values, edges = self.link, self.link.binnings[0].share_below.inputs, self.link.binnings[0].ends
        low, high = (
            edges[particle].clamp_min(link.binnings[0].values[0]),
            edges[particle + 1].clamp_max(link.binnings[0].values[-1]),
        )
        if self.low is not None:
            low, high = low.maximum(self.low), high.minimum(self.high)
        chance, shares = within * 1021 - (within * 1021).floor(), link.round_table[particle]
        is_free = values[count_up_to(values, value) - 1] != value  # a frequent value stays
        result = value
        for i, step in reversed(list(enumerate(link.round_steps))):
            size, parts = max(step, 1), max(1, round(1 / step))
            nearest = (value * parts / size).round()
            nearest = nearest + (nearest * size / parts < low).double() - (nearest * size / parts > high).double()
            rounded = nearest * size / parts
            result = torch.where(
                is_free & (chance < shares[:, i]) & (low <= rounded) & (rounded <= high), rounded, result
            )
        return result
