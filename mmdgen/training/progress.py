"""Measuring how near a generator has come."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from mmdgen.discrepancy import mmd2
from mmdgen.kernels import Laplace
from mmdgen.nets import Model
from mmdgen.training.space import Space, with_conditions


def joined(chunks: Iterable[list[Tensor]]) -> list[Tensor]:
    """Whole blocks from consecutive chunks of them."""
    return [torch.cat(parts) for parts in zip(*chunks)]


def measure(model: Model, space: Space, real: list[Tensor], conditions: Tensor | None) -> dict[str, float]:
    """`compare` for as many of a model's samples as there are ``real`` ones, and at least 256.

    Args:
        conditions: Those of the real samples, in the data's units. The samples then get the same.
    """
    count, device = max(len(real[0]), 256), real[0].device
    latents = torch.randn(count, model.latent_dim, device=device)
    size = min(512, max(4, 2**20 // math.prod(model.domain.shape)))
    given = None if conditions is None else conditions[torch.arange(count) % len(conditions)]
    with model.evaluating():
        outputs = (
            model.outputs(latents[i : i + size], None, None if given is None else given[i : i + size])
            for i in range(0, count, size)
        )
        fake = joined(space.groups(space(output)) for output in outputs)
    if given is not None:
        standard = model.domain.standardise_conditions(given).to(device)
        fake, real = ([with_conditions(block, standard) for block in blocks] for blocks in (fake, real))
    return compare(fake, real)


def compare(fake: list[Tensor], real: list[Tensor]) -> dict[str, float]:
    """Scores of generated features against real ones, averaged over groups and blocks.

    The loss of a balanced head is nearly constant, so progress is read from ``mmd2``: unbiased, and
    under a fixed kernel. ``spread`` is the distance between generated samples, where the data's is 1.
    """
    kernel = Laplace([0.05, 0.2, 1.0])
    distances = [mmd2(x.transpose(0, 1), y.transpose(0, 1), kernel, unbiased=True).mean() for x, y in zip(fake, real)]
    spreads = [(2 * x.var(0).sum(-1)).mean().sqrt() for x in fake]
    return {"mmd2": torch.stack(distances).mean().item(), "spread": torch.stack(spreads).mean().item()}
