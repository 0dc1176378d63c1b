"""The version of each stored format."""

from pathlib import Path
from typing import Any

from mmdgen.errors import InputError

MODEL_VERSION = 3
CHECKPOINT_VERSION = 3
CONFIG_VERSION = 1


def check_version(header: Any, key: str, newest: int, path: Path) -> None:
    """Refuse a file whose ``header`` has no version under ``key``, or one that is too new."""
    version = header.get(key) if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise InputError(f"'{path}' was not written by mmdgen: it has no mmdgen header.")
    if version > newest:
        raise InputError(f"'{path}' has format version {version}; this mmdgen reads {newest}. Upgrade mmdgen.")


def upgrade_header(header: Any, path: Path) -> None:
    """Check the version of a model's header, and bring it to the current one in place."""
    check_version(header, "format_version", MODEL_VERSION, path)
    domain = header.get("domain")
    if header["format_version"] == 1 and isinstance(domain, dict):
        domain["value_range"] = [0.0, 255.0 if domain.get("dtype") == "uint8" else 1.0]
    header.setdefault("copies", False)  # before version 3, that was not recorded
    header["format_version"] = MODEL_VERSION
