"""Passing a batch of rows along a chain."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mmdgen.tables.chain.drawing import Choice, Location, locate
from mmdgen.tables.chain.layout import Link
from mmdgen.tables.chain.network import Network, Vectors
from mmdgen.tables.chain.particles import Place

if TYPE_CHECKING:
    from mmdgen.tables.chain.generator import Chain


class RowsInMaking:
    """Some rows, whose columns are appended one at a time in the chain's order.

    Args:
        uniforms: ``(n, latent_dim)``, each from 0 to 1.
    """

    def __init__(self, chain: "Chain", uniforms: Tensor) -> None:
        self.chain, self.layout, self._uniforms = chain, chain.layout, uniforms.T.contiguous()
        self.columns, self.states = dict[int, Tensor](), dict[int, Tensor]()
        self._inputs = torch.zeros_like(uniforms[:, :0], dtype=torch.long, device=chain.slopes.device)
        self._scores = self._inputs.float()
        self._vectors = dict[int, Vectors]()

    def uniforms(self) -> tuple[Tensor, Tensor]:
        """Return the two uniform numbers of the next column."""
        return self._uniforms[2 * len(self.columns)], self._uniforms[2 * len(self.columns) + 1]

    def next_choice(self) -> Choice:
        """Weigh the particles of the next column."""
        chain, (link, place) = self.chain, self._next
        network = chain.kept[source := chain.source_list[place.row]]
        assert isinstance(network, Network)
        if source not in self._vectors:
            self._vectors[source] = network.vectors(chain.particles)
        slopes = chain.slopes[place.row]
        mean = (self._scores * slopes[: place.inputs.start]).sum(1) + slopes[-1]
        fit = torch.stack([mean, chain.spreads[place.row].expand_as(mean)], dim=1)
        logits = network.of_column(chain.particles, self._vectors[source], place, self._inputs, fit)
        return Choice(link, self.layout, logits.softmax(1)[:, : link.size].cpu(), self.columns, self.states)

    def append(self, value: Tensor) -> Location:
        """Give the next column its values, and return where they lie."""
        link, place = self._next
        self.columns[link.column], self.states[link.column] = value, self.layout.relations.state(link.column, value)
        location = locate(link, self.layout, self.columns)
        inputs = (
            torch.stack(location.particles, dim=1).to(self._inputs.device) + self.chain.particles.offsets[place.inputs]
        )
        self._inputs = torch.cat([self._inputs, inputs], dim=1)
        self._scores = torch.cat([self._scores, self.chain.particles.scores[inputs]], dim=1)
        return location

    def values(self) -> Tensor:
        """Return the finished rows ``(n, columns)``, in the table's order."""
        return torch.stack([self.columns[j] for j in range(len(self.columns))], dim=1)

    @property
    def _next(self) -> tuple[Link, Place]:
        return self.layout.links[len(self.columns)], self.chain.particles.places[len(self.columns)]
