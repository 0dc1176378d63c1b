"""What ``data`` may be, and the data module that reads each."""

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from torch import Tensor

from mmdgen.data.base import DataModule
from mmdgen.data.sources import array_files, tables
from mmdgen.data.sources.arrays import ArrayDataModule
from mmdgen.data.sources.images import ImageDataModule
from mmdgen.data.sources.tables import TableDataModule
from mmdgen.data.sources.toys import ToyDataModule
from mmdgen.errors import InputError
from mmdgen.importing import import_class
from mmdgen.resources import DATA_SETS, TOYS, is_users_path

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "ArrayDataModule",
    "ImageDataModule",
    "Source",
    "TableDataModule",
    "ToyDataModule",
    "open_source",
    "source_name",
]

Source: TypeAlias = "str | os.PathLike | np.ndarray | Tensor | tuple | pd.DataFrame | DataModule | dict[str, Any]"


def open_source(source: Source, seed: int | None = None, cache_dir: str | Path | None = None) -> DataModule:
    """The data module for a name, a path, an array or a class. Nothing is read yet."""
    if isinstance(source, DataModule):
        return source
    if isinstance(source, np.ndarray | Tensor):
        return ArrayDataModule(source, seed=seed)
    if isinstance(source, tuple) and len(source) == 2:
        return ArrayDataModule(*source, conditional=True, seed=seed)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return TableDataModule(source, seed=seed)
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
    if path.is_file() and path.suffix.lower() in tables.SUFFIXES:
        return TableDataModule(name, seed=seed)
    if path.is_file() and path.suffix.lower() in array_files.SUFFIXES:
        return ArrayDataModule(name, cache_dir=cache_dir, seed=seed)
    if path.is_file() and path.suffix.lower() != ".zip":
        raise InputError(
            f"'{name}' is not a .npy file, nor .npz, .pt, .zip, .csv, .tsv or .parquet, nor a folder of images."
        )
    if name and (path.exists() or name in DATA_SETS):
        return ImageDataModule(name, cache_dir=cache_dir, seed=seed)
    if re.fullmatch(r"(\w+\.)+[A-Z]\w*[a-z]\w*", name):
        return _build({"class_path": name}, seed)
    raise InputError(f"there is no file or folder '{name}', and it is not one of: {', '.join([*TOYS, *DATA_SETS])}.")


def source_name(source: Source, by_numbers_alone: bool = False) -> str:
    """A short name, for the run folder and for messages. An array or a table in memory is named by its contents.

    Version 0.2 named them ``by_numbers_alone``, without their labels, conditions, levels and columns' names.
    """
    if isinstance(source, dict):
        return str(source.get("class_path")).rpartition(".")[2]
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser().resolve()
        return path.stem if path.is_file() else path.name
    data: Any = open_source(source)
    if type(data) is ImageDataModule:
        return source_name(data.source)
    if type(data) is ArrayDataModule:
        in_memory = not isinstance(data.data, str | Path)
        return f"array-{data.samples.fingerprint(not by_numbers_alone)[:6]}" if in_memory else source_name(data.data)
    if type(data) is TableDataModule:
        if isinstance(data.table, str | os.PathLike):
            return source_name(data.table)
        numbers = data.samples.fingerprint(with_labels=False)
        whole = hashlib.sha256((numbers + data.samples.digest).encode()).hexdigest()
        return f"table-{(numbers if by_numbers_alone else whole)[:6]}"
    return data.toy if type(data) is ToyDataModule else type(data).__name__


def _build(spec: dict[str, Any], seed: int | None) -> DataModule:
    if set(spec) - {"init_args"} != {"class_path"}:
        raise InputError("data must be a name, a path, or a class_path with init_args.")
    kind = import_class(spec["class_path"], DataModule)
    try:
        return kind(**spec.get("init_args", {}), seed=seed)
    except TypeError as error:
        raise InputError(f"cannot build the data module: {error}. It must pass **options to DataModule.") from None
