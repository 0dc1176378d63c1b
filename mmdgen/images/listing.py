"""Finding the pictures in a folder or in a zip archive."""

import io
import os
import threading
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from mmdgen.errors import InputError
from mmdgen.images.decoding import picture_suffixes
from mmdgen.resources import is_run_folder

_JUNK_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
_MAX_DEPTH = 64  # of folders in folders
_MAX_MEMBER_BYTES, _SMALL_MEMBER_BYTES = 2**30, 2**25
_MAX_PACKING = 50  # for members that are not small: their size over that in the archive
_UTF8_FLAG = 0x800

_reading = threading.Lock()  # in some versions of Python, threads that share a ZipFile move each other's position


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
        """Return text that changes when the picture does, by which the cache notices that."""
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
            parts = Path(parent).relative_to(self.path).parts
            self._check_depth(len(parts))
            prefix = "".join(f"{part}/" for part in parts)
            yield from (prefix + name for name in sorted(files) if not _is_litter(name))

    def _check_depth(self, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise InputError(f"'{self.path}' has folders nested more than {_MAX_DEPTH} deep, which is past the limit.")


class ZipListing(Listing):
    """Every picture in a zip archive, in the order that its unpacked folder would give. It is not unpacked to disk.

    Args:
        dos_names: Read a name that is not marked as UTF-8 as code page 437, even if it is valid UTF-8.
    """

    def __init__(self, path: Path, dos_names: bool = False) -> None:
        try:
            self.archive = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
            raise InputError(f"'{path}' is truncated, or is not a zip archive ({error}).") from None
        names = {info: _in_utf8(info) for info in self.archive.infolist() if not info.is_dir()}
        self.size = path.stat().st_size
        self.members = {_with_slashes(info.filename if dos_names else name): info for info, name in names.items()}
        super().__init__(path)

    def open(self, name: str) -> IO[bytes]:
        member = self.members[name]
        limit = min(_MAX_MEMBER_BYTES, max(_SMALL_MEMBER_BYTES, _MAX_PACKING * min(member.compress_size, self.size)))
        if member.file_size > limit:
            raise ValueError(f"it unpacks from {member.compress_size:,} bytes to {member.file_size:,}, past the limit")
        with _reading, self.archive.open(member) as file:
            return io.BytesIO(file.read(member.file_size))  # with no size, it would unpack more than it declares

    def stamp(self, name: str) -> str:
        return f"{name} {self.members[name].file_size} {self.members[name].CRC} in an archive"

    def _files(self) -> Iterator[str]:
        by_folder: dict[tuple[str, ...], list[str]] = {}
        for *parts, name in (path.split("/") for path in self.members):
            self._check_depth(len(parts))
            by_folder.setdefault(tuple(parts), []).append(name)
        runs = [folder for folder, files in by_folder.items() if is_run_folder(files)]
        for folder, files in sorted(by_folder.items()):
            if not any(map(_is_litter, folder)) and not any(folder[: len(run)] == run for run in runs):
                yield from ("/".join([*folder, name]) for name in sorted(files) if not _is_litter(name))


def _in_utf8(info: zipfile.ZipInfo) -> str:
    try:
        return info.filename if info.flag_bits & _UTF8_FLAG else info.filename.encode("cp437").decode("utf-8")
    except UnicodeError:
        return info.filename


def _with_slashes(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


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
