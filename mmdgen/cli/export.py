"""``mmdgen export``."""

import argparse
import sys

from mmdgen.cli.sample import open_model
from mmdgen.formats.exporting import export


def run(args: argparse.Namespace) -> None:
    description = export(model := open_model(args), args.out, args.overwrite)
    for warning in model.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    print(f"wrote {args.out}")
    for side in ("inputs", "outputs") if not args.out.lower().endswith(".safetensors") else ():
        for name, meaning in description[side].items():
            print(f"  {side[:-1]} {name}: {meaning}")
