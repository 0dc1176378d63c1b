"""``mmdgen eval``: a table or JSON of scores."""

import argparse
import json

from mmdgen.cli.sample import open_model
from mmdgen.errors import printable
from mmdgen.metrics.copies import what_would_show
from mmdgen.metrics.networks import STANDARD
from mmdgen.metrics.reports import PUBLISHED_SAMPLES
from mmdgen.run.evaluate import evaluate


def run(args: argparse.Namespace) -> None:
    options = {key: getattr(args, key) for key in ("n", "seed", "network", "weights", "cache_dir", "device")}
    scores = evaluate(open_model(args), args.data, **options)
    if args.json:
        print(json.dumps(scores, indent=2))
        return
    network, generated, held_out = scores["network"], scores["generated"], scores["held_out"]
    labels = {key: key.replace("_", " ") for key in generated}
    if network:
        name = "standard Inception" if network == STANDARD else network
        labels |= {key: f"{key} ({name})" for key in ("frechet", "kid", "precision", "recall")}
        if network == STANDARD and generated["samples"] == PUBLISHED_SAMPLES:
            labels["frechet"] = "FID"
    labels |= {"auc": "classifier's AUC (0.5 is best)"} if "auc" in labels else {}
    worst = {
        f"  {printable(' and '.join(found['columns']))}": found
        for found in (*scores.get("columns", ()), *scores.get("pairs", ()))
    }
    width = max(map(len, [*labels.values(), *worst]))

    def show(label: str, ours: float, theirs: float | None, style: str) -> None:
        print(f"{label:<{width}}{ours:>12{style}}{'-' if theirs is None else format(theirs, style):>16}")

    print(f"{'':<{width}}{'generated':>12}{'held-out real':>16}")
    for key, label in labels.items():
        style = "d" if key == "samples" else ".4g"
        show(label, generated[key], (held_out or {}).get(key), style)
    if worst:
        print("the columns and the pairs that differ most:")
    for label, found in worst.items():
        show(label, found["generated"], found.get("held_out"), ".4g")
    print(f"Each is compared with {scores['references']:,} training samples.")
    if held_out and generated["samples"] != held_out["samples"]:
        print("Fewer samples are held out than were generated, which inflates the held-out distances.")
    copying = scores["copying"]
    where = f", above all in {', '.join(map(repr, copying['classes']))}" if copying["classes"] else ""
    clean = f"No copying was found; {what_would_show(copying['visible_rate'])}."
    print(f"The model COPIES the data{where}." if copying["found"] else clean)
