"""``mmdgen eval``: a table or JSON of scores."""

import argparse
import json

from mmdgen.cli.sample import open_model
from mmdgen.metrics.networks import STANDARD
from mmdgen.run.evaluate import evaluate


def run(args: argparse.Namespace) -> None:
    options = {key: getattr(args, key) for key in ("n", "seed", "network", "weights", "cache_dir", "device")}
    scores = evaluate(open_model(args), args.data, **options)
    if args.json:
        print(json.dumps(scores, indent=2))
        return
    network = scores["network"]
    labels = {key: key.replace("_", " ") for key in scores["generated"]}
    if network:
        labels |= {key: f"{key} ({network})" for key in ("frechet", "kid", "precision", "recall")}
        labels |= {"frechet": "FID", "kid": "KID"} if network == STANDARD else {}
    width = max(map(len, labels.values()))
    print(f"{'':<{width}}{'generated':>12}{'held-out real':>16}")
    for key, label in labels.items():
        style = "d" if key == "samples" else ".4g"
        print(f"{label:<{width}}{scores['generated'][key]:>12{style}}{scores['held_out'][key]:>16{style}}")
    if scores["generated"]["samples"] != scores["held_out"]["samples"]:
        print("Fewer samples are held out than were generated, which inflates the held-out distances.")
