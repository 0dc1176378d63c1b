"""Estimating the GPU memory that a step needs, so that the batch and the feature cache can be fitted around it."""

import torch
from torch import Tensor, nn

from mmdgen.model import Domain, Encoder
from mmdgen.model.generator import generate, latent_dim_of

_OVER_SAVED = 0.8  # a step's peak in 16 bits, with its gradients and workspaces, over what float32 saves for them
_SHARE_OF_A_GPU = 0.6  # for a step. The rest is for the cache, the weights, CUDA itself and a display


def bytes_a_sample(generator: nn.Module, encoders: list[Encoder], domain: Domain) -> float:
    """Estimate what each generated sample adds to a step, from what autograd saves for two and for four of them."""
    if not domain.modality.fills_memory:
        return 0
    device = next(generator.parameters()).device

    def saved(count: int) -> int:
        storages: dict[int, Tensor] = {}

        def note(tensor: Tensor) -> Tensor:
            return storages.setdefault(tensor.untyped_storage().data_ptr(), tensor)

        latents = torch.zeros(count, latent_dim_of(generator), device=device, requires_grad=True)
        labels = torch.zeros(count, dtype=torch.long, device=device) if domain.label_weights else None
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            samples = generate(generator, latents, labels)
            for encoder in encoders:
                encoder.blocks(samples)
        return sum(tensor.untyped_storage().nbytes() for tensor in storages.values())

    return _OVER_SAVED * (saved(4) - saved(2)) / 2


def halvings_to_fit(batch_size: int, each: float, memory: float, smallest: int) -> int:
    """Return how often to halve a batch, down to the ``smallest``, for samples of ``each`` bytes to fit ``memory``."""
    count = 0
    while (batch_size >> count) * each > _SHARE_OF_A_GPU * memory and batch_size >> (count + 1) >= smallest:
        count += 1
    return count


def cache_budget(free: float, step: float) -> float:
    """Return the bytes for the feature cache: half of those ``free``, or what a ``step`` and a third more leave."""
    return max(0.0, min(free / 2, free - step * 4 / 3))
