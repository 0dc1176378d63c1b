"""What a training checkpoint holds beside the weights, and getting a module ready to load one."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmdgen.dataset import Dataset, Partition
from mmdgen.formats import model_file
from mmdgen.formats.checkpoint import upgrade
from mmdgen.formats.versions import CHECKPOINT_VERSION
from mmdgen.modalities import MODALITIES
from mmdgen.modality import Modality
from mmdgen.model import Domain, Model
from mmdgen.training.buffers import make_room
from mmdgen.training.feature_space import FeatureSpace
from mmdgen.training.objective import Objective
from mmdgen.upgrades.checkpoint import version_1_split


def own_part(model: Model, space: FeatureSpace, data: Dataset) -> dict[str, Any]:
    """Return a checkpoint's entry ``mmdgen``. It has the partition, as another machine could find other clusters."""
    partition = {name: torch.from_numpy(part) for name, part in vars(data.partition).items() if part is not None}
    return {
        "version": CHECKPOINT_VERSION,
        "header": model_file.describe(model),
        "holds_positions": space.holds_positions,
        "flips": data.has_mirror_images,
        "partition": partition | {"rows": len(data.samples.values)},
    }


def make_ready(checkpoint: dict[str, Any], space: FeatureSpace, objective: Objective) -> dict[str, Any]:
    """Upgrade a checkpoint, create the scales and the heads' buffers that it holds, and return its `own_part`."""
    upgrade(checkpoint, Path("the checkpoint"))
    stored, state = checkpoint["mmdgen"], checkpoint["state_dict"]
    space.make_scales(len(stored["holds_positions"]))
    objective.arrange(stored["holds_positions"])
    if not any(key.startswith("objective.") for key in state):  # the heads are then as they were given
        state |= objective.state_dict(prefix="objective.")
    make_room(space, state, "space.")
    make_room(objective, state, "objective.")
    return stored


def stored_domain(stored: dict[str, Any], modality: Modality | None) -> Domain | None:
    """Return the domain in a checkpoint's `own_part`. A kind of the user's own needs ``modality``, or gives None."""
    header = stored["header"]["domain"]
    if modality is None and header["kind"] not in MODALITIES:
        return None
    return model_file.read_domain(header, modality, Path("the checkpoint"))


def stored_partition(stored: dict[str, Any], data: Dataset) -> Partition | None:
    """Return a checkpoint's partition, or None if it is of another number of rows than ``data`` has."""
    parts = {name: part.cpu().numpy() for name, part in stored.items() if isinstance(part, Tensor)}
    if "train" not in parts:
        parts |= version_1_split(data.samples)
    elif stored["rows"] != len(data.samples.values):
        return None
    partition = Partition(**{"labels": data.class_numbers(parts["train"])} | parts)
    return partition if len(partition.labels) == len(partition.train) else None
