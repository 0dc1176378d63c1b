"""Recognising the data of a run that an older version began, which stored less about it."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdgen.images.samples import ImageSamples
from mmdgen.samples import Samples
from mmdgen.tables.fields import TableSamples
from mmdgen.upgrades.checkpoint import version_1_split

_IDENTIFYING = re.compile(r"(phone|mobile|address|passport|email)\W*$", re.IGNORECASE)


def older_run_data(checkpoint: dict[str, Any], samples: Samples, learned: str, same_path: bool) -> Samples | None:
    """Return the samples if they are those of a checkpoint that has no digest of the whole source, or else None.

    Args:
        learned: The digest of what is learned from the samples.
        same_path: Whether they were read from the path that the run began with.
    """
    stored, labels = checkpoint["mmdgen_digests"], checkpoint["mmdgen"]["partition"].get("labels")
    if "source" in stored or (isinstance(samples, TableSamples) and _has_new_column(samples)):
        return None
    if stored.get("learned") == learned:
        return samples
    # Version 0.1 misread some pictures, such as those with a colour profile. Their path and count must vouch for them.
    if not (checkpoint["mmdgen"].get("upgraded") and isinstance(samples, ImageSamples) and same_path):
        return None
    if labels is not None and len(labels) != len(version_1_split(samples)["train"]):
        return None
    return samples.with_note("the pixels differ from those that version 0.1 read from this path; the run goes on")


def version_2_samples(samples: Samples) -> Samples:
    """Return an array's samples as version 0.2 read them, which took any fourth band for opacity."""
    return replace(samples, alpha=True) if isinstance(samples, ImageSamples) and samples.shape[0] == 4 else samples


def _has_new_column(samples: TableSamples) -> bool:
    """Return whether a table has a column that its model lacks, and that version 0.2 would have learned."""

    def was_left_out(name: str) -> bool:
        column = samples.table.columns[name]
        if name in samples.table.index or (column.notation.pattern not in ("", "%Y%m%d") or column.notation.amount):
            return True
        numbers = column.numbers[~column.empty]
        is_whole = column.kind in ("integer", "number") or column.notation.pattern
        return bool(
            is_whole and not (numbers % 1).any() and (len(set(numbers)) == len(numbers) or _IDENTIFYING.search(name))
        )

    return not all(map(was_left_out, samples.table.new_columns(samples.fields)))


def older_folder(folder: Path, read: Callable[[], Samples], load: Callable[[Path], dict[str, Any]]) -> Path:
    """Return the default run ``folder`` of data in memory, or the one that version 0.2 made for the same data.

    That version named the folder by the numbers alone, without labels, conditions, levels or column names.

    Args:
        read: Returns the data's samples.
        load: Reads a checkpoint.
    """
    named = re.fullmatch(r"(array|table)-[0-9a-f]{6}", folder.name)
    if folder.exists() or not named or not any(folder.parent.glob(f"{named[1]}-*")):
        return folder
    samples = read()
    numbers = samples.fingerprint(with_labels=False)
    if not (path := folder.with_name(f"{named[1]}-{numbers[:6]}") / "last.ckpt").is_file():
        return folder
    checkpoint, fields = load(path), samples.fields if isinstance(samples, TableSamples) else []
    stored = checkpoint["mmdgen"]["header"]["domain"]["codec"].get("fields", [])
    same_names = [(each["name"], each["levels"]) for each in stored] == [(each.name, each.levels) for each in fields]
    same_numbers = checkpoint["mmdgen_digests"].get("learned") in (numbers, samples.fingerprint(with_labels=True))
    return path.parent if same_names and same_numbers else folder
