"""What an experiment produces: its curves, summary, plots and animation."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from mmdgen import pictures
from mmdgen.files import write_csv, write_text

COLOURS = {"plain": pictures.ORANGE, "noisy": pictures.BLUE, "diffusion": "#3a9a4a", "ksd": "#8a55b5"}


def milestones(steps: int) -> set[int]:
    """About 80 steps to record: dense at the start, where a flow moves fast, and even after that."""
    return {round(step) for step in (*np.geomspace(1, steps, 40), *np.linspace(1, steps, 41))}


def summarise(name: str, finals: dict[str, list[float]]) -> dict[str, Any]:
    """Each method's final error for each seed, under the key ``name``, and the plain flow's over the noisy flow's."""
    ratios = [plain / max(noisy, 1e-300) for plain, noisy in zip(finals["plain"], finals["noisy"])]
    return {name: finals, "plain_over_noisy": ratios, "median_ratio": statistics.median(ratios)}


def animate(figure: Figure, paths: dict[str, dict[int, np.ndarray]], unit: str, size: float) -> list[Image.Image]:
    """A frame for each recorded time. ``paths[method][time]`` holds the ``(n, 2)`` dots of that method's panel."""
    dots = [axes.scatter([], [], s=size, color=COLOURS[name], linewidths=0) for axes, name in zip(figure.axes, paths)]
    frames = []
    for time in paths["plain"]:
        for axes, scatter, (method, path) in zip(figure.axes, dots, paths.items()):
            scatter.set_offsets(path[time])
            axes.set_title(f"{method}, {unit} {time}")
        frames.append(pictures.render(figure))
    return frames


@dataclass
class Results:
    """Rows for ``metrics.csv``, numbers for ``summary.json``, plots by file name, and the frames of ``flow.gif``."""

    rows: list[dict[str, Any]]
    summary: dict[str, Any]
    plots: dict[str, Image.Image]
    frames: list[Image.Image]

    def write(self, folder: Path) -> None:
        write_csv(folder / "metrics.csv", self.rows)
        write_text(folder / "summary.json", json.dumps(self.summary, indent=2))
        for name, plot in self.plots.items():
            pictures.save_picture(plot, folder / name)
        pictures.save_animation([*self.frames, *self.frames[-1:] * 12], folder / "flow.gif", milliseconds=90)
