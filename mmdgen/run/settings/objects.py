"""Settings that are given as Python objects, written down as plain data."""

import dataclasses
import hashlib
import inspect
import os
import sys
from typing import Any

import numpy as np
from torch import nn

from mmdgen.importing import is_ours
from mmdgen.nets import public_path

_FROM_THE_DATA = ("shape", "num_classes", "layout")


def as_setting(value: Any) -> Any:
    """Convert a value to the plain data that a config file would give for it.

    An object that a constructor of mmdgen's made becomes its ``class_path`` and ``init_args``. Any other
    cannot be built again from a file, and becomes its class under ``object``, with a ``digest`` of its attributes.
    """
    if value is None or isinstance(value, bool | int | float | str):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | nn.ModuleList):
        return [as_setting(item) for item in value]
    if isinstance(value, dict):
        return {str(key): as_setting(item) for key, item in value.items()}
    if isinstance(value, type):
        return _path(value) if _can_be_imported(value) else {"object": _path(value)}
    return _by_arguments(value) or {"object": _path(type(value)), "digest": _digest(value)}


def holds_object(setting: Any) -> bool:
    """Return whether some part of a setting stands for an object that cannot be built from a file."""
    if isinstance(setting, dict):
        return "object" in setting or any(map(holds_object, setting.values()))
    return isinstance(setting, list) and any(map(holds_object, setting))


def _by_arguments(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    maker = next(base for base in kind.__mro__ if "__init__" in vars(base))
    names = [name for name in inspect.signature(kind).parameters if name not in _FROM_THE_DATA]
    if maker is nn.Module:
        names = []
    elif not is_ours(maker):
        return None  # its attributes need not be what its constructor was given
    held = getattr(value, "init_args", None) or {name: getattr(value, name) for name in names if hasattr(value, name)}
    if not _can_be_imported(kind) or not set(names) <= set(held):
        return None
    arguments = {name: as_setting(held[name]) for name in names}
    is_record = dataclasses.is_dataclass(kind) and not callable(value)  # a term: files give its fields alone
    return arguments if is_record else {"class_path": _path(kind), "init_args": arguments}


def _path(kind: type) -> str:
    module, _, name = public_path(f"{kind.__module__}.{kind.__qualname__}").rpartition(".")
    return f"{'.'.join(module.split('.')[:2]) if is_ours(kind) else module}.{name}"


def _can_be_imported(kind: type) -> bool:
    """Return whether another process could find the class. One in a script or a notebook is in ``__main__``."""
    found = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None)
    return found is kind and kind.__module__ != "__main__"


def _digest(value: Any) -> str:
    """Hash the plain attributes of an object, and of the modules inside it. Weights do not count."""
    parts = value.modules() if isinstance(value, nn.Module) else [value]
    described = [
        (type(part).__name__, name, as_setting(item))
        for part in parts
        for name, item in {"": None, **getattr(part, "__dict__", {})}.items()
        if name != "training" and not name.startswith("_") and _is_plain(item)
    ]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:12]


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str | np.generic | np.ndarray)
