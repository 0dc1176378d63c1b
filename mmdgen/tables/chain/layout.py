"""What a chain stores about a table besides its weights: each column's particles, and the relations."""

import functools
import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdgen.model.codec import require, require_finite
from mmdgen.tables.fields import Field
from mmdgen.tables.grids import Grid
from mmdgen.tables.relations.kinds import Columns, Equation, Exclusion, Formula, Order, Relations
from mmdgen.vectors.marginals import count_up_to

MOST_COLUMNS, MOST_PARTICLES, MOST_BINNINGS = 2000, 2100, 6


@dataclass(frozen=True)
class Bins:
    """Divides a column into bins, which are its particles. One more particle, the last, stands for an empty cell.

    Args:
        values: Quantiles, as in `Marginal`. Within a bin, values follow them.
        shares: The share of the filled cells below each of the ``values``.
        edges: The values between the bins. None lies on the column's grid.
        anchor: If given, all these describe the *remainder*: the column less this formula of earlier columns.
        is_ratio: The remainder is the column divided by its anchor, in rows where that is positive.
        weight: The share of the prior that these bins get, of what the column's later binnings leave.
    """

    values: list[float]
    shares: list[float]
    edges: list[float]
    anchor: Formula | None = None
    is_ratio: bool = False
    weight: float = 1.0

    @property
    def size(self) -> int:
        """The number of particles."""
        return len(self.edges) + 2

    @functools.cached_property
    def ends(self) -> Tensor:
        """The ``edges``, with an infinite one at each end."""
        return torch.tensor([-math.inf, *self.edges, math.inf], dtype=torch.float64, device="cpu")

    @functools.cached_property
    def share_below(self) -> "_Polyline":
        """The distribution function."""
        return _Polyline(self.values, self.shares)

    @functools.cached_property
    def quantile(self) -> "_Polyline":
        """The inverse of `share_below`."""
        return _Polyline(self.shares, self.values)

    @functools.cached_property
    def below(self) -> Tensor:
        """The share below each of the `ends`, from 0 to 1."""
        return self.share_below(self.ends)

    @functools.cached_property
    def from_on(self) -> Tensor:
        """Row ``k`` is 1 for the particles from ``k`` on, and 0 for the others."""
        return torch.ones(self.size, self.size, device="cpu").triu()

    def remainder(self, values: Any, anchor: Any) -> Any:
        return values / anchor if self.is_ratio else values - anchor

    def value(self, remainders: Any, anchor: Any) -> Any:
        return remainders * anchor if self.is_ratio else remainders + anchor

    def share_near(self, values: Tensor, half: float | Tensor) -> Tensor:
        """Return the probability of each value: the share within ``half`` of it. It is 0 for NaN."""
        return torch.where(values.isnan(), 0, self.share_below(values + half) - self.share_below(values - half))

    def particle(self, values: Tensor) -> Tensor:
        return torch.where(values.isnan(), self.size - 1, count_up_to(self.ends[:-1], values) - 1)


class _Polyline:
    """A rising, piecewise linear function through some points, which is constant beyond them."""

    def __init__(self, inputs: list[float], outputs: list[float]) -> None:
        self.inputs = torch.tensor(inputs, dtype=torch.float64, device="cpu")
        x, y = np.array([inputs[0], *inputs, inputs[-1]]), np.array([outputs[0], *outputs, outputs[-1]])
        slopes = np.divide(np.diff(y), np.diff(x), out=np.zeros(len(x) - 1), where=np.diff(x) > 0)
        self.pieces = torch.from_numpy(np.stack([x[:-1], y[:-1], slopes], axis=1))

    def __call__(self, x: Tensor) -> Tensor:
        start, low, slope = self.pieces.index_select(0, count_up_to(self.inputs, x)).unbind(1)
        return torch.addcmul(low, slope, x.clamp(-1e300, 1e300) - start)


@dataclass(frozen=True)
class Link:
    """One column of a chain.

    Args:
        column: Its number in a `NumberedTable`.
        binnings: Its own bins, and then those of any remainders. A value can lie in a particle of each.
        empty: The share of empty cells. For a category they are a level, and this is 0.
        empty_particle: The particle that stands for an empty cell, if there is one.
        ranks: For a category, a number for each level, such that similar levels are near. Empty for other columns.
        is_anchored: Whether it is always its first anchor plus a remainder, unless that anchor has an empty cell.
        round_steps: Coarser grids on which many of its rare values lie, from the coarsest on.
        round_shares: For each of its own bins, the share of rare values on each of those grids or a coarser one.
    """

    column: int
    grid: Grid
    binnings: list[Bins]
    empty: float = 0.0
    empty_particle: int | None = None
    ranks: list[int] = field(default_factory=list)
    is_anchored: bool = False
    round_steps: list[float] = field(default_factory=list)
    round_shares: list[list[float]] = field(default_factory=list)

    @property
    def size(self) -> int:
        """The number of particles, in all binnings together."""
        return sum(bins.size for bins in self.binnings)

    @property
    def starts(self) -> list[int]:
        """The number of each binning's first particle."""
        return [sum(bins.size for bins in self.binnings[:i]) for i in range(len(self.binnings))]

    @functools.cached_property
    def round_table(self) -> Tensor:
        return torch.tensor(self.round_shares, dtype=torch.float64, device="cpu")

    def anchors(self, columns: Columns) -> list[Any]:
        """Return each binning's anchor: 0 for the first, and NaN in rows where it cannot be used."""
        found: list[Any] = [bins.anchor(columns) if bins.anchor else 0.0 for bins in self.binnings]
        return [
            found[0],
            *(
                each.where(each > 0, math.nan) if bins.is_ratio else self.grid.snap(each)
                for bins, each in zip(self.binnings[1:], found[1:])
            ),
        ]


