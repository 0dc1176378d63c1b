"""The generated side of a step: its latents and labels, and the real samples that they are paired with."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mmdgen.randomness import derive
from mmdgen.training.feature_space import FeatureSpace
from mmdgen.training.ranks import Ranks
from mmdgen.training.real_batches import RealBatch
from mmdgen.training.real_features import to_device

_REGRESSION_WEIGHT = 10.0  # makes the gradient about as large as the flow's, which the optimiser goes on to meet


class StepInputs(NamedTuple):
    """All that one step's loss depends on, on the device."""

    latents: Tensor  # of this rank's share, as the labels are
    labels: Tensor | None
    size: int  # of the whole batch
    real: RealBatch
    conditions: Tensor | None  # for a model of pairs, each sample has that of a real one
    partners: Tensor | None  # for each sample, the place in the real batch of the one that pulls it
    siblings: int  # how many consecutive samples share a partner
    pull: float | Tensor

    def regression_loss(self, samples: Tensor, targets: Tensor) -> Tensor:
        """Return this rank's part of the mean absolute difference between the samples and their partners."""
        return _REGRESSION_WEIGHT * (samples - targets).abs().flatten(1).mean(1).sum() / self.size

    def pull_loss(self, x: list[Tensor], space: FeatureSpace) -> Tensor | float:
        """Return a loss that moves the batch's features ``x`` towards their partners', with a force of ``pull``."""
        if self.partners is None:
            return 0.0
        errors = (a - b.index_select(0, self.partners) for a, b in zip(space.groups(x), space.groups(self.real.blocks)))
        distances = [(error.square().sum(-1).mean(0) + 1e-12).sqrt().mean() for error in errors]
        return 2 * self.pull * torch.stack(distances).mean()


@dataclass
class LatentSampler:
    """Draws the latents of the whole batch from the seed and the step, so that every rank gets the same one.

    Args:
        particles: How many samples share a real partner, and so its condition.
    """

    batch_size: int
    latent_dim: int
    seed: int
    particles: int = 1

    def at(self, step: int, pull: float, real: RealBatch, ranks: Ranks, code_share: float = 1.0) -> StepInputs:
        """Draw the inputs of a step. With a ``pull`` above 0, each latent is the code of a real partner of its own.

        Args:
            code_share: The share of such a code's variance that is kept. The rest is noise.
        """
        device, (problems, each) = next(iter(real.blocks.values())).device, self._layout(real)
        is_paired = real.codes is not None and pull > 0
        siblings = 1 if is_paired else min(self.particles, each // 2 * 2)
        each -= each % siblings
        rng, mine = torch.Generator(device).manual_seed(derive(self.seed, "step", step)), ranks.share(each * problems)
        latents = torch.randn(each * problems, self.latent_dim, generator=rng, device=device)
        labels = None if real.labels is None else real.labels.repeat_interleave(each)[mine]
        conditions = partners = None
        if real.codes is not None and is_paired:
            places = self._partners(real, each, 1)
            partners = to_device(places, device)
            codes = to_device(real.codes[places], device).float()
            latents[:, : codes.shape[1]].mul_((1 - code_share) ** 0.5).add_(codes, alpha=code_share**0.5)
        if real.conditions is not None:
            partners = to_device(self._partners(real, each, siblings), device)
            conditions = real.conditions[partners]
            latents[:, : conditions.shape[1]] = conditions
        on_device = real._replace(rows=None, codes=None)
        return StepInputs(latents[mine], labels, len(latents), on_device, conditions, partners, siblings, pull)

    def partner_rows(self, real: RealBatch, ranks: Ranks) -> Tensor:
        """Return the rows of the data that this rank's samples are paired with, in a paired start."""
        assert real.rows is not None
        places = self._partners(real, self._layout(real)[1], 1)
        return real.rows[places[ranks.share(len(places))]]

    def _layout(self, real: RealBatch) -> tuple[int, int]:
        """Return the number of problems, and of generated samples in each."""
        problems = 1 if real.labels is None else len(real.labels)
        return problems, self.batch_size // problems

    def _partners(self, real: RealBatch, each: int, siblings: int) -> Tensor:
        """Pair each generated sample with a real one of the same problem, and return its index in the real batch."""
        assert real.rows is not None
        problems = self._layout(real)[0]
        per_problem = len(real.rows) // problems
        return (torch.arange(problems)[:, None] * per_problem + torch.arange(each) // siblings % per_problem).flatten()
