"""Scoring a model against a data set."""

import copy
import os
import sys
from typing import Any

import torch
from rich.console import Console
from rich.text import Text
from torch import nn

from mmdgen.data.sources import Source, open_source
from mmdgen.devices import choose_device
from mmdgen.errors import InputError, printable
from mmdgen.formats import model_file
from mmdgen.metrics.networks import STANDARD, load_network
from mmdgen.metrics.reports import ImageScorer, check_shape, score_points
from mmdgen.nets import Model
from mmdgen.run.limits import check_limits
from mmdgen.run.process import borrowed_process

_SUBSTITUTE = "inception_v3.tv_in1k"


def evaluate(
    model: Model | str | os.PathLike,
    data: "Source",
    *,
    n: int | None = None,
    seed: int = 0,
    network: str | None = None,
    weights: str | None = None,
    cache_dir: str | None = None,
    device: str | torch.device = "auto",
) -> dict[str, Any]:
    """What ``mmdgen eval --json`` prints: the model's scores under ``generated``, and real data's under ``held_out``.

    Args:
        model: A model, or anything that `mmdgen.load` takes.
        data: As for `mmdgen.train`. Images are fitted to the model's size and channels.
        n: How many samples to score. By default, as many as are held out, up to 2,000.
        network: For images: ``fid``, or a timm model. By default ``fid`` if it can be had.
        weights: A local file for a timm model.
    """
    with borrowed_process():
        check_limits({"n": n})
        chosen = choose_device(device)
        model = (copy.deepcopy(model) if isinstance(model, Model) else model_file.load(model)).to(chosen)
        real = open_source(data, cache_dir=cache_dir).fitted_to(model.domain).configured(flips=False)
        for note in real.samples.notes:
            print(printable(note), file=sys.stderr)
        check_shape(model, real)  # before a network is downloaded
        if model.domain.condition_mean:
            model.usual_conditions = real.condition_rows(real.partition.train)
        if not model.domain.is_images:
            return {"network": None, "seed": seed, **score_points(model, real, n, seed)}
        scorer = ImageScorer(_network(network, weights), real, n, seed)
        message = f"scoring {scorer.n:,} samples with {scorer.name}"
        with Console(stderr=True, force_jupyter=False).status(Text(message)):
            return {"network": scorer.name, "seed": seed, **scorer(model)}


def _network(name: str | None, weights: str | None) -> nn.Module:
    if name or weights:
        return load_network(name or _SUBSTITUTE, weights)
    try:
        return load_network(STANDARD)
    except InputError as error:
        print(f"{error} Scoring with {_SUBSTITUTE}: not comparable with published FIDs.", file=sys.stderr)
        return load_network(_SUBSTITUTE)
