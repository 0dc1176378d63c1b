"""``mmdgen flow``: run one of the particle experiments."""

import argparse
import functools
from pathlib import Path

from mmdgen.cli import config
from mmdgen.errors import InputError
from mmdgen.experiments import Particles, StudentTeacher
from mmdgen.run_folder import RunFolder

_EXPERIMENTS = {"particles": Particles, "student-teacher": StudentTeacher}


def run(args: argparse.Namespace) -> None:
    path = config.find_config(args.config, "configs/flows")
    settings = config.read_yaml(path)
    settings.pop("version", None)
    name = str(settings.pop("experiment", "particles"))
    if name not in _EXPERIMENTS:
        raise InputError(f"there is no experiment {name!r}. The experiments are: {', '.join(_EXPERIMENTS)}.")
    parser = config.new_parser()
    parser.add_class_arguments(_EXPERIMENTS[name])
    parsed = config.parse(parser, settings, args.overrides)
    experiment = _EXPERIMENTS[name](**config.instantiate(parser, parsed))
    plain = {"version": config.CONFIG_VERSION, "experiment": name, **config.as_plain(parser, parsed)}

    folder = RunFolder(args.out or Path("runs") / f"flow-{path.stem}")
    folder.check_usable()
    if folder.config.exists() and (found := config.differences(config.read_yaml(folder.config), plain)):
        raise InputError(
            "\n  ".join([f"'{folder.path}' holds a run with other settings:", *found[:10]]) + "\nChoose another --out."
        )
    with folder.locked():
        results = experiment.run(functools.partial(print, flush=True))
        folder.write_config(plain)
        results.write(folder.path)
    print(
        f"the plain flow ends at {results.summary['median_ratio']:.3g} times the noisy one's error (median over seeds)"
    )
    print(f"wrote flow.gif, mmd2.png, metrics.csv and summary.json to {folder.path}")
