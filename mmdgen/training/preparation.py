"""Fitting everything to a data set before the first step: the feature scales, the cache, the heads and the clusters."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen import privacy
from mmdgen.dataset import DataOptions, Dataset, Partition
from mmdgen.errors import InputError
from mmdgen.model import Domain
from mmdgen.model.generator import (
    ConditionalGenerator,
    FactorGenerator,
    Generator,
    WeightedGenerator,
    code_dim_of,
    generate,
    trial_inputs,
)
from mmdgen.randomness import derive, seeded
from mmdgen.regression import fit_ridge
from mmdgen.training import memory
from mmdgen.training.checkpointing import stored_partition
from mmdgen.training.conditional import ConditionalLoss
from mmdgen.training.labelling import Sketch, label_rows
from mmdgen.training.layouts import Layouts
from mmdgen.training.options import TrainingOptions
from mmdgen.training.pairing import find_codes
from mmdgen.training.ranks import Ranks
from mmdgen.training.real_batches import RealBatches
from mmdgen.training.real_features import RealFeatures, chunks_of
from mmdgen.training.step import Parts
from mmdgen.training.weighted import WeightedLoss

_FITTED_ROWS = 1024  # for the feature scales, at least; and for each label of a generator, at most


@dataclass
class Preparation:
    """Every rank prepares on its own, and then takes the first rank's results.

    Args:
        autocast: Enters the precision that steps run in, in which the feature cache is filled too.
    """

    parts: Parts
    options: TrainingOptions
    ranks: Ranks
    device: torch.device
    autocast: Callable[[], AbstractContextManager]

    @torch.inference_mode(False)  # validation may come first, and training needs ordinary tensors
    @torch.no_grad()
    def real_batches(
        self, data: Dataset, batches: DataOptions | None, trained: Domain | None, stored: dict[str, Any] | None
    ) -> RealBatches:
        """Compute the feature scales, the cache and the clusters, unless a checkpoint restored them.

        Args:
            batches: How batches are drawn, or None if they come from the user's own loader.
            trained: The domain of the generator, if it has been trained before.
            stored: The partition in the checkpoint that is being resumed, if there is one.
        """
        self._check_generator(data.domain)
        may_cache = batches is not None and not isinstance(self.parts.generator, WeightedGenerator)
        restored = stored_partition(stored, data) if stored else None
        with seeded(derive(0, "fit"), self.device):  # the same for every seed, as the split is
            features = self._features(data, (restored or data.partition).train, may_cache)
            data = data.with_partition(self.ranks.from_first(restored or self._partition(features, trained)))
        if not stored and not data.domain.conditions.width:
            self._initialise_generator(data)
        if trained:
            codec = data.domain.codec.succeeding(trained.codec, self.parts.generator)
            data = replace(data, domain=replace(data.domain, codec=codec))
        if isinstance(generator := self.parts.ema_generator, ConditionalGenerator):
            pairs = max(
                self.options.batch_size // generator.problems_per_pair, self.ranks.count * DataOptions.problems_per_step
            )
            real = RealBatches(data, features, replace(batches or DataOptions(), real_batch_size=pairs))
            (loss := ConditionalLoss(self.parts.objective, real, self.options)).check(generator)
            if not trained:
                loss.start(generator)
            if not stored and (limits := data.domain.codec.limits()) is not None:
                generator.keep_within(limits)
            if not stored:
                self.parts.generator.load_state_dict(generator.state_dict())
        elif isinstance(generator, WeightedGenerator):
            weighted = WeightedLoss(generator, self.parts.objective, data, self.device)
            if not stored:
                generator.start(weighted.training, weighted.held_out, is_new=not trained)
                self.parts.generator.load_state_dict(generator.state_dict())
            return RealBatches(data, features, batches or DataOptions(), weighted)
        else:
            real = RealBatches(data, features, batches or DataOptions())
        size, problems = self.options.batch_size, real.sampler.problems
        if size // problems < 2 or size // problems * problems < self.ranks.count:
            raise InputError(
                f"batch_size is {size}, but it needs 2 samples for each of {problems} problem(s) a step, "
                "and 1 for each device."
            )
        return real

    def _initialise_generator(self, data: Dataset) -> None:
        generator, partition = self.parts.ema_generator, data.partition
        if isinstance(generator, Generator) and generator.stores_statistics:
            for label in np.unique(partition.labels).tolist():
                rows = partition.train[partition.labels == label]
                rows = rows[privacy.one_row_each(data.samples.records_of(rows))][:_FITTED_ROWS]
                if len(rows) >= privacy.LEAST_RECORDS:
                    generator.initialise(data.rows(rows), label)
            self.parts.generator.load_state_dict(generator.state_dict())

    def _features(self, data: Dataset, rows: np.ndarray, may_cache: bool) -> RealFeatures:
        space, objective, is_new = self.parts.space, self.parts.objective, not self.parts.space.scales
        if is_new:  # many rows where they are cheap, since a column may rarely be anything but 0
            count = max(_FITTED_ROWS, data.domain.modality.scale_numbers // int(np.prod(data.domain.shape)))
            space.fit(lambda: chunks_of(data, rows[:count], self.device))
            self.ranks.equalise(space, self.device)
        space.arrange(data.rows(rows[:2]).to(self.device), data.domain.codec.clip)
        objective.arrange(space.holds_positions)
        objective.weigh(space.emphases)
        objective.to(self.device)
        ordinary = {i for i, holds in enumerate(space.holds_positions) if not holds}
        real = RealFeatures(data, space, ordinary | objective.blocks_where(lambda head: head.needs_data), self.device)
        sampled = objective.blocks_where(lambda head: head.has_state) if is_new else set()
        with self.autocast():
            samples = real.prepare(rows, self.ranks.from_first(self._budget(data.domain)) if may_cache else 0, sampled)
        if samples:
            objective.fit(space.append_conditions(samples, real.conditions(rows)))
            self.ranks.equalise(objective, self.device)
        return real

    def _partition(self, real: RealFeatures, trained: Domain | None) -> Partition:
        sketch = Sketch(real, real.data.partition.train)
        if isinstance(generator := self.parts.ema_generator, FactorGenerator) and not trained:
            layouts = Layouts(generator, real)
            partition = label_rows(real.data, sketch, None, self._trial_features, layouts.beside(sketch))
            codes = layouts.fit(partition)
            self.ranks.equalise(generator, self.device)
            self.parts.generator.load_state_dict(generator.state_dict())
            return replace(partition, codes=codes.half().numpy()) if self.options.paired else partition
        partition = label_rows(real.data, sketch, trained, self._trial_features)
        if trained or not self.options.paired:  # a trained generator has a use for its latents already
            return partition
        points, width = sketch(partition.train), code_dim_of(self.parts.generator)
        if (conditions := real.conditions(partition.train)) is not None:  # codes hold what the conditions do not
            points, width = fit_ridge(conditions, points)[2], width - conditions.shape[1]
        codes = find_codes(points, torch.from_numpy(partition.labels), width)
        codes = torch.nn.functional.pad(codes, (real.data.domain.conditions.width, 0))
        return replace(partition, codes=codes.half().numpy())

    def _budget(self, domain: Domain) -> float:
        """Return the bytes that the feature cache may take."""
        if self.options.feature_cache_mb is not None:
            return 1e6 * self.options.feature_cache_mb
        if self.device.type != "cuda":
            return 1e9
        networks = self.parts.ema_generator, self.parts.space.declared
        step = memory.bytes_a_sample(*networks, domain) * self.options.batch_size / self.ranks.count
        return memory.cache_budget(torch.cuda.mem_get_info(self.device)[0], step)

    def _trial(self, label: int | None, count: int) -> Tensor:
        return generate(self.parts.ema_generator.eval(), *trial_inputs(self.parts.ema_generator, count, label))

    def _trial_features(self, label: int, count: int) -> list[Tensor]:
        return self.parts.space.groups_of([self._trial(label, count)])

    def _check_generator(self, domain: Domain) -> None:
        labels, width = len(domain.label_weights), domain.conditions.width
        if isinstance(self.parts.generator, ConditionalGenerator) and not width:
            raise InputError(f"{type(self.parts.generator).__name__} is for data with conditions, but this has none.")
        if isinstance(self.parts.generator, FactorGenerator) and width:
            raise InputError(f"{type(self.parts.generator).__name__} takes no conditions. Give --config photos.")
        if isinstance(self.parts.generator, WeightedGenerator):
            return  # it was built for its data, and makes the data's own units
        with seeded(0, self.device):
            shape = list(self._trial(labels - 1 if labels else None, 2).shape[1:])
        if code_dim_of(self.parts.generator) <= width:
            raise InputError(f"the generator needs more latents than the {width} that conditions replace.")
        if shape != domain.shape:
            raise InputError(f"the generator makes samples of shape {shape}, but the data's is {domain.shape}.")
