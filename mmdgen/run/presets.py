"""The shipped presets, and the short names of heads."""

from typing import Any

import torch

from mmdgen.data.base import Kind
from mmdgen.errors import InputError
from mmdgen.formats.config import read_config
from mmdgen.resources import shipped
from mmdgen.run.parsing import merge


def read_preset(name: Any) -> dict[str, Any]:
    """A preset's settings, over those of the preset that it builds on."""
    presets = shipped("configs", ".yaml")
    if not isinstance(name, str) or name not in presets:
        raise InputError(f"there is no preset {name!r}. The presets are: {', '.join(presets)}.")
    own = read_config(presets[name])
    return merge(read_preset(own.pop("preset")), own) if "preset" in own else own


def default_preset(kind: Kind, device: torch.device) -> str:
    """The preset that the data and the device choose."""
    if kind in ("points", "table"):
        return "points" if kind == "points" else "tables"
    return ("photos" if kind == "colour" else "images") + ("-gpu" if device.type == "cuda" else "")


def named_head(name: str, for_points: bool) -> dict[str, Any]:
    """A head by its short name or class name, set up for the kind of data; or any other class."""
    heads = read_config(shipped("configs/heads", ".yaml")["points" if for_points else "images"])
    for key, spec in heads.items():
        if name.removeprefix("mmdgen.heads.").lower().replace("-", "") == key.replace("-", ""):
            return spec
    if "." not in name:
        raise InputError(f"there is no head {name!r}. Use {', '.join(heads)}, or a class as module.Class.")
    return {"class_path": name}
