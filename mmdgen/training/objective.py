"""The loss: a list of weighted terms, each a head on some blocks of groups."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError, require_positive
from mmdgen.flow import NoisyFlow
from mmdgen.heads import Head
from mmdgen.sums.precision import full_precision


@dataclass
class Term:
    """One part of the loss: the flow's loss under one head, averaged over some blocks.

    Args:
        head: By default, the head of the flow that is trained with.
        weight: The factor on this part.
        blocks: Their numbers, counted from 0 in the order in which the encoders return them. By default, all.
    """

    head: Head | None = None
    weight: float = 1.0
    blocks: list[int] | None = None

    def __post_init__(self) -> None:
        require_positive(weight=self.weight)


class Objective(nn.Module):
    """Holds a flow for each term and block. A head with state is copied for every use after its first."""

    def __init__(self, flow: NoisyFlow, terms: list[Term]) -> None:
        super().__init__()
        if not terms:
            raise InputError("the loss needs at least one term.")
        self.terms, self.given = terms, (flow,)  # in a tuple, so that its state is not stored a second time
        self.flows = nn.ModuleList()
        self.uses: list[tuple[int, float]] = []  # the block and the weight of each flow

    @property
    def flow(self) -> NoisyFlow:
        """The flow that was given. Every term has its step size, noise and updates."""
        return self.given[0]

    def arrange(self, count: int) -> None:
        """Set up the flows for a space of ``count`` blocks. Later calls change nothing."""
        if self.uses:
            return
        for term in self.terms:
            flow = self.flow if term.head is None else _with_head(self.flow, term.head)
            blocks = range(count) if term.blocks is None else term.blocks
            if not blocks or not all(0 <= block < count for block in blocks):
                raise InputError(f"a term asks for blocks {term.blocks}, but the encoders give 0 to {count - 1}.")
            for block in blocks:
                taken = any(flow.head is other.head for other in self.flows)
                self.flows.append(copy.deepcopy(flow) if taken and flow.head.has_state else flow)
                self.uses.append((block, term.weight / len(blocks)))

    def fit(self, real: Callable[[int], Tensor]) -> None:
        """Show each head with state the ``real`` features of its block, ``(m, groups, d)``, as one problem a group."""
        for flow, (block, _) in zip(self._flows, self.uses):
            if flow.head.has_state:
                y = real(block)
                with full_precision(y.device):
                    flow.head.fit(_as_problems(y, 1))

    def forward(self, x: list[Tensor], y: list[Tensor], labels: Tensor | None, noise: float) -> Tensor:
        """The loss of generated blocks ``x`` against real blocks ``y``, whose rows come problem after problem.

        Args:
            labels: One for each problem, if there are labels.
            noise: The length of the whole noise vector.
        """
        problems, losses = 1 if labels is None else len(labels), []
        for flow, (block, weight) in zip(self._flows, self.uses):
            beta = noise / math.sqrt(x[block].shape[-1])
            particles, data = _as_problems(x[block], problems), _as_problems(y[block], problems)
            losses.append(weight * flow.loss(particles, data, beta, labels))
        return losses[0] if len(losses) == 1 else torch.stack(losses).sum()

    @property
    def _flows(self) -> list[NoisyFlow]:
        return list(self.flows)  # type: ignore[arg-type]


def _with_head(flow: NoisyFlow, head: Head) -> NoisyFlow:
    """A copy of a flow, with another head in place of its own."""
    return copy.deepcopy(flow, {id(flow.head): head})


def _as_problems(block: Tensor, problems: int) -> Tensor:
    """``(problems * n, groups, d)`` to ``(problems, groups, n, d)``."""
    return block.unflatten(0, (problems, -1)).transpose(1, 2)
