"""From plain settings and dotted overrides to checked settings and objects."""

import enum
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jsonargparse

from mmdgen.errors import InputError
from mmdgen.formats.config import check_typed
from mmdgen.nets import public_path
from mmdgen.schedules import Schedule


def merge(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Lay the settings ``top`` over ``base``. Naming another class drops the old class's arguments."""
    merged = dict(base)
    for key, value in top.items():
        old = base.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            if "class_path" in old and not {"class_path", "init_args"} & set(value):
                value = {"init_args": value}
            names = (str(spec.get("class_path", old.get("class_path"))).rpartition(".")[2] for spec in (old, value))
            value = merge(old, value) if len(set(names)) == 1 else value
        merged[key] = value
    return merged


def new_parser() -> jsonargparse.ArgumentParser:
    """Return a parser that raises its errors, and that takes no abbreviations."""
    jsonargparse.set_parsing_settings(subclasses_enabled=[Schedule])  # dataclasses are otherwise final
    return jsonargparse.ArgumentParser(exit_on_error=False, add_help=False, allow_abbrev=False)


def parse(
    parser: jsonargparse.ArgumentParser, config: dict[str, Any], overrides: Mapping[str, Any]
) -> jsonargparse.Namespace:
    """Check a config against a parser's types, with ``overrides`` on top as if typed on the command line."""
    arguments = [f"--{key}={_as_typed(value)}" for key, value in overrides.items()]
    for key, text in [*overrides.items(), *_texts(config)]:  # jsonargparse reads text as YAML
        check_typed(key, _as_typed(text))
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about jsonargparse 5
            settings = parser.parse_args(arguments, namespace=parser.parse_object(config))
    except jsonargparse.ArgumentError as error:
        raise InputError(f"unknown or wrong setting: {error}") from None
    for key, text in (config | dict(overrides)).items():
        if isinstance(text, str) and text.lstrip().startswith("#") and settings.get(key) is None:
            settings[key] = text  # a colour, or a column's name, which YAML took for a comment
    for key, default in parser.get_defaults().items(branches=True):
        if default is not None and settings.get(key) is None:  # jsonargparse lets null through for any type
            raise InputError(f"{key} cannot be null.")
    return settings


def _texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield every string in a config, with the name of the setting that holds it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, name or str(key))


def _as_typed(value: Any) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else json.dumps(value, ensure_ascii=False)


def as_plain(parser: jsonargparse.ArgumentParser, settings: jsonargparse.Namespace) -> dict[str, Any]:
    """Return every setting, defaults included, as plain data."""
    text = parser.dump(_with_text_for_enums(settings.clone()), format="json", skip_unset=False)
    return json.loads(text, object_hook=_with_public_path)


def _with_public_path(setting: dict[str, Any]) -> dict[str, Any]:
    return setting | {"class_path": public_path(setting["class_path"])} if "class_path" in setting else setting


def _with_text_for_enums(value: Any) -> Any:
    """Replace string enums by their values. Lightning's `Timer` has one as a default, which could not be dumped."""
    if isinstance(value, jsonargparse.Namespace):
        for key, item in list(value.items()):
            value[key] = _with_text_for_enums(item)
    elif isinstance(value, list):
        return [_with_text_for_enums(item) for item in value]
    return value.value if isinstance(value, enum.Enum) and isinstance(value, str) else value


def instantiate(parser: jsonargparse.ArgumentParser, settings: jsonargparse.Namespace) -> jsonargparse.Namespace:
    """Return the settings with each class path replaced by the object that it builds."""
    try:
        return parser.instantiate(settings)
    except ValueError as error:  # jsonargparse wraps what a constructor raised
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__ or cause.__context__
        raise (cause or InputError(str(error))) from None


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """Return a line for each setting whose ``new`` value differs from its ``old`` one."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = ["class_path"] if old.get("class_path") != new.get("class_path") else list(old | new)
        inner = {key: name if key in ("init_args", "class_path") else f"{name}.{key}".lstrip(".") for key in keys}
        return [line for key in keys for line in differences(old.get(key), new.get(key), inner[key])]
    return [] if old == new else [f"{name} is {old} there and {new} here"]
