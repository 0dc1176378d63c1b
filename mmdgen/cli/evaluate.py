"""``mmdgen eval``: a table or JSON of scores."""

import argparse
import json

from mmdgen.cli.sample import open_model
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
    width = max(map(len, labels.values()))
    print(f"{'':<{width}}{'generated':>12}{'held-out real':>16}")
    for key, label in labels.items():
        style = "d" if key == "samples" else ".4g"
        print(f"{label:<{width}}{generated[key]:>12{style}}{format(held_out[key], style) if held_out else '-':>16}")
    print(f"Each is compared with {scores['references']:,} training samples.")
    if held_out and generated["samples"] != held_out["samples"]:
        print("Fewer samples are held out than were generated, which inflates the held-out distances.")
    copying = scores["copying"]
    where = f", above all in {', '.join(map(repr, copying['classes']))}" if copying["classes"] else ""
    print(f"The model COPIES the data{where}." if copying["found"] else "It makes no more copies than chance allows.")
