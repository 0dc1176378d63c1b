"""The data module for folders of pictures and for named data sets."""

import copy
import functools
from pathlib import Path
from typing import Any, Self

from mmdgen.data.base import DataModule, Kind
from mmdgen.data.fitting import ImageFit
from mmdgen.data.samples import Samples
from mmdgen.data.sources.folders import Folder
from mmdgen.data.sources.named import read_named
from mmdgen.errors import InputError
from mmdgen.resources import DATA_SETS, cache_folder, is_users_path


class ImageDataModule(DataModule):
    """A folder or a zip archive of pictures, or ``mnist``, ``fashion-mnist`` or ``cifar10``.

    Args:
        source: A folder, or a name. A folder that exists wins over a name.
        size: Shrink and centre-crop the images to this many pixels square.
        fallback_size: Without a ``size``, the longer side for images that are larger than 64 x 64, and
            both sides for those that differ in size. By default 32, or in `mmdgen.train` the preset's.
        cache_dir: Where downloads and decoded folders are kept. By default, ``~/.cache/mmdgen``.
    """

    load_reads = ("image_fit",)

    def __init__(
        self,
        source: str | Path,
        size: int | None = None,
        fallback_size: int | None = None,
        cache_dir: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.source, self.cache = source, cache_folder(cache_dir)
        self.image_fit = ImageFit.square(size, fallback_size)

    def load(self) -> Samples:
        return self._folder.read(self.image_fit) if self._folder else read_named(str(self.source), self.cache)

    def data_kind(self) -> Kind:
        if self._folder is None:
            return "colour" if self.source == "cifar10" else "grey"
        return "colour" if self._folder.shows_colour() else super().data_kind()

    def earlier_reading(self) -> Self | None:
        if self._folder is None or (folder := self._folder.with_dos_names()) is None:
            return None
        other = copy.copy(self)
        for name in ("_loaded", "samples", "units", "partition"):
            vars(other).pop(name, None)
        other._folder = folder
        return other

    @functools.cached_property
    def _folder(self) -> Folder | None:
        if is_users_path(self.source):
            return Folder(Path(self.source).expanduser(), self.cache)
        if self.source not in DATA_SETS:
            raise InputError(f"'{self.source}' is neither a folder nor one of: {', '.join(DATA_SETS)}.")
        return None
