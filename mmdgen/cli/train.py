"""``mmdgen train``."""

import argparse

from mmdgen.formats.config import config_text
from mmdgen.run.plan import make_plan
from mmdgen.run.process import borrowed_process
from mmdgen.run.train import run_training

_OWN_OPTIONS = ("data", "config", "out", "steps", "minutes", "seed", "device")


def run(args: argparse.Namespace) -> None:
    settings = {key: getattr(args, key) for key in _OWN_OPTIONS if getattr(args, key) is not None} | args.settings
    if args.dry_run:
        with borrowed_process():
            print(config_text(make_plan(settings).config.plain), end="")
    else:
        run_training(settings, args.started)
