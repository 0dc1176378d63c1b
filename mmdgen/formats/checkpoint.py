"""Training checkpoints: Lightning's, with nothing in them but tensors and plain values."""

import io
import pickle
import re
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.files import replacing
from mmdgen.formats.bounded import load_tensors
from mmdgen.formats.versions import CHECKPOINT_VERSION, check_version, upgrade_header
from mmdgen.nets.backbones import weights_digest


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint's contents in the current version, after checking that it is a whole one of ours."""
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


def averaged_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """The state of the averaged generator."""
    state = checkpoint["state_dict"]
    return {key.removeprefix("averaged."): value for key, value in state.items() if key.startswith("averaged.")}


def was_copying(checkpoint: dict[str, Any]) -> bool:
    """Whether the run's last check found its generator to copy the data."""
    latest = checkpoint.get("callbacks", {}).get("Guard", {}).get("latest")
    return bool(latest and latest["is_copying"])


def stored_partition(
    state: dict[str, Any], labels: np.ndarray | None, count: int, test_rows: int
) -> dict[str, np.ndarray]:
    """The parts of a checkpoint's partition, for data of ``count`` rows with these class ``labels``."""
    parts = {name: part.cpu().numpy() for name, part in state.items() if isinstance(part, Tensor)}
    if "train" in parts:
        return parts if state["rows"] == count else {}
    order = np.random.default_rng(0).permutation(count)  # version 1 stored no rows, and split them by this rule
    if test_rows:
        held = order >= count - test_rows
    else:
        held = np.arange(count) < (min(count // 10, 2000) if count >= 100 else 0)
        held &= True if labels is None else np.bincount(labels + 1)[labels[order] + 1] >= 20
    parts |= {"train": order[~held], "held_out": order[held]}
    return parts if len(parts.get("labels", parts["train"])) == len(parts["train"]) else {}


def upgrade(checkpoint: Any, path: Path) -> None:
    """Check a checkpoint's versions, and bring it to the current one in place."""
    ours = checkpoint.get("mmdgen") if isinstance(checkpoint, dict) else None
    upgrade_header(ours.get("header") if isinstance(ours, dict) else None, path)
    if "version" not in checkpoint["mmdgen"]:
        _from_version_1(checkpoint)
    check_version(checkpoint["mmdgen"], "version", CHECKPOINT_VERSION, path)
    checkpoint["mmdgen"]["version"] = CHECKPOINT_VERSION  # what version 3 added is optional


def _from_version_1(checkpoint: dict[str, Any]) -> None:
    old = checkpoint["mmdgen"]
    state: dict[str, Tensor] = {}
    backbones: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in checkpoint["state_dict"].items():
        key = re.sub(r"^(generator|averaged)\._orig_mod\.", r"\1.", key)
        key = "optimiser.skipped" if key == "skipped" else re.sub(r"^features\.", "space.", key)
        if inside := re.fullmatch(r"(space\..*?\.backbone)\.network\.(.*)", key):
            backbones[inside[1]][inside[2]] = value
        else:
            state[key] = value
    state |= {f"{name}.digest": weights_digest(weights) for name, weights in backbones.items()}
    for number, (centre, factor) in enumerate(old["scaling"]):
        state |= {f"space.scales.{number}.centre": centre, f"space.scales.{number}.factor": factor}

    # The clusters were kept under the name of the data module's class.
    named = [key for key, value in checkpoint.items() if isinstance(value, dict) and set(value) == {"labels"}]
    labels = checkpoint.pop(named[0])["labels"].long() if named else None
    checkpoint["state_dict"] = state
    checkpoint["mmdgen"] = {
        "version": 2,
        "header": old["header"],
        "holds_positions": [False] * len(old["scaling"]),
        "partition": {"labels": labels},  # `stored_partition` adds the rows
        "upgraded": True,
    }
