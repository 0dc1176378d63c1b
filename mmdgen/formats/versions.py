"""The version of each stored format, and the checks that come before a file is used."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmdgen.errors import InputError
from mmdgen.upgrades.header import upgraded_header

MODEL_VERSION = 5
CHECKPOINT_VERSION = 5
CONFIG_VERSION = 1


def check_version(version: Any, newest: int, path: Path) -> int:
    """Return a file's ``version``, or refuse the file if it has none, or one that is too new."""
    if not isinstance(version, int):
        raise InputError(f"'{path}' was not written by mmdgen: it has no mmdgen header.")
    if version > newest:
        raise InputError(f"'{path}' has format version {version}; this mmdgen reads {newest}. Upgrade mmdgen.")
    return version


def current_header(header: Any, path: Path) -> dict[str, Any]:
    """Check the version of a model's header, and return the header in the current version."""
    version = check_version(header.get("format_version") if isinstance(header, dict) else None, MODEL_VERSION, path)
    with trusting_nothing(path):
        header = upgraded_header(header, version) if version < 4 else header
    return header | {"format_version": MODEL_VERSION}


@contextlib.contextmanager
def trusting_nothing(path: Path) -> Iterator[None]:
    """Turn whatever error a wrong value in a file's header leads to, within a ``with`` block, into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError, AttributeError, OverflowError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"the header of '{path}' does not fit its weights or its generator: {reason}") from None
