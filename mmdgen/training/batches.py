"""Each step's real rows, as a function of the partition, the seed and the step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset import DataOptions, Partition
from mmdgen.randomness import derive

_LEAST_ATTENTION = 0.2  # of an even share: a rare cluster needs steps to be learned at all


class BatchRows(NamedTuple):
    """Real rows, problem after problem, with equally many of each."""

    rows: Tensor
    places: Tensor  # of those rows among the partition's training rows
    labels: Tensor  # one for each problem


class BatchSampler:
    """Draws batches on the CPU, so that every rank and every kind of device gets the same ones."""

    def __init__(self, partition: Partition, labels_per_class: int, options: DataOptions) -> None:
        counts = np.bincount(partition.labels, minlength=labels_per_class)
        self.train = torch.from_numpy(partition.train)
        self.by_label = torch.from_numpy(partition.labels.argsort(kind="stable"))
        self.counts = torch.from_numpy(counts)
        self.starts = self.counts.cumsum(0) - self.counts
        self.problems, self.seed = min(options.problems_per_step, int(np.count_nonzero(counts))), options.seed
        self.each = max(1, options.real_batch_size // self.problems)
        # Every class gets the same attention, however small; within it, a cluster gets its share.
        classes = np.arange(len(counts)) // labels_per_class
        shares = counts / np.bincount(classes, counts).clip(1)[classes]
        self.chances = torch.from_numpy(np.where(counts, shares.clip(_LEAST_ATTENTION / labels_per_class), 0))

    def at(self, step: int) -> BatchRows:
        """Draw the rows of a step, for all devices together."""
        rng = torch.Generator().manual_seed(derive(self.seed, "batch", step))
        race = self.chances / torch.empty_like(self.chances).exponential_(generator=rng)  # draws without replacement
        labels = race.topk(self.problems).indices
        draws = torch.randint(2**62, (self.problems, self.each), generator=rng)
        places = self.by_label[self.starts[labels, None] + draws % self.counts[labels, None]].flatten()
        return BatchRows(self.train[places], places, labels)
