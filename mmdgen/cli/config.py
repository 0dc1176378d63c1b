"""From YAML files and dotted overrides to checked settings and objects."""

import importlib
import sys
import warnings
from pathlib import Path
from typing import Any

import jsonargparse
import yaml

from mmdgen.errors import InputError
from mmdgen.resources import shipped
from mmdgen.schedules import Schedule

CONFIG_VERSION = 1


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        for i, (key, value) in enumerate(node.value):
            blank = value.tag.endswith(":null") and not value.value
            if blank or key.value in keys[:i]:
                problem = f"{key.value!r} {'has no value' if blank else 'is set twice'}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """A config file as plain data. Nothing in it is imported."""
    try:
        config = yaml.load(path.read_bytes(), _Loader)  # PyYAML reads byte-order marks itself
    except yaml.YAMLError as error:
        raise InputError(f"'{path}' cannot be read as settings: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"'{path}' is empty, or does not hold lines of the form 'setting: value'.")
    version = config.get("version", CONFIG_VERSION)
    if str(version) != str(CONFIG_VERSION):
        raise InputError(
            f"'{path}' has config version {version!r}; this mmdgen reads {CONFIG_VERSION}. Upgrade mmdgen."
        )
    return config


def find_config(name: str, folder: str) -> Path:
    """A file, or else a preset in ``folder``."""
    path, presets = Path(name).expanduser(), shipped(folder, ".yaml")
    if not path.is_file() and name not in presets:
        raise InputError(f"'{name}' is neither a file nor a preset. The presets are: {', '.join(presets)}.")
    return path if path.is_file() else presets[name]


def merge(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """``top`` laid over ``base``. Naming another class drops the old class's arguments."""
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
    """A parser for which class paths may name files in the working directory."""
    _look_in_working_directory()
    jsonargparse.set_parsing_settings(subclasses_enabled=[Schedule])  # dataclasses are otherwise final
    return jsonargparse.ArgumentParser(exit_on_error=False, add_help=False, allow_abbrev=False)


def parse(parser: jsonargparse.ArgumentParser, config: dict[str, Any], overrides: list[str]) -> jsonargparse.Namespace:
    """Check a config, with command-line overrides on top, against a parser's types."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about jsonargparse 5
            settings = parser.parse_args(overrides, namespace=parser.parse_object(config))
    except jsonargparse.ArgumentError as error:
        raise InputError(f"unknown or wrong setting: {error}") from None
    for key, default in parser.get_defaults().items(branches=True):
        if default is not None and settings.get(key) is None:  # jsonargparse lets null through for any type
            raise InputError(f"{key} cannot be null.")
    return settings


def as_plain(parser: jsonargparse.ArgumentParser, settings: jsonargparse.Namespace) -> dict[str, Any]:
    """Every setting, defaults included, as plain data."""
    return yaml.safe_load(parser.dump(settings, skip_unset=False))


def instantiate(parser: jsonargparse.ArgumentParser, settings: jsonargparse.Namespace) -> jsonargparse.Namespace:
    """The same settings, with objects in place of their class paths."""
    try:
        return parser.instantiate(settings)
    except ValueError as error:  # jsonargparse wraps what a constructor raised
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, InputError):
            cause = cause.__cause__ or cause.__context__
        raise (cause or InputError(str(error))) from None


def import_class(path: str, base: type) -> type:
    """The subclass of ``base`` that the user named as ``module.Class``."""
    _look_in_working_directory()
    module, _, name = path.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"cannot import '{path}' ({error}). Name a class as module.Class.") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"'{path}' is not a subclass of {base.__module__}.{base.__name__}.")
    return found


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """A line for each setting whose value differs."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = ["class_path"] if old.get("class_path") != new.get("class_path") else list(old | new)
        inner = {key: name if key in ("init_args", "class_path") else f"{name}.{key}".lstrip(".") for key in keys}
        return [line for key in keys for line in differences(old.get(key), new.get(key), inner[key])]
    return [] if old == new else [f"{name} is {old} there and {new} here"]


def _look_in_working_directory() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
