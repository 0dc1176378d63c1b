"""Config files: YAML, read as plain data."""

from pathlib import Path
from typing import Any

import yaml

from mmdgen.errors import InputError
from mmdgen.formats.versions import CONFIG_VERSION
from mmdgen.resources import shipped

PATH_SETTINGS = ("data", "out", "init", "cache_dir", "weights", "label_column")
"""Their values are text, even if they look like numbers."""

_IN_EVERY_RUN = {
    *("version", "preset", "data", "out", "steps", "seed", "init", "conditional", "clusters", "problems_per_step"),
    *("size", "batch_size", "real_batch_size", "lr", "ema", "head", "step_size", "updates", "noise", "encoders"),
    *("generator", "report_every", "save_every_seconds", "trainer"),
}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        for i, (key, value) in enumerate(node.value):
            null = value.tag.endswith(":null")
            if (null and not value.value) or key.value in keys[:i]:
                problem = f"{key.value!r} {'is set twice' if key.value in keys[:i] else 'has no value'}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value in PATH_SETTINGS and isinstance(value, yaml.ScalarNode) and not null:
                value.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def read_config(path: Path) -> dict[str, Any]:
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


def config_text(config: dict[str, Any]) -> str:
    """A config as it is stored."""
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def is_whole(config: dict[str, Any]) -> bool:
    """Whether a config has all the settings of a run, of this release or an earlier one.

    Such a config needs no preset. A setting that came later takes its default, which keeps the earlier behaviour.
    """
    return set(config) >= _IN_EVERY_RUN


def find_config(name: str | Path, folder: str) -> Path:
    """A file, or else a preset in ``folder``."""
    path, presets = Path(name).expanduser(), shipped(folder, ".yaml")
    if not path.is_file() and name not in presets:
        raise InputError(f"'{name}' is neither a file nor a preset. The presets are: {', '.join(presets)}.")
    return path if path.is_file() else presets[str(name)]
