"""Scoring a model against a data set."""

import copy
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mmdgen.data.sources import Source, open_source
from mmdgen.dataset import prepare
from mmdgen.dataset.options import FILE_OPTIONS
from mmdgen.devices import choose_device
from mmdgen.errors import InputError, printable
from mmdgen.formats import model_file
from mmdgen.formats.sample_files import output_file
from mmdgen.metrics.calibration import PairScorer
from mmdgen.metrics.report import Scoring, check_shape
from mmdgen.model import Model
from mmdgen.run.process import borrowed_process
from mmdgen.run.settings.limits import check_limits
from mmdgen.writers import PICTURES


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
    conditions: str | os.PathLike | None = None,
    target: str | None = None,
    nearest: str | os.PathLike | None = None,
    overwrite: bool = False,
    guidance: float = 0.0,
    **reading: str | None,
) -> dict[str, Any]:
    """Score a model against real data, as ``mmdgen eval --json`` does.

    Args:
        model: A model, or anything that `mmdgen.load` takes.
        data: Anything that `mmdgen.train` takes. Images are fitted to the model's size and channels.
        n: How many samples to score. By default, as many as are held out, up to 2,000.
        seed: Decides the samples, and all that is random in a score.
        network: The network in whose features images are scored: ``fid``, ``dinov2`` or a timm model. By default
            ``fid`` if it can be had.
        weights: A local file for a timm model.
        cache_dir: Where data sets and decoded folders are kept.
        device: Where the model and that network run. By default, a CUDA GPU that works, or else the CPU.
        conditions: A file with the condition of each sample of ``data``.
        target: The column of a table that a predictor is to learn from samples. By default the label, or the last.
        nearest: A ``.png`` to draw the samples that are nearest to training images in, each beside that image.
        overwrite: Let it replace a file that mmdgen did not write.
        guidance: For images, score the samples that `Model.sample` gives with this guidance.
        reading: For a table's file: ``encoding``, ``separator``, ``decimal_mark``, ``date_format`` and ``sheet``.

    Returns:
        The model's scores under ``generated``, and beside them under ``held_out`` what real data scores, or None for
        a small set. ``copying`` says whether the model copies the data. For images with labels, ``classes`` holds
        both sets of scores for each class. For a model that takes conditions, or classes of other data,
        ``conditional`` holds its scores on held-out pairs, beside those of a linear regression.
    """
    with borrowed_process():
        check_limits({"n": n})
        scoring = Scoring(n, seed, network, weights, target, guidance)
        if nearest is not None and Path(nearest).suffix.lower() not in PICTURES:
            raise InputError(f"the nearest images are drawn in one of: {', '.join(PICTURES)}.")
        if unknown := set(reading) - set(FILE_OPTIONS):
            raise TypeError(f"evaluate() got an unexpected keyword argument {min(unknown)!r}")
        chosen, source = choose_device(device), open_source(data, cache_dir=cache_dir)
        modality, options = source.data_modality(), replace(source.data_options(), flips=False)
        options = replace(options, **{name: value for name, value in reading.items() if value is not None})  # type: ignore[arg-type]
        model = (copy.deepcopy(model) if isinstance(model, Model) else model_file.load(model, None, modality)).to(
            chosen
        )
        model.check_guidance(guidance)
        samples = source.read_samples(
            replace(options, conditions=os.fspath(conditions) if conditions else None), model.domain.codec
        )
        if model.domain.conditions.width and samples.conditions is None:
            raise InputError("this model takes conditions, but the data has none. Give pairs, or --conditions FILE.")
        real = prepare(modality, samples if model.domain.conditions.width else samples.with_conditions(None), options)
        for note in real.samples.notes:
            print(printable(note), file=sys.stderr)
        check_shape(model, real)  # before a network is downloaded
        pairs = PairScorer.of(model, real) if model.domain.conditions.width else None
        if pairs and pairs.conditions is not None:
            model.usual_conditions = pairs.conditions[real.partition.validation]
        if nearest is not None:
            with output_file(Path(nearest).expanduser(), overwrite, private=True) as path:
                modality.nearest_picture(model, real, seed).save(path)
        report = modality.evaluate(model, real, scoring)
        if pairs is None and "classes" not in report:  # images have better scores for their classes
            pairs = PairScorer.of(model, real)
        return report | ({"conditional": pairs.report(model, seed)} if pairs else {})
