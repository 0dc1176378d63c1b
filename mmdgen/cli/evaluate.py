"""``mmdgen eval``: a table or JSON of scores."""

import argparse
import json

from mmdgen.cli.sample import open_model
from mmdgen.dataset.options import FILE_OPTIONS
from mmdgen.errors import printable
from mmdgen.metrics import calibration
from mmdgen.metrics.copies import what_would_show
from mmdgen.metrics.report import ScoreRow, Scores
from mmdgen.run.evaluate import evaluate

_CLASSES_SHOWN = 20


def run(args: argparse.Namespace) -> None:
    names = "n", "seed", "network", "weights", "cache_dir", "device", "conditions", "target", "nearest", "overwrite"
    options = {key: getattr(args, key) for key in (*names, "guidance", *FILE_OPTIONS)}
    scores = evaluate(model := open_model(args), args.data, **options)
    if args.json:
        print(json.dumps(scores, indent=2))
        return
    rows, generated, held_out = model.domain.modality.score_rows(scores), scores["generated"], scores["held_out"]
    _print_table(rows, "held-out real")
    print(f"Each is compared with {scores['references']:,} training samples.")
    if held_out and generated["samples"] != held_out["samples"]:
        print("Fewer samples are held out than were generated, which inflates the held-out distances.")
        print(f"For a fair comparison, give -n {held_out['samples']}.")
    copying = scores["copying"]
    where = f", above all in {', '.join(map(repr, copying['classes']))}" if copying["classes"] else ""
    clean = f"No copying was found; {what_would_show(copying['visible_rate'])}."
    print(f"The model COPIES the data{where}." if copying["found"] else clean)
    if args.nearest:
        print(f"{args.nearest} shows the nearest samples, each to the left of its training image.")
    if classes := scores.get("classes"):
        _print_classes(classes)
    if pairs := scores.get("conditional"):
        print(f"\nGiven each sample's {'condition' if model.domain.conditions.width else 'class'}:")
        _print_table(calibration.score_rows(pairs), "linear model")
        print(f"{calibration.in_words(pairs['generated'], pairs['pairs'])}.")


def _print_classes(classes: dict[str, dict[str, Scores]]) -> None:
    few = [name for name in classes if "recall" not in classes[name]["generated"]]
    classes = {name: scores for name, scores in classes.items() if name not in few}
    if few:
        print(f"\n{len(few)} of the classes had too few samples to be scored on their own. A larger -n gives more.")
    if not classes:
        return
    worst = sorted(classes, key=lambda name: classes[name]["generated"]["recall"])[:_CLASSES_SHOWN]
    keys = list({key: None for name in worst for key in classes[name]["generated"]})
    some = f" The {len(worst)} with the least recall:" if len(worst) < len(classes) else ""
    print(f"\nBy class, with held-out real samples in brackets.{some}")
    rows = [["", *keys]]
    for name in filter(worst.__contains__, classes):
        own, held = classes[name]["generated"], classes[name].get("held_out", {})
        rows.append([printable(name), *(f"{_shown(own.get(key), 2)} ({_shown(held.get(key), 2)})" for key in keys)])
    widths = [max(map(len, column)) for column in zip(*rows)]
    for first, *cells in rows:
        print("   ".join([first.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))


def _print_table(rows: list[ScoreRow], beside: str) -> None:
    width = max(len(label) for label, ours, _ in rows if ours is not None)
    print(f"{'':<{width}}{'generated':>12}{beside:>16}")
    for label, ours, theirs in rows:
        print(label if ours is None else f"{label:<{width}}{_shown(ours):>12}{_shown(theirs):>16}")


def _shown(score: float | None, digits: int = 4) -> str:
    return "-" if score is None else format(score, "d" if isinstance(score, int) else f".{digits}g")
