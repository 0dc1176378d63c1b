"""``mmdgen sample``."""

import argparse

from torch import nn

from mmdgen.devices import choose_device
from mmdgen.errors import counted
from mmdgen.formats.model_file import load
from mmdgen.formats.writers import write_samples
from mmdgen.importing import import_class
from mmdgen.nets import Model


def open_model(args: argparse.Namespace) -> Model:
    """The model that the arguments name."""
    return load(args.model, args.generator and import_class(args.generator, nn.Module))


def run(args: argparse.Namespace) -> None:
    device = choose_device(args.device)
    options = {"seed": args.seed, "label": args.label, "truncation": args.truncation, "condition": args.condition}
    model = open_model(args).to(device)
    out = ("samples.csv" if model.domain.fields else "samples.png") if args.out is None else args.out
    n = write_samples(model, out, args.n, args.overwrite, **options)
    print(f"wrote {counted(n, 'sample')} to {out}")
