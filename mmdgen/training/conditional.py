"""The loss for data with conditions, in which each real pair is a two-sample problem of its own."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.conditional import ConditionalFlow
from mmdgen.errors import InputError
from mmdgen.model.generator import ConditionalGenerator, generate, latent_dim_of
from mmdgen.training.latents import StepInputs
from mmdgen.training.objective import Objective
from mmdgen.training.options import TrainingOptions
from mmdgen.training.real_batches import RealBatches

_FITTED_ROWS = 50_000
_SCORED_NUMBERS, _FEWEST_SCORED = 2**19, 64  # in the held-out samples that choose the best weights


class ConditionalLoss:
    """Compares each real sample with the particles that were generated for its condition.

    A term whose head `Head.suits_conditions` does so through a `ConditionalFlow`. Any other term compares the whole
    batches, with each sample's condition beside its features.
    """

    def __init__(self, objective: Objective, real: RealBatches, options: TrainingOptions) -> None:
        self.objective, self.real, self.space, self.options = objective, real, real.features.space, options
        self.flows = {
            number: ConditionalFlow(flow.head, flow.step_size, flow.noise, flow.updates)
            for number, (flow, block, _) in enumerate(objective.uses)
            if flow.head.suits_conditions and not flow.head.has_state and not objective.holds_positions[block]
        }

    def check(self, generator: nn.Module) -> None:
        """Refuse heads and encoders that a `ConditionalGenerator` would have to ignore."""
        if isinstance(generator, ConditionalGenerator) and (
            len(self.flows) < len(self.objective.uses) or len(self.space.shapes) > 1
        ):
            raise InputError(
                f"{type(generator).__name__} takes the exact or the random-feature head, and no encoders. "
                "For others, give --config points."
            )

    def start(self, generator: ConditionalGenerator) -> None:
        """Fit a new generator's starting weights to the training pairs, other than those whose condition is far out."""
        data = self.real.data
        rows = data.partition.train[:_FITTED_ROWS]
        rows = rows[~data.domain.conditions.is_far(cast(Tensor, data.condition_rows(rows))).any(1).numpy()]
        generator.fit_pairs(self.real.features.values(torch.from_numpy(rows)), *self._given(rows))

    def __call__(self, inputs: StepInputs, x: list[Tensor], noise: float | Tensor) -> Tensor:
        """Return the loss of a batch with features ``x``, in which each condition has ``inputs.siblings`` samples."""
        real, generated = inputs.real, dict(enumerate(x))
        joint = self.space.append_conditions(generated, inputs.conditions)
        joint_real = _balancing(self.space.append_conditions(real.blocks, real.conditions), inputs)
        unpaired, losses = self.real.data.domain.modality.unpaired_weight, []
        for number, use in enumerate(self.objective.uses):
            if number not in self.flows:
                losses.append(self.objective.loss_of(use, joint, joint_real, real.labels, noise))
                continue
            assert inputs.partners is not None
            own = real.blocks[use.block].index_select(0, inputs.partners[:: inputs.siblings])
            particles, y = _as_problems(x[use.block], own)
            losses.append(use.weight * self.flows[number].loss(particles, y, noise / math.sqrt(y.shape[-1])))
            if unpaired:
                losses.append(unpaired * self.objective.loss_of(use, joint, joint_real, real.labels, noise))
        return torch.stack(losses).sum()

    def of_pairs(self, generator: ConditionalGenerator, rows: np.ndarray, noise: float | None) -> Tensor:
        """Return the loss of a `ConditionalGenerator` on some ``rows``; or with no ``noise``, its score on them."""
        x, y, weights, log_density = generator.problems(
            self.real.features.values(torch.from_numpy(rows)), *self._given(rows)
        )
        loss = -self.options.likelihood * log_density.mean()
        for number, flow in self.flows.items():
            beta = None if noise is None else noise / math.sqrt(y.shape[-1])
            part = flow.gap(x, y, x_weights=weights) if beta is None else flow.loss(x, y, beta, x_weights=weights)
            loss = loss + self.objective.uses[number].weight * part
        return loss

    @torch.no_grad()
    def held_out_score(self, generator: nn.Module) -> float | None:
        """Return a proper score of the generator on held-out pairs, lower if better. None if no head can give one."""
        data, features = self.real.data, self.real.features
        rows = data.validation_rows[: max(_FEWEST_SCORED, _SCORED_NUMBERS // math.prod(data.domain.shape))]
        if not self.flows:
            return None
        if isinstance(generator, ConditionalGenerator):
            return self.of_pairs(generator, rows, None).item()
        conditions, labels = (
            None if each is None else each.repeat_interleave(self.options.particles, 0) for each in self._given(rows)
        )
        assert conditions is not None
        latents = torch.randn(len(conditions), latent_dim_of(generator), device=features.device)
        latents[:, : conditions.shape[1]] = conditions
        parts = torch.arange(len(latents), device=features.device).split(data.domain.modality.chunk_rows)
        made = self.space.groups_of(
            generate(generator, latents[i], None if labels is None else labels[i]) for i in parts
        )
        ordinary = [block for block, holds in enumerate(self.objective.holds_positions) if not holds]
        blocks: Mapping[int, tuple[Tensor, Tensor]] = dict(zip(ordinary, zip(made, self.real.validation)))
        scores = [
            weight * self.flows[number].gap(*_as_problems(blocks[block][0], blocks[block][1][: len(rows)]))
            for number, (_, block, weight) in enumerate(self.objective.uses)
            if number in self.flows
        ]
        return torch.stack(scores).sum().item()

    def _given(self, rows: np.ndarray) -> tuple[Tensor, Tensor | None]:
        """Return the encoded conditions of some rows, and their classes if the generator takes them."""
        data, conditions = self.real.data, self.real.features.conditions(rows)
        assert conditions is not None
        return conditions, torch.from_numpy(data.class_numbers(rows)).to(
            conditions.device
        ) if data.domain.classes else None


def _balancing(real: Mapping[int, Tensor], inputs: StepInputs) -> dict[int, Tensor]:
    """Keep so many real samples of each problem that a sample's partner attracts it as much as its siblings repel."""
    problems = 1 if inputs.real.labels is None else len(inputs.real.labels)
    count = round((inputs.size // problems - 1) / (inputs.siblings - 1))
    return {i: block.unflatten(0, (problems, -1))[:, :count].flatten(0, 1) for i, block in real.items()}


def _as_problems(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Reshape features ``(pairs * siblings, groups, d)`` and ``(pairs, groups, d)`` to a problem for each group.

    The first dimension has length 1, since a head's ``guidance`` would set the problems along it against each other.
    """
    return x.unflatten(0, (len(y), -1)).transpose(1, 2)[None], y[None, :, :, None]
