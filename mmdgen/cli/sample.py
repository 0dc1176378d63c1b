"""``mmdgen sample``."""

import argparse
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from mmdgen.dataset.options import FILE_OPTIONS
from mmdgen.devices import choose_device
from mmdgen.errors import InputError, counted, printable, require_positive
from mmdgen.formats.model_file import load
from mmdgen.formats.sample_files import output_file, write_samples
from mmdgen.importing import import_class
from mmdgen.modality import Modality
from mmdgen.model import Model, Picks
from mmdgen.resources import TABLE_ENDINGS

_VARIATIONS = 12
_EXCLUDES = {
    "fill": (
        "n",
        "given",
        "label",
        "condition",
        "truncation",
        "guidance",
        "pick",
        "like",
        "vary",
        "frames",
        "per_class",
        "numbers",
    ),
    "like": ("pick", "given", "per_class", "truncation", "guidance"),
    "pick": ("given", "per_class"),
}


def open_model(args: argparse.Namespace) -> Model:
    """Load the model that the arguments name, with any classes of the user's own."""
    generator = args.generator and import_class(args.generator, nn.Module)
    return load(args.model, generator, args.modality and import_class(args.modality, Modality)())


def run(args: argparse.Namespace) -> None:
    _check_flags(args)
    model = open_model(args).to(choose_device(args.device))
    if args.fill is not None:
        return _fill(model, args)
    modality, is_picked = model.domain.modality, bool(args.pick or args.like)
    out = args.out if args.out is not None else modality.sample_file if args.frames is None else "walk.gif"
    condition, n, note = _conditions(model, args)
    label = args.label[0] if args.label and len(args.label) == 1 else args.label
    options: dict[str, Any] = {"seed": args.seed, "label": label, "condition": condition}
    options |= {name: value for name in ("truncation", "guidance") if (value := getattr(args, name)) is not None}
    options |= modality.given_options(model, args.given) if args.given else {}
    layout = {name: getattr(args, name) for name in ("overwrite", "frames", "background")}
    layout |= {"numbered": bool(args.numbers)}
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        if is_picked:
            count = write_samples(_picks(model, args, options), out, **layout)
        else:
            count = write_samples(model, out, n, per_class=args.per_class, **layout, **options)
    for message in dict.fromkeys(str(each.message) for each in caught):
        print(f"warning: {printable(message)}", file=sys.stderr)
    is_walk = is_picked and (args.frames or out.lower().endswith((".gif", ".mp4")))
    print(f"wrote {counted(count, 'frame' if is_walk else 'sample')} to {out}{note}")
    return None


def _check_flags(args: argparse.Namespace) -> None:
    def flag(name: str) -> str:
        return {"n": "-n", "label": "--class"}.get(name, f"--{name}")

    for name, others in _EXCLUDES.items():
        if getattr(args, name) is not None and (found := [flag(o) for o in others if getattr(args, o) is not None]):
            raise InputError(f"{flag(name)} chooses its own samples, so it takes no {' or '.join(found)}.")
    if args.vary is not None and not (args.pick or args.like):
        raise InputError("--vary needs a sample to vary: give --pick or --like.")
    if args.vary is None and args.n is not None and (args.pick or args.like):
        raise InputError("with --pick or --like, -n is the number of variations of each. Give --vary too, or no -n.")


def _conditions(model: Model, args: argparse.Namespace) -> tuple[Any, int | None, str]:
    """Return the condition or conditions that were given, the number of samples, and words for the last line."""
    words, columns = args.condition, model.domain.conditions.columns
    if words and len(words) == 1 and words[0].lower().endswith((*TABLE_ENDINGS, ".npy")):
        from mmdgen.data.conditions import read_conditions

        if args.pick or args.like or args.per_class is not None:
            raise InputError("--pick, --like and --per_class take one condition, not a file of them.")
        table, each = read_conditions(words[0], {str(c.name) for c in columns}), 1 if args.n is None else args.n
        require_positive(n=each)
        table = table if table.ndim == 2 else table.reshape(-1, 1 if len(columns) == 1 else table.size)
        note = f" ({each:,} for each of {counted(len(table), 'condition')} in turn)"
        return table.take(np.arange(len(table)).repeat(each), axis=0), len(table) * each, note
    if words and columns and columns[0].name is not None and all("=" in word for word in words):
        return {name: value or None for name, _, value in (word.partition("=") for word in words)}, args.n, ""
    return words, args.n, ""


def _picks(model: Model, args: argparse.Namespace, options: dict[str, Any]) -> Picks:
    if args.like:
        from rich.console import Console

        with Console(stderr=True).status(f"searching for samples like {counted(len(args.like), 'picture')}"):
            picks = model.domain.modality.like(model, args.like, options)
    elif re.fullmatch(r"[\s,]*([0-9]{1,18}([\s,]+|$))+", text := " ".join(args.pick)):
        picks = model.pick([int(number) for number in re.findall(r"\d+", text)], **options)
    else:
        raise InputError(f"--pick takes the numbers of samples, counted from 0, such as 31,4. It was given {text!r}.")
    return picks if args.vary is None else picks.vary(args.vary, _VARIATIONS if args.n is None else args.n, args.seed)


def _fill(model: Model, args: argparse.Namespace) -> None:
    out, reading = "filled.csv" if args.out is None else args.out, {key: getattr(args, key) for key in FILE_OPTIONS}
    with output_file(Path(out).expanduser(), args.overwrite) as path:
        done = model.domain.modality.fill_file(model, Path(args.fill), path, args.seed, reading)
    print(f"{printable(done)}, and wrote the table to {out}")
