"""Refusing small files that stand for more than memory holds."""

import zipfile
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from mmdgen.errors import InputError

MAX_DEPTH = 40
"""How deeply lists and mappings may be nested, in any file that is read."""

_SLACK_BYTES = 2**26  # by which a file's values may outgrow what it stores, as a broadcast tensor's do


def check_fits_in_memory(path: Path) -> int:
    """Return a file's size, unpacked if it is an archive. Refuse the file if that is more than the free memory."""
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
    """Load tensors and plain values with `torch.load`. Refuse a file that stands for far more than it stores."""
    stored = check_fits_in_memory(path)
    contents = torch.load(path, map_location="cpu", weights_only=True)
    if (size := expanded_size(contents, path, {})) > 8 * stored + _SLACK_BYTES:
        raise InputError(
            f"'{path}' stores {stored:,} bytes that stand for {size:,}, which is past the limit. "
            "It holds an expanded tensor, or one value many times over."
        )
    return contents


def expanded_size(value: Any, path: Path, known: dict[int, int], depth: int = MAX_DEPTH) -> int:
    """Return the bytes that a value from a file would take if nothing in it were shared. Refuse deep nesting."""
    if isinstance(value, Tensor):
        return value.numel() * value.element_size()
    if not isinstance(value, dict | list | tuple):
        return len(value) if isinstance(value, str | bytes) else 1
    if not depth:
        raise InputError(f"'{path}' is nested more than {MAX_DEPTH} deep, or holds itself.")
    if id(value) not in known:
        items = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum(expanded_size(item, path, known, depth - 1) for item in items)
    return known[id(value)]
