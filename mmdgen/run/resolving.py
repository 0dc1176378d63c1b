"""Laying the user's settings over a preset's, or over those of the run that is being resumed."""

import copy
from dataclasses import dataclass
from typing import Any

import jsonargparse
from torch import nn

from mmdgen.errors import InputError, require_positive
from mmdgen.formats.versions import CONFIG_VERSION
from mmdgen.run import parsing
from mmdgen.run.objects import as_setting, holds_object
from mmdgen.run.presets import named_head, read_preset
from mmdgen.run.request import Request
from mmdgen.run.settings import OF_THE_CALL, Settings

_NOT_PARSED = ("version", "preset", "data", "out")
_MAY_BE_OBJECTS = ("generator", "init", "head", "terms", "noise", "encoders", "trainer.logger", "trainer.callbacks")


@dataclass
class Resolved:
    """A run's settings.

    Attributes:
        plain: All of them, as ``config.yaml`` holds them.
        given: Those that the user gave as objects.
    """

    plain: dict[str, Any]
    given: dict[str, Any]
    parser: jsonargparse.ArgumentParser
    parsed: jsonargparse.Namespace

    def objects(self, resuming: bool) -> Any:
        """The settings with their classes built, but for the generator's, which waits for the data's shape."""
        needed = set(_take_opaque(copy.deepcopy(self.plain))) - ({"init"} if resuming else set())
        if missing := sorted(needed - set(self.given)):
            raise InputError(f"this run was given {' and '.join(missing)} as an object in Python. Give that again.")
        parsed = self.parsed.clone()
        for key in (key for key in self.given if "." not in key):
            parsed.pop(key, None)
        chosen = parsing.instantiate(self.parser, parsed)
        for key, value in self.given.items():
            if "." in key:
                setattr(chosen.trainer, key.removeprefix("trainer."), value)
            else:
                chosen[key] = copy.deepcopy(value)  # training changes it
        return chosen


def resolve_new(request: Request, preset: str, for_points: bool, names: dict[str, Any]) -> Resolved:
    """The settings of a run that has not begun. ``names`` are its ``data`` and ``out``."""
    base = {} if request.is_whole else read_preset(preset)
    return _resolve(base, request.file, request.keywords, for_points, {"preset": preset, **names})


def resolve_again(request: Request, stored: dict[str, Any], for_points: bool, names: dict[str, Any]) -> Resolved:
    """The settings of a run that resumes: its own, whatever the presets say by now, under those that the user gave."""
    base = copy.deepcopy(stored)
    for key in OF_THE_CALL:
        _section(base, key).pop(key.rpartition(".")[2], None)
    if holds_object(base["trainer"].get("logger")):
        del base["trainer"]["logger"]
    file = request.file
    if request.preset not in (None, stored["preset"]) and not request.is_whole:
        file = parsing.merge(read_preset(request.preset), file)
    # "encoders+" appends, and what it appends is stored already.
    keywords = {key: value for key, value in request.keywords.items() if key[-1] != "+" or key[:-1] in OF_THE_CALL}

    def without_own_head(layer: dict[str, Any]) -> dict[str, Any]:
        """A short name may mean other arguments in a later release, so only its class counts."""
        name = layer.get("head")
        same = isinstance(name, str) and named_head(name, for_points)["class_path"] == base["head"].get("class_path")
        return {key: value for key, value in layer.items() if not (key == "head" and same)}

    names = {"preset": stored["preset"], **names}
    resolved = _resolve(base, without_own_head(file), without_own_head(keywords), for_points, names)
    if resolved.plain["steps"] is None and resolved.plain["minutes"] == stored.get("minutes"):
        resolved.plain["steps"] = stored["steps"]
    return resolved


def _resolve(base: dict, file: dict, keywords: dict, for_points: bool, names: dict[str, Any]) -> Resolved:
    def completed(layer: dict[str, Any]) -> dict[str, Any]:
        layer = {key: value for key, value in layer.items() if key not in _NOT_PARSED}
        if isinstance(layer.get("head"), str):
            layer["head"] = named_head(layer["head"], for_points)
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
    parser = parsing.new_parser()
    parser.add_class_arguments(Settings, skip={key for key in opaque if "." not in key})
    if "generator" not in opaque:
        skip = {"shape", "num_classes"}
        parser.add_subclass_arguments(nn.Module, "generator", skip=skip, instantiate=False, required=True)
    parsed = parsing.parse(parser, config, overrides)
    plain = {"version": CONFIG_VERSION, **names, **parsing.as_plain(parser, parsed)}
    for key, setting in opaque.items():
        _section(plain, key)[key.rpartition(".")[2]] = setting
    length = {key: plain[key] for key in ("steps", "minutes") if plain[key] is not None}
    require_positive(**(length or {"steps": 0}), **{key: plain[key] for key in ("report_every", "real_batch_size")})
    return Resolved(plain, given, parser, parsed)


def _take_opaque(config: dict[str, Any]) -> dict[str, Any]:
    """Remove the settings that no file can build, and return them."""
    opaque = {}
    for key in _MAY_BE_OBJECTS:
        section, name = _section(config, key), key.rpartition(".")[2]
        if holds_object(section.get(name)):
            opaque[key] = section.pop(name)
    return opaque


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    """The mapping that holds a setting: the config itself, or its ``trainer``."""
    if "." not in key:
        return config
    if not isinstance(config.setdefault("trainer", {}), dict):
        raise InputError("trainer must hold settings, such as 'devices: 2'.")
    return config["trainer"]


def _holds_instance(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(item, nn.Module) for item in items)
