"""``mmdgen sample``."""

import argparse

from torch import nn

from mmdgen.devices import choose_device
from mmdgen.errors import counted
from mmdgen.formats.model_file import load
from mmdgen.formats.sample_files import write_samples
from mmdgen.importing import import_class
from mmdgen.modality import Modality
from mmdgen.model import Model


def open_model(args: argparse.Namespace) -> Model:
    """Load the model that the arguments name, with any classes of the user's own."""
    generator = args.generator and import_class(args.generator, nn.Module)
    return load(args.model, generator, args.modality and import_class(args.modality, Modality)())


def run(args: argparse.Namespace) -> None:
    device = choose_device(args.device)
    options = {"seed": args.seed, "label": args.label, "truncation": args.truncation, "condition": args.condition}
    model = open_model(args).to(device)
    out = model.domain.modality.sample_file if args.out is None else args.out
    n = model.domain.modality.sample_count if args.n is None else args.n
    write_samples(model, out, n, args.overwrite, **options)
    print(f"wrote {counted(n, 'sample')} to {out}")
