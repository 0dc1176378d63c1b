"""Reading ``.npy``, ``.npz`` and ``.pt`` files. No code in them is ever run."""

import pickle
import tempfile
import tokenize
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.formats.bounded import check_fits_in_memory, load_tensors
from mmdgen.samples import chunks

SUFFIXES = (".npy", ".npz", ".pt", ".pth")
_CONDITIONS = ("c", "condition", "conditions")
_IN_MEMORY_BYTES = 2**28


def read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Read a file's samples, and their labels or conditions if it has any. A ``.npy`` file is mapped from disk."""
    if not path.is_file():
        raise InputError(f"there is no file '{path}'.")
    if path.suffix.lower() == ".npy":
        return _read_npy(path), None
    arrays = _read_npz(path) if path.suffix.lower() == ".npz" else _read_torch(path)
    ordered = sorted(arrays.values(), key=lambda array: array.size, reverse=True)
    if len(ordered) == 1:
        return ordered[0], None
    if len(ordered) == 2 and (named := [name for name in arrays if name in _CONDITIONS]):
        conditions = arrays.pop(named[0])
        return next(iter(arrays.values())), conditions.reshape(len(conditions), -1).astype(np.float64)
    if len(ordered) == 2:
        values, labels = ordered
        one_each = values.ndim > 1 and labels.shape in ((len(values),), (len(values), 1)) and values.size > labels.size
        if one_each and (labels.dtype.kind != "f" or (labels == labels.round()).all()):
            return values, labels.ravel().astype(int) if labels.dtype.kind == "f" else labels.ravel()
    found = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:8]) or "none"
    raise InputError(
        f"'{path}' must hold one array; or samples and a class for each; or samples and 'conditions'. "
        f"Its arrays are: {found}."
    )


def are_conditions(labels: np.ndarray) -> bool:
    """Return whether what was given as labels cannot be classes: fractions, vectors, or a column of floats."""
    is_float = labels.dtype.kind == "f"
    if labels.ndim == 2 and (is_float or labels.shape[1] > 1):
        return True
    return is_float and bool((labels != labels.round()).any())


def as_array(values: Any) -> np.ndarray:
    """Convert a tensor on any device, or anything that NumPy takes, to an array."""
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asanyarray(values)


def detach_from_file(values: np.ndarray, cache: Path) -> np.ndarray:
    """Copy a memory-mapped array, which would otherwise change when its file is saved again.

    A large copy is itself mapped, from a temporary file in ``cache`` that ends with the process.
    """
    if not isinstance(values, np.memmap):
        return values
    if values.nbytes <= _IN_MEMORY_BYTES:
        return np.array(values)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache) as file:
        for _, chunk in chunks(values):
            file.write(np.ascontiguousarray(chunk).data)
        file.flush()
        return np.memmap(file, values.dtype, "r", shape=values.shape)


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        if "Python objects" in str(error):
            raise InputError(
                f"'{path}' is an object array: from row 0 on it holds pickled Python objects, which are never "
                "loaded. Save rows of equal length as numbers, with np.save(path, np.array(rows, dtype=float))."
            ) from None
        raise InputError(f"'{path}' is not a whole .npy file ({error}). Write it with np.save.") from None


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        check_fits_in_memory(path)
        with path.open("rb") as archive, np.lib.npyio.NpzFile(archive) as file:
            return {name: np.asarray(file[name]) for name in file.files}
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"'{path}' declares an array that is larger than memory.") from None
    except Exception as error:
        # Each decompressor has its own errors for a damaged file, and so has the header's parser.
        raise InputError(f"'{path}' is not a whole .npz file of numbers ({error}). Write it with np.savez.") from None


def _read_torch(path: Path) -> dict[str, np.ndarray]:
    try:
        stored = load_tensors(path)
    except pickle.UnpicklingError:
        raise InputError(f"'{path}' holds objects other than tensors, which could run code. Save a tensor.") from None
    except InputError:
        raise
    except Exception as error:  # an unpickler can fail in any way on a damaged file
        raise InputError(f"'{path}' is not a whole .pt file ({error}). Write it with torch.save.") from None
    if not isinstance(stored, dict):
        stored = dict(enumerate(stored if isinstance(stored, list | tuple) else [stored]))
    try:
        return {str(name): as_array(item) for name, item in stored.items()}
    except (ValueError, TypeError) as error:
        raise InputError(f"'{path}' does not hold plain tensors ({error}).") from None
