"""Deciding what a call will do: which data, which folder, which settings, and whether it resumes."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mmdgen.data import DataModule
from mmdgen.data.sources import open_source, path_name
from mmdgen.dataset.options import TABLE_OPTIONS
from mmdgen.devices import own_gpu
from mmdgen.errors import InputError, require_positive
from mmdgen.files import as_command
from mmdgen.formats.checkpoint import read_checkpoint
from mmdgen.formats.model_file import generator_name
from mmdgen.model import Model
from mmdgen.run.folder import RunFolder
from mmdgen.run.settings.config import RunConfig, new_config, resumed_config
from mmdgen.run.settings.objects import as_setting, holds_object
from mmdgen.run.settings.parsing import differences
from mmdgen.run.settings.request import Request
from mmdgen.run.settings.schema import FREE_ON_RESUMING
from mmdgen.upgrades.runs import older_folder


@dataclass(frozen=True)
class Plan:
    """What a call of `mmdgen.train` will do. Making one writes nothing to the run folder.

    Attributes:
        name: A short name for the data.
        data: The data module, before the run's settings apply to it.
        stored: The config of the run that the folder holds, if it holds one.
        checkpoint: The contents of that run's checkpoint.
        gpu: The name of the GPU that this process would use.
        preset_batches: The names of the batch sizes that come from a preset, and so may be lowered to fit a GPU.
    """

    name: str
    data: DataModule
    folder: RunFolder
    device: torch.device
    config: RunConfig
    stored: dict[str, Any] | None = None
    checkpoint: dict[str, Any] | None = None
    gpu: str = "cuda"
    preset_batches: tuple[str, ...] = ()

    @property
    def steps_done(self) -> int:
        return self.checkpoint["global_step"] if self.checkpoint else 0

    def check_folder(self) -> None:
        """Refuse a folder that holds anything but this run, and name the differences."""
        folder, plain = self.folder, self.config.plain
        folder.check_usable()
        if self.stored is None:
            return
        if self.checkpoint is None:
            raise InputError(f"'{folder.path}' holds a model but no last.ckpt to resume from. Choose another --out.")
        old, new = ({key: c[key] for key in c if key not in FREE_ON_RESUMING} for c in (self.stored, plain))
        if found := differences(old, new):
            data = differences(self.stored["data"], plain["data"], "data")
            raise InputError(
                "\n  ".join([f"'{folder.path}' holds a run with other settings:", *data, *found])
                + f"\nChoose another --out, or resume that run with: mmdgen train --out {as_command(folder.path)}"
            )

    def other_data(self) -> InputError:
        """Return the error that refuses to resume the folder's run on other data."""
        assert self.stored is not None
        name = self.stored["data"]
        name = name.get("object", name.get("class_path")) if isinstance(name, dict) else name
        return InputError(
            f"'{self.folder.path}' holds a run on other data: {name}, as it was then. "
            f"Choose another --out; add --init {as_command(self.folder.path)} to start from that model."
        )


def make_plan(settings: Mapping[str, Any]) -> Plan:
    """Return the plan for the keywords of `mmdgen.train`."""
    request = Request(settings)
    device, source, out = request.device(), request.get("data"), request.get("out")
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out must be a path, not {out!r}.")
    if not isinstance(source, str | os.PathLike | dict | None):
        source = open_source(source, columns=request.get("columns"))
        request.add_defaults(source.given_settings())
    name = _name("ring" if source is None else source)
    folder = RunFolder(out or _default_folder(name, source))
    stored = folder.stored_settings()
    if source is None:
        name = _name(source := stored["data"] if stored else "ring")
    if holds_object(source):
        raise InputError("this run's data was an object in Python. Give it again.")

    seed, cache_dir = (request.get(key, stored and stored.get(key)) for key in ("seed", "cache_dir"))
    data = open_source(source, int(seed) if re.fullmatch(r"-?\d{1,100}", str(seed)) else 0, cache_dir)
    names = {
        "data": {"object": name} if isinstance(source, DataModule) else as_setting(source),
        "out": as_setting(out or folder.path),
    }
    if stored is None:
        config = new_config(request, request.preset or _default_preset(request, data, device), data, names)
        gpu = own_gpu(request.gpus) if device.index is None else str(device)
        batches = tuple(key for key in ("batch_size", "real_batch_size") if not request.gives(key))
        return Plan(name, data, folder, device, _within_passes(config, request, data), None, None, gpu, batches)
    checkpoint = read_checkpoint(folder.checkpoint) if folder.checkpoint.exists() else None
    # Resolved on their own, the stored settings gain the defaults of any that came after them.
    completed = resumed_config(Request({}), stored, data, {"data": stored["data"], "out": stored["out"]}).plain
    return Plan(name, data, folder, device, resumed_config(request, stored, data, names), completed, checkpoint)


def _default_preset(request: Request, data: DataModule, device: torch.device) -> str:
    """Return the preset that suits the data, as the user's settings have it read, and the parts that they name."""
    ignores, file = str(request.get("conditional")).lower() == "false", request.get("conditions")
    reading: dict[str, Any] = {
        key: value if key == "columns" else str(value)
        for key in TABLE_OPTIONS
        if (value := request.get(key)) is not None
    }
    flags = {key: str(request.get(key)).lower() for key in ("alpha", "palette")}
    reading |= {key: flag == "true" for key, flag in flags.items() if flag in ("true", "false")}
    reading |= {"background": str(colour)} if (colour := request.get("background")) not in (None, "null") else {}
    options = replace(
        data.data_options(), conditions=file and str(file), conditional=False if ignores else None, **reading
    )
    named, start = request.named_parts(), request.get("init")
    if start is not None:
        named["generator"] = type(start.generator).__name__ if isinstance(start, Model) else generator_name(start)
    return data.data_modality().preset_for_parts(data.default_preset(device, options), named)


def _within_passes(config: RunConfig, request: Request, data: DataModule) -> RunConfig:
    """Shorten a preset's ``steps`` for small data, to ``most_passes`` generated samples for each row."""
    plain = config.plain
    if not (plain["most_passes"] and plain["steps"]) or request.gives("steps", "minutes"):
        return config
    require_positive(most_passes=plain["most_passes"], batch_size=plain["batch_size"])
    label = {key: plain[key] for key in (*TABLE_OPTIONS, "conditions") if plain[key] is not None}
    rows = len(data.read_samples(replace(data.data_options(), **label)).values)  # as the run will, so only once
    return config.with_steps(min(plain["steps"], math.ceil(plain["most_passes"] * rows / plain["batch_size"])))


def _name(source: str | os.PathLike | dict | DataModule) -> str:
    if isinstance(source, dict):
        return str(source.get("class_path")).rpartition(".")[2]
    return source.data_name() if isinstance(source, DataModule) else path_name(source)


def _default_folder(name: str, source: object) -> Path:
    folder = Path("runs") / name
    if not isinstance(source, DataModule):
        return folder
    return older_folder(folder, lambda: source.read_samples(source.data_options()), read_checkpoint)
