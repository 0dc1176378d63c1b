"""`DataModule`, the base class of all data modules."""

import functools
import math
from collections.abc import Iterator
from typing import Any, Literal

import lightning
import numpy as np
import torch
from torch import Tensor

from mmdgen.data.conditions import attach_conditions
from mmdgen.dataset import DataOptions, Dataset, prepare
from mmdgen.dataset.options import PIXEL_OPTIONS
from mmdgen.modalities import modality_of
from mmdgen.modality import Modality
from mmdgen.model import Codec, Domain
from mmdgen.options import values_of
from mmdgen.samples import Samples
from mmdgen.upgrades.runs import version_2_samples

_ARGUMENTS = ("seed", "conditional", "clusters", "problems_per_step", "flips")
_OPTION_NAMES = {"batch_size": "real_batch_size"} | {name: name for name in _ARGUMENTS}


class DataModule(lightning.LightningDataModule):
    """A data set for `FlowModule` or `mmdgen.train`. A subclass writes `load`, and gets checks, a split and batches.

    Training never changes a data module. Rows are drawn with replacement, so data may be smaller than a batch.
    In `mmdgen.train`, the arguments that you give win over the preset.

    Args:
        batch_size: Real samples in a step, over all devices together; 256 by default.
        seed: With the step's number, it decides each batch; 0 by default.
        conditional: Train a generator that takes a class. By default, only when training a model further that has
            as many classes as the data.
        clusters: Split the data into at most this many clusters, shared evenly among the classes; 1 by default.
            The generator then takes a cluster's number, so it needs ``num_classes=len(data.domain.label_weights)``.
        problems_per_step: How many classes or clusters a step takes, at random; 8 by default.
        flips: Train on mirror images too. With ``auto``, only for classes whose mirror images cannot be told from
            their own images, with at most 30,000 images in all and no conditions. By default, never.
    """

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
        arguments = zip(_OPTION_NAMES.values(), (batch_size, seed, conditional, clusters, problems_per_step, flips))
        self._given: dict[str, Any] = {option: value for option, value in arguments if value is not None}
        options = DataOptions(**self._given)
        vars(self).update({name: getattr(options, option) for name, option in _OPTION_NAMES.items()})
        self._reading: dict[str, Any] = {}  # the options of a subclass that decide how its data is read
        self._last_read: tuple[list, Samples] | None = None

    def load(self) -> Samples:
        """Read the data. An instance calls this once."""
        raise NotImplementedError(f"{type(self).__name__} must define load().")

    @property
    def domain(self) -> Domain:
        """The samples' kind, units and classes, with a weight for each label that a generator needs."""
        return self.prepared().domain

    def rows(self, index: np.ndarray) -> Tensor:
        """Return some rows in network units: standardised points, or images ``(n, c, h, w)`` in [0, 1]."""
        return self.prepared().rows(index)

    def prepared(self, trained: Domain | None = None, resuming: bool = False) -> Dataset:
        """Return the data set under this module's options. `mmdgen.dataset.prepare` has the arguments."""
        return self._own_dataset if trained is None else self.prepared_with(self.data_options(), trained, resuming)

    def prepared_with(self, options: DataOptions, trained: Domain | None = None, resuming: bool = False) -> Dataset:
        """Return the data set under other ``options``, such as a run's."""
        samples = self.read_samples(options, trained.codec if trained else None)
        return prepare(self.data_modality(), samples, options, trained, resuming)

    def read_samples(self, options: DataOptions, model: Codec | None = None, as_version_2: bool = False) -> Samples:
        """Return the checked samples, in the form that ``options`` ask for or that a trained ``model`` makes.

        Args:
            as_version_2: Read the source as version 0.2 did, for a run that it began.
        """
        modality = self.data_modality()
        request = [*options.for_reading(modality), options.conditions, model, as_version_2]
        if self._last_read is None or self._last_read[0] != request:
            samples = modality.conform(self._read(options, model, as_version_2), options, model)
            self._last_read = request, attach_conditions(samples, options.conditions) if options.conditions else samples
        return self._last_read[1]

    def given_settings(self) -> dict[str, Any]:
        """Return the arguments that the user gave, or has since changed, under their names as a run's settings."""
        values = {option: getattr(self, name) for name, option in _OPTION_NAMES.items()}
        return {key: value for key, value in values.items() if key in self._given or value != getattr(DataOptions, key)}

    def data_options(self, settings: DataOptions | None = None) -> DataOptions:
        """Return this module's options. Given a run's ``settings``, return those with its options for reading."""
        if settings is None:
            return DataOptions(**self.given_settings(), **self._reading)
        own = {key: value for key, value in self._reading.items() if getattr(settings, key) is None}
        own["fallback_size"] = self._fallback_size(settings)
        return DataOptions(**values_of(settings, DataOptions) | own)

    def data_modality(self) -> Modality:
        """Return the kind of the data, after reading as little of it as possible."""
        return self._loaded.modality or modality_of(self._loaded.values)

    def data_name(self) -> str:
        """Return a short name, for the run folder and for messages."""
        return type(self).__name__

    def default_preset(self, device: torch.device, options: DataOptions) -> str:
        """Return the preset of a new run on this data, after reading as little of it as possible."""
        is_read_so = options.conditions or any(getattr(options, name) is not None for name in PIXEL_OPTIONS)
        samples = self.read_samples(options) if is_read_so else self._read(self.data_options(), None, False)
        samples = samples.with_conditions(None) if options.conditional is False else samples
        return self.data_modality().preset(samples, device)

    def train_dataloader(self) -> "Turns":
        return Turns(max(100, math.ceil(len(self.prepared().partition.train) / self.data_options().real_batch_size)))

    def val_dataloader(self) -> "Turns":
        return Turns(1)

    def _fallback_size(self, settings: DataOptions) -> int | None:
        return None  # the user's own images keep their size, unless ``size`` is given

    def _read(self, options: DataOptions, model: Codec | None, as_version_2: bool) -> Samples:
        """Return checked samples. A source that can read them straight into the wanted form overrides this."""
        return version_2_samples(self._checked) if as_version_2 else self._checked

    @functools.cached_property
    def _loaded(self) -> Samples:
        return self.load()

    @functools.cached_property
    def _checked(self) -> Samples:
        return self.data_modality().check(self._loaded)

    @functools.cached_property
    def _own_dataset(self) -> Dataset:
        return self.prepared_with(self.data_options())


class PreparedData(DataModule):
    """A data set that a run has already prepared for its model, with the ``options`` for its batches."""

    def __init__(self, dataset: Dataset, options: DataOptions) -> None:
        super().__init__(*(getattr(options, option) for option in _OPTION_NAMES.values()))
        self.dataset = dataset

    def data_modality(self) -> Modality:
        return self.dataset.domain.modality

    def prepared(self, trained: Domain | None = None, resuming: bool = False) -> Dataset:
        return self.dataset


class Turns:
    """A loader that only counts steps. `FlowModule` draws the rows, from the seed and the step."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator["Turn"]:
        return (Turn() for _ in range(self.count))


class Turn:
    """What `Turns` yields in place of a batch."""
