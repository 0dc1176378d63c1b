"""Fitting everything to a data set before the first step: scales, the cache, heads and clusters."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mmdgen.data import DataModule
from mmdgen.errors import InputError
from mmdgen.nets.domain import Domain
from mmdgen.nets.model import generate, latent_dim_of
from mmdgen.randomness import derive, seeded
from mmdgen.training.feed import Feed, restore_partition
from mmdgen.training.labelling import Sketch, label_rows
from mmdgen.training.objective import Objective
from mmdgen.training.ranks import Ranks
from mmdgen.training.real import RealFeatures, chunks_of
from mmdgen.training.space import Space

_CALIBRATION_ROWS = 1024


@dataclass
class Preparation:
    """Every rank prepares, and then takes the first rank's results.

    Args:
        generator: The averaged one.
        autocast: The precision that steps run in, and so the cache is filled in.
    """

    generator: nn.Module
    space: Space
    objective: Objective
    ranks: Ranks
    device: torch.device
    autocast: Callable[[], AbstractContextManager]

    @torch.inference_mode(False)  # validation may come first, and training needs ordinary tensors
    @torch.no_grad()
    def feed(self, data: DataModule, cache_mb: float | None, trained: Domain | None, stored: dict[str, Any]) -> Feed:
        """Do what has not been done yet.

        Args:
            trained: What the generator has learned so far, if anything.
            stored: The partition in the checkpoint that is being resumed, if there is one.
        """
        self._check_generator(data.domain)
        train, is_new = data.partition.train, not self.space.scales
        with seeded(derive(0, "fit"), self.device):  # the same for every seed, as the split is
            if is_new:
                self.space.calibrate(lambda: chunks_of(data, train[:_CALIBRATION_ROWS], self.device))
                self.ranks.equalise(self.space, self.device)
            self.objective.arrange(len(self.space.scales))
            self.objective.to(self.device)
            partition = restore_partition(stored, data) if stored else None
            real = RealFeatures(data, self.space, self.device)
            with self.autocast():
                real.cache((partition or data.partition).train, self.ranks.from_first(self._budget(cache_mb)))
            if is_new:
                self.objective.fit(lambda i: torch.cat([b[i] for b in real.stream(train[:_CALIBRATION_ROWS])]))
                self.ranks.equalise(self.objective, self.device)
            if partition is None:
                each = data.domain.labels_per_class
                partition = label_rows(data.partition, each, Sketch(real, train), trained, self._draw)
        return Feed(real, self.ranks.from_first(partition), self.space)

    def _budget(self, megabytes: float | None) -> float:
        if megabytes is not None:
            return 1e6 * megabytes
        return torch.cuda.mem_get_info(self.device)[0] / 2 if self.device.type == "cuda" else 512e6

    def _samples(self, label: int | None, count: int) -> Tensor:
        latents = torch.randn(count, latent_dim_of(self.generator), device=self.device)
        labels = None if label is None else torch.full((count,), label, device=self.device)
        return generate(self.generator.eval(), latents, labels)

    def _draw(self, label: int, count: int) -> list[Tensor]:
        return self.space(self._samples(label, count))

    def _check_generator(self, domain: Domain) -> None:
        labels = len(domain.label_weights)
        with seeded(0, self.device):
            shape = list(self._samples(labels - 1 if labels else None, 2).shape[1:])
        if shape != domain.shape:
            raise InputError(f"the generator makes samples of shape {shape}, but the data's is {domain.shape}.")
