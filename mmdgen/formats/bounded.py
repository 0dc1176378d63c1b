"""Refusing small files that stand for more than memory holds."""

import zipfile
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from mmdgen.errors import InputError

MAX_DEPTH = 40
"""Of lists and mappings within each other, in any file that is read."""

_SLACK_BYTES = 2**26  # by which a file's values may outgrow what it stores, as a broadcast tensor's do


def check_fits_in_memory(path: Path) -> int:
    """The bytes that a file holds, unpacked if it is an archive. It is refused if that is more than is available."""
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > (available := psutil.virtual_memory().available):
        raise InputError(
            f"'{path}' unpacks to {size / 1e9:,.1f} GB, which is larger than memory ({available / 1e9:,.1f} GB is "
            "free). Data in a .npy file is read a batch at a time."
        )
    return size


def load_tensors(path: Path) -> Any:
    """`torch.load` of tensors and plain values, which must be about as large as what the file stores."""
    stored = check_fits_in_memory(path)
    contents = torch.load(path, map_location="cpu", weights_only=True)
    if (size := _size(contents, {}, MAX_DEPTH, path)) > 8 * stored + _SLACK_BYTES:
        raise InputError(
            f"'{path}' stores {stored:,} bytes that stand for {size:,}, which is past the limit. "
            "It holds an expanded tensor, or one value many times over."
        )
    return contents


def _size(value: Any, known: dict[int, int], depth: int, path: Path) -> int:
    """The bytes that a value would take if nothing in it were shared."""
    if isinstance(value, Tensor):
        return value.numel() * value.element_size()
    if not isinstance(value, dict | list | tuple):
        return len(value) if isinstance(value, str | bytes) else 1
    if not depth:
        raise InputError(f"'{path}' is nested more than {MAX_DEPTH} deep, or holds itself.")
    if id(value) not in known:
        items = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum(_size(item, known, depth - 1, path) for item in items)
    return known[id(value)]
