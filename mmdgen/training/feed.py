"""What training derives from a data module: its partition, its batches and their features."""

import dataclasses
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.data import DataModule
from mmdgen.data.batches import Batches
from mmdgen.data.partition import Partition
from mmdgen.training.progress import joined
from mmdgen.training.ranks import Ranks
from mmdgen.training.real import RealFeatures, chunks_of, to_device
from mmdgen.training.space import Space


class Feed:
    """The real side of every step.

    Attributes:
        domain: The data's, with how often each label occurs.
    """

    def __init__(self, real: RealFeatures, partition: Partition, space: Space) -> None:
        data = real.data
        self.data, self.real, self.partition, self.space = data, real, partition, space
        self.domain = data.domain
        if count := len(self.domain.label_weights):
            weights = np.bincount(partition.labels, minlength=count) / len(partition.labels)
            self.domain = dataclasses.replace(self.domain, label_weights=weights.tolist())
        each = self.domain.labels_per_class
        self.batches = Batches(partition, data.batch_size, data.problems_per_step, each, data.seed)

    def at(self, step: int, ranks: Ranks) -> tuple[list[Tensor], Tensor | None]:
        """A step's real blocks, and the label of each of its problems if there are labels."""
        rows, labels = self.batches.at(step)
        return self.real(rows, ranks), to_device(labels, self.real.device) if self.domain.label_weights else None

    @property
    def measured_rows(self) -> np.ndarray:
        """The rows that progress is measured on."""
        return self.partition.measured[: 512 if self.domain.is_images else 2000]

    @functools.cached_property
    def measured(self) -> list[Tensor]:
        """Their features."""
        with torch.inference_mode(False), torch.no_grad():
            return joined(map(self.space, chunks_of(self.data, self.measured_rows, self.real.device)))


def partition_state(partition: Partition) -> dict[str, Tensor]:
    """A partition as a checkpoint stores it. Another machine's rounding could find other clusters."""
    return {name: torch.from_numpy(rows).int() for name, rows in vars(partition).items()}


def restore_partition(state: dict[str, Any], data: DataModule) -> Partition | None:
    """A stored partition, with the data's own for whatever it lacks. None if it is of other data."""
    stored = {name: rows.long().cpu().numpy() for name, rows in state.items() if rows is not None}
    partition = dataclasses.replace(data.partition, **stored)
    rows = len(partition.train) + len(partition.held_out)
    return partition if (rows, len(partition.labels)) == (len(data.samples.values), len(partition.train)) else None
