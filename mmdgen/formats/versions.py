"""The version of each stored format."""

from pathlib import Path
from typing import Any

from mmdgen.errors import InputError

MODEL_VERSION = 1
CHECKPOINT_VERSION = 2
CONFIG_VERSION = 1


def check_version(header: Any, key: str, newest: int, path: Path) -> None:
    """Refuse a file whose ``header`` has no version under ``key``, or one that is too new."""
    version = header.get(key) if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise InputError(f"'{path}' was not written by mmdgen: it has no mmdgen header.")
    if version > newest:
        raise InputError(f"'{path}' has format version {version}; this mmdgen reads {newest}. Upgrade mmdgen.")
