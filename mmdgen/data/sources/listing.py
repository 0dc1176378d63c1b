"""Finding the pictures in a folder or in a zip archive."""

import io
import os
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from mmdgen.data.decoding import picture_suffixes
from mmdgen.errors import InputError
from mmdgen.resources import is_run_folder

_JUNK_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
_MAX_MEMBER_BYTES = 2**30


class Listing:
    """Every picture in a folder and below it.

    Attributes:
        names: Relative paths with ``/``, a folder's own files before its subfolders.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names = _pictures_among(self._files(), path)

    def open(self, name: str) -> IO[bytes]:
        return (self.path / name).open("rb")

    def stamp(self, name: str) -> str:
        """Text that changes when the picture does."""
        try:
            stat = os.stat(f"{self.path}/{name}")  # noqa: PTH116  (several times faster than Path)
        except OSError:  # a dangling link; decoding reports it
            return name
        return f"{name} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"

    def _files(self) -> Iterator[str]:
        def refuse(error: OSError) -> None:
            raise InputError(f"cannot list '{error.filename}': {error.strerror}.")

        seen = set()
        for parent, folders, files in os.walk(self.path, onerror=refuse, followlinks=True):
            real = os.path.realpath(parent)
            if real in seen or is_run_folder(files):  # a loop of links, or a run's own samples
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not _is_litter(name))
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(self.path).parts)
            yield from (prefix + name for name in sorted(files) if not _is_litter(name))


class ZipListing(Listing):
    """The same for an archive, in the order that its unpacked folder would give. Nothing is unpacked to disk."""

    def __init__(self, path: Path) -> None:
        try:
            self.archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise InputError(f"'{path}' is truncated, or is not a zip archive ({error}).") from None
        self.members = {_member_name(info): info for info in self.archive.infolist() if not info.is_dir()}
        super().__init__(path)

    def open(self, name: str) -> IO[bytes]:
        if self.members[name].file_size > _MAX_MEMBER_BYTES:
            raise ValueError(f"it unpacks to over {_MAX_MEMBER_BYTES:,} bytes")
        return io.BytesIO(self.archive.read(self.members[name]))

    def stamp(self, name: str) -> str:
        return f"{name} {self.members[name].file_size} {self.members[name].CRC}"

    def _files(self) -> Iterator[str]:
        by_folder: dict[tuple[str, ...], list[str]] = {}
        for *parts, name in (path.split("/") for path in self.members):
            by_folder.setdefault(tuple(parts), []).append(name)
        runs = [folder for folder, files in by_folder.items() if is_run_folder(files)]
        for folder, files in sorted(by_folder.items()):
            if not any(map(_is_litter, folder)) and not any(folder[: len(run)] == run for run in runs):
                yield from ("/".join([*folder, name]) for name in sorted(files) if not _is_litter(name))


def _member_name(info: zipfile.ZipInfo) -> str:
    return "/".join(part for part in info.filename.replace("\\", "/").split("/") if part not in ("", "."))


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _JUNK_FOLDERS


def _pictures_among(files: Iterable[str], path: Path) -> list[str]:
    suffixes, names, others = picture_suffixes(), [], Counter[str]()
    for name in files:
        suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122  (ten times faster than Path)
        if suffix in suffixes:
            names.append(name)
        else:
            others[suffix or "with no ending"] += 1
    if not names:
        found = ", ".join(f"{count} {suffix}" for suffix, count in others.most_common(4))
        raise InputError(
            f"no images in '{path}' or its subfolders"
            + (f", only {others.total()} other file(s): {found}" if others else "")
            + ". Give a folder of pictures (PNG, JPEG, WebP, TIFF, ...) or a .npy file."
        )
    return names
