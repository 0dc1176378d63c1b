"""What ``--data`` means."""

import re
from pathlib import Path
from typing import Any, Literal

from mmdgen.cli.config import import_class
from mmdgen.data import ArrayDataModule, DataModule, ImageDataModule, ToyDataModule
from mmdgen.data.arrays import read_npy
from mmdgen.data.folders import has_colour
from mmdgen.errors import InputError
from mmdgen.resources import DATA_SETS, TOYS

Source = str | dict[str, Any]
Kind = Literal["points", "grey", "colour"]


def open_source(
    source: Source, size: int | None = None, fallback_size: int = 32, cache_dir: str | None = None, **options: Any
) -> DataModule:
    """The data module for a path, a name, or a class. Nothing is read yet."""
    if isinstance(source, dict):
        if set(source) - {"init_args"} != {"class_path"}:
            raise InputError("data must be a name, a path, or a class_path with init_args.")
        kind = import_class(source["class_path"], DataModule)
        try:
            return kind(**source.get("init_args", {}), **options)
        except TypeError as error:
            raise InputError(f"cannot build the data module: {error}. It must pass **options to DataModule.") from None
    path = Path(source).expanduser()
    if source in TOYS and not path.exists():
        return ToyDataModule(source, **options)
    if path.is_file() and path.suffix.lower() == ".npy":
        return ArrayDataModule(source, size=size, fallback_size=fallback_size, **options)
    if path.is_file():
        raise InputError(f"'{source}' is not a .npy file. Save points with np.save, or give a folder of images.")
    if source and (path.is_dir() or source in DATA_SETS):
        return ImageDataModule(source, size, fallback_size, cache_dir, **options)
    if re.fullmatch(r"(\w+\.)+[A-Z]\w*[a-z]\w*", source):
        return open_source({"class_path": source}, **options)
    raise InputError(f"there is no file or folder '{source}', and it is not one of: {', '.join([*TOYS, *DATA_SETS])}.")


def kind_of(source: Source) -> Kind:
    """What a source holds, reading as little of it as possible."""
    data = open_source(source)
    if isinstance(data, ImageDataModule):
        folder = Path(data.source).expanduser()
        return "colour" if (has_colour(folder) if folder.is_dir() else data.source == "cifar10") else "grey"
    mapped = type(data) is ArrayDataModule and isinstance(source, str)
    shape = (read_npy(Path(str(source)).expanduser()) if mapped else data.samples.values).shape
    return "points" if len(shape) < 3 else "colour" if shape[3:] in ((3,), (4,)) else "grey"


def source_name(source: Source) -> str:
    """A short name, for the run folder and for messages."""
    if isinstance(source, dict):
        return source["class_path"].rpartition(".")[2]
    path = Path(source).expanduser().resolve()
    return path.stem if path.is_file() else path.name


def describe(data: DataModule) -> str:
    """Such as ``70,000 grey images of 28x28 in 10 classes``."""
    count, shape = len(data.samples.values), data.units.shape
    classes = f" in {len(data.domain.classes)} classes" if data.domain.classes else ""
    if data.units.is_images:
        return f"{count:,} {'grey' if shape[0] == 1 else 'colour'} images of {shape[2]}x{shape[1]}{classes}"
    return f"{count:,} points with {shape[0]} column{'s' * (shape[0] > 1)}{classes}"
