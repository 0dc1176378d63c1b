"""Deciding what a call will do: which data, which folder, which settings, and whether it resumes."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mmdgen.data import DataModule, TableDataModule
from mmdgen.data.sources import Source, open_source, source_name
from mmdgen.devices import own_gpu
from mmdgen.errors import InputError, require_positive
from mmdgen.files import as_command
from mmdgen.formats.checkpoint import read_checkpoint
from mmdgen.run.folder import RunFolder
from mmdgen.run.limits import check_limits
from mmdgen.run.objects import as_setting, holds_object
from mmdgen.run.parsing import differences
from mmdgen.run.presets import default_preset
from mmdgen.run.request import Request
from mmdgen.run.resolving import Resolved, resolve_again, resolve_new
from mmdgen.run.settings import MAY_CHANGE


@dataclass
class Plan:
    """Making one writes nothing.

    Attributes:
        name: A short name for the data.
        data: As it was opened, before the settings apply to it.
        stored: The settings of the run that the folder holds, if it holds one.
        checkpoint: That run's.
        gpu: The one that this process would use.
        preset_batches: The names of the batch sizes that are a preset's, and not the user's or a stored run's.
    """

    name: str
    data: DataModule
    folder: RunFolder
    device: torch.device
    settings: Resolved
    stored: dict[str, Any] | None
    checkpoint: dict[str, Any] | None
    gpu: str = "cuda"
    preset_batches: tuple[str, ...] = ()

    @property
    def steps_done(self) -> int:
        return self.checkpoint["global_step"] if self.checkpoint else 0

    def check_folder(self) -> None:
        """Refuse a folder that holds anything but this run, and name the differences."""
        folder, plain = self.folder, self.settings.plain
        folder.check_usable()
        if self.stored is None:
            return
        if self.checkpoint is None:
            raise InputError(f"'{folder.path}' holds a model but no last.ckpt to resume from. Choose another --out.")
        old, new = ({key: value for key, value in c.items() if key not in MAY_CHANGE} for c in (self.stored, plain))
        if found := differences(old, new):
            data = differences(self.stored["data"], plain["data"], "data")
            raise InputError(
                "\n  ".join([f"'{folder.path}' holds a run with other settings:", *data, *found])
                + f"\nChoose another --out, or resume that run with: mmdgen train --out {as_command(folder.path)}"
            )

    def began_with(self, data: DataModule) -> bool:
        """Whether the run that resumes was trained on this data, which is read as its model's."""
        assert self.checkpoint is not None and self.stored is not None
        samples, checkpoint = data.samples, self.checkpoint
        if samples.new_columns if "mmdgen_table" not in checkpoint else checkpoint["mmdgen_table"] != samples.digest:
            return False
        if checkpoint.get("mmdgen_data") == data.digests()["mmdgen_data"]:
            return True
        # The digest in a checkpoint of version 1 may be of pictures that were misread, so the path must vouch for them.
        same_path = self.stored["data"] == self.settings.plain["data"]
        return bool(samples.corrected and checkpoint["mmdgen"].get("upgraded") and same_path)

    def other_data(self) -> InputError:
        """The refusal to resume on other data."""
        assert self.stored is not None
        name = self.stored["data"]
        name = name.get("object", name.get("class_path")) if isinstance(name, dict) else name
        return InputError(
            f"'{self.folder.path}' holds a run on other data: {name}, as it was then. "
            f"Choose another --out; add --init {as_command(self.folder.path)} to start from that model."
        )


def make_plan(settings: Mapping[str, Any]) -> Plan:
    """The plan for the keywords of `mmdgen.train`."""
    request = Request(settings)
    device, source, out = request.device(), request.get("data"), request.get("out")
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out must be a path, not {out!r}.")
    if not isinstance(source, str | os.PathLike | dict | None):
        source = open_source(source)
        request.add_options_of(source)
    folder = RunFolder(out or _default_folder("ring" if source is None else source))
    stored = folder.stored_settings()
    if source is None:
        source = stored["data"] if stored else "ring"
    if holds_object(source):
        raise InputError("this run's data was an object in Python. Give it again.")

    seed, cache_dir = (request.get(key, stored and stored.get(key)) for key in ("seed", "cache_dir"))
    data = open_source(source, int(seed) if re.fullmatch(r"-?\d{1,100}", str(seed)) else 0, cache_dir)
    if (column := request.get("label_column", stored and stored.get("label_column"))) is not None:
        if not isinstance(data, TableDataModule):
            raise InputError("label_column is for tables.")
        data = data.labelled_by(str(column))
    name = source_name(source)
    names = {
        "data": {"object": name} if isinstance(source, DataModule) else as_setting(source),
        "out": as_setting(out or folder.path),
    }
    if stored is None:
        kind = data.data_kind()
        resolved = resolve_new(
            request, request.preset or default_preset(kind, device), kind in ("points", "table"), names
        )
        check_limits(plain := resolved.plain)
        if plain["most_passes"] and plain["steps"] and not request.gives("steps", "minutes"):
            require_positive(most_passes=plain["most_passes"], batch_size=plain["batch_size"])
            steps = math.ceil(plain["most_passes"] * len(data.samples.values) / plain["batch_size"])
            plain["steps"] = min(plain["steps"], steps)
        gpu = own_gpu(request.gpus) if device.index is None else str(device)
        batches = tuple(key for key in ("batch_size", "real_batch_size") if not request.gives(key))
        return Plan(name, data, folder, device, resolved, None, None, gpu, batches)

    checkpoint = read_checkpoint(folder.checkpoint) if folder.checkpoint.exists() else None
    for_points = checkpoint is not None and len(checkpoint["mmdgen"]["header"]["domain"]["shape"]) == 1
    resolved = resolve_again(request, stored, for_points, names)
    # Resolved on their own, the stored settings gain the defaults of any that came after them.
    stored = resolve_again(Request({}), stored, for_points, {"data": stored["data"], "out": stored["out"]}).plain
    return Plan(name, data, folder, device, resolved, stored, checkpoint)


def _default_folder(source: Source) -> Path:
    """``runs/`` and the data's name; or the folder that version 0.2 gave this same data in memory, if it is there."""
    folder, earlier = (Path("runs") / source_name(source, by_numbers_alone) for by_numbers_alone in (False, True))
    if folder.exists() or not (earlier / "last.ckpt").is_file() or not isinstance(source, DataModule):
        return folder
    checkpoint, samples = read_checkpoint(earlier / "last.ckpt"), source.samples
    stored = [(each["name"], each["levels"]) for each in checkpoint["mmdgen"]["header"]["domain"].get("fields", [])]
    same_names = stored == [(each.name, each.levels) for each in samples.fields]
    same_numbers = checkpoint.get("mmdgen_data") in (samples.fingerprint(False), samples.fingerprint(True))
    return earlier if same_names and same_numbers else folder
