"""What training derives from a data module: its partition, its batches and their features."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdgen.data import DataModule
from mmdgen.data.batches import Batches
from mmdgen.data.partition import Partition
from mmdgen.formats.checkpoint import stored_partition
from mmdgen.training.progress import joined
from mmdgen.training.ranks import Ranks
from mmdgen.training.real import RealFeatures, chunks_of, to_device


class Real(NamedTuple):
    """The real samples of one step, problem after problem."""

    blocks: dict[int, Tensor]
    problems: Tensor | None = None  # the label of each, if there are labels
    rows: Tensor | None = None
    codes: Tensor | None = None  # the latent that is paired with each row
    conditions: Tensor | None = None  # standardised


class Feed:
    """The real side of every step.

    Attributes:
        domain: The data's, with how often each label occurs.
    """

    def __init__(self, real: RealFeatures, partition: Partition) -> None:
        data = real.data
        self.data, self.real, self.partition = data, real, partition
        self.domain = data.domain
        if count := len(self.domain.label_weights):
            weights = np.bincount(partition.labels, minlength=count) / len(partition.labels)
            self.domain = dataclasses.replace(self.domain, label_weights=weights.tolist())
        each = self.domain.labels_per_class
        self.batches = Batches(partition, data.batch_size, data.problems_per_step, each, data.seed)

    def at(self, step: int, ranks: Ranks) -> Real:
        """A step's real samples."""
        rows, places, labels = self.batches.at(step)
        codes = None if self.partition.codes is None else torch.from_numpy(self.partition.codes)[places]
        problems = to_device(labels, self.real.device) if self.domain.label_weights else None
        return Real(self.real(rows, ranks), problems, rows, codes, self.real.conditions(rows.numpy()))

    @functools.cached_property
    def smallest_class(self) -> int:
        """Its training rows, or all of them if there are no classes."""
        counts = np.bincount(self.data.class_numbers(self.partition.train))
        return int(counts[counts > 0].min())

    @property
    def measured_rows(self) -> np.ndarray:
        """The rows that progress is measured on."""
        return self.partition.measured[: 512 if self.domain.is_images else 2000]

    @functools.cached_property
    def measured(self) -> list[Tensor]:
        """Their features."""
        with torch.inference_mode(False), torch.no_grad():
            space, chunks = self.real.space, chunks_of(self.data, self.measured_rows, self.real.device)
            return joined(space.groups(space(chunk)) for chunk in chunks)


def partition_state(feed: Feed) -> dict[str, Any]:
    """A partition as a checkpoint stores it. Another machine's rounding could find other clusters."""
    parts = {name: torch.from_numpy(part) for name, part in vars(feed.partition).items() if part is not None}
    return parts | {"rows": len(feed.data.samples.values)}


def restore_partition(state: dict[str, Any], data: DataModule) -> Partition | None:
    """A stored partition, or None if it is of other data."""
    samples = data.samples
    parts = stored_partition(state, samples.labels, len(samples.values), samples.held_out)
    return Partition(**{"labels": data.class_numbers(parts["train"])} | parts) if parts else None
