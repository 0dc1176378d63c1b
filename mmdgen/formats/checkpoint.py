"""Training checkpoints: Lightning's, with nothing in them but tensors and plain values."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.files import replacing
from mmdgen.formats.bounded import load_tensors
from mmdgen.formats.versions import CHECKPOINT_VERSION, check_version, current_header, trusting_nothing
from mmdgen.upgrades.checkpoint import upgrade_checkpoint


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return a checkpoint's contents in the current version, after checking that it is a whole one of mmdgen's."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"'{path}' is truncated, or is not a PyTorch checkpoint.")
    try:
        checkpoint = load_tensors(path)
    except pickle.UnpicklingError:
        raise InputError(f"'{path}' holds pickled objects, which could run code. mmdgen did not write it.") from None
    except (RuntimeError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"'{path}' is damaged, or is not a PyTorch checkpoint ({error}).") from None
    upgrade(checkpoint, path)
    return checkpoint


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    """Write a checkpoint whole, or not at all. It may hold copies of the data, so it is for its owner alone."""
    buffer = io.BytesIO()  # written by Python, so that a full disk raises a plain OSError
    torch.save(checkpoint, buffer)
    with replacing(path, private=True) as partial:
        partial.write_bytes(buffer.getbuffer())


def ema_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """Return the state of the generator's exponential moving average, which is what a run exports."""
    state, prefix = checkpoint["state_dict"], "ema_generator."
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def was_copying(checkpoint: dict[str, Any]) -> bool:
    """Return whether the run's last check found that its generator copies the data."""
    latest = checkpoint.get("callbacks", {}).get("MemorisationCheck", {}).get("latest")
    return bool(latest and latest["is_copying"])


def upgrade(checkpoint: Any, path: Path) -> None:
    """Check a checkpoint's versions, and bring it to the current one in place."""
    ours = checkpoint.get("mmdgen") if isinstance(checkpoint, dict) else None
    header = current_header(ours.get("header") if isinstance(ours, dict) else None, path)
    version = check_version(checkpoint["mmdgen"].get("version", 1), CHECKPOINT_VERSION, path)
    if version < 4:
        with trusting_nothing(path):
            upgrade_checkpoint(checkpoint, version)
    checkpoint["mmdgen"] |= {"version": CHECKPOINT_VERSION, "header": header}
