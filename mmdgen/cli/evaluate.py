"""``mmdgen eval``: a table or JSON of scores."""

import argparse
import json
import sys

from rich.console import Console
from rich.text import Text
from torch import nn

from mmdgen.cli.sample import open_model
from mmdgen.cli.sources import open_source
from mmdgen.errors import InputError
from mmdgen.metrics import ImageScorer, load_network, score_points
from mmdgen.metrics.networks import STANDARD
from mmdgen.metrics.reports import check_shape

_SUBSTITUTE = "inception_v3.tv_in1k"


def run(args: argparse.Namespace) -> None:
    model = open_model(args)
    data = open_source(args.data, size=model.domain.square_size, cache_dir=args.cache_dir)
    for note in data.samples.notes:
        print(note, file=sys.stderr)
    check_shape(model, data)  # before a network is downloaded
    if model.domain.is_images:
        scorer = ImageScorer(_network(args.network, args.weights), data, args.n, args.seed)
        with Console(stderr=True).status(Text(f"scoring {scorer.n:,} samples with {scorer.name}")):
            network, scores = scorer.name, scorer(model)
    else:
        network, scores = None, score_points(model, data, args.n, args.seed)
    if args.json:
        print(json.dumps({"network": network, "seed": args.seed, **scores}, indent=2))
        return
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


def _network(name: str | None, weights: str | None) -> nn.Module:
    if name or weights:
        return load_network(name or _SUBSTITUTE, weights)
    try:
        return load_network(STANDARD)
    except InputError as error:
        print(f"{error} Scoring with {_SUBSTITUTE}: not comparable with published FIDs.", file=sys.stderr)
        return load_network(_SUBSTITUTE)
