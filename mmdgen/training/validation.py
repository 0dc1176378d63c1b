"""Measuring how near a generator has come to the held-out data."""

import math

import torch
from torch import Tensor, nn

from mmdgen.discrepancy import mmd2
from mmdgen.kernels import Laplace
from mmdgen.randomness import derive, seeded
from mmdgen.training.feature_space import beside_conditions
from mmdgen.training.real_batches import RealBatches

_FEWEST_SAMPLES = 256


@torch.no_grad()
def measure(generator: nn.Module, batches: RealBatches, real: list[Tensor] | None, seed: int) -> dict[str, float]:
    """Compare a generator's features with ``real`` ones, or else with the held-out rows', over groups and blocks.

    The loss of a balanced head is nearly constant, so progress is read from ``mmd2``, which is unbiased and has a
    fixed kernel. ``spread`` is the distance between generated samples, where the data's is 1.
    """
    data, device = batches.data, batches.features.device
    model, real = data.domain.modality.model(generator, data.domain), real or batches.validation
    count, size = max(len(real[0]), _FEWEST_SAMPLES), min(512, max(4, 2**20 // math.prod(data.domain.shape)))
    held = data.condition_rows(data.validation_rows)  # each sample gets the condition of a real one
    given = None if held is None else held[torch.arange(count) % len(held)]
    with seeded(derive(seed, "monitor"), device), model.evaluating():
        latents, parts = torch.randn(count, model.latent_dim, device=device), range(0, count, size)
        fake = batches.features.space.groups_of(
            model.outputs(latents[i : i + size], None, None if given is None else given[i : i + size]) for i in parts
        )
    if given is not None:
        standard = data.domain.conditions.encode(given).to(device)
        fake, real = ([beside_conditions(block, standard) for block in blocks] for blocks in (fake, real))
    kernel = Laplace([0.05, 0.2, 1.0])
    distances = [mmd2(x.transpose(0, 1), y.transpose(0, 1), kernel, unbiased=True).mean() for x, y in zip(fake, real)]
    spreads = [(2 * x.var(0).sum(-1)).mean().sqrt() for x in fake]
    return {"mmd2": torch.stack(distances).mean().item(), "spread": torch.stack(spreads).mean().item()}
