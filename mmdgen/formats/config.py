"""Config files: YAML, read as plain data."""

import itertools
from pathlib import Path
from typing import Any

import yaml

from mmdgen.errors import InputError
from mmdgen.formats.bounded import MAX_DEPTH
from mmdgen.formats.versions import CONFIG_VERSION
from mmdgen.resources import shipped

PATH_SETTINGS = ("data", "out", "init", "cache_dir", "weights", "label_column", "conditions")
"""The settings whose values are read as text, even if they look like numbers."""

_IN_EVERY_RUN = {
    *("version", "preset", "data", "out", "steps", "seed", "init", "conditional", "clusters", "problems_per_step"),
    *("size", "batch_size", "real_batch_size", "lr", "ema", "head", "step_size", "updates", "noise", "encoders"),
    *("generator", "report_every", "save_every_seconds", "trainer"),
}


_MAX_BYTES, _MAX_VALUES, _MAX_NUMBER_LENGTH = 2**20, 100_000, 100


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses input which would take very long to build, and keys that are repeated or empty."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self.depth, self.count = 0, 0
        self.extents: dict[int, tuple[int, int]] = {}  # of each finished node: its values and its height

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias, before = self.peek_event().start_mark, self.check_event(yaml.AliasEvent), self.count
        self.depth += 1
        node: Any = super().compose_node(parent, index) if self.depth <= MAX_DEPTH else None
        self.depth -= 1
        if node is not None and not is_alias:
            parts = [] if node.id == "scalar" else node.value if node.id == "sequence" else itertools.chain(*node.value)
            heights = (self.extents[id(part)][1] for part in parts)
            self.extents[id(node)] = self.count - before + 1, 1 + max(heights, default=0)
        values, height = self.extents.get(id(node), (0, MAX_DEPTH + 1))  # an alias within its own anchor has none yet
        self.count = before + values
        if self.depth + height > MAX_DEPTH:
            raise _Excess(problem=f"it is nested more than {MAX_DEPTH} deep, or holds itself", problem_mark=mark)
        if self.count > _MAX_VALUES:
            raise _Excess(
                problem=f"with its aliases, it is past the limit of {_MAX_VALUES:,} values", problem_mark=mark
            )
        if node.tag.endswith((":int", ":float")) and len(node.value) > _MAX_NUMBER_LENGTH:
            raise _Excess(problem=f"a number is past the limit of {_MAX_NUMBER_LENGTH} digits", problem_mark=mark)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, KeyError, AttributeError, IndexError) as error:  # such as a date with a 13th month
            kind = node.tag.rpartition(":")[2]
            raise yaml.MarkedYAMLError(
                problem=f"{str(node.value)[:40]!r} is no valid {kind} ({error})", problem_mark=node.start_mark
            ) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, value in node.value if node.id == "mapping" else ():
            null, name = value.tag.endswith(":null"), key.value if key.id == "scalar" else None
            if name is not None and ((null and not value.value) or name in seen):
                problem = f"{name!r} {'is set twice' if name in seen else 'has no value'}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
            if name in PATH_SETTINGS and isinstance(value, yaml.ScalarNode) and not null:
                value.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


class _Excess(yaml.MarkedYAMLError):
    """Valid YAML that is past a limit."""


def check_typed(name: str, text: str) -> None:
    """Refuse a setting from the command line, which is read as YAML too, if it is past the limits of a file."""
    try:
        yaml.compose(text, _Loader)
    except _Excess as error:
        raise InputError(f"{name} cannot be read: {error.problem}.") from None
    except yaml.YAMLError:
        pass  # it is plain text


def read_config(path: Path) -> dict[str, Any]:
    """Read a config file as plain data. Nothing in it is imported."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"'{path}' is past the limit of {_MAX_BYTES:,} bytes for a file of settings.")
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


def config_text(config: dict[str, Any]) -> str:
    """Return a config as the YAML that is stored."""
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def is_whole(config: dict[str, Any]) -> bool:
    """Return whether a config has all the settings of a run, of this release or an earlier one.

    Such a config needs no preset. A setting that came later takes its default, which keeps the earlier behaviour.
    """
    return set(config) >= _IN_EVERY_RUN


def find_config(name: str | Path, folder: str) -> Path:
    """Return the path of the config file ``name``, or else of the shipped preset of that name in ``folder``."""
    path, presets = Path(name).expanduser(), shipped(folder, ".yaml")
    if not path.is_file() and name not in presets:
        raise InputError(f"'{name}' is neither a file nor a preset. The presets are: {', '.join(presets)}.")
    return path if path.is_file() else presets[str(name)]
