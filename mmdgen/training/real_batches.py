"""The real side of each step: which rows it takes, and their features."""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset import DataOptions, Dataset
from mmdgen.dataset.partition import Partition, split_rows
from mmdgen.errors import InputError
from mmdgen.modalities import modality_of
from mmdgen.model import Domain
from mmdgen.training.batches import BatchSampler
from mmdgen.training.ranks import Ranks
from mmdgen.training.real_features import RealFeatures, chunks_of, to_device
from mmdgen.training.weighted import WeightedLoss


class RealBatch(NamedTuple):
    """The real samples of one step, problem after problem."""

    blocks: dict[int, Tensor]  # their features
    labels: Tensor | None = None  # one for each problem, if there are labels
    rows: Tensor | None = None
    codes: Tensor | None = None  # in a paired start, the latent of each row
    conditions: Tensor | None = None  # encoded


class RealBatches:
    """Gives each step its `RealBatch`, from a data set that has been split into its clusters.

    Args:
        weighted: For a `WeightedGenerator`, which takes no features, the rows in its own form.
    """

    def __init__(
        self, data: Dataset, features: RealFeatures, options: DataOptions, weighted: WeightedLoss | None = None
    ) -> None:
        self.data, self.features, self.weighted = data, features, weighted
        self.sampler = BatchSampler(data.partition, data.domain.labels_per_class, options)

    def at(self, step: int, ranks: Ranks) -> RealBatch:
        """Draw the real samples of a step."""
        rows, places, labels = self.sampler.at(step)
        codes = None if self.data.partition.codes is None else torch.from_numpy(self.data.partition.codes)[places]
        on_device = to_device(labels, self.features.device) if self.data.domain.label_weights else None
        return RealBatch(self.features(rows, ranks), on_device, rows, codes, self.features.conditions(rows.numpy()))

    @torch.no_grad()
    def of_loader(self, batch: Any, ranks: Ranks) -> RealBatch:
        """Encode a batch from the user's own loader, and join it with those of the other ranks."""
        blocks = self.features.space(self.data.domain.codec.encode_batch(_samples_of(batch)))
        return RealBatch(dict(enumerate(map(ranks.concatenate, blocks))))

    @functools.cached_property
    def smallest_class(self) -> int:
        """The number of training rows in the smallest class, or in the whole set if there are no classes."""
        counts = np.bincount(self.data.class_numbers(self.data.partition.train))
        return int(counts[counts > 0].min())

    @functools.cached_property
    def validation(self) -> list[Tensor]:
        """The features of the rows that progress is measured on."""
        with torch.inference_mode(False), torch.no_grad():
            return self.features.space.groups_of(chunks_of(self.data, self.data.validation_rows, self.features.device))


def first_batch(batch: Any, ranks: Ranks, trained: Domain | None, resuming: bool) -> Dataset:
    """Return a loader's first batch as a data set, which stands for all its data when units and scales are set."""
    values = ranks.concatenate(_samples_of(batch))
    modality = modality_of(values)
    samples = modality.of_batch(values)
    codec = trained.codec if trained and resuming and trained.codec.suits(samples) else modality.codec.fit(samples)
    train, held_out = split_rows(samples, modality.duplicates)
    return Dataset(samples, Domain(modality, codec), Partition(train, held_out, np.zeros_like(train)))


def _samples_of(batch: Any) -> Tensor:
    """Return the samples in a loader's batch. Class numbers go unused, but conditions must not be lost in silence."""
    if isinstance(batch, Tensor):
        return batch
    if any(isinstance(part, Tensor) and part.is_floating_point() for part in batch[1:]):
        raise InputError(
            "the loader's batches have conditions. Give ArrayDataModule(x, conditions=c), or only the samples."
        )
    return batch[0]
