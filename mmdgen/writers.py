"""Writers for ``mmdgen sample`` that serve any kind of data: arrays, a picture, and a walk through latent space."""

import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmdgen.model import Inputs, Model
from mmdgen.model.generator import Generator, generate, latent_dim_of
from mmdgen.pictures import save_animation

FOLDER = "/"
"""The key, among file endings, of the writer that fills a folder."""

PICTURES = (".png", ".jpg", ".jpeg", ".webp")

_MAX_PT_NUMBERS = 10**9  # torch.save needs them all in memory
_WALK_FRAMES, _WALK_STOPS = 72, 3


@dataclass(frozen=True)
class Order:
    """The samples that a writer is to write.

    Args:
        options: The keyword arguments of `Model.sample`, and any that the modality adds for its own writers.
        overwrite: Whether files that are already in a folder may be replaced.
    """

    model: Model
    n: int
    options: dict[str, Any] = field(default_factory=dict)
    overwrite: bool = False

    def batches(self) -> Iterator[Tensor]:
        """Yield the samples a batch at a time, so that any number of them can be written."""
        return self.model.stream(self.n, **self.options)

    def inputs(self) -> Iterator[Inputs]:
        """Yield the latents, labels and conditions of those batches."""
        return self.model.inputs(self.n, **self.options)

    def samples(self) -> Tensor:
        """Return all the samples at once."""
        return torch.cat(list(self.batches()))


class Writer(NamedTuple):
    """One file format of ``mmdgen sample``.

    Args:
        write: Writes an `Order` to a path.
        most: The most samples that one file may hold.
    """

    write: Callable[[Order, Path], object]
    most: float = math.inf


def array_writers(model: Model) -> dict[str, Writer]:
    """Return the writers of ``.npy``, ``.npz`` and ``.pt`` files, which hold arrays of the training data's form."""
    most = _MAX_PT_NUMBERS // math.prod(model.domain.shape)
    return {".npy": Writer(_write_npy), ".npz": Writer(_write_npz), ".pt": Writer(_write_pt, most)}


def picture_writers(plot: Callable[[Tensor], Image.Image], most: int) -> dict[str, Writer]:
    """Return writers that save a ``plot`` of up to ``most`` samples in the usual picture formats."""
    return dict.fromkeys(PICTURES, Writer(lambda order, path: plot(order.samples()).save(path), most))


def walk_writer(frames: Callable[[Iterator[Tensor]], Iterator[Image.Image]], most: int) -> dict[str, Writer]:
    """Return the writer of a ``.gif``, whose ``frames`` are drawn from the samples at each step of a `walk`."""
    return {".gif": Writer(lambda order, path: save_animation(frames(walk(order)), path), most)}


def _write_rows(order: Order, file: IO[bytes]) -> None:
    for i, batch in enumerate(order.batches()):
        rows = order.model.domain.codec.to_array(batch)
        if i == 0:
            header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (order.n, *rows.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(rows.tobytes())


def _write_npy(order: Order, path: Path) -> None:
    with path.open("wb") as file:
        _write_rows(order, file)


def _write_npz(order: Order, path: Path) -> None:
    names = order.model.domain.classes
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("samples.npy", "w", force_zip64=True) as file:
            _write_rows(order, file)
        if names:
            classes = np.array(order.model.classes_of(order.inputs()))
            with archive.open("labels.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, classes.astype(int) if all(map(str.isdecimal, names)) else classes)


def _write_pt(order: Order, path: Path) -> None:
    torch.save(torch.from_numpy(np.concatenate(list(map(order.model.domain.codec.to_array, order.batches())))), path)


def walk(order: Order) -> Iterator[Tensor]:
    """Yield the samples at each frame of a loop. Each latent goes round a great circle, and so stays equally likely.

    If the generator `Generator.blends_labels`, a sample passes through other clusters on the way, and through other
    classes unless one was asked for.
    """
    model, n, domain = order.model, order.n, order.model.domain
    batches = list(model.inputs(_WALK_STOPS * n, **order.options))
    latents = torch.cat([batch.latents for batch in batches]).to(next(model.parameters()))
    (_, label, conditions), picks = batches[0], latents[:, -1]
    start, towards, *_ = latents[:, : latent_dim_of(model.generator)].chunk(_WALK_STOPS)
    stops = None if (picked := domain.pick_labels(picks, label)) is None else picked.view(_WALK_STOPS, n)
    blends = isinstance(model.generator, Generator) and model.generator.blends_labels
    for turn in (frame / _WALK_FRAMES for frame in range(_WALK_FRAMES)):
        own = math.cos(2 * math.pi * turn) * start + math.sin(2 * math.pi * turn) * towards
        own = domain.conditions.insert(own, None if conditions is None else conditions[:1])
        labels = None if stops is None else _between(stops, turn, len(domain.label_weights)) if blends else stops[0]
        with model.evaluating():
            parts = (slice(i, i + 64) for i in range(0, n, 64))
            outputs = [generate(model.generator, own[i], None if labels is None else labels[i]) for i in parts]
        yield domain.codec.decode(torch.cat(outputs))


def _between(stops: Tensor, turn: float, count: int) -> Tensor:
    """Return weights over ``count`` labels at a share ``turn`` of a loop through ``stops``. It lingers at each."""
    passed, part = divmod(turn * len(stops), 1)
    last, following = (torch.nn.functional.one_hot(stops[(int(passed) + i) % len(stops)], count) for i in (0, 1))
    return last.float().lerp(following.float(), part**2 * (3 - 2 * part))
