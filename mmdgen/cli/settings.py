"""The settings of ``mmdgen train``, and how a preset, a file and the command line combine."""

import argparse
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import jsonargparse
import torch
from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger
from torch import nn

from mmdgen.cli import config
from mmdgen.cli.sources import Kind, Source, kind_of, source_name
from mmdgen.errors import InputError
from mmdgen.heads import Head
from mmdgen.resources import shipped
from mmdgen.run_folder import RunFolder
from mmdgen.schedules import Schedule


@dataclass
class TrainerSettings:
    """Arguments of Lightning's `Trainer`."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: int | list[int] | None = None
    num_nodes: int | None = None
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed", 32] = "auto"
    logger: Literal["tensorboard"] | Logger | None = None
    callbacks: list[Callback] = field(default_factory=list)


@dataclass(kw_only=True)
class Settings:
    """``docs/settings.md`` describes each of these."""

    steps: int
    seed: int = 0
    init: str | None = None
    conditional: bool = False
    clusters: int = 1
    problems_per_step: int = 8
    size: int | None = None
    fallback_size: int = 32
    cache_dir: str | None = None
    batch_size: int
    real_batch_size: int
    lr: float
    ema: float = 0.995
    head: Head
    step_size: float = 1.0
    updates: int = 1
    noise: float | Schedule
    encoders: list[nn.Module]
    feature_cache_mb: float | None = None
    compile: bool = False
    report_every: int
    save_every_seconds: float = 60.0
    score_network: str | None = None
    trainer: TrainerSettings = field(default_factory=TrainerSettings)


@dataclass
class Resolved:
    """A run's settings, as plain data for ``config.yaml`` and as objects on demand."""

    plain: dict[str, Any]
    parser: jsonargparse.ArgumentParser
    parsed: jsonargparse.Namespace

    def objects(self) -> Any:
        return config.instantiate(self.parser, self.parsed)


def resolve(args: argparse.Namespace, can_download: bool = True) -> Resolved:
    """Lay the user's file over a preset, and the command line over both.

    Without ``can_download``, the data chooses among the presets that need no pretrained network.
    """
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False, prog="mmdgen train")
    early.add_argument("--head")
    early.add_argument("--trainer.accelerator", dest="accelerator")
    chosen, overrides = early.parse_known_args(args.overrides)
    given = {key: getattr(args, key) for key in ("data", "out", "steps", "seed") if getattr(args, key) is not None}
    if chosen.accelerator:
        given["trainer"] = {"accelerator": chosen.accelerator}

    path = config.find_config(args.config, "configs") if args.config else None
    own = config.read_yaml(path) if path else {}
    named = path.stem if path and path in shipped("configs", ".yaml").values() else own.get("preset")
    own.pop("preset", None)
    own = config.merge(config.merge(_preset(named) if named else {}, own), given)
    data: Source = own.pop("data", None) or "ring"
    data = data if isinstance(data, dict) else str(data)
    kind = kind_of(data)
    out = str(own.pop("out", None) or Path("runs") / source_name(data))
    preset = named or _recorded_preset(RunFolder(out)) or _default_preset(kind, own.get("trainer"), can_download)

    heads = config.read_yaml(shipped("configs/heads", ".yaml")["points" if kind == "points" else "images"])
    merged = config.merge(_with_head(_preset(preset), heads), _with_head(own, heads))
    merged = {key: value for key, value in merged.items() if key not in ("version", "data", "out")}
    if chosen.head:
        merged["head"] = _head(chosen.head, heads)

    parser = config.new_parser()
    parser.add_class_arguments(Settings)
    # The generator is built later, once the data has given it a shape.
    parser.add_subclass_arguments(
        nn.Module, "generator", skip={"shape", "num_classes"}, instantiate=False, required=True
    )
    parsed = config.parse(parser, merged, overrides)
    plain = config.as_plain(parser, parsed)
    return Resolved(
        {"version": config.CONFIG_VERSION, "preset": preset, "data": data, "out": out, **plain}, parser, parsed
    )


def _preset(name: str) -> dict[str, Any]:
    presets = shipped("configs", ".yaml")
    if not isinstance(name, str) or name not in presets:
        raise InputError(f"there is no preset {name!r}. The presets are: {', '.join(presets)}.")
    own = config.read_yaml(presets[name])
    return config.merge(_preset(own.pop("preset")), own) if "preset" in own else own


def _recorded_preset(folder: RunFolder) -> str | None:
    """A run keeps its preset when it resumes on another kind of device."""
    return config.read_yaml(folder.config).get("preset") if folder.config.is_file() else None


def _default_preset(kind: Kind, trainer: Any, can_download: bool) -> str:
    if kind == "colour" and can_download:
        return "photos"
    on_gpu = torch.cuda.is_available() and not (isinstance(trainer, dict) and trainer.get("accelerator") == "cpu")
    return "points" if kind == "points" else "images-gpu" if on_gpu else "images"


def _head(name: str, heads: dict[str, Any]) -> dict[str, Any]:
    """A head by its short name or class name, set up for the kind of data; or any other class."""
    for key, spec in heads.items():
        if name.removeprefix("mmdgen.heads.").lower().replace("-", "") == key.replace("-", ""):
            return spec
    if "." not in name:
        raise InputError(f"there is no head {name!r}. Use {', '.join(heads)}, or a class as module.Class.")
    return {"class_path": name}


def _with_head(settings: dict[str, Any], heads: dict[str, Any]) -> dict[str, Any]:
    name = settings.get("head")
    return settings | {"head": _head(name, heads)} if isinstance(name, str) else settings
