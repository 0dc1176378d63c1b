"""The base data module: it holds rows out, and draws each step's batch from the seed and the step."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import lightning
import numpy as np
import torch
from torch import Tensor

from mmdgen.data.arrays import check_values
from mmdgen.data.clusters import find_clusters
from mmdgen.data.samples import Samples, chunks
from mmdgen.errors import InputError, require_positive
from mmdgen.nets.domain import Domain
from mmdgen.randomness import derive


class Batch(NamedTuple):
    """Real samples in the network's units, problem after problem, with equally many of each."""

    values: Tensor
    rows: Tensor  # their positions in the data
    labels: Tensor | None  # the label of each problem, if the data is split into several


class DataModule(lightning.LightningDataModule):
    """A subclass writes `load`, and gets checks, a held-out split and reproducible batches.

    Rows are drawn with replacement, so data smaller than a batch, and tiny classes, need no care.

    Args:
        batch_size: Real samples a step, over all devices together.
        seed: With the step, it decides each batch.
        conditional: Make each class a problem of its own, for a conditional generator.
        clusters: Split the data into up to this many clusters, shared evenly among the classes,
            and make each a problem of its own. The generator's labels are then cluster numbers,
            so it needs ``num_classes=len(data.domain.label_weights)``.
        problems_per_step: With more classes or clusters than this, a step takes a random choice of them.
    """

    def __init__(
        self,
        batch_size: int = 256,
        seed: int = 0,
        conditional: bool = False,
        clusters: int = 1,
        problems_per_step: int = 8,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size, clusters=clusters, problems_per_step=problems_per_step)
        self.batch_size, self.seed = batch_size, seed
        self.conditional, self.clusters, self.problems_per_step = conditional, clusters, problems_per_step

    def load(self) -> Samples:
        """Read the data. An instance calls this once."""
        raise NotImplementedError(f"{type(self).__name__} must define load().")

    @functools.cached_property
    def samples(self) -> Samples:
        """The data, loaded and checked."""
        samples = self.load()
        check_values(samples.values, "the data")
        if all((chunk == samples.values[0]).all() for _, chunk in chunks(samples.values)):
            raise InputError("the samples are all the same, so there is no distribution to learn.")
        if samples.labels is not None:
            samples.labels = labels = np.asarray(samples.labels)
            if labels.shape != (len(samples.values),) or labels.dtype.kind not in "iu" or labels.min() < 0:
                raise InputError(f"labels must be {len(samples.values)} class numbers, one for each row.")
            samples.classes = samples.classes or [str(number) for number in range(labels.max() + 1)]
        elif self.conditional:
            raise InputError("a conditional generator needs labels: class subfolders, or a data set that has them.")
        return samples

    @functools.cached_property
    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """The training rows and the held-out rows, each shuffled, and the same for every seed.

        Without a test split, a tenth is held out, up to 2,000 rows, but nothing from a class of
        under 20 and nothing at all from under 100 rows.
        """
        samples = self.samples
        order = np.random.default_rng(0).permutation(len(samples.values))
        if samples.held_out:
            held = order >= len(order) - samples.held_out
        else:
            held = np.arange(len(order)) < (min(len(order) // 10, 2000) if len(order) >= 100 else 0)
            if samples.labels is not None:
                held &= np.bincount(samples.labels)[samples.labels[order]] >= 20
        return order[~held], order[held]

    @functools.cached_property
    def units(self) -> Domain:
        """The samples' shape and units."""
        return self.samples.describe()

    @functools.cached_property
    def train_labels(self) -> np.ndarray:
        """The generator's label for each training row: its class, or its cluster within its class."""
        rows, samples = self.split[0], self.samples
        classes = samples.labels[rows] if self.conditional and samples.labels is not None else np.zeros_like(rows)
        names = samples.classes if self.conditional else [""]
        each = max(1, self.clusters // len(names))
        labels = classes.astype(np.int64) * each
        for number, name in enumerate(names):
            if not (members := classes == number).any():
                raise InputError(f"class {name!r} has no training samples.")
            labels[members] += find_clusters(self.stream, rows[members], each)
        return labels

    @property
    def domain(self) -> Domain:
        """The samples' shape and units, with the classes and how often each label occurs."""
        if not self.conditional and self.clusters == 1:
            return self.units
        weights = np.bincount(self.train_labels, minlength=self.clusters) / len(self.train_labels)
        classes = self.samples.classes if self.conditional else []
        return dataclasses.replace(self.units, classes=classes, label_weights=weights.tolist())

    def follow(self, trained: Domain) -> None:
        """Label the data so that a generator that was trained on ``trained`` can go on with it."""
        count, classes = len(trained.label_weights), len(self.samples.classes)
        conditional = self.conditional or 0 < classes == len(trained.classes)
        if conditional and classes > count:
            raise InputError(f"the model has room for {count} classes, but the data has {classes}.")
        if (conditional, max(1, count)) != (self.conditional, self.clusters):
            self.conditional, self.clusters = conditional, max(1, count)
            vars(self).pop("train_labels", None)

    def state_dict(self) -> dict[str, Any]:
        # Another machine's rounding could find other clusters.
        return {"labels": torch.from_numpy(self.train_labels).int()} if self.clusters > 1 else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.train_labels = state_dict["labels"].long().cpu().numpy()

    def rows(self, index: np.ndarray) -> Tensor:
        """Some rows, on the CPU and in the network's units."""
        return _for_network(self._stored(self.samples.values[index]))

    def stream(self, index: np.ndarray, size: int = 128) -> Iterator[Tensor]:
        """`rows`, ``size`` at a time."""
        return (self.rows(index[start : start + size]) for start in range(0, len(index), size))

    def held_out(self, count: int) -> Batch:
        """Up to ``count`` held-out rows of any class; training rows if hardly any are held out."""
        index = self.split[len(self.split[1]) >= 2][:count]
        return Batch(self.rows(index), torch.from_numpy(index), None)

    def batches(self, device: torch.device) -> "Batches":
        """The training batches. On a GPU with room for it, the data moves there once."""
        values = self.samples.values
        fits = device.type == "cuda" and values.nbytes < torch.cuda.mem_get_info(device)[0] / 4
        # A GPU draws other batches than a CPU does, so all ranks must decide alike.
        if self.trainer.strategy.reduce_boolean_decision(fits) if self.trainer else fits:
            resident = torch.cat([self._stored(chunk).to(device) for _, chunk in chunks(values)])
            return Batches(self, resident)
        return Batches(self, None)

    def train_dataloader(self) -> "Batches":
        return self.batches(self.trainer.strategy.root_device if self.trainer else torch.device("cpu"))

    def val_dataloader(self) -> torch.utils.data.DataLoader:
        return torch.utils.data.DataLoader([self.held_out(500)], batch_size=None)  # type: ignore[arg-type]

    def _stored(self, values: np.ndarray) -> Tensor:
        if not self.units.is_images:
            return torch.from_numpy(self.units.standardise(values))
        return torch.from_numpy(np.array(values, self.units.dtype)).reshape(*values.shape[:3], -1)


class Batches:
    """An epoch's worth of batches. Each depends on the trainer's step, not on a position in the epoch."""

    def __init__(self, data: DataModule, resident: Tensor | None) -> None:
        self.data, self.resident = data, resident
        self.device = torch.device("cpu") if resident is None else resident.device
        counts = np.bincount(data.train_labels, minlength=data.clusters)
        self.by_label = torch.from_numpy(data.split[0][data.train_labels.argsort(kind="stable")]).to(self.device)
        self.counts = torch.from_numpy(counts).to(self.device)
        self.starts = self.counts.cumsum(0) - self.counts
        self.problems = min(data.problems_per_step, int((counts > 0).sum()))
        self.labelled = bool(data.domain.label_weights)
        # Every class gets the same attention, however small; within it, a cluster gets its share.
        classes = np.arange(len(counts)) // data.domain.labels_per_class
        self.chances = torch.from_numpy(counts / np.bincount(classes, counts).clip(1)[classes]).to(self.device)

    def __len__(self) -> int:
        return max(100, math.ceil(len(self.by_label) / self.data.batch_size))

    def __iter__(self) -> Iterator[Batch]:
        for position in range(len(self)):
            yield self.at(self.data.trainer.global_step if self.data.trainer else position)

    def at(self, step: int) -> Batch:
        """The global batch of a step. Every rank draws the same one."""
        data = self.data
        rng = torch.Generator(self.device).manual_seed(derive(data.seed, "batch", step))
        race = self.chances / torch.empty_like(self.chances).exponential_(generator=rng)  # draws without replacement
        labels, each = race.topk(self.problems).indices, max(1, data.batch_size // self.problems)
        draws = torch.randint(2**62, (self.problems, each), generator=rng, device=self.device)
        index = self.by_label[self.starts[labels, None] + draws % self.counts[labels, None]].flatten()
        values = data.rows(index.numpy()) if self.resident is None else _for_network(self.resident[index])
        if self.resident is None and data.trainer and data.trainer.strategy.root_device.type == "cuda":
            values, index, labels = values.pin_memory(), index.pin_memory(), labels.pin_memory()
        return Batch(values, index, labels if self.labelled else None)


def _for_network(stored: Tensor) -> Tensor:
    if stored.ndim == 2:
        return stored
    return stored.permute(0, 3, 1, 2) / (255 if stored.dtype == torch.uint8 else 1)
