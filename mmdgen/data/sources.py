"""The built-in data modules, and `open_source`, which picks one for whatever the user gave as ``data``."""

import functools
import hashlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from mmdgen.data import array_files
from mmdgen.data.array_files import are_conditions, as_array, detach_from_file, read_arrays
from mmdgen.data.conditions import attach_conditions, is_table, require_clear_classes, require_same_order
from mmdgen.data.module import DataModule
from mmdgen.dataset import DataOptions
from mmdgen.dataset.options import PIXEL_OPTIONS, TABLE_OPTIONS
from mmdgen.errors import InputError
from mmdgen.images.fitting import DEFAULT_FALLBACK, ImageFit
from mmdgen.images.source import ImageSource
from mmdgen.importing import import_class
from mmdgen.modalities import MODALITIES
from mmdgen.modality import Modality
from mmdgen.model import Codec
from mmdgen.resources import DATA_SETS, TABLE_ENDINGS, TOYS, cache_folder, is_users_path
from mmdgen.samples import Samples
from mmdgen.tables.reading import Reading
from mmdgen.vectors.toys import draw_toy

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike | np.ndarray | Tensor | tuple | pd.DataFrame | DataModule | dict[str, Any]"


class ToyDataModule(DataModule):
    """100,000 points of ``ring``, ``grid``, ``moons``, ``spiral`` or ``checkerboard``, with `DataModule`'s options."""

    def __init__(self, name: str = "ring", **options: Any) -> None:
        super().__init__(**options)
        self.toy, self.points = name, draw_toy(name, 100_000)

    def load(self) -> Samples:
        return Samples(self.points)

    def data_name(self) -> str:
        return self.toy


class _SizedDataModule(DataModule):
    """A source that may hold images, of which large ones are shrunk."""

    def __init__(self, size: int | None, fallback_size: int | None, cache_dir: Any, options: dict[str, Any]) -> None:
        pixels = {name: options.pop(name, None) for name in PIXEL_OPTIONS}
        super().__init__(**options)
        self._own_fallback, self.cache = fallback_size, cache_folder(cache_dir)
        self._reading = {"size": size, "fallback_size": DEFAULT_FALLBACK if fallback_size is None else fallback_size}
        self._reading |= pixels

    def _fallback_size(self, settings: DataOptions) -> int | None:
        return settings.fallback_size if self._own_fallback is None else self._own_fallback


