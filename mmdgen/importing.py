"""Classes that the user names as ``module.Class``."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmdgen.errors import InputError


@contextmanager
def working_directory_importable() -> Iterator[None]:
    """Let files in the working directory be imported, for the length of a block."""
    here = str(Path.cwd())
    sys.path.insert(0, here)
    try:
        yield
    finally:
        sys.path.remove(here)


def import_class(path: str, base: type) -> type:
    """Import the class at ``module.Class``, which must be a subclass of ``base``."""
    module, _, name = path.rpartition(".")
    try:
        with working_directory_importable():
            found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"cannot import '{path}' ({error}). Name a class as module.Class.") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"'{path}' is not a subclass of {base.__module__}.{base.__name__}.")
    return found


def is_ours(kind: type) -> bool:
    """Return whether a class is mmdgen's own, so that its behaviour is known. A user's subclass is not."""
    return kind.__module__.startswith("mmdgen.")


def import_path(kind: type) -> str:
    """Return the ``module.Class`` by which a command can name a class. One in a running script gets its file's name."""
    script = getattr(sys.modules["__main__"], "__file__", None) if kind.__module__ == "__main__" else None
    return f"{Path(script).stem if script else kind.__module__}.{kind.__qualname__}"
