"""Two-dimensional toy distributions."""

import numpy as np

from mmdgen.errors import InputError
from mmdgen.resources import TOYS


def draw_toy(name: str, count: int, seed: int = 0) -> np.ndarray:
    """Draw ``count`` points of a toy distribution, as float32 of shape ``(count, 2)``."""
    rng = np.random.default_rng(seed)
    along, blur = rng.random(count), 0.05 * rng.standard_normal((count, 2))
    if name == "ring":  # 8 modes at radius 2
        points = 2 * _circle(rng.integers(8, size=count) / 8) + blur
    elif name == "grid":  # 25 modes, 2 apart
        points = 2 * rng.integers(-2, 3, size=(count, 2)) + blur
    elif name == "moons":
        points = rng.choice([-1, 1], size=(count, 1)) * (_circle(along / 2) - [0.5, 0.25]) + blur
    elif name == "spiral":  # two turns, evenly dense along their length
        points = 3 * np.sqrt(along)[:, None] * _circle(2 * np.sqrt(along)) + blur
    elif name == "checkerboard":  # the 8 dark squares of a 4 x 4 board
        column = rng.integers(4, size=count)
        row = 2 * rng.integers(2, size=count) + column % 2
        points = np.stack([column, row], axis=1) + rng.random((count, 2)) - 2
    else:
        raise InputError(f"there is no toy named {name!r}. The toys are: {', '.join(TOYS)}.")
    return points.astype(np.float32)


def _circle(turns: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], axis=1)
