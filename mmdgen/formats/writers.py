"""Writing a model's samples: a grid, a folder or an archive of PNGs, an array or a latent walk."""

import itertools
import math
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from mmdgen import pictures
from mmdgen.errors import InputError
from mmdgen.formats import table_writers
from mmdgen.formats.model_file import is_built_in
from mmdgen.formats.outputs import output_file
from mmdgen.nets import Model
from mmdgen.nets.domain import Domain
from mmdgen.nets.model import generate, latent_dim_of

if TYPE_CHECKING:
    import pandas as pd

_MAX_PT_NUMBERS = 10**9  # torch.save needs them all in memory
_PICTURES = (".png", ".jpg", ".jpeg", ".webp")
_WALK_FRAMES, _WALK_STOPS = 72, 3


def write_samples(model: Model, target: str, n: int | None = None, overwrite: bool = False, **options: Any) -> int:
    """Write samples in the form that the name of ``target`` asks for, and return how many there were.

    Args:
        overwrite: Replace files that were not written here.
        options: Those of `Model.sample`.
    """
    out, images = Path(target).expanduser(), model.domain.is_images
    n, suffix = (64 if images else 2000) if n is None else n, out.suffix.lower()
    batches = model.stream(n, **options)
    if target.endswith(("/", os.sep)) or out.is_dir() or not suffix:
        _write_folder(_as_files(model, batches, n), out, overwrite)
        return n
    if suffix not in (*_PICTURES, ".gif", ".npy", ".npz", ".pt", ".zip", *table_writers.SUFFIXES):
        raise InputError(
            f"cannot write '{out}'. Use .png, .jpg, .webp, .gif, .npy, .npz, .pt, .zip, .csv, .parquet or a folder/."
        )
    if suffix in table_writers.SUFFIXES and images:
        raise InputError(f"images cannot be written as {suffix}. Use --out FILE.npy, grid.png or a folder.")
    if model.domain.fields and suffix not in (*table_writers.SUFFIXES, *_PICTURES):
        raise InputError(f"a table cannot be written as {suffix}. Use --out FILE.csv, .tsv or .parquet.")
    if n > (limit := _most_samples(suffix, model.domain)):
        raise InputError(f"one {suffix} holds at most {limit:,} samples. Write more to a folder or a .npy file.")
    with output_file(out, overwrite) as path:
        if suffix == ".gif":
            pictures.save_animation(_walk(model, n, **options), path)
        elif suffix in _PICTURES:
            (pictures.image_grid if images else pictures.point_plot)(torch.cat(list(batches))).save(path)
        elif suffix in table_writers.SUFFIXES:
            texts = [str(text) for field in model.domain.fields for text in (field.name, *field.levels)]
            table_writers.write_table(_tables(model, n, **options), path, all(map(str.isascii, texts)))
        elif suffix == ".npy":
            with path.open("wb") as file:
                _write_array(model, batches, n, file)
        elif suffix == ".npz":
            _write_npz(model, batches, n, _classes(model, n, **options), path)
        elif suffix == ".pt":
            torch.save(torch.from_numpy(np.concatenate([model.domain.to_array(batch) for batch in batches])), path)
        else:
            _write_zip(_as_files(model, batches, n), path)
    return n


def _most_samples(suffix: str, domain: Domain) -> float:
    if suffix == ".gif":
        return 256 if domain.is_images else 10_000
    if suffix in _PICTURES:
        return 4096 if domain.is_images else 1_000_000
    return _MAX_PT_NUMBERS // math.prod(domain.shape) if suffix == ".pt" else math.inf


def _tables(model: Model, n: int, **options: Any) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    inputs = model.inputs(n, **options)
    while batches := list(itertools.islice(inputs, 200)):
        if model.domain.fields:
            yield model.as_table(batches)
        else:
            rows = model.domain.to_array(torch.cat([model.decode(*each) for each in batches]))
            yield pd.DataFrame(rows.reshape(len(rows), -1), columns=model.domain.column_names)


