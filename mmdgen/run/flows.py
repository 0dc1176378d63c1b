"""Running one of the particle experiments into a folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdgen.devices import choose_device
from mmdgen.display import open_display
from mmdgen.errors import InputError
from mmdgen.experiments import Particles, StudentTeacher
from mmdgen.formats.config import find_config, read_config
from mmdgen.formats.versions import CONFIG_VERSION
from mmdgen.run.folder import RunFolder
from mmdgen.run.process import borrowed_process
from mmdgen.run.settings import parsing
from mmdgen.run.settings.limits import check_limits

_EXPERIMENTS = {"particles": Particles, "student-teacher": StudentTeacher}


def run_flow(config: str, out: str | None, device: str, overrides: Mapping[str, Any]) -> tuple[dict[str, Any], Path]:
    """Run a preset or a file. Returns the experiment's summary, and the folder that holds its results."""
    with borrowed_process():
        path, chosen = find_config(config, "configs/flows"), choose_device(device)
        settings = read_config(path)
        settings.pop("version", None)
        name = str(settings.pop("experiment", "particles"))
        if name not in _EXPERIMENTS:
            raise InputError(f"there is no experiment {name!r}. The experiments are: {', '.join(_EXPERIMENTS)}.")
        parser = parsing.new_parser()
        parser.add_class_arguments(_EXPERIMENTS[name])
        parsed = parsing.parse(parser, settings, overrides)
        plain = {"version": CONFIG_VERSION, "experiment": name, **parsing.as_plain(parser, parsed)}
        check_limits(plain)
        experiment = _EXPERIMENTS[name](**parsing.instantiate(parser, parsed))

        folder = RunFolder(out or Path("runs") / f"flow-{path.stem}")
        folder.check_usable()
        if folder.config.exists():
            stored = read_config(folder.config)
            if found := parsing.differences(stored, {key: plain.get(key) for key in stored}):
                lines = [f"'{folder.path}' holds a run with other settings:", *found[:10]]
                raise InputError("\n  ".join(lines) + "\nChoose another --out.")
        with folder.locked():
            results = experiment.run(open_display().say, chosen)
            folder.write_config(plain)
            results.write(folder.path)
        return results.summary, folder.path
