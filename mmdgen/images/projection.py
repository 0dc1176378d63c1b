"""Projection: searching a model's latents for its nearest picture to a given one."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mmdgen.errors import DownloadError
from mmdgen.images.encoders import Timm
from mmdgen.model import Label, Model, Picks
from mmdgen.model.generator import Generator, code_dim_of, latent_dim_of

_CANDIDATES = 96
_ROUNDS = ((4, 20, 0.25, False), (1, 80, 0.2, False), (1, 140, 0.12, True))
"""How many searches go on, for how many steps, at what rate, and whether they may shift the first feature map."""

_FULL_SIZE, _MOST_EFFORT = 128**2, 12  # smaller pictures are cheaper, so they get more candidates and searches
_PRIOR, _OFFSET_PRIOR = 0.1, 0.15  # the weights of their mean squares, beside the logarithm of the error
_NETWORK, _FEATURE_WEIGHT = "convnext_atto.d2_in1k", 0.5
_COARSEST = 4  # pixels a side


def project(model: Model, targets: Tensor, label: Label, seed: int, condition: Any) -> Picks:
    """Return the model's nearest picture to each of some ``targets`` in network units.

    The nearest of some random samples are improved by gradient descent on their latents, and the best goes on alone.
    Where the generator can blend its labels, their weights are searched too, and at the end so is its offset.
    """
    found, encoder = [], _encoder_for(model)  # which enlarges small pictures, so that none is cheap
    effort = 1 if encoder else min(_MOST_EFFORT, max(1, _FULL_SIZE // targets[0, 0].numel()))
    starts = model.pick(range(effort * _CANDIDATES), seed, label, condition=condition)
    weight = next(model.generator.parameters())
    with model.evaluating():
        seen = torch.cat([model.domain.codec.encode_batch(batch) for batch in starts.stream()])
    for target in targets.to(weight):
        picks, distance = starts, _Distance(target, encoder)
        with torch.no_grad():
            errors = torch.cat([distance(part) for part in seen.split(16)]).cpu()
        for count, steps, rate, shifts in _ROUNDS:
            best = picks[errors.argsort()[: effort * count].tolist()]
            picks, errors = _descend(best, distance, _allowed(starts), steps, rate, shifts)
        found.append(picks[int(errors.argmin())])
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


def _descend(
    picks: Picks, distance: "_Distance", allowed: Tensor, steps: int, rate: float, shifts: bool
) -> tuple[Picks, Tensor]:
    """Move some picks towards a target, each on its own, and return them with their errors."""
    model, generator, target = picks.model, picks.model.generator, distance.target
    code, own = code_dim_of(generator), latent_dim_of(generator)
    blends = isinstance(generator, Generator) and generator.blends_labels and len(allowed) > 0
    offset_dim = generator.offset_dim if isinstance(generator, Generator) and blends and shifts else 0
    with model.evaluating(), torch.inference_mode(False), torch.enable_grad(), _frozen(generator):
        latents = picks.latents.to(target).clone().requires_grad_()
        blend = picks.weights().to(target) if blends else latents.new_zeros(len(picks), 0)
        weights, offsets = blend[:, : len(allowed)], blend.new_zeros(len(blend), offset_dim)
        weights, offsets = weights.clone().requires_grad_(), offsets.requires_grad_()
        rates = [(latents, rate), (weights, rate / 4), (offsets, rate / 2)]
        optimizer = torch.optim.Adam([{"params": [part], "lr": lr} for part, lr in rates], betas=(0.8, 0.95))
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, steps)
        for _ in range(steps):
            label = torch.cat([weights, offsets], dim=1) if blends else picks.label
            errors = distance(model.outputs(latents, label, picks.condition))
            excess = _mean_square(latents[:, :code]) + _mean_square(latents[:, code:own])
            optimizer.zero_grad()
            (errors.log() + _PRIOR * excess + _OFFSET_PRIOR * _mean_square(offsets)).sum().backward()
            optimizer.step()
            schedule.step()
            if blends:
                weights.data = _onto_simplex(weights.data.masked_fill(~allowed.to(weights.device), -1e3))
    found = torch.cat([weights, offsets], dim=1).detach().cpu() if blends else None
    return replace(picks, latents=latents.detach().cpu(), blend=found), errors.detach().cpu()


def _mean_square(rows: Tensor) -> Tensor:
    return rows.square().sum(1) / max(1, rows.shape[1])


def _encoder_for(model: Model) -> Timm | None:
    """Return the network that judges likeness for a model of photographs, if it can be had."""
    if not model.encoders:
        return None
    try:
        return Timm(_NETWORK, "auto", [0, 1, 2], ["positions"]).to(next(model.parameters()).device)
    except DownloadError as error:
        warnings.warn(f"{error} Pictures are compared by their pixels alone, which blurs the result.", stacklevel=4)
        return None


class _Distance:
    """The distance to a target: in pixels at every scale, and in a pretrained network's features if there is one."""

    def __init__(self, target: Tensor, encoder: Timm | None) -> None:
        self.target, self.encoder = target, encoder
        with torch.no_grad():
            self.features = self._features(target[None])

    def __call__(self, images: Tensor) -> Tensor:
        differences = [images - self.target]
        while min(differences[-1].shape[2:]) > _COARSEST:
            differences.append(functional.avg_pool2d(differences[-1], 2, ceil_mode=True))
        in_pixels = [(each.square() + 1e-6).sqrt().mean((1, 2, 3)) for each in differences]
        in_features = [(a - b).norm(dim=2).mean(1) for a, b in zip(self._features(images), self.features)]
        return torch.stack([*in_pixels, *(_FEATURE_WEIGHT * each for each in in_features)]).sum(0)

    def _features(self, images: Tensor) -> list[Tensor]:
        maps = self.encoder(images) if self.encoder else []
        return [functional.normalize(each - each.mean(2, keepdim=True), dim=2) for each in maps]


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
