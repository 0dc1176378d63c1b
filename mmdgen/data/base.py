"""The base data module: samples, checked and in the network's units, and the options for batching them."""

import copy
import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, Literal, Self

import lightning
import numpy as np
import torch
from torch import Tensor

from mmdgen import privacy
from mmdgen.data.fitting import ImageFit
from mmdgen.data.partition import Partition
from mmdgen.data.samples import Samples
from mmdgen.data.splitting import count_different, split_rows
from mmdgen.data.symmetry import is_mirror_symmetric, keeps_its_class
from mmdgen.data.units import describe
from mmdgen.errors import InputError, counted, require_positive
from mmdgen.nets.domain import Domain

Kind = Literal["points", "table", "grey", "colour"]

DEFAULT_OPTIONS = dict(batch_size=256, seed=0, conditional=None, clusters=1, problems_per_step=8, flips=False)

_FEW_COLUMNS = 32
_SYMMETRY_ROWS, _SYMMETRY_ROWS_OF_A_CLASS = 512, 256
_ENOUGH_IMAGES = 30_000  # beyond this, mirror images add little, and would crowd the feature cache


class Turn:
    """What a data module's loader yields. `FlowModule` draws the rows itself, from the seed and the step."""


class DataModule(lightning.LightningDataModule):
    """A subclass writes `load`, and gets checks, a held-out split and reproducible batches.

    Training never changes a data module. Rows are drawn with replacement, so data smaller than a
    batch needs no care.

    Args:
        batch_size: Real samples a step, over all devices together; 256 by default.
        seed: With the step, it decides each batch; 0 by default.
        conditional: Make each class a problem of its own, for a conditional generator. By default,
            only when training a model further that has as many classes as the data.
        clusters: Split the data into up to this many clusters, shared evenly among the classes,
            and make each a problem of its own. The generator's labels are then cluster numbers,
            so it needs ``num_classes=len(data.domain.label_weights)``. By default there is one.
        problems_per_step: With more classes or clusters than this, a step takes a random choice of them;
            8 by default.
        flips: Train on mirror images too. With ``auto``, only for classes whose mirror images cannot be told
            from their own images, with at most 30,000 images in all and no conditions. By default, never.

    Attributes:
        given_options: The names of those arguments that were given. In `mmdgen.train`, they win over a preset.
    """

    batch_size: int
    seed: int
    conditional: bool | None
    clusters: int
    problems_per_step: int
    flips: bool | Literal["auto"]

    load_reads: tuple[str, ...] = ()
    """The attributes that `load` depends on, and that a run may change."""

    def __init__(
        self,
        batch_size: int | None = None,
        seed: int | None = None,
        conditional: bool | None = None,
        clusters: int | None = None,
        problems_per_step: int | None = None,
        flips: bool | Literal["auto"] | None = None,
    ) -> None:
        super().__init__()
        given = dict(zip(DEFAULT_OPTIONS, (batch_size, seed, conditional, clusters, problems_per_step, flips)))
        self.given_options = {name for name, value in given.items() if value is not None}
        vars(self).update(DEFAULT_OPTIONS | {name: given[name] for name in self.given_options})
        require_positive(batch_size=self.batch_size, clusters=self.clusters, problems_per_step=self.problems_per_step)
        self.image_fit = ImageFit()
        self.kept_units: Domain | None = None  # those of a run that resumes
        self.class_order: list[str] = []  # if set, the only classes that are used

    def load(self) -> Samples:
        """Read the data. An instance calls this once."""
        raise NotImplementedError(f"{type(self).__name__} must define load().")

    def data_kind(self) -> Kind:
        """What the data is, found by reading as little of it as possible."""
        shape = self._loaded.shape
        if len(shape) == 1:
            return "points" if shape[0] <= _FEW_COLUMNS else "table"
        return "grey" if shape[0] == 1 else "colour"

    def has_conditions(self) -> bool:
        """Whether the samples come with continuous conditions, which are to be used."""
        return self.samples.conditions is not None

    @property
    def by_class(self) -> bool:
        """Whether each class is a problem of its own."""
        return bool(self.conditional) and not (self.samples.labels is None and self.has_conditions())

    @functools.cached_property
    def _loaded(self) -> Samples:
        return self.load().checked()

    @functools.cached_property
    def samples(self) -> Samples:
        """The data, loaded, checked and fitted."""
        samples = self._loaded.with_classes(self.class_order)
        samples = dataclasses.replace(samples, conditions=None) if self.conditional is False else samples
        return samples if samples.values.ndim <= 2 else self.image_fit.apply(samples)

    @functools.cached_property
    def units(self) -> Domain:
        """The samples' shape and units."""
        if self.kept_units:
            return self.kept_units
        samples, has_tiny_class = self.samples, False
        if self.by_class and samples.labels is not None and samples.records is not None and not samples.fields:
            has_tiny_class = not privacy.may_hold(samples.labels, samples.records, len(samples.classes)).all()
        return describe(samples, with_marginals=not has_tiny_class)  # those would ignore its few rows

    @functools.cached_property
    def partition(self) -> Partition:
        """The training rows and the held-out rows, labelled by class if the data is conditional."""
        partition = self._split()
        if self.flips is True and not self.units.is_images:
            raise InputError("flips are for images, but the data is points.")
        classes = self._mirrored_classes(partition) if self.flips == "auto" else partition.labels if self.flips else []
        mirrored = np.isin(partition.labels, classes)
        return partition.with_mirror_images(len(self.samples.values), mirrored) if mirrored.any() else partition

    def _mirrored_classes(self, partition: Partition) -> list[int]:
        """The classes whose mirror images belong to them. What a mirror does to a condition cannot be known."""
        train, labels = partition.train, partition.labels
        if not self.units.is_images or self.has_conditions() or len(train) > _ENOUGH_IMAGES:
            return []
        if not is_mirror_symmetric(self.stream(train[:_SYMMETRY_ROWS], 32)):
            return []
        rows = {number: train[labels == number][:_SYMMETRY_ROWS_OF_A_CLASS] for number in np.unique(labels).tolist()}
        return [number for number in rows if len(rows) == 1 or keeps_its_class(self.stream(rows[number], 32))]

    @property
    def has_mirror_images(self) -> bool:
        return bool(self.partition.train.max() >= len(self.samples.values))

    def _split(self) -> Partition:
        if self.by_class and self.samples.labels is None:
            raise InputError("a conditional generator needs labels: class subfolders, or a data set that has them.")
        train, held_out = split_rows(self.samples, self.stream)
        labels = self.class_numbers(train)
        if self.by_class and (empty := set(range(len(self.samples.classes))) - set(labels.tolist())):
            raise InputError(f"class {self.samples.classes[min(empty)]!r} has no training samples.")
        return Partition(train, held_out, labels)

    def class_numbers(self, rows: np.ndarray) -> np.ndarray:
        """The class of each row if the data is conditional, and otherwise 0."""
        labels = self.samples.labels
        if labels is None or not self.by_class:
            return np.zeros_like(rows)
        return labels[rows % len(labels)].astype(np.int64)

    @property
    def domain(self) -> Domain:
        """The samples' shape, units and classes, with one weight for each label that a generator needs.

        Clusters are found when training starts, so here those of a class weigh the same.
        """
        if self.clusters > 1 and self.units.condition_mean:
            raise InputError("with conditions, clusters must be 1: a cluster's share would depend on them.")
        if not self.by_class and self.clusters == 1:
            return self.units
        shares = np.bincount(self.partition.labels) / len(self.partition.labels)
        each = max(1, self.clusters // len(shares))
        weights = np.repeat(shares / each, each).tolist()
        weights += [0.0] * (self.clusters - len(weights))
        classes = self.samples.classes if self.by_class else []
        return dataclasses.replace(self.units, classes=classes, label_weights=weights)

    def configured(self, **options: Any) -> Self:
        """A copy with other values for some attributes. It shares whatever has been read and still applies."""
        changed = {name for name, value in options.items() if value != getattr(self, name)}
        stale = {"partition"} if "flips" in changed else set()
        if "conditional" in changed:
            stale |= {"partition", "units"}
        drops_conditions = "conditional" in changed and False in (self.conditional, options["conditional"])
        if drops_conditions or changed & {"image_fit", "class_order", "kept_units", *self.load_reads}:
            stale |= {"partition", "units", "samples"}
        if changed & set(self.load_reads):
            stale.add("_loaded")
        other = copy.copy(self)
        vars(other).update(options)
        for name in stale:
            vars(other).pop(name, None)
        return other

    def fitted_to(self, model: Domain) -> Self:
        """A copy whose images have the size and the channels of a model's."""
        if not model.is_images or ("samples" in vars(self) and self.units.shape == model.shape):
            return self
        channels, height, width = model.shape
        return self.configured(image_fit=ImageFit((height, width), channels, self.image_fit.fallback))

    def following(self, model: Domain, resuming: bool = False) -> Self:
        """A copy with the shape and the labels that a trained model needs in order to go on.

        If its run is ``resuming``, points keep its units too.
        """
        data = self.fitted_to(model)
        labels, classes = len(model.label_weights), data.samples.classes
        conditional = 0 < len(classes) == len(model.classes) if data.conditional is None else data.conditional
        if conditional and len(classes) > labels:
            raise InputError(f"the model has room for {labels} classes, but the data has {len(classes)}.")
        order = model.classes if classes != model.classes and set(classes) == set(model.classes) else data.class_order
        if bool(model.condition_mean) != data.has_conditions():
            raise InputError("the model and the data must both have continuous conditions, or neither.")
        conditional = conditional or data.has_conditions()
        data = data.configured(
            conditional=conditional, clusters=1 if model.condition_mean else max(1, labels), class_order=order
        )
        if resuming and not model.is_images and list(data.samples.values.shape[1:]) == model.row_shape:
            return data.configured(kept_units=dataclasses.replace(model, classes=[], label_weights=[]))
        return data

    def digests(self) -> dict[str, str]:
        """What a run's checkpoint holds to know its data by: of all that it learns from, and of a table as given."""
        learned = self.samples.fingerprint(with_labels=self.by_class or bool(self.units.condition_mean))
        return {"mmdgen_data": learned, "mmdgen_table": self.samples.digest}

    def unabridged(self) -> Self:
        """A copy for scoring, which keeps whatever the model that it is `fitted_to` cannot make."""
        return self

    def earlier_reading(self) -> Self | None:
        """A copy that reads the source as version 0.2 did, if that differs, for the runs that it began."""
        return None

    def small_classes(self, smallest: int) -> dict[str, int]:
        """The classes that have fewer than ``smallest`` different samples, and how many each has."""
        samples, found = self.samples, {}
        for number, name in enumerate(samples.classes):
            rows = np.flatnonzero(samples.labels == number)
            if (count := count_different(samples, rows, smallest, self.stream)) < smallest:
                found[name] = count
        return found

    def summary(self) -> str:
        """Such as ``70,000 grey images of 28x28 in 10 classes``."""
        samples, shape = self.samples, self.units.shape
        count = len(samples.values) if samples.labels is None else np.count_nonzero(samples.labels >= 0)
        classes = f" in {len(self.domain.classes)} classes" if self.by_class else ""
        if self.units.condition_mean:
            classes += f", given {counted(len(self.units.condition_mean), 'number')}"
        if not self.units.is_images:
            columns = len(samples.fields) or samples.shape[0]
            kind = "rows" if samples.fields else "points"
            return f"{count:,} {kind} with {counted(columns, 'column')}{classes}"
        changes = f" ({samples.changes})" if samples.changes else ""
        mirrored = ", and their mirror images" if self.has_mirror_images else ""
        kind = "grey" if shape[0] == 1 else "colour"
        return f"{count:,} {kind} images of {shape[2]}x{shape[1]}{changes}{classes}{mirrored}"

    def rows(self, index: np.ndarray) -> Tensor:
        """Some rows, on the CPU and in the network's units. Those past the last are the mirror images."""
        mirrored, index = np.divmod(index, len(self.samples.values))
        values = np.asarray(self.samples.values)[index]
        if not self.units.is_images:
            return torch.from_numpy(self.units.standardise(values))
        if mirrored.any():
            values[mirrored > 0] = values[mirrored > 0, :, ::-1]
        black, white = self.samples.value_range
        images = torch.from_numpy(np.ascontiguousarray(values, np.float32)).reshape(*values.shape[:3], -1)
        return images.sub_(black).div_(white - black).permute(0, 3, 1, 2)

    def point_rows(self, index: np.ndarray) -> np.ndarray:
        """Some rows of points, as float64 ``(n, columns)`` in the data's units."""
        return np.asarray(self.samples.values[index], np.float64).reshape(len(index), -1)

    def condition_rows(self, index: np.ndarray) -> np.ndarray | None:
        """The conditions of some rows, in the data's units, if there are any."""
        conditions = self.samples.conditions
        return None if conditions is None else conditions[index % len(conditions)]

    def stream(self, index: np.ndarray, size: int = 128) -> Iterator[Tensor]:
        """`rows`, ``size`` at a time."""
        return (self.rows(index[start : start + size]) for start in range(0, len(index), size))

    def train_dataloader(self) -> "_Turns":
        return _Turns(max(100, math.ceil(len(self.partition.train) / self.batch_size)))

    def val_dataloader(self) -> "_Turns":
        return _Turns(1)


class _Turns:
    """A loader. Lightning would take a list for several loaders."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Turn]:
        return (Turn() for _ in range(self.count))