def _as_files(model: Model, batches: Iterator[torch.Tensor], n: int) -> Iterator[tuple[str, Image.Image]]:
    if not model.domain.is_images:
        raise InputError("points cannot be written as a folder of pictures. Use --out FILE.npy or plot.png.")
    each = (picture for batch in batches for picture in pictures.as_pictures(batch))
    return ((f"{i:0{max(6, len(str(n - 1)))}d}.png", picture) for i, picture in enumerate(each))


def _write_folder(files: Iterator[tuple[str, Image.Image]], out: Path, overwrite: bool) -> None:
    if not overwrite and (found := next(out.glob("[!.]*"), None)):
        raise InputError(f"'{out}' already holds files, such as '{found.name}'. Choose an empty or new folder.")
    out.mkdir(parents=True, exist_ok=True)
    for name, picture in files:
        with (out / name).open("wb" if overwrite else "xb") as file:  # of two writers, the second stops at once
            picture.save(file, "PNG")


def _write_zip(files: Iterator[tuple[str, Image.Image]], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, picture in files:
            with archive.open(name, "w") as file:
                picture.save(file, "PNG")


def _write_array(model: Model, batches: Iterator[torch.Tensor], n: int, file: IO[bytes]) -> None:
    for i, batch in enumerate(batches):
        rows = model.domain.to_array(batch)
        if i == 0:
            header = {"descr": rows.dtype.str, "fortran_order": False, "shape": (n, *rows.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(rows.tobytes())


def _write_npz(model: Model, batches: Iterator[torch.Tensor], n: int, labels: np.ndarray | None, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("samples.npy", "w", force_zip64=True) as file:
            _write_array(model, batches, n, file)
        if labels is not None:
            with archive.open("labels.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, labels)


def _classes(model: Model, n: int, **options: Any) -> np.ndarray | None:
    """The class of each sample, as a number if all the names are numbers."""
    if not (names := model.domain.classes):
        return None
    classes = np.array(
        [name for latents, label, _ in model.inputs(n, **options) for name in model.classes_of(latents, label)]
    )
    return classes.astype(int) if all(name.isdecimal() for name in names) else classes


def _walk(model: Model, n: int, **options: Any) -> Iterator[Image.Image]:
    """Each sample goes round a great circle, on which every latent is as likely as the first.

    An image passes through other clusters on the way, and other classes unless one is asked for.
    """
    domain, weight, batches = model.domain, next(model.parameters()), list(model.inputs(_WALK_STOPS * n, **options))
    latents, (_, label, conditions) = torch.cat([batch[0] for batch in batches]).to(weight), batches[0]
    start, towards, *_ = latents[:, : latent_dim_of(model.generator)].chunk(_WALK_STOPS)
    picked = domain.pick_labels(latents[:, -1], label)
    stops = None if picked is None else picked.view(_WALK_STOPS, n)
    mixes = domain.is_images and is_built_in(model.generator)  # another may not take mixtures of labels

    def samples_at(turn: float) -> torch.Tensor:
        own = math.cos(2 * math.pi * turn) * start + math.sin(2 * math.pi * turn) * towards
        own = domain.with_conditions(own, None if conditions is None else conditions[:1])
        labels = None
        if stops is not None:
            labels = _between(stops, turn, len(domain.label_weights)) if mixes else stops[0]
        with model.evaluating():
            parts = (slice(i, i + 64) for i in range(0, n, 64))
            outputs = [generate(model.generator, own[i], None if labels is None else labels[i]) for i in parts]
        return domain.to_data_units(torch.cat(outputs))

    first = samples_at(0)
    for frame in range(_WALK_FRAMES):
        samples = samples_at(frame / _WALK_FRAMES)
        yield (pictures.image_grid(samples) if domain.is_images else pictures.point_plot(samples, first, True))


def _between(stops: torch.Tensor, turn: float, count: int) -> torch.Tensor:
    """Mixtures of ``count`` labels, part of the way round a loop through ``stops``. It lingers at each."""
    passed, part = divmod(turn * len(stops), 1)
    last, following = (
        torch.nn.functional.one_hot(stops[i % len(stops)], count) for i in (int(passed), int(passed) + 1)
    )
    return last.float().lerp(following.float(), part**2 * (3 - 2 * part))
