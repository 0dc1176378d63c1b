"""Plots of generated points over real ones."""

from collections.abc import Iterator

import numpy as np
import torch
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from mmdgen.dataset import Dataset
from mmdgen.errors import printable
from mmdgen.metrics.classifier import classifier_auc
from mmdgen.metrics.report import Scores
from mmdgen.model import Model
from mmdgen.pictures import BLUE, GREY, render
from mmdgen.vectors.codec import VectorCodec, point_rows

_SHOWN = 3


def point_plot(points: Tensor, data: Tensor | None = None, fixed_view: bool = False) -> Image.Image:
    """Draw a histogram of one column, or a scatter plot of the first two, with real ``data`` behind it in grey.

    With ``fixed_view``, the axes follow ``data`` alone, as the frames of an animation need.
    """
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    for values, colour, name in [(data, GREY, "data"), (points, BLUE, "generated")]:
        if values is None:
            continue
        columns = values.cpu().numpy().T
        if len(columns) == 1:
            axes.hist(columns[0], bins=100, density=True, color=colour, alpha=0.7, label=name)
        else:
            axes.scatter(
                columns[0], columns[1], s=4 if len(values) > 500 else 16, color=colour, linewidths=0, label=name
            )
        if fixed_view:
            axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    if points.shape[1] > 2:
        axes.set_title(f"the first 2 of {points.shape[1]} columns")
    if data is not None and not fixed_view:
        figure.legend(loc="outside upper center", ncols=2, frameon=False, markerscale=3)
    return render(figure)


def walk_frames(steps: Iterator[Tensor]) -> Iterator[Image.Image]:
    """Draw the points at each step of a walk, over those of its first step. One point goes along its path."""
    first = next(steps)
    if len(first) == 1:
        path = torch.cat([first, *steps])
        yield from (point_plot(point[None], path, fixed_view=True) for point in path)
        return
    yield point_plot(first, first, fixed_view=True)
    yield from (point_plot(points, first, fixed_view=True) for points in steps)


def against_condition(model: Model, data: Dataset) -> Image.Image:
    """Plot generated and held-out values of a single column against the first number of their conditions."""
    real, given = point_rows(data, data.validation_rows), data.condition_rows(data.validation_rows)
    assert given is not None
    made = torch.cat([model.decode(*each) for each in model.blocks(len(real), 0, None, 1.0, given)]).cpu().numpy()
    generated, held_out = (torch.from_numpy(np.column_stack([given[:, 0], values])) for values in (made, real))
    return point_plot(generated, held_out)


def worst_columns(model: Model, data: Dataset, remark: str) -> tuple[Scores, Image.Image]:
    """Return a classifier's AUC against held-out rows, and a picture of the columns and pairs that differ most."""
    real = point_rows(data, data.validation_rows)
    fake = model.sample(max(len(real), 500), seed=0).cpu().double().numpy()
    auc, title = classifier_auc(fake[: len(real)], real), "the columns and the pairs that differ most"
    title += f"; a classifier's AUC is {auc:.2f} (0.5 is best)" if auc else ""
    names = [_label(name, j) for j, name in enumerate(VectorCodec.of(data).column_names)]
    return {"auc": auc} if auc else {}, _differences_plot(names, fake, real, f"{title}\n{remark}".strip())


def _differences_plot(names: list[str], fake: np.ndarray, real: np.ndarray, title: str) -> Image.Image:
    """Draw the worst columns as distribution functions, and the worst pairs as scatter plots."""
    from mmdgen.vectors.differences import column_distances, pair_distances

    figure = Figure(figsize=(10, 6.6), layout="constrained")
    figure.suptitle(_drawable(title), parse_math=False)
    top, bottom = figure.subplots(2, _SHOWN)
    sets = [(real, GREY, "real"), (fake, BLUE, "generated")]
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
    return render(figure)


def _label(name: str, place: int) -> str:
    """Return a column's name for an axis, with its number if the font cannot draw all of the name."""
    text = printable(name)[:40]
    return text if _drawable(text) == text else f"column {place + 1}: {_drawable(text)}"


def _name(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)


def _spread_out(column: np.ndarray, real: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Jitter a discrete column, so that a scatter plot shows how many rows have each value."""
    seen = np.unique(real[~np.isnan(real)])
    return column + (np.diff(seen).min() * rng.uniform(-0.3, 0.3, len(column)) if 1 < len(seen) <= 60 else 0)


def _drawable(text: str) -> str:
    """Replace each character that the font lacks with a box. Matplotlib would warn of each at every plot."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return "".join(each if each == "\n" or font.get_char_index(ord(each)) else "□" for each in text)
