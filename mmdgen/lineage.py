"""Which models another was trained from, and whose work went into those."""

from pathlib import Path

from mmdgen.resources import shipped

CREDITS = {
    "flowers": "TensorFlow's flower_photos, by the photographers in flowers-credits.txt, under CC BY 2.0",
    "cifar10": "CIFAR-10 (Krizhevsky, 2009)",
    "fashion-mnist": "Fashion-MNIST (Zalando Research)",
}
"""The data of each shipped checkpoint that has authors."""

UNPUBLISHED = "a local model"
"""Stands for a file of the user's, whose path is nobody else's business."""


def credit_files(bases: list[str]) -> list[Path]:
    """Return the lists of authors that must go with a model that was trained from some others."""
    return [path for name, path in shipped("checkpoints", ".txt").items() if name.removesuffix("-credits") in bases]
