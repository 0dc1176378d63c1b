"""MNIST, Fashion-MNIST and CIFAR-10, through torchvision."""

import gzip
import os
from pathlib import Path

import numpy as np

from mmdgen.errors import InputError
from mmdgen.files import replacing
from mmdgen.resources import DATA_SETS
from mmdgen.samples import Samples


def read_named(name: str, cache: Path) -> Samples:
    """Read a data set with its test split as the held-out rows, downloaded into ``cache`` if need be."""
    from torchvision import datasets  # takes a second, which other data need not wait for

    kind = getattr(datasets, DATA_SETS[name])
    raw = cache / kind.__name__ / "raw"
    try:
        for packed in raw.glob("*.gz"):  # torchvision unpacks only those whose checksum it knows
            if not _is_unpacked(packed):
                with replacing(packed.with_suffix("")) as partial:
                    partial.write_bytes(gzip.decompress(packed.read_bytes()))
        splits = [kind(cache, train=train, download=True) for train in (True, False)]
    except (OSError, RuntimeError, EOFError) as error:
        if name == "cifar10":
            wanted = f"the original {kind.filename} in '{cache}'"
        else:
            wanted = f"{', '.join(file for file, _ in kind.resources)} in '{raw}'"
        reason = " ".join(str(error).split())[:200]
        raise InputError(f"could not download or read {name} ({reason}).\nPut {wanted}, then run this again.") from None
    return Samples(
        values=np.concatenate([np.asarray(split.data) for split in splits]),
        labels=np.concatenate([np.asarray(split.targets) for split in splits]),
        classes=[label.partition(" - ")[0] for label in splits[0].classes],  # MNIST has "0 - zero"
        held_out=len(splits[1]),
    )


def _is_unpacked(packed: Path) -> bool:
    """Return whether a ``.gz`` file's whole contents lie beside it, by the size that its last bytes record."""
    with packed.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        size = int.from_bytes(file.read(), "little")
    return packed.with_suffix("").exists() and packed.with_suffix("").stat().st_size >= size
