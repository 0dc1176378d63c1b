"""Noise in front of the encoders, for comparison with the library's, which enters behind them.

The witness is still built from the clean samples' features. It is queried at the features of the
noised samples, and its gradient goes back through that second pass.
"""

import lightning
import torch
from einops import rearrange
from torch import Tensor

from mmdgen.randomness import derive, seeded
from mmdgen.training import FlowModule
from mmdgen.training.ranks import Ranks


class PixelNoise(lightning.Callback):
    """Replaces the module's step. The noise falls linearly from ``length``, where two real images are 1 apart."""

    def __init__(self, length: float) -> None:
        self.length = length

    def on_train_start(self, trainer: lightning.Trainer, module: FlowModule) -> None:
        unit = (2 * module.feed.data.rows(module.feed.measured_rows).var(0).mean()).sqrt()

        def training_step(*args: object) -> Tensor:
            step = trainer.global_step
            real, problems, *_ = module.feed.at(step, Ranks())
            labels = problems.repeat_interleave(module.batch_size // len(problems))
            beta = self.length * (1 - step / trainer.max_steps) * unit
            with seeded(derive(module.seed, "step", step)):
                images = module.generator(torch.randn(len(labels), module.latent_dim), labels)
                noised = module.space(images + beta * torch.randn(images.shape))
            errors = []
            for blocks in zip(*map(module.space.groups, (noised, module.space(images.detach()), real))):
                z, x, y = (rearrange(block, "(c n) g d -> c g n d", c=len(problems)) for block in blocks)
                target = z.detach() - module.flow.head(x, y).grad_at_particles(z.detach() - x)
                errors.append((z - target).square().sum(-1).mean())
            return torch.stack(errors).mean()

        module.training_step = training_step
