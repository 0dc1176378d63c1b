"""Batches from a loader that is not one of ours: points ``(n, d)``, or images ``(n, c, h, w)``."""

from typing import Any

import torch
from torch import Tensor

from mmdgen.data.base import DataModule
from mmdgen.data.samples import Samples
from mmdgen.data.units import describe
from mmdgen.errors import InputError
from mmdgen.nets.domain import Domain


class FirstBatch(DataModule):
    """A loader's first batch, which stands for its data when units and scales are set."""

    def __init__(self, values: Tensor) -> None:
        super().__init__(batch_size=len(values))
        if values.ndim > 2 and values.dtype != torch.uint8 and not (values.min() >= -1e-3 and values.max() <= 1 + 1e-3):
            raise InputError("the loader's images must be uint8, or floats in [0, 1]. Drop any Normalize.")
        white = 255.0 if values.dtype == torch.uint8 else 1.0
        self.samples = self._loaded = Samples(
            (values.movedim(1, -1) if values.ndim == 4 else values).cpu().numpy(), value_range=(0.0, white)
        )
        self.units = describe(self.samples, with_marginals=False)  # one batch is too few for quantiles


def samples_of(batch: Any) -> Tensor:
    """The samples in a batch. Class numbers beside them go unused, but a condition must not be lost in silence."""
    if isinstance(batch, Tensor):
        return batch
    if any(isinstance(part, Tensor) and part.is_floating_point() for part in batch[1:]):
        raise InputError(
            "the loader's batches have conditions. Give ArrayDataModule(x, conditions=c), or only the samples."
        )
    return batch[0]


def to_network_units(values: Tensor, domain: Domain) -> Tensor:
    """A loader's batch as the generator should make it."""
    if domain.is_images:
        return values.reshape(-1, *domain.shape).float() / (255 if values.dtype == torch.uint8 else 1)
    return torch.from_numpy(domain.standardise(values.cpu().numpy())).to(values.device)