class ArrayDataModule(_SizedDataModule):
    """An array, a tensor, or a ``.npy``, ``.npz`` or ``.pt`` file. It also takes the options of `DataModule`.

    Args:
        data: Points or images, in any form that `Samples` takes. A file may hold labels too.
        labels: A class name or number for each row. Fractions, vectors and tables are taken as ``conditions``.
        size: For images, as in `ImageDataModule`; and so are its other arguments.
        conditions: What each row depends on: an array ``(n,)`` or ``(n, k)``, a DataFrame, or a file of either.
    """

    def __init__(
        self,
        data: np.ndarray | Tensor | str | Path,
        labels: Any = None,
        size: int | None = None,
        fallback_size: int | None = None,
        cache_dir: str | Path | None = None,
        conditions: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(size, fallback_size, cache_dir, options)
        self.data, self.labels, self.given_conditions = data, labels, conditions

    def load(self) -> Samples:
        if isinstance(self.data, str | Path):
            (values, labels), name = read_arrays(Path(self.data).expanduser()), f"'{self.data}'"
        else:
            values, labels, name = as_array(self.data), None, "the array"
        values = detach_from_file(values, self.cache)
        labels, conditions = labels if self.labels is None else self.labels, self.given_conditions
        if labels is not None and conditions is None and (is_table(labels) or are_conditions(as_array(labels))):
            labels, conditions = None, labels
        samples = Samples(values, name=name)
        if labels is not None:
            classes, numbers = np.unique(as_array(labels).ravel(), return_inverse=True)
            samples = Samples(values, numbers, [str(label) for label in classes], name=name)
        return samples if conditions is None else attach_conditions(samples, conditions)

    def data_name(self) -> str:
        if isinstance(self.data, str | Path):
            return path_name(self.data)
        return f"array-{self.read_samples(self.data_options()).fingerprint(with_labels=True)[:6]}"


class ImageDataModule(_SizedDataModule):
    """A folder or a zip archive of pictures, or a named data set. It also takes the options of `DataModule`.

    Args:
        source: A path, or ``mnist``, ``fashion-mnist`` or ``cifar10``. A path that exists wins over a name.
        size: Resize and centre-crop the images to this many pixels square.
        fallback_size: Without a ``size``, the longer side for images that are larger than 64 x 64, and both sides for
            those that differ in size. By default 32, or in `mmdgen.train` the preset's.
        cache_dir: Where downloads and decoded folders are kept. By default, ``~/.cache/mmdgen``.
        options: These may include ``alpha``, ``background`` and ``palette``, which are as the settings of a run.
    """

    def __init__(
        self,
        source: str | Path,
        size: int | None = None,
        fallback_size: int | None = None,
        cache_dir: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(size, fallback_size, cache_dir, options)
        self.source = source

    def load(self) -> Samples:
        return self.read_samples(self.data_options())

    def data_modality(self) -> Modality:
        return MODALITIES["images"]

    def data_name(self) -> str:
        return path_name(self.source)

    def default_preset(self, device: torch.device, options: DataOptions) -> str:
        some = self._images.glimpse(ImageFit.of(options, None))
        return self.data_modality().preset(some or self.read_samples(options), device)

    def _read(self, options: DataOptions, model: Codec | None, as_version_2: bool) -> Samples:
        return self.data_modality().check(self._images.read(ImageFit.of(options, model), as_version_2))

    @functools.cached_property
    def _images(self) -> ImageSource:
        return ImageSource(self.source, self.cache)


class TableDataModule(DataModule):
    """A pandas DataFrame, or a ``.csv``, ``.tsv``, ``.xlsx`` or ``.parquet`` file. Text files may end in ``.gz``.

    Columns that identify rows or people are left out. It also takes the options of `DataModule`, and the settings
    ``columns``, ``encoding``, ``separator``, ``decimal_mark``, ``date_format`` and ``sheet``.

    Args:
        label_column: The column whose values are the classes of a conditional generator.
        conditions: What each row depends on, as for `ArrayDataModule`.
    """

    def __init__(
        self,
        table: "pd.DataFrame | str | os.PathLike",
        label_column: str | None = None,
        conditions: Any = None,
        **options: Any,
    ) -> None:
        reading = {name: options.pop(name, None) for name in TABLE_OPTIONS} | {"label_column": label_column}
        super().__init__(**{"conditional": True} | options if label_column is not None else options)
        self.table, self.given_conditions, self._reading = table, conditions, reading

    def load(self) -> Samples:
        return self.read_samples(self.data_options())

    def data_modality(self) -> Modality:
        return MODALITIES["tables"]

    def data_name(self) -> str:
        if isinstance(self.table, str | os.PathLike):
            return path_name(self.table)
        whole = self.load().fingerprint(with_labels=self.given_conditions is not None) + self.load().source_digest
        return f"table-{hashlib.sha256(whole.encode()).hexdigest()[:6]}"

    def default_preset(self, device: torch.device, options: DataOptions) -> str:
        samples = self.read_samples(options)
        return self.data_modality().preset(
            samples.with_conditions(None) if options.conditional is False else samples, device
        )

    def _read(self, options: DataOptions, model: Codec | None, as_version_2: bool) -> Samples:
        from mmdgen.tables.source import read_samples

        reading = Reading(**{name: getattr(options, name) for name in TABLE_OPTIONS}, as_version_2=as_version_2)
        samples = self.data_modality().check(read_samples(self.table, reading, model))
        return samples if self.given_conditions is None else attach_conditions(samples, self.given_conditions)


def open_source(
    source: Source, seed: int | None = None, cache_dir: str | Path | None = None, columns: Any = None
) -> DataModule:
    """Return the data module for a name, a path, an array, a DataFrame or a class path. Nothing is read yet.

    Args:
        columns: The setting of that name, which a DataFrame needs before it can be named.
    """
    if isinstance(source, DataModule):
        return source
    if isinstance(source, np.ndarray | Tensor):
        return ArrayDataModule(source, seed=seed)
    if isinstance(source, tuple) and len(source) == 2:
        require_same_order(*source)
        if is_table(source[0]):
            return TableDataModule(source[0], conditions=source[1], seed=seed, columns=columns)
        if not is_table(source[1]):
            require_clear_classes(as_array(source[1]))
        return ArrayDataModule(*source, conditional=True, seed=seed)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return TableDataModule(source, seed=seed, columns=columns)
    if isinstance(source, dict):
        return _build(source, seed)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "data must be a name, a path, an array, a pair of them, a DataFrame or a DataModule, "
            f"not a {type(source).__name__}."
        )
    name = os.fspath(source)
    path = Path(name).expanduser()
    if name in TOYS and not is_users_path(name):
        return ToyDataModule(name, seed=seed)
    if path.is_file() and path.name.lower().endswith(TABLE_ENDINGS):
        return TableDataModule(name, seed=seed)
    if path.is_file() and path.suffix.lower() in array_files.SUFFIXES:
        return ArrayDataModule(name, cache_dir=cache_dir, seed=seed)
    if path.is_file() and path.suffix.lower() != ".zip":
        raise InputError(
            f"'{name}' is not a .npy file, nor .npz, .pt, .zip, .csv, .tsv, .xlsx or .parquet, nor a folder of images."
        )
    if name and (path.exists() or name in DATA_SETS):
        return ImageDataModule(name, cache_dir=cache_dir, seed=seed)
    if re.fullmatch(r"(\w+\.)+[A-Z]\w*[a-z]\w*", name):
        return _build({"class_path": name}, seed)
    raise InputError(f"there is no file or folder '{name}', and it is not one of: {', '.join([*TOYS, *DATA_SETS])}.")


def path_name(source: str | os.PathLike) -> str:
    """Return the short name of data that is given by a path or a name: its last part, without a file's ending."""
    path = Path(source).expanduser().resolve()
    return Path(path.name.removesuffix(".gz")).stem if path.is_file() else path.name


def _build(spec: dict[str, Any], seed: int | None) -> DataModule:
    if set(spec) - {"init_args"} != {"class_path"}:
        raise InputError("data must be a name, a path, or a class_path with init_args.")
    kind = import_class(spec["class_path"], DataModule)
    try:
        return kind(**spec.get("init_args", {}), seed=seed)
    except TypeError as error:
        raise InputError(f"cannot build the data module: {error}. It must pass **options to DataModule.") from None
