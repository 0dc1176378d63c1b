"""A picture of where generated rows differ most from real ones."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from mmdgen import pictures
from mmdgen.errors import printable
from mmdgen.metrics.columns import column_distances, pair_distances
from mmdgen.nets.domain import Domain

_SHOWN = 3


def table_picture(domain: Domain, fake: np.ndarray, real: np.ndarray, title: str) -> Image.Image:
    """The worst columns as distribution functions, and the worst pairs as scatter plots, each over real rows."""
    names = [_label(name, j) for j, name in enumerate(domain.column_names)]
    figure = Figure(figsize=(10, 6.6), layout="constrained")
    figure.suptitle(pictures.drawable(title), parse_math=False)
    top, bottom = figure.subplots(2, _SHOWN)
    sets = [(real, pictures.GREY, "real"), (fake, pictures.BLUE, "generated")]
    for axes, j in zip(top, np.argsort(-column_distances(fake, real))):
        for values, colour, name in sets:
            axes.plot(np.sort(values[:, j]), np.linspace(0, 1, len(values)), color=colour, label=name)
        _name(axes, names[j], "share of rows below")
    distances, rng = pair_distances(fake, real), np.random.default_rng(0)
    for axes, flat in zip(bottom, np.argsort(-distances, axis=None)[: np.count_nonzero(distances)]):
        i, j = divmod(int(flat), len(distances))
        for values, colour, _ in sets:
            axes.scatter(
                *(_spread_out(values[:1000, k], real[:, k], rng) for k in (i, j)), s=6, color=colour, linewidths=0
            )
        _name(axes, names[i], names[j])
    top[0].legend(frameon=False)
    return pictures.render(figure)


def _label(name: str, place: int) -> str:
    """A column's name, with its place if the name cannot all be drawn."""
    text = printable(name)[:40]
    return text if pictures.drawable(text) == text else f"column {place + 1}: {pictures.drawable(text)}"


def _name(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)


def _spread_out(column: np.ndarray, real: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Discrete values with a little noise, so that their counts show."""
    seen = np.unique(real[~np.isnan(real)])
    return column + (np.diff(seen).min() * rng.uniform(-0.3, 0.3, len(column)) if 1 < len(seen) <= 60 else 0)
