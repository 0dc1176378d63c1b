"""Writers for ``mmdgen sample`` that serve any kind of data: arrays, a picture, and a walk through latent space."""

import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmdgen.model import Inputs, Model, Picks
from mmdgen.model.generator import Generator, generate, latent_dim_of
from mmdgen.model.picks import WALK_FRAMES
from mmdgen.pictures import save_animation

FOLDER = "/"
"""The key, among file endings, of the writer that fills a folder."""

PICTURES = (".png", ".jpg", ".jpeg", ".webp")
ANIMATIONS = (".gif", ".mp4", ".webp")

_MAX_PT_NUMBERS = 10**9  # torch.save needs them all in memory
_WALK_STOPS = 3


@dataclass(frozen=True)
class Order:
    """The samples that a writer is to write.

    Args:
        options: The keyword arguments of `Model.sample`.
        overwrite: Whether files that are already in a folder may be replaced.
        picks: The samples themselves, in place of ``options``.
        frames: The length of the loop that is wanted, or 0 if none is.
        numbered: Whether each sample's number is to be written on it.
        by_class: Whether the classes take turns, and are to be kept apart.
        given: For a table, the values that all rows have.
        background: The red, green and blue to lay transparent images over.
    """

    model: Model
    n: int
    options: dict[str, Any] = field(default_factory=dict)
    overwrite: bool = False
    picks: Picks | None = None
    frames: int = 0
    numbered: bool = False
    by_class: bool = False
    given: Mapping[Any, Any] = field(default_factory=dict)
    background: tuple[int, int, int] | None = None

    def batches(self) -> Iterator[Tensor]:
        """Yield the samples a batch at a time, so that any number of them can be written."""
        return self.picks.stream() if self.picks else self.model.stream(self.n, **self.options)

    def inputs(self) -> Iterator[Inputs]:
        """Yield the latents, labels and conditions of those batches."""
        return self.picks.inputs() if self.picks else self.model.inputs(self.n, **self.options)

    def samples(self) -> Tensor:
        """Return all the samples at once."""
        return torch.cat(list(self.batches()))


class Writer(NamedTuple):
    """One file format of ``mmdgen sample``.

    Args:
        write: Writes an `Order` to a path. For a folder, it yields the path of each file as it goes.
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
    """Return the writers of ``.gif`` and ``.mp4``, whose ``frames`` are drawn from the samples along a `walk`."""
    return dict.fromkeys(ANIMATIONS[:2], Writer(lambda order, path: save_animation(frames(walk(order)), path), most))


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
    classes unless they were asked for. Picks are a loop already, with one sample in each frame.
    """
    if order.picks:
        yield from (sample[None] for batch in order.batches() for sample in batch)
        return
    model, n, domain, frames = order.model, order.n, order.model.domain, order.frames or WALK_FRAMES
    guidance, own_inputs = order.options.get("guidance"), list(model.inputs(n, **order.options | {"guidance": 0}))
    label, conditions = own_inputs[0].label, own_inputs[0].condition
    if isinstance(label, Tensor) and label.ndim:
        label = torch.cat([cast(Tensor, each.label) for each in own_inputs]).repeat(_WALK_STOPS)
    batches = model.blocks(_WALK_STOPS * n, order.options["seed"], None, order.options.get("truncation", 1), None)
    latents = torch.cat([batch.latents for batch in batches]).to(next(model.parameters()))
    picks = latents[:, -1]
    start, towards, *_ = latents[:, : latent_dim_of(model.generator)].chunk(_WALK_STOPS)
    stops = None if (picked := domain.pick_labels(picks, label)) is None else picked.view(_WALK_STOPS, n)
    blends = isinstance(model.generator, Generator) and model.generator.blends_labels
    for turn in (frame / frames for frame in range(frames)):
        own = math.cos(2 * math.pi * turn) * start + math.sin(2 * math.pi * turn) * towards
        own = domain.conditions.insert(own, None if conditions is None else conditions[:1])
        labels = None if stops is None else _between(stops, turn, len(domain.label_weights)) if blends else stops[0]
        labels = domain.guided(labels, guidance) if guidance and labels is not None else labels
        with model.evaluating():
            parts = (slice(i, i + 64) for i in range(0, n, 64))
            outputs = [generate(model.generator, own[i], None if labels is None else labels[i]) for i in parts]
        yield domain.codec.decode(torch.cat(outputs))


def _between(stops: Tensor, turn: float, count: int) -> Tensor:
    """Return weights over ``count`` labels at a share ``turn`` of a loop through ``stops``. It lingers at each."""
    passed, part = divmod(turn * len(stops), 1)
    last, following = (torch.nn.functional.one_hot(stops[(int(passed) + i) % len(stops)], count) for i in (0, 1))
    return last.float().lerp(following.float(), part**2 * (3 - 2 * part))
