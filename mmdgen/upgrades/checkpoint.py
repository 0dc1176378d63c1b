"""Bringing a training checkpoint from versions 1 to 3 of its format to version 4, to which 5 only adds keys."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
from torch import Tensor

from mmdgen.images.backbones import weights_digest
from mmdgen.samples import Samples


def upgrade_checkpoint(checkpoint: dict[str, Any], version: int) -> None:
    """Rename and move the parts of an older checkpoint in place. Its header is upgraded on its own."""
    if version == 1:
        _from_version_1(checkpoint)
    state, callbacks = checkpoint["state_dict"], checkpoint.get("callbacks", {})
    checkpoint["state_dict"] = {re.sub(r"^averaged\.", "ema_generator.", key): value for key, value in state.items()}
    if "Guard" in callbacks:
        callbacks["MemorisationCheck"] = callbacks.pop("Guard")
    names = {"mmdgen_data": "learned", "mmdgen_table": "source"}
    checkpoint["mmdgen_digests"] = {new: checkpoint.pop(old) for old, new in names.items() if old in checkpoint}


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
        "header": old["header"],
        "holds_positions": [False] * len(old["scaling"]),
        "partition": {"labels": labels},  # `version_1_split` gives the rows
        "upgraded": True,
    }


def version_1_split(samples: Samples) -> dict[str, np.ndarray]:
    """Return the training and the held-out rows that version 1 chose. Its checkpoints do not store them."""
    count, labels = len(samples.values), samples.labels
    order = np.random.default_rng(0).permutation(count)
    if samples.held_out:
        held = order >= count - samples.held_out
    else:
        held = np.arange(count) < (min(count // 10, 2000) if count >= 100 else 0)
        held &= True if labels is None else np.bincount(labels + 1)[labels[order] + 1] >= 20
    return {"train": order[~held], "held_out": order[held]}
