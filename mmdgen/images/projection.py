"""Projection: searching a model's latents for its nearest picture to a given one."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from mmdgen.errors import InputError
from mmdgen.images import decoding
from mmdgen.images.codec import ImageCodec
from mmdgen.images.fitting import ImageFit
from mmdgen.images.framing import Frame
from mmdgen.images.ranges import value_range
from mmdgen.images.samples import ImageSamples
from mmdgen.model import Label, Model, Picks
from mmdgen.model.generator import Generator, code_dim_of, latent_dim_of

_CANDIDATES = 96
_ROUNDS = ((4, 25, 0.25), (1, 160, 0.15))  # how many searches go on, for how many steps, and at what rate
_PRIOR = 0.01
_COARSEST = 4  # pixels a side


def read_target(picture: "str | os.PathLike | Image.Image | Tensor", codec: ImageCodec) -> Tensor:
    """Return a file, a Pillow image or a sample in the network units of a model."""
    if isinstance(picture, Tensor):
        if list(picture.shape) != codec.sample_shape or not picture.isfinite().all():
            raise InputError(f"a tensor must be finite, of shape {codec.sample_shape}, but is {list(picture.shape)}.")
        return codec.encode_batch(picture.detach().cpu()[None])[0]
    name = "the picture" if isinstance(picture, Image.Image) else f"'{picture}'"
    size, opener = (codec.shape[1], codec.shape[2]), functools.partial(_open, picture)
    fit = ImageFit(size, background=codec.background, model=codec)
    with decoding.reading_pictures():
        layout = header.layout if (header := decoding.read_header(opener)) else None
        frame = Frame(size, "pad" if codec.alpha else "crop", (0,) if codec.categories else ())
        found = decoding.decode(opener, decoding.Decoding(frame, None if codec.alpha else fit.colour, layout))
    if isinstance(found, str):
        raise InputError(f"{name} cannot be read: {found}.")
    values, alpha = found.pixels[None], layout.alpha if layout else codec.alpha
    own = ImageSamples(values, name=name, row_names=[name], value_range=value_range(values), alpha=alpha)
    own = fit.framed(own)
    has_its_units = not codec.is_ordinary and (layout or codec.palettes)
    return codec.encode(own.values)[0] if has_its_units else codec.encode_batch(_levels(own))[0]


def _levels(samples: ImageSamples) -> Tensor:
    return ImageCodec.fit(replace(samples, alpha=False)).encode(samples.values)


def _open(picture: "str | os.PathLike | Image.Image") -> IO[bytes]:
    if not isinstance(picture, Image.Image):
        return Path(picture).expanduser().open("rb")
    picture.save(file := io.BytesIO(), "TIFF", exif=picture.getexif())
    return io.BytesIO(file.getvalue())


def project(model: Model, targets: Tensor, label: Label, seed: int, condition: Any) -> Picks:
    """Return the model's nearest picture to each of some ``targets`` in network units.

    The nearest of some random samples are improved by gradient descent on their latents, and the best goes on alone.
    Where the generator can blend its labels, their weights are searched too.
    """
    starts = model.pick(range(_CANDIDATES), seed, label, condition=condition)
    weight = next(model.generator.parameters())
    with model.evaluating():
        seen = torch.cat([model.domain.codec.encode_batch(batch) for batch in starts.stream()])
    found = []
    for target in targets.to(weight):
        picks, errors = starts, _errors(seen, target)
        for count, steps, rate in _ROUNDS:
            picks, errors = _descend(picks[errors.argsort()[:count].tolist()], target, steps, rate, _allowed(starts))
        found.append(picks)
    blend = None if found[0].blend is None else torch.cat([each.blend for each in found if each.blend is not None])
    first = starts[[each.numbers[0] for each in found]]
    return replace(
        first, latents=torch.cat([each.latents for each in found]), blend=blend, numbers=[*range(len(found))]
    )


def _allowed(starts: Picks) -> Tensor:
    """Return which of the generator's labels have any data, and are of a class that was asked for."""
    domain = starts.model.domain
    allowed = torch.tensor(domain.label_weights) > 0
    if starts.label is None:
        return allowed
    owners = (torch.arange(len(allowed)) // domain.labels_per_class).clamp_max(len(domain.classes) - 1)
    return allowed & torch.isin(domain.label_numbers()[owners], starts.label)


def _descend(picks: Picks, target: Tensor, steps: int, rate: float, allowed: Tensor) -> tuple[Picks, Tensor]:
    """Move some picks towards a target, each on its own, and return them with their errors."""
    model, generator = picks.model, picks.model.generator
    code, own = code_dim_of(generator), latent_dim_of(generator)
    blends = isinstance(generator, Generator) and generator.blends_labels and len(allowed) > 0
    with model.evaluating(), torch.inference_mode(False), torch.enable_grad(), _frozen(generator):
        latents = picks.latents.to(target).clone().requires_grad_()
        weights = picks.weights().to(target).clone().requires_grad_() if blends else None
        groups = [{"params": [latents], "lr": rate}, *([{"params": [weights], "lr": rate / 4}] if blends else [])]
        optimizer = torch.optim.Adam(groups, betas=(0.8, 0.95))
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
        for _ in range(steps):
            errors = _errors(model.outputs(latents, weights if blends else picks.label, picks.condition), target)
            excess = latents[:, :code].square().mean(1) + latents[:, code:own].square().sum(1) / max(1, own - code)
            optimizer.zero_grad()
            (errors.log() + _PRIOR * excess).sum().backward()
            optimizer.step()
            schedule.step()
            if weights is not None:
                weights.data = _onto_simplex(weights.data.masked_fill(~allowed.to(weights.device), -1e3))
    blend = None if weights is None else weights.detach().cpu()
    return replace(picks, latents=latents.detach().cpu(), blend=blend), errors.detach().cpu()


def _errors(images: Tensor, target: Tensor) -> Tensor:
    """Return each image's mean absolute difference from a target, summed over ever coarser copies of both."""
    difference, total = images - target, 0 * images[:, 0, 0, 0]
    while True:
        total = total + (difference.square() + 1e-6).sqrt().mean((1, 2, 3))
        if min(difference.shape[2:]) <= _COARSEST:
            return total
        difference = functional.avg_pool2d(difference, 2, ceil_mode=True)


def _onto_simplex(weights: Tensor) -> Tensor:
    """Return the nearest rows that have no negative entry and sum to 1."""
    ordered = weights.sort(1, descending=True).values
    shifts = (ordered.cumsum(1) - 1) / torch.arange(1, weights.shape[1] + 1, device=weights.device)
    return (weights - shifts.amax(1, keepdim=True)).clamp_min(0)


@contextlib.contextmanager
def _frozen(generator: torch.nn.Module) -> Iterator[None]:
    """Spend nothing on the gradients of a generator's weights, for a block."""
    trained = [parameter.requires_grad_(False) for parameter in generator.parameters() if parameter.requires_grad]
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_()
