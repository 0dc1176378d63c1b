"""The shipped presets, and the short names of heads."""

from typing import Any

from mmdgen.errors import InputError
from mmdgen.formats.config import read_config
from mmdgen.modality import Modality
from mmdgen.resources import shipped
from mmdgen.run.settings.parsing import merge


def read_preset(name: Any) -> dict[str, Any]:
    """Return a preset's settings, laid over those of the preset that it builds on."""
    presets = shipped("configs", ".yaml")
    if not isinstance(name, str) or name not in presets:
        raise InputError(f"there is no preset {name!r}. The presets are: {', '.join(presets)}.")
    own = read_config(presets[name])
    return merge(read_preset(own.pop("preset")), own) if "preset" in own else own


def named_head(name: str, modality: Modality) -> dict[str, Any]:
    """Return the setting for a built-in head's short name or class name, to suit a ``modality``; or for any class."""
    heads = read_config(shipped("configs/heads", ".yaml")[modality.heads])
    for key, spec in heads.items():
        if name.removeprefix("mmdgen.heads.").lower().replace("-", "") == key.replace("-", ""):
            return spec
    if "." not in name:
        raise InputError(f"there is no head {name!r}. Use {', '.join(heads)}, or a class as module.Class.")
    return {"class_path": name}
