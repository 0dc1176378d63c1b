"""The ``mmdgen`` command. Torch is imported only once a command needs it, so help is instant."""

import argparse
import contextlib
import re
import sys
import time
from collections.abc import Sequence

from mmdgen.cli import startup
from mmdgen.errors import InputError, Interrupted, TrainingError
from mmdgen.resources import DATA_SETS, TOYS, shipped

_SOURCE = "a data set's name, a folder or .zip of images, an array (.npy, .npz, .pt) or a table (.csv, .xlsx, .parquet)"
_TRAIN_EPILOG = """any setting can be given too, with dots for nesting:
  --conditional true        one class for each subfolder or label
  --label_column NAME       one class for each value in a column of a table
  --columns.NAME KIND       what a column is: category, number, integer, date, key or drop
  --background white        lay transparent pictures over a colour; --alpha true says that an array has opacity
  --encoding cp1252         for a table's file; also --separator, --decimal_mark, --date_format, --sheet
  --conditions FILE         a table or a .npy with what each sample depends on
  --head sinkhorn           exact, random-features, nystrom, sinkhorn, learned, or a class path
  --head.kernel my.Kernel   a class in a file in the working directory
  --init MODEL              train a model further
  --size 64  --batch_size 128  --lr 1e-3  --clusters 1  --trainer.devices 2

Repeating a command resumes its run. --dry-run prints every setting."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mmdgen",
        description="Train generators with no discriminator, by the maximum mean discrepancy (MMD) gradient flow.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        style = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, formatter_class=style, allow_abbrev=False
        )

    train = command("train", "train a generator, or resume its run", _TRAIN_EPILOG)
    train.add_argument("--data", metavar="SOURCE", help=f"{_SOURCE} (default: ring)")
    train.add_argument(
        "--config", metavar="PRESET|FILE.yaml", help="by default, the data and the device choose a preset"
    )
    train.add_argument("--out", metavar="DIR", help="the run folder (default: runs/<name of the data>)")
    train.add_argument("--steps", type=int, metavar="N")
    train.add_argument("--minutes", type=float, metavar="M", help="a time budget, in place of --steps")
    train.add_argument("--seed", type=int, metavar="N")
    train.add_argument("--dry-run", action="store_true", help="print the resolved settings and stop")

    sample = command("sample", "draw samples from a model")
    sample.add_argument(
        "-n", type=int, help="how many (default: 64 images or 2,000 points; or 1 for each condition in a file)"
    )
    sample.add_argument(
        "--out",
        help="grid.png, walk.gif, DIR/, or .webp, .mp4, .tif, .zip, .npy, .npz, .pt, .csv, .xlsx, .parquet "
        "(default: samples.png or .csv)",
    )
    sample._negative_number_matcher = re.compile(r"-\.?\d")  # as from Python 3.14; before, -1e-3 is taken for an option
    sample.add_argument(
        "--condition", nargs="+", metavar="X", help="values, or name=value, or a file with a condition in each row"
    )
    sample.add_argument("--given", action="extend", nargs="+", metavar="COLUMN=VALUE", help="values that all rows have")
    sample.add_argument(
        "--fill", metavar="FILE", help="a table whose empty cells are to be drawn (default --out: filled.csv)"
    )
    sample.add_argument(
        "--class",
        "--label",
        dest="label",
        action="append",
        metavar="NAME",
        help="or its number; repeat it for several (default: all)",
    )
    sample.add_argument("--per_class", type=int, metavar="N", help="so many of each class; in DIR/, a subfolder each")
    sample.add_argument("--truncation", type=float, help="below 1, cleaner and less varied (try 0.7)")
    sample.add_argument("--guidance", type=float, help="above 0, plainer classes and less variety (try 0.5)")
    sample.add_argument("--background", metavar="COLOUR", help="lay transparent pictures over it")
    one = sample.add_argument_group("working with particular samples")
    one.add_argument("--numbers", action="store_true", default=None, help="write each image's number on the grid")
    one.add_argument("--pick", action="extend", nargs="+", metavar="31,4", help="those samples of the seed, from 0")
    one.add_argument("--like", action="extend", nargs="+", metavar="FILE", help="the model's nearest picture to each")
    one.add_argument("--vary", type=float, metavar="0.3", help="-n variations of each: 0 is the same, 1 is unrelated")
    one.add_argument("--frames", type=int, metavar="N", help="a smooth loop through them, for a .gif, .webp or .mp4")

    export = command("export", "write a model as one file that runs without mmdgen")
    export.add_argument("--out", default="model.onnx", help="a .onnx, .pt2 or .safetensors (default: model.onnx)")

    evaluate = command("eval", "score a model, beside what held-out real data scores")
    evaluate.add_argument("--data", metavar="SOURCE", required=True, help=_SOURCE)
    evaluate.add_argument("--conditions", metavar="FILE", help="a table or a .npy with the condition of each sample")
    evaluate.add_argument("-n", type=int, help="samples to score (default: as many as are held out, up to 2,000)")
    evaluate.add_argument(
        "--network", help="fid, dinov2 or a timm model (default: fid if it can be had, else inception_v3.tv_in1k)"
    )
    evaluate.add_argument(
        "--target", metavar="COLUMN", help="the column to predict from samples (default: the label, or the last)"
    )
    evaluate.add_argument("--weights", metavar="FILE", help="local weights for a timm model")
    evaluate.add_argument("--cache_dir", metavar="DIR", help="where data sets are kept")
    evaluate.add_argument("--json", action="store_true", help="print JSON")

    evaluate.add_argument(
        "--guidance", type=float, default=0.0, help="score images that are sampled with this guidance"
    )
    evaluate.add_argument(
        "--nearest", metavar="FILE.png", help="draw the samples that are nearest to training images, beside those"
    )

    for reader in (sample, export, evaluate):
        reader.add_argument(
            "model", metavar="MODEL", help="a shipped name, hf:owner/name, a run folder, a .safetensors or a .ckpt"
        )
        reader.add_argument("--overwrite", action="store_true", help="replace a file that mmdgen did not write")
        reader.add_argument("--generator", metavar="module.Class", help="the class of a generator of your own")
        reader.add_argument("--modality", metavar="module.Class", help="the class of a kind of data of your own")

    for reader in (sample, evaluate):
        reader.add_argument("--seed", type=int, default=0, metavar="N")
        file = reader.add_argument_group("reading a table's file")
        file.add_argument("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
        file.add_argument("--separator", metavar="CHARACTER", help="or tab (default: found from the first lines)")
        file.add_argument("--decimal_mark", choices=[".", ","], metavar="MARK", help=". or ,")
        file.add_argument("--date_format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
        file.add_argument("--sheet", metavar="NAME", help="in a workbook that has several")

    flow = command("flow", "move particles, with no generator", "Any setting can be given too, such as --steps 1000.")
    flow.add_argument("--config", metavar="PRESET|FILE.yaml", required=True)
    flow.add_argument("--out", metavar="DIR", help="default: runs/flow-<name of the config>")
    flow.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")

    for user in (train, sample, evaluate):
        text = "cpu, cuda, cuda:N or mps (default: a CUDA GPU that works, else the CPU)"
        user.add_argument("--device", default=None if user is train else "auto", help=text)

    command("list", "list the presets, data sets and checkpoints")
    return parser


def list_everything() -> None:
    for title, folder in [
        ("training presets (train --config)", "configs"),
        ("flow presets (flow --config)", "configs/flows"),
    ]:
        print(title)
        for name, path in shipped(folder, ".yaml").items():
            print(f"  {name:<24}{path.read_text(encoding='utf-8').splitlines()[0].removeprefix('# ')}")
    print(f"data sets (--data)\n  {', '.join([*TOYS, *DATA_SETS])}")
    print(f"checkpoints (sample, eval, train --init)\n  {', '.join(shipped('checkpoints', '.safetensors'))}")


def read_settings(words: Sequence[str]) -> dict[str, str]:
    """Read flags of the form ``--name value`` or ``--name=value``. A repeated name moves to its last place."""
    settings: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.removeprefix("--").partition("=")
        if not word.startswith("--"):
            raise InputError(f"expected a setting such as --lr 1e-3, but found {word!r}.")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise InputError(f"{word} needs a value.")
        settings.pop(name, None)
        settings[name] = value
    return settings


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = build_parser()
    args, others = parser.parse_known_args(argv, argparse.Namespace(started=time.monotonic()))
    if others and args.command not in ("train", "flow"):
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if args.command == "list":
        list_everything()
        return 0
    startup.exit_quickly()
    startup.keep_freed_memory()
    startup.escape_what_cannot_be_printed()
    try:
        args.settings = read_settings(others)
        startup.import_quickly(f"mmdgen.cli.{'evaluate' if args.command == 'eval' else args.command}").run(args)
    except (InputError, TrainingError, OSError) as error:
        with contextlib.suppress(OSError):  # the terminal may have hung up
            print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Interrupted as stop:
        return 128 + stop.signal
    except KeyboardInterrupt:
        return 130
    finally:
        startup.drop_unread_output()
    return 0
