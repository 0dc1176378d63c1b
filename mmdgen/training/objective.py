"""The loss: a list of weighted terms, each a head on some blocks of groups."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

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
        blocks: The numbers of the feature blocks, counted from 0 in the order in which the encoders return them. Or
            ``positions``, for all that hold the positions of a feature map; or ``groups``, for all others.
    """

    head: Head | None = None
    weight: float = 1.0
    blocks: Literal["groups", "positions"] | list[int] = "groups"

    def __post_init__(self) -> None:
        require_positive(weight=self.weight)

    def numbers(self, holds_positions: list[bool]) -> list[int]:
        """Return the numbers of the term's blocks, given which of all blocks hold positions."""
        if self.blocks in ("groups", "positions"):
            return [i for i, holds in enumerate(holds_positions) if holds == (self.blocks == "positions")]
        if not self.blocks or not set(self.blocks) <= set(range(len(holds_positions))):
            raise InputError(
                f"a term asks for blocks {self.blocks}, but the encoders give 0 to {len(holds_positions) - 1}."
            )
        return list(self.blocks)


class Use(NamedTuple):
    """One term on one block."""

    flow: NoisyFlow
    block: int
    weight: float


class Objective(nn.Module):
    """Holds a flow for each term and block. A head with state is copied for every use after its first."""

    def __init__(self, flow: NoisyFlow, terms: list[Term]) -> None:
        super().__init__()
        if not terms:
            raise InputError("the loss needs at least one term.")
        self.terms, self.given = terms, (flow,)  # in a tuple, so that its state is not stored a second time
        self.flows = nn.ModuleList()
        self.uses: list[Use] = []
        self.holds_positions: list[bool] = []

    @property
    def flow(self) -> NoisyFlow:
        """The flow that was given. Every term has its step size, noise and updates."""
        return self.given[0]

    def arrange(self, holds_positions: list[bool]) -> None:
        """Create a flow for each term and block, unless there are some already. Call `weigh` before using them."""
        if self.flows:
            return
        self.holds_positions = holds_positions
        for term in self.terms:
            flow = self.flow if term.head is None else _with_head(self.flow, term.head)
            for _ in term.numbers(holds_positions):
                taken = any(flow.head is other.head for other in self.flows)
                self.flows.append(copy.deepcopy(flow) if taken and flow.head.has_state else flow)
        if not self.flows:
            raise InputError("every term asks for positions, but no encoder gives any.")

    def weigh(self, emphases: list[float]) -> None:
        """Share each term's weight among its blocks, in proportion to their ``emphases``."""
        self.uses, flows = [], iter(self._flows)
        for term in self.terms:
            blocks = term.numbers(self.holds_positions)
            total = sum(emphases[block] for block in blocks)
            self.uses += [Use(next(flows), block, term.weight * emphases[block] / total) for block in blocks]

    @property
    def heads(self) -> list[Head]:
        return [flow.head for flow in self._flows]

    def blocks_where(self, condition: Callable[[Head], bool]) -> set[int]:
        """Return the numbers of the blocks that have a head which meets a condition."""
        return {block for flow, block, _ in self.uses if condition(flow.head)}

    def fit(self, real: Mapping[int, Tensor]) -> None:
        """Show each head with state the ``real`` features of its block, without regard to labels."""
        for flow, block, _ in self.uses:
            if flow.head.has_state:
                with full_precision(real[block].device):
                    flow.head.fit(self._as_problems(real, block, 1))

    def forward(
        self, x: Mapping[int, Tensor], y: Mapping[int, Tensor], labels: Tensor | None, noise: float | Tensor
    ) -> Tensor:
        """Return the loss of generated blocks ``x`` against real blocks ``y``, whose rows come problem after problem.

        Args:
            labels: One for each problem, if there are labels.
            noise: The length of the whole noise vector.
        """
        losses = [self.loss_of(use, x, y, labels, noise) for use in self.uses]
        return losses[0] if len(losses) == 1 else torch.stack(losses).sum()

    def loss_of(
        self, use: Use, x: Mapping[int, Tensor], y: Mapping[int, Tensor], labels: Tensor | None, noise: float | Tensor
    ) -> Tensor:
        """Return one of the `uses`' part of the loss."""
        problems = 1 if labels is None else len(labels)
        particles = self._as_problems(x, use.block, problems)
        data = self._as_problems(y, use.block, problems) if use.flow.head.needs_data else particles.detach()
        return use.weight * use.flow.loss(particles, data, noise / math.sqrt(particles.shape[-1]), labels)

    def _as_problems(self, blocks: Mapping[int, Tensor], number: int, problems: int) -> Tensor:
        """Reshape a block ``(problems * n, groups, d)`` to ``(problems, groups, n, d)``. Positions make one group."""
        block = blocks[number].unflatten(0, (problems, -1))
        return block.flatten(1, 2)[:, None] if self.holds_positions[number] else block.transpose(1, 2)

    @property
    def _flows(self) -> list[NoisyFlow]:
        return list(self.flows)  # type: ignore[arg-type]


def _with_head(flow: NoisyFlow, head: Head) -> NoisyFlow:
    """Copy a flow, with another head in place of its own."""
    return copy.deepcopy(flow, {id(flow.head): head})