class Rules(NamedTuple):
    """The relations of which one column is the last in a chain, and so must see to."""

    equation: Equation | None
    orders: list[Order]
    exclusions: list[Exclusion]


@dataclass(frozen=True)
class Layout:
    """A table's columns, in the order in which a chain makes them, and the relations between them."""

    links: list[Link]
    relations: Relations

    def as_header(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_header(cls, stored: dict[str, Any]) -> "Layout":
        """Invert `as_header`. The header may be a stranger's, so a wrong value raises a `ValueError` or `TypeError`."""

        def link(own: dict[str, Any]) -> Link:
            binnings = [Bins(**b | {"anchor": b["anchor"] and Formula(**b["anchor"])}) for b in own["binnings"]]
            return Link(**dict[str, Any](own | {"grid": Grid(**own["grid"]), "binnings": binnings}))

        layout = cls([link(each) for each in stored["links"]], Relations.from_header(stored["relations"]))
        layout._check()
        return layout

    def __deepcopy__(self, memo: dict) -> "Layout":
        return self

    @functools.cached_property
    def places(self) -> dict[int, int]:
        """The place of each column in the chain."""
        return {link.column: place for place, link in enumerate(self.links)}

    @functools.cached_property
    def rules(self) -> dict[int, Rules]:
        """The `Rules` of each column."""
        equations = {each.column: each for each in self.relations.equations}
        found = {column: Rules(equations.get(column), [], []) for column in self.places}
        for order in self.relations.orders:
            found[max(order.low, order.high, key=self.places.__getitem__)].orders.append(order)
        for exclusion in self.relations.exclusions:
            found[max(exclusion.columns, key=self.places.__getitem__)].exclusions.append(exclusion)
        return found

    @functools.cached_property
    def bin_states(self) -> dict[int, Tensor]:
        """For each column, the `Relations.state` of each particle of its own bins."""
        return {
            link.column: self.relations.state(link.column, torch.cat([edges[:-1], edges[:1] * 0]))
            for link in self.links
            for edges in [link.binnings[0].ends]
        }

    def in_words(self, fields: list[Field]) -> list[list[str]]:
        """Describe the columns that are a sum and a remainder, the equations, the orders, and the exclusions."""
        near = [
            f"{fields[link.column].name} = {anchor.in_words(fields)} + a remainder"
            for link in self.links
            if link.is_anchored and not self.rules[link.column].equation and (anchor := link.binnings[1].anchor)
        ]
        words, first = self.relations.in_words(fields), len(self.relations.equations)
        second = first + len(self.relations.orders)
        return [near, words[:first], words[first:second], words[second:]]

    def prepare(self) -> None:
        """Build the cached tensors that sampling needs. `torch.export` could not build them while it traces."""
        _ = self.rules, self.bin_states, [each.allowed for each in self.relations.exclusions]
        _ = [
            (link.round_table, [(bins.below, bins.quantile, link.ranks or bins.from_on) for bins in link.binnings])
            for link in self.links
        ]

    def _check(self) -> None:
        count, cuts = len(self.links), self.relations.cuts
        require(
            0 < count <= MOST_COLUMNS and sorted(self.places) == list(range(len(cuts))), "its columns do not add up"
        )
        for place, link in enumerate(self.links):
            require(
                0 < len(link.binnings) <= MOST_BINNINGS and link.size <= MOST_PARTICLES, "a column is past the limit"
            )
            require(link.grid.decimals in range(16) and link.grid.half > 0 and 0 <= link.empty <= 1, "a column is odd")
            require(link.empty_particle in (None, *range(link.size)), "a column's empty cell is in no particle")
            require(len(link.binnings) > link.is_anchored, "a column lacks its anchor")
            require(len(link.ranks) in (0, link.binnings[0].size - 1), "a category has too few or many levels")
            shape = (link.binnings[0].size - 1, len(link.round_steps)) if link.round_steps else (0,)
            require(link.round_table.shape == shape, "a column's round values do not fit its bins")
            require_finite(cuts=cuts[link.column], steps=[link.grid.step, *link.round_steps])
            for i, bins in enumerate(link.binnings):
                require_finite(values=bins.values, shares=bins.shares, edges=bins.edges, weight=[bins.weight])
                require(len(bins.values) == len(bins.shares) > 1 and bool(i) == bool(bins.anchor), "some bins are odd")
                require(
                    all(self.places[j] < place for j in (bins.anchor.sources if bins.anchor else ())), "it has a circle"
                )
        for equation in self.relations.equations:
            link = self.links[self.places[equation.column]]
            require(link.is_anchored and link.binnings[1].anchor == equation.formula, "an equation is not in its chain")
        for exclusion in self.relations.exclusions:
            require(exclusion.shape == [len(cuts[j]) + 2 for j in exclusion.columns], "an exclusion does not fit")
            require(len(set(exclusion.columns)) == len(exclusion.columns) > 1, "an exclusion repeats a column")
