"""What an experiment produces."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmdgen import pictures
from mmdgen.files import write_csv, write_text

COLOURS = {"plain": pictures.ORANGE, "noisy": pictures.BLUE, "diffusion": "#3a9a4a", "ksd": "#8a55b5"}


def milestones(steps: int) -> set[int]:
    """About 80 steps to record: dense at the start, where a flow moves fast, and even after that."""
    return {round(step) for step in (*np.geomspace(1, steps, 40), *np.linspace(1, steps, 41))}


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
