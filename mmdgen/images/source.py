"""`ImageSource`: a folder, an archive or a named data set, read as samples."""

import functools
from pathlib import Path

import numpy as np

from mmdgen.errors import InputError
from mmdgen.images.fitting import ImageFit
from mmdgen.images.folders import Folder
from mmdgen.images.named import read_named
from mmdgen.images.samples import ImageSamples
from mmdgen.resources import DATA_SETS, is_users_path
from mmdgen.samples import Samples


class ImageSource:
    """Lists a folder, or reads a named data set, at most once. A path that exists wins over a name."""

    def __init__(self, source: str | Path, cache: Path) -> None:
        if not is_users_path(source) and source not in DATA_SETS:
            raise InputError(f"'{source}' is neither a folder nor one of: {', '.join(DATA_SETS)}.")
        self.name, self.cache = str(source), cache
        self.folder = Folder(Path(source).expanduser(), cache) if is_users_path(source) else None

    def read(self, fit: ImageFit, as_version_2: bool = False) -> Samples:
        """Return the images. Files are decoded at the size that ``fit`` gives, and a named set has its own."""
        if self.folder is None:
            return self._named
        return (Folder(self.folder.listing.path, self.cache, True) if as_version_2 else self.folder).read(fit)

    def glimpse(self, fit: ImageFit) -> Samples | None:
        """Return a few images that are enough to choose a preset, or None if only all of them could tell."""
        if self.folder is None:  # it need not be downloaded yet
            return ImageSamples(np.zeros((1, 8, 8, 3 if self.name == "cifar10" else 1), np.uint8))
        return self.folder.glimpse(fit)

    @functools.cached_property
    def _named(self) -> Samples:
        return read_named(self.name, self.cache)
