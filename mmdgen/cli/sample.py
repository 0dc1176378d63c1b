"""``mmdgen sample``."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from torch import nn

from mmdgen.dataset.options import FILE_OPTIONS
from mmdgen.devices import choose_device
from mmdgen.errors import ConditionWarning, InputError, counted, printable, require_positive
from mmdgen.formats.model_file import load
from mmdgen.formats.sample_files import output_file, write_samples
from mmdgen.importing import import_class
from mmdgen.modality import Modality
from mmdgen.model import Model

_CONDITION_FILES = (".csv", ".tsv", ".parquet", ".npy")


def open_model(args: argparse.Namespace) -> Model:
    """Load the model that the arguments name, with any classes of the user's own."""
    generator = args.generator and import_class(args.generator, nn.Module)
    return load(args.model, generator, args.modality and import_class(args.modality, Modality)())


def run(args: argparse.Namespace) -> None:
    model = open_model(args).to(choose_device(args.device))
    if args.fill is not None:
        return _fill(model, args)
    out = model.domain.modality.sample_file if args.out is None else args.out
    n, condition, note = model.domain.modality.sample_count if args.n is None else args.n, args.condition, ""
    columns = model.domain.conditions.columns
    if condition and len(condition) == 1 and Path(condition[0]).suffix.lower() in _CONDITION_FILES:
        from mmdgen.data.conditions import read_conditions

        table, each = read_conditions(condition[0], {str(c.name) for c in columns}), 1 if args.n is None else args.n
        require_positive(n=each)
        table = table if table.ndim == 2 else table.reshape(-1, 1 if len(columns) == 1 else table.size)
        condition, n = table.take(np.arange(len(table)).repeat(each), axis=0), len(table) * each
        note = f" ({each:,} for each of {counted(len(table), 'condition')} in turn)"
    elif condition and columns and columns[0].name is not None and all("=" in word for word in condition):
        condition = {name: value or None for name, _, value in (word.partition("=") for word in condition)}
    options = {"seed": args.seed, "label": args.label, "truncation": args.truncation, "condition": condition}
    options |= model.domain.modality.given_options(model, args.given) if args.given else {}
    with warnings.catch_warnings(record=True, action="always", category=ConditionWarning) as caught:
        write_samples(model, out, n, args.overwrite, **options)
    for message in dict.fromkeys(str(each.message) for each in caught):
        print(f"warning: {printable(message)}", file=sys.stderr)
    print(f"wrote {counted(n, 'sample')} to {out}{note}")
    return None


def _fill(model: Model, args: argparse.Namespace) -> None:
    if any(value is not None for value in (args.n, args.given, args.label, args.condition)) or args.truncation != 1:
        raise InputError(
            "--fill keeps the file's own rows, so it takes no -n, --given, --class, --condition or --truncation."
        )
    out, reading = "filled.csv" if args.out is None else args.out, {key: getattr(args, key) for key in FILE_OPTIONS}
    with output_file(Path(out).expanduser(), args.overwrite) as path:
        done = model.domain.modality.fill_file(model, Path(args.fill), path, args.seed, reading)
    print(f"{printable(done)}, and wrote the table to {out}")
