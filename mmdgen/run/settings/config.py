"""A run's config: the user's settings, laid over a preset's or over those of the run that is being resumed."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import jsonargparse
from torch import nn

from mmdgen.data import DataModule
from mmdgen.dataset.options import TABLE_OPTIONS
from mmdgen.errors import InputError, require_positive
from mmdgen.formats.versions import CONFIG_VERSION
from mmdgen.run.settings import parsing
from mmdgen.run.settings.limits import check_limits
from mmdgen.run.settings.objects import as_setting, holds_object
from mmdgen.run.settings.presets import named_head, read_preset
from mmdgen.run.settings.recipe import GeneratorRecipe
from mmdgen.run.settings.request import Request
from mmdgen.run.settings.schema import NAMES, NOT_RESUMED, Settings

_MAY_BE_OBJECTS = ("generator", "init", "head", "terms", "noise", "encoders", "trainer.logger", "trainer.callbacks")


@dataclass(frozen=True)
class RunConfig:
    """A run's settings, checked against their types. No class is built yet, so nothing has been downloaded.

    Attributes:
        plain: All of them, as ``config.yaml`` holds them.
        given: Those that the user gave as Python objects.
    """

    plain: dict[str, Any]
    given: dict[str, Any]
    parser: jsonargparse.ArgumentParser
    parsed: jsonargparse.Namespace

    def with_steps(self, steps: int) -> "RunConfig":
        return replace(self, plain=self.plain | {"steps": steps})

    def build(self, resuming: bool) -> Settings:
        """Build the classes that the config names, and copy the objects that were given, which training changes."""
        needed = set(_take_opaque(copy.deepcopy(self.plain))) - ({"init"} if resuming else set())
        if missing := sorted(needed - set(self.given)):
            raise InputError(f"this run was given {' and '.join(missing)} as an object in Python. Give that again.")
        parsed, objects = self.parsed.clone(), {key: value for key, value in self.given.items() if "." not in key}
        for key in objects:
            parsed.pop(key, None)
        values = vars(parsing.instantiate(self.parser, parsed)) | {
            key: self.plain[key] for key in ("steps", *TABLE_OPTIONS)
        }
        objects = {key: copy.deepcopy(value) for key, value in objects.items()}
        values["generator"] = GeneratorRecipe.of(
            self.plain["generator"], objects.pop("generator", None), objects.pop("init", None)
        )
        of_trainer = {key.removeprefix("trainer."): value for key, value in self.given.items() if "." in key}
        values["trainer"] = replace(values["trainer"], **of_trainer)
        return Settings(**values | objects)

    def written(self, settings: Settings) -> dict[str, Any]:
        """Return what ``config.yaml`` should hold, with the values that the run has worked out for itself."""
        return self.plain | {name: getattr(settings, name) for name in ("steps", "batch_size", "real_batch_size")}


def new_config(request: Request, preset: str, data: DataModule, names: dict[str, Any]) -> RunConfig:
    """Return the config of a run that has not begun. ``names`` are its ``data`` and its ``out``."""
    base = {} if request.is_whole else read_preset(preset)
    if request.preset is None and not request.is_whole:
        base = parsing.merge(base, dict(data.data_modality().settings))
    config = _resolve(base, request.file, request.keywords, data, {"preset": preset, **names})
    check_limits(config.plain)
    return config


def resumed_config(request: Request, stored: dict[str, Any], data: DataModule, names: dict[str, Any]) -> RunConfig:
    """Return the config of a run that resumes: its own, whatever the presets say by now, under the user's settings."""
    base = copy.deepcopy(stored)
    for key in NOT_RESUMED:
        _section(base, key).pop(key.rpartition(".")[2], None)
    if holds_object(base["trainer"].get("logger")):
        del base["trainer"]["logger"]
    file = request.file
    if request.preset not in (None, stored["preset"]) and not request.is_whole:
        file = parsing.merge(read_preset(request.preset), file)
    # "encoders+" appends, and what it appends is stored already.
    keywords = {key: value for key, value in request.keywords.items() if key[-1] != "+" or key[:-1] in NOT_RESUMED}

    def without_own_head(layer: dict[str, Any]) -> dict[str, Any]:
        """Drop a head's short name if it is the run's own class, as its arguments may have changed in a release."""
        name = layer.get("head")
        own = base["head"].get("class_path")
        same = isinstance(name, str) and named_head(name, data.data_modality())["class_path"] == own
        return {key: value for key, value in layer.items() if not (key == "head" and same)}

    names = {"preset": stored["preset"], **names}
    config = _resolve(base, without_own_head(file), without_own_head(keywords), data, names)
    same_budget = config.plain["steps"] is None and config.plain["minutes"] == stored.get("minutes")
    return config.with_steps(stored["steps"]) if same_budget else config


