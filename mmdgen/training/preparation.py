"""Fitting everything to a data set before the first step: scales, the cache, heads and clusters."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen import privacy
from mmdgen.data import DataModule
from mmdgen.data.partition import Partition
from mmdgen.errors import InputError
from mmdgen.nets import TableNet
from mmdgen.nets.domain import Domain
from mmdgen.nets.model import code_dim_of, generate, latent_dim_of
from mmdgen.randomness import derive, seeded
from mmdgen.training import memory
from mmdgen.training.feed import Feed, restore_partition
from mmdgen.training.labelling import Sketch, label_rows
from mmdgen.training.objective import Objective
from mmdgen.training.pairing import find_codes
from mmdgen.training.ranks import Ranks
from mmdgen.training.real import RealFeatures, chunks_of
from mmdgen.training.space import Space

_CALIBRATION_ROWS = 1024  # more for points, where a column may be rarely anything but 0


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
    cache_mb: float | None
    batch_size: int
    paired: bool

    @torch.inference_mode(False)  # validation may come first, and training needs ordinary tensors
    @torch.no_grad()
    def feed(self, data: DataModule, trained: Domain | None, stored: dict[str, Any]) -> Feed:
        """Do what has not been done yet.

        Args:
            trained: What the generator has learned so far, if anything.
            stored: The partition in the checkpoint that is being resumed, if there is one.
        """
        self._check_generator(data.domain)
        restored = restore_partition(stored, data) if stored else None
        with seeded(derive(0, "fit"), self.device):  # the same for every seed, as the split is
            real = self._real_features(data, (restored or data.partition).train)
            partition = restored or self._partition(real, trained)
        return Feed(real, self.ranks.from_first(partition))

    @torch.inference_mode(False)
    @torch.no_grad()
    def fit_generator(self, feed: Feed, trained_copy: nn.Module) -> None:
        """Fit the maps of a `TableNet` to the real samples of each label, in both copies of it."""
        if isinstance(self.generator, TableNet):
            for label in np.unique(feed.partition.labels).tolist():
                rows = feed.partition.train[feed.partition.labels == label]
                rows = rows[privacy.one_row_each(feed.data.samples.records_of(rows))][:_CALIBRATION_ROWS]
                if len(rows) >= privacy.LEAST_RECORDS:
                    self.generator.fit(feed.data.rows(rows), label)
            trained_copy.load_state_dict(self.generator.state_dict())

    def _real_features(self, data: DataModule, rows: np.ndarray) -> RealFeatures:
        space, objective, is_new = self.space, self.objective, not self.space.scales
        if is_new:
            count = _CALIBRATION_ROWS if data.units.is_images else max(_CALIBRATION_ROWS, 2**21 // data.units.shape[0])
            space.calibrate(lambda: chunks_of(data, rows[:count], self.device))
            self.ranks.equalise(space, self.device)
        space.arrange(data.rows(rows[:2]).to(self.device))
        objective.arrange(space.holds_positions)
        objective.weigh(space.emphases)
        objective.to(self.device)
        ordinary = {i for i, holds in enumerate(space.holds_positions) if not holds}
        real = RealFeatures(data, space, ordinary | objective.blocks_where(lambda head: head.needs_data), self.device)
        sampled = objective.blocks_where(lambda head: head.has_state) if is_new else set()
        with self.autocast():
            samples = real.prepare(rows, self.ranks.from_first(self._budget(data.domain)), sampled)
        if samples:
            objective.fit(space.paired_with(samples, real.conditions(rows)))
            self.ranks.equalise(objective, self.device)
        return real

    def _partition(self, real: RealFeatures, trained: Domain | None) -> Partition:
        data = real.data
        sketch = Sketch(real, data.partition.train)
        partition = label_rows(data.partition, data.domain.labels_per_class, sketch, trained, self._draw)
        if trained or not self.paired:  # a trained generator has a use for its latents already
            return partition
        codes = find_codes(sketch(partition.train), torch.from_numpy(partition.labels), code_dim_of(self.generator))
        return dataclasses.replace(partition, codes=codes.half().numpy())

    def _budget(self, domain: Domain) -> float:
        if self.cache_mb is not None:
            return 1e6 * self.cache_mb
        if self.device.type != "cuda":
            return 1e9
        each = memory.bytes_a_sample(self.generator, self.space, bool(domain.label_weights)) if domain.is_images else 0
        return memory.cache_budget(torch.cuda.mem_get_info(self.device)[0], each * self.batch_size / self.ranks.count)

    def _samples(self, label: int | None, count: int) -> Tensor:
        latents = torch.randn(count, latent_dim_of(self.generator), device=self.device)
        labels = None if label is None else torch.full((count,), label, device=self.device)
        return generate(self.generator.eval(), latents, labels)

    def _draw(self, label: int, count: int) -> list[Tensor]:
        return self.space.groups(self.space(self._samples(label, count)))

    def _check_generator(self, domain: Domain) -> None:
        labels = len(domain.label_weights)
        with seeded(0, self.device):
            shape = list(self._samples(labels - 1 if labels else None, 2).shape[1:])
        if code_dim_of(self.generator) <= len(domain.condition_mean):
            raise InputError(
                f"the generator needs more latents than the {len(domain.condition_mean)} that conditions replace."
            )
        if shape != domain.shape:
            raise InputError(f"the generator makes samples of shape {shape}, but the data's is {domain.shape}.")
