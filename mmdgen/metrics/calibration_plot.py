"""The picture of a conditional model's calibration."""

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from mmdgen.metrics.calibration import Forecasts
from mmdgen.pictures import BLUE, GREY, render


def with_calibration(picture: Image.Image, forecasts: Forecasts) -> Image.Image:
    """Return a picture of samples with two plots beside it: the coverage of intervals, and the ranks of the truth."""
    figure, levels = Figure(figsize=(4, 6.6), layout="constrained"), np.linspace(0, 1, 21)
    curve, ranks = figure.subplots(2)
    slack = 2 * np.sqrt(levels * (1 - levels) / len(forecasts.truth))
    curve.fill_between(levels, levels - slack, levels + slack, color=GREY, linewidth=0, label="right, within chance")
    coverage = np.stack([forecasts.coverage(level) for level in levels])
    curve.plot(levels, coverage, color=BLUE, linewidth=0.5, alpha=0.4)
    curve.plot(levels, coverage.mean(1), color=BLUE, linewidth=2, label="the model")
    curve.set(xlabel="level of a central interval", ylabel="held-out truths within it", xlim=(0, 1), ylim=(0, 1))
    curve.legend(frameon=False, loc="upper left")
    ranks.hist(forecasts.ranks().flatten(), bins=10, range=(0, 1), density=True, color=BLUE)
    ranks.axhline(1, color=GREY)
    ranks.set(xlabel="rank of the truth among samples\n(flat if right, a U if too narrow)", yticks=[])
    plots = render(figure)
    both = Image.new("RGB", (picture.width + plots.width, max(picture.height, plots.height)), "white")
    both.paste(picture)
    both.paste(plots, (picture.width, 0))
    return both
