"""Noise in front of the encoders, for comparison with the library's, which enters behind them.

The witness is still built from the clean samples' features. It is queried at the features of the
noised samples, and its gradient goes back through that second pass.
"""

import torch
from einops import rearrange
from torch import Tensor

from mmdgen.data import Batch
from mmdgen.randomness import derive, seeded
from mmdgen.training import FlowModule


def add_pixel_noise(module: FlowModule, length: float) -> None:
    """Replace the module's step. The noise falls linearly from ``length``, where two real images are 1 apart."""

    def training_step(batch: Batch, batch_idx: int) -> Tensor:
        problems, step = len(batch.labels), module.global_step
        labels = batch.labels.repeat_interleave(module.batch_size // problems)
        beta = length * (1 - step / module.trainer.max_steps) * (2 * batch.values.var(0).mean()).sqrt()
        with seeded(derive(module.seed, "step", step)):
            images = module.generator(torch.randn(len(labels), module.latent_dim), labels)
            noised = module.features(images + beta * torch.randn(images.shape))
        errors = []
        for blocks in zip(noised, module.features(images.detach()), module.features.look_up(batch.rows)):
            z, x, y = (rearrange(block, "(c n) g d -> c g n d", c=problems) for block in blocks)
            target = z.detach() - module.flow.head(x, y).grad_at_particles(z.detach() - x)
            errors.append((z - target).square().sum(-1).mean())
        return torch.stack(errors).mean()

    module.training_step = training_step