def _resolve(base: dict, file: dict, keywords: dict, data: DataModule, names: dict[str, Any]) -> RunConfig:
    def completed(layer: dict[str, Any]) -> dict[str, Any]:
        layer = {key: value for key, value in layer.items() if key not in NAMES}
        if isinstance(layer.get("head"), str):
            layer["head"] = named_head(layer["head"], data.data_modality())
        has_length = layer.get("steps") is not None or layer.get("minutes") is not None
        return {"steps": None, "minutes": None} | layer if has_length else layer  # either replaces the other

    config, overrides, given = copy.deepcopy(parsing.merge(completed(base), completed(file))), {}, {}
    named = isinstance(keywords.get("head"), str)
    for key, value in completed(keywords).items():
        setting = as_setting(value)
        if key in _MAY_BE_OBJECTS and (holds_object(setting) or _holds_instance(value)):
            given[key] = value
        elif holds_object(setting):
            raise InputError(f"{key} cannot take this object. Objects may be given for: {', '.join(_MAY_BE_OBJECTS)}.")
        if key in given or (key == "head" and named):
            _section(config, key)[key.rpartition(".")[2]] = {"object": "a model"} if key == "init" else setting
        else:
            overrides[key] = setting

    opaque = {key: setting for key, setting in _take_opaque(config).items() if key not in overrides}
    if clash := next((key for key in overrides if key.startswith(tuple(f"{name}." for name in given))), None):
        raise InputError(f"{clash} cannot change an object that is given. Set it on the object.")
    # The parser would read these as YAML, in which "," or a column named "no" is not text.
    texts = {key: overrides.pop(key, config.pop(key, None)) for key in TABLE_OPTIONS if key != "label_column"}
    parser = parsing.new_parser()
    parser.add_class_arguments(Settings, skip={"generator", *(key for key in opaque if "." not in key)})
    if "generator" not in opaque:
        skip = {"shape", "num_classes", "conditions", "layout"}
        parser.add_subclass_arguments(nn.Module, "generator", skip=skip, instantiate=False, required=True)
    parsed = parsing.parse(parser, config, overrides)
    texts = {key: value if value is None or key == "columns" else str(value) for key, value in texts.items()}
    plain = {"version": CONFIG_VERSION, **names, **parsing.as_plain(parser, parsed), **texts}
    for key, setting in opaque.items():
        _section(plain, key)[key.rpartition(".")[2]] = setting
    length = {key: plain[key] for key in ("steps", "minutes") if plain[key] is not None}
    require_positive(**(length or {"steps": 0}), **{key: plain[key] for key in ("report_every", "real_batch_size")})
    return RunConfig(plain, given, parser, parsed)


def _take_opaque(config: dict[str, Any]) -> dict[str, Any]:
    """Remove the settings that no file can build, and return them."""
    opaque = {}
    for key in _MAY_BE_OBJECTS:
        section, name = _section(config, key), key.rpartition(".")[2]
        if holds_object(section.get(name)):
            opaque[key] = section.pop(name)
    return opaque


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the mapping that holds a setting: the config itself, or its ``trainer``."""
    if "." not in key:
        return config
    if not isinstance(config.setdefault("trainer", {}), dict):
        raise InputError("trainer must hold settings, such as 'devices: 2'.")
    return config["trainer"]


def _holds_instance(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, nn.Module) for item in items)
