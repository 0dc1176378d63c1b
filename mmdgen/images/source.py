"""`ImageSource`: a folder, an archive or a named data set, read as samples."""

import functools
from pathlib import Path

from mmdgen.errors import InputError
from mmdgen.images.fitting import ImageFit
from mmdgen.images.folders import Folder
from mmdgen.images.named import read_named
from mmdgen.resources import DATA_SETS, is_users_path
from mmdgen.samples import Samples


class ImageSource:
    """Lists a folder, or reads a named data set, at most once. A path that exists wins over a name."""

    def __init__(self, source: str | Path, cache: Path) -> None:
        if not is_users_path(source) and source not in DATA_SETS:
            raise InputError(f"'{source}' is neither a folder nor one of: {', '.join(DATA_SETS)}.")
        self.name, self.cache = str(source), cache
        self.folder = Folder(Path(source).expanduser(), cache) if is_users_path(source) else None

    def read(self, fit: ImageFit, dos_names: bool = False) -> Samples:
        """Return the images. Files are decoded at the size that ``fit`` gives, and a named set has its own.

        Args:
            dos_names: Read the names in an archive as code page 437, unless they are marked as UTF-8.
        """
        if self.folder is None:
            return self._named
        return (Folder(self.folder.listing.path, self.cache, dos_names) if dos_names else self.folder).read(fit)

    def has_colour(self) -> bool | None:
        """Return whether any image has colour, or None if only reading all of them could tell."""
        return self.name == "cifar10" if self.folder is None else self.folder.shows_colour() or None

    @functools.cached_property
    def _named(self) -> Samples:
        return read_named(self.name, self.cache)
