"""The network that weighs each column's particles, given the columns before it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmdgen.tables.chain.particles import Group, Particles, Place

HEADS = 4
"""A column weighs each earlier one anew in each of so many parts of its vector."""


class Vectors(NamedTuple):
    """Each particle's vectors, which depend on the weights alone."""

    seen: Tensor  # (all particles, width): what later columns see of it
    made: list[Tensor]  # for each group, (columns, width, particles): what its logit is the product with
    mixing: Tensor  # (heads, columns, inputs): how much each column heeds each input


class Network(nn.Module):
    """Each column sums the vectors of earlier particles in its own way, and passes them through shared gated layers.

    The layers correct a linear fit of the column's normal scores, so the network starts as a Gaussian copula.
    """

    def __init__(self, particles: Particles, width: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        columns, inputs = particles.sees.shape

        def vectors(count: int, each: int) -> nn.Parameter:
            return nn.Parameter(functional.pad(torch.empty(count, each, width).normal_(0, 0.3), (0, width)))

        self.shared = nn.ParameterList(vectors(len(g.basis), g.basis.shape[2]) for g in particles.groups)
        self.own = nn.ParameterList(vectors(len(g.basis), g.basis.shape[1]) for g in particles.groups)
        self.biases = nn.ParameterList(nn.Parameter(torch.zeros(g.closed.shape)) for g in particles.groups)
        self.heed = nn.Parameter(torch.zeros(HEADS, columns, inputs))
        self.query = nn.Parameter(torch.empty(columns, 1, width).normal_(0, 0.3))
        self.gains = nn.Parameter(torch.zeros(depth + 1, columns, 1, width))
        self.layers = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(depth))
        self.shifts = nn.Parameter(torch.zeros(columns, width, 2))

    @torch.no_grad()
    def forget(self, particles: Particles, columns: Tensor) -> None:
        """Erase all that makes some columns, marked in the order of their groups. They keep their linear fit."""
        for weights in (self.heed.movedim(1, 0), self.query, self.gains.movedim(1, 0), self.shifts):
            weights[columns] = 0
        by_group = columns.split([len(members) for members in particles.members])
        for marked, shared, own, bias in zip(by_group, self.shared, self.own, self.biases):
            made = slice(own.shape[2] // 2, None)
            shared[marked, :, made] = own[marked, :, made] = bias[marked] = 0

    def vectors(self, particles: Particles) -> Vectors:
        parts = zip(particles.groups, self.shared, self.own)
        halves = [torch.baddbmm(g.own_part * own, g.basis, shared).chunk(2, dim=2) for g, shared, own in parts]
        mixing = particles.sees * (1 + 5 * self.heed) * particles.sees.sum(1, keepdim=True).clamp_min(1).float().rsqrt()
        return Vectors(torch.cat([seen.flatten(0, 1) for seen, _ in halves]), [made.mT for _, made in halves], mixing)

    def forward(self, particles: Particles, inputs: Tensor, fit: Tensor) -> list[Tensor]:
        """Return each group's logits ``(columns, n, particles)`` for real rows, in one pass.

        Args:
            inputs: ``(inputs, n)``: the particles of those rows, with their `Particles.offsets` added.
            fit: ``(columns, n, 2)``: the mean and the log spread that the linear fit gives each normal score.
        """
        vectors, sizes = self.vectors(particles), [len(members) for members in particles.members]
        seen = functional.embedding(inputs, vectors.seen).unflatten(2, (HEADS, -1)).movedim(2, 0)
        mixed = (vectors.mixing @ seen.flatten(2)).unflatten(2, seen.shape[2:])
        mixed = mixed.movedim(0, 2).flatten(2)
        if self.dropout and torch.is_grad_enabled():  # all columns share a row's mask, which is far cheaper to draw
            mixed = mixed * ((torch.rand_like(mixed[:1]) > self.dropout) / (1 - self.dropout))
        hidden = self._hidden(mixed, slice(None))
        parts = zip(
            particles.groups, hidden.split(sizes), vectors.made, self.biases, self.shifts.split(sizes), fit.split(sizes)
        )
        return [_logits(group, slice(None), *tensors) for group, *tensors in parts]

    def of_column(self, particles: Particles, vectors: Vectors, place: Place, inputs: Tensor, fit: Tensor) -> Tensor:
        """Return one column's logits ``(n, particles)``, given the ``inputs`` ``(n, k)`` that come before it."""
        row, member = slice(place.row, place.row + 1), slice(place.member, place.member + 1)
        seen = (
            vectors.seen.unflatten(1, (HEADS, -1)) * vectors.mixing[:, place.row].T[particles.owners, :, None]
        ).flatten(1)
        if not inputs.shape[1]:
            mixed = fit.new_zeros(1, 1, 1)
        elif torch.compiler.is_exporting():  # in ONNX, a bag of embeddings becomes a loop over rows
            mixed = functional.embedding(inputs, seen).sum(1)[None]
        else:
            mixed = functional.embedding_bag(inputs, seen, mode="sum")[None]
        own = vectors.made[place.group][member], self.biases[place.group][member], self.shifts[row]
        logits = _logits(particles.groups[place.group], member, self._hidden(mixed, row), *own, fit[None])
        return logits[0].expand(fit.shape[0], -1)

    def _hidden(self, mixed: Tensor, rows: slice) -> Tensor:
        x, gains = mixed + self.query[rows], (1 + self.gains[:, rows]).unbind()
        for layer, gain in zip(self.layers, gains):
            gate, value = layer(functional.layer_norm(x, x.shape[-1:]) * gain).chunk(2, dim=-1)
            x = torch.addcmul(x, functional.silu(gate), value)
        return functional.layer_norm(x, x.shape[-1:]) * (gains[-1] / 2)


def _logits(
    group: Group, members: slice, hidden: Tensor, made: Tensor, bias: Tensor, shifts: Tensor, fit: Tensor
) -> Tensor:
    logits, prior = torch.baddbmm(group.closed[members] + bias, hidden, made).float(), group.prior[members]
    if not group.is_ordered:
        return logits + prior.log()
    mean, log_spread = (fit + 0.1 * (hidden @ shifts)).chunk(2, dim=2)
    sharpness = (-log_spread.clamp(-5.0, 1.5)).exp() / 2**0.5
    below = torch.erf((group.edges[members] - mean) * sharpness)
    fitted = functional.pad((below[..., 1:] - below[..., :-1]).relu_(), (0, prior.shape[2] - below.shape[2] + 1))
    return logits + torch.addcmul(prior, fitted, group.fitted[members] / 2).log()
