"""The generated side of a step: its latents and labels, and the real samples that they are paired with."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from mmdgen.randomness import derive
from mmdgen.training.feed import Real
from mmdgen.training.pairing import Pairing
from mmdgen.training.ranks import Ranks
from mmdgen.training.real import RealFeatures, to_device
from mmdgen.training.space import Space

_REGRESSION_WEIGHT = (
    10.0  # brings the gradient near the size of the flow's, which the optimiser's moments go on to meet
)


@dataclass
class Drawn:
    """One step's draw.

    Attributes:
        inputs: The latents and the labels of this rank's share.
        count: Samples in the whole batch.
        pull: How hard each is pulled towards its partner, or 0 if it has none.
        partners: The places of those in the real batch.
        conditions: For a model of pairs, each sample has that of a real one.
    """

    inputs: tuple[Tensor, Tensor | None]
    count: int
    mine: slice
    real: Real
    pull: float = 0.0
    is_regressing: bool = False
    partners: Tensor | None = None
    conditions: Tensor | None = None

    def blocks(self, x: list[Tensor], space: Space) -> tuple[Mapping[int, Tensor], Mapping[int, Tensor]]:
        """The generated and the real blocks, as the heads see them."""
        return space.paired_with(dict(enumerate(x)), self.conditions), space.paired_with(
            self.real.blocks, self.real.conditions
        )

    def regression_loss(self, samples: Tensor, features: RealFeatures) -> Tensor:
        """This rank's part of the mean absolute difference between the samples and their partners."""
        assert self.real.rows is not None and self.partners is not None
        errors = (samples - features.values(self.real.rows[self.partners[self.mine]])).abs()
        return _REGRESSION_WEIGHT * errors.flatten(1).mean(1).sum() / self.count

    def pull_loss(self, x: list[Tensor], space: Space) -> Tensor | float:
        """A loss that moves each group of the whole batch towards its partner's, as a force of size `pull` would."""
        if self.partners is None:
            return 0.0
        index = to_device(self.partners, x[0].device)
        errors = (a - b.index_select(0, index) for a, b in zip(space.groups(x), space.groups(self.real.blocks)))
        distances = [(error.square().sum(-1).mean(0) + 1e-12).sqrt().mean() for error in errors]
        return 2 * self.pull * torch.stack(distances).mean()


@dataclass
class Draws:
    """Draws the whole batch from the seed and the step, so that every rank gets the same one."""

    batch_size: int
    latent_dim: int
    seed: int
    pairing: Pairing

    def at(self, step: int, total: int | None, real: Real, ranks: Ranks) -> Drawn:
        device = next(iter(real.blocks.values())).device
        problems = 1 if real.problems is None else len(real.problems)
        each = self.batch_size // problems
        rng, mine = torch.Generator(device).manual_seed(derive(self.seed, "step", step)), ranks.share(each * problems)
        latents = torch.randn(each * problems, self.latent_dim, generator=rng, device=device)
        labels = None if real.problems is None else real.problems.repeat_interleave(each)[mine]
        drawn = Drawn((latents[mine], labels), len(latents), mine, real)
        if real.codes is not None and (pull := self.pairing.pull(step, total)):
            drawn.partners = _partners(len(real.codes), problems, each)
            drawn.pull, drawn.is_regressing = pull, self.pairing.is_regressing(step, total)
            latents[:, : real.codes.shape[1]] = to_device(real.codes[drawn.partners], device)
        if real.conditions is not None:
            drawn.conditions = real.conditions[to_device(_partners(len(real.conditions), problems, each), device)]
            latents[:, : real.conditions.shape[1]] = drawn.conditions
        return drawn


def _partners(real_rows: int, problems: int, each: int) -> Tensor:
    """For ``each`` generated samples a problem, the place of a real one of the same problem."""
    per_problem = real_rows // problems
    return (torch.arange(problems)[:, None] * per_problem + torch.arange(each) % per_problem).flatten()
