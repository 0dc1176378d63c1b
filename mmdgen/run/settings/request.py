"""What the user asked for: keywords, and the config file or preset that they name."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from mmdgen.devices import choose_device
from mmdgen.errors import InputError
from mmdgen.formats.config import PATH_SETTINGS, find_config, is_whole, read_config
from mmdgen.resources import shipped
from mmdgen.run.settings.presets import read_preset


class Request:
    """The user's own settings, apart from those that a preset or a run's folder supplies.

    Attributes:
        keywords: Those of `mmdgen.train`, or the command line's flags. Names may have dots, and they act in order.
        file: The settings in the user's config file.
        preset: The preset that the user named, if any.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.keywords = dict(settings)
        if isinstance(self.keywords.get("trainer"), Mapping):
            self.keywords |= {f"trainer.{key}": value for key, value in self.keywords.pop("trainer").items()}
        for key in ("data", "out", "config", "device", "steps", "minutes"):
            if self.keywords.get(key) is None:
                self.keywords.pop(key, None)
        self.file, self.preset = _read(self.keywords.pop("config", None))
        if (preset := self.keywords.pop("preset", None)) is not None:
            read_preset(preset)  # which refuses a name that is none
            self.preset = preset
        self._gather_columns()
        for key in PATH_SETTINGS:
            if isinstance(value := self.get(key), str) and not value:
                raise InputError(f"{key} is empty. Give a path, or leave it out.")
        if "steps" in self.keywords and "minutes" in self.keywords:
            raise InputError("give steps or minutes, not both.")

    @property
    def is_whole(self) -> bool:
        """Whether the file is a run's own config, which no preset may add to."""
        return is_whole(self.file | {"preset": self.preset})

    def gives(self, *keys: str) -> bool:
        """Return whether the user gave any of these settings."""
        return any(key in layer for layer in (self.keywords, self.file) for key in keys)

    def get(self, key: str, default: Any = None) -> Any:
        """Look up one setting that is needed before the whole config can be resolved, such as ``data``."""
        if key in self.keywords:
            return self.keywords[key]
        section, _, name = key.rpartition(".")
        for layer in (self.file, read_preset(self.preset) if self.preset and not self.is_whole else {}):
            inner = layer.get(section) if section else layer
            if isinstance(inner, dict) and inner.get(name) is not None:
                return inner[name]
        return default

    def named_parts(self) -> dict[str, Any]:
        """Return the settings under dotted names, such as ``head.kernel``. An object gives its class name."""

        def flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
            if not isinstance(value, Mapping):
                is_plain = isinstance(value, str | int | float | list | None)
                yield name, value if is_plain else getattr(value, "__name__", type(value).__name__)
                return
            for key, item in value.items():
                yield from flat(f"{name}.{key}", item)

        pairs = (pair for layer in (self.file, self.keywords) for key in layer for pair in flat(key, layer[key]))
        return {re.sub(r"\.(init_args|class_path)\b", "", name): value for name, value in pairs}

    def _gather_columns(self) -> None:
        """Join keywords such as ``columns.zip`` into one mapping. A column's own name may have dots, or be a number."""
        own = {
            key.removeprefix("columns."): self.keywords.pop(key)
            for key in list(self.keywords)
            if key.startswith("columns.")
        }
        layers = [self.file.get("columns") or {}, self.keywords.get("columns") or {}, own]
        if not all(isinstance(layer, Mapping) for layer in layers):
            raise InputError("columns must give a kind for each name, as in --columns.zip category.")
        if any(layers):
            self.file.pop("columns", None)
            self.keywords["columns"] = {str(name): kind for layer in layers for name, kind in layer.items()}

    def device(self) -> torch.device:
        """Return the device that ``device`` or ``trainer.accelerator`` names, once it has been shown to work."""
        name, accelerator = str(self.get("device", "auto")), str(self.get("trainer.accelerator", "auto"))
        if accelerator == "gpu":
            accelerator = "mps" if torch.backends.mps.is_available() else "cuda"
        if "device" not in self.keywords and "trainer.accelerator" in self.keywords:
            name = "auto"  # the command line wins over a file
        if "device" in self.keywords and "trainer.accelerator" not in self.keywords:
            accelerator = "auto"
        if "auto" not in (name, accelerator) and not name.startswith(accelerator):
            raise InputError(f"device is {name}, but trainer.accelerator is {accelerator}. Give only one of them.")
        return choose_device(accelerator if name == "auto" else name, self.gpus)

    @property
    def gpus(self) -> list[int]:
        """The numbers of the GPUs, if ``trainer.devices`` lists them."""
        devices = str(self.get("trainer.devices")).strip()
        return [int(number) for number in re.findall(r"\d+", devices)] if devices.startswith(("[", "(")) else []

    def add_defaults(self, settings: Mapping[str, Any]) -> None:
        """Count these settings, such as a data module's options, as the user's, unless they gave other values."""
        self.keywords |= {key: value for key, value in settings.items() if not self.gives(key)}


def _read(config: str | os.PathLike | None) -> tuple[dict[str, Any], str | None]:
    if config is None:
        return {}, None
    path = find_config(os.fspath(config), "configs")
    if Path(path) in shipped("configs", ".yaml").values():
        return {}, path.stem
    settings = read_config(path)
    return settings, settings.pop("preset", None)
