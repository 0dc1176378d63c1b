"""Where presets, shipped checkpoints and cached data live. It does not import torch."""

import os
from collections.abc import Container
from pathlib import Path

TABLE_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet")
TOYS = ("ring", "grid", "moons", "spiral", "checkerboard")
DATA_SETS = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
RUN_MARK = ".mmdgen-run"
"""The file that marks a folder as one that a run writes to."""


def shipped(folder: str, suffix: str) -> dict[str, Path]:
    """Return the shipped files in ``folder`` (such as ``configs`` or ``checkpoints``), by name."""
    package = Path(__file__).parent
    # A wheel keeps them inside the package; a checkout, installed or not, keeps them beside it.
    root = package if (package / "configs").is_dir() else package.parent
    return {path.stem: path for path in sorted((root / folder).glob(f"*{suffix}"))}


def cache_folder(chosen: str | Path | None = None) -> Path:
    """Return the folder for downloaded data sets and decoded images."""
    if chosen is not None:
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mmdgen"


def is_users_path(name: str | Path) -> bool:
    """Return whether ``name`` is a file or folder. A run folder that is named after its data set does not count."""
    path = Path(name).expanduser()
    if name in (*TOYS, *DATA_SETS) and path.is_dir():
        return not is_run_folder({file.name for file in path.iterdir()})
    return path.exists()


def is_run_folder(files: Container[str]) -> bool:
    """Return whether a folder with these files is a run's. A copy, or a run of version 0.1, may lack `RUN_MARK`."""
    signs = RUN_MARK, ".lock", "last.ckpt", "generator.safetensors", "flow.gif"
    return "config.yaml" in files and any(name in files for name in signs)
