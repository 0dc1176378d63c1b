"""A cloud of particles flows towards a sample, once without noise and once with it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from mmdgen import pictures
from mmdgen.data.array_files import SUFFIXES, read_arrays
from mmdgen.discrepancy import mmd2
from mmdgen.errors import InputError, require_positive
from mmdgen.experiments.results import COLOURS, Results, animate, milestones, summarise
from mmdgen.flow import NoisyFlow
from mmdgen.heads import Head
from mmdgen.kernels import Gaussian, Kernel, median_bandwidth
from mmdgen.randomness import seeded
from mmdgen.samples import check_values
from mmdgen.schedules import Schedule
from mmdgen.vectors.toys import draw_toy


@dataclass(kw_only=True)
class Particles:
    """Runs the flow without noise ("plain") and with it ("noisy") from the same start, in float64.

    Args:
        data: ``normal`` for N(0, I), a toy's name, or a ``.npy`` file of points.
        particles: How many particles, and how many data points at most.
        start_mean: The centre of the Gaussian that the particles start from.
        start_std: Its standard deviation.
        noise: ``beta`` in data units, or a schedule.
        seeds: How many runs, from ``seed`` up. The animation shows the first.
    """

    data: str = "normal"
    particles: int = 100
    start_mean: float = 0.0
    start_std: float = 0.5
    head: Head
    step_size: float
    noise: float | Schedule
    steps: int
    seed: int = 0
    seeds: int = 1

    def __post_init__(self) -> None:
        require_positive(particles=self.particles, steps=self.steps, seeds=self.seeds)
        self.flows = {
            "plain": NoisyFlow(self.head, self.step_size),
            "noisy": NoisyFlow(self.head, self.step_size, self.noise),
        }
        self.target(self.seed)

    def target(self, seed: int) -> Tensor:
        """The data points of one run."""
        rng = np.random.default_rng(seed)
        if self.data == "normal":
            return torch.from_numpy(rng.standard_normal((self.particles, 2)))
        if not self.data.lower().endswith(SUFFIXES):
            return torch.from_numpy(draw_toy(self.data, self.particles, seed)).double()
        values = read_arrays(Path(self.data).expanduser())[0]
        check_values(values, f"'{self.data}'")
        if values.ndim > 2:
            raise InputError(f"'{self.data}' holds images, but a flow needs points of shape (n, d).")
        chosen = values[rng.permutation(len(values))[: self.particles]]
        return torch.from_numpy(chosen.astype(np.float64)).reshape(len(chosen), -1)

    def trajectory(self, method: str, seed: int, device: torch.device | None = None) -> dict[int, Tensor]:
        """The particles of the ``plain`` or the ``noisy`` flow, by step, at the steps that are recorded."""
        y, wanted = self.target(seed), milestones(self.steps)
        with seeded(seed, device):
            path = {0: self.start_mean + self.start_std * torch.randn(self.particles, y.shape[1], dtype=y.dtype)}

            def record(step: int, x: Tensor) -> None:
                if step in wanted:
                    path[step] = x.cpu()

            self.flows[method].run(path[0].to(device), y.to(device), self.steps, record)
        return path

    def run(self, report: Callable[[str], None], device: torch.device | None = None) -> Results:
        """Run both flows for every seed, and pass a line of progress to ``report`` after each seed."""
        curves: dict[tuple[str, int], dict[int, float]] = {}
        shown: dict[str, dict[int, Tensor]] = {}
        seeds = range(self.seed, self.seed + self.seeds)
        for seed in seeds:
            y = self.target(seed)
            kernel = getattr(self.head, "kernel", None)
            kernel = kernel if isinstance(kernel, Kernel) else Gaussian(median_bandwidth(y))
            for method in self.flows:
                path = self.trajectory(method, seed, device)
                shown.setdefault(method, path)
                curves[method, seed] = {step: mmd2(x, y, kernel).item() for step, x in path.items()}
            ends = ", ".join(f"{method} {curves[method, seed][self.steps]:.2e}" for method in self.flows)
            report(f"seed {seed}: final MMD² {ends}")
        rows = [dict(method=m, seed=s, step=t, mmd2=v) for (m, s), curve in curves.items() for t, v in curve.items()]
        finals = {method: [curves[method, seed][self.steps] for seed in seeds] for method in self.flows}
        return Results(rows, summarise("final_mmd2", finals), {"mmd2.png": self._plot(curves)}, self._frames(shown))

    def _plot(self, curves: dict[tuple[str, int], dict[int, float]]) -> pictures.Image.Image:
        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots(subplot_kw={"xscale": "log", "yscale": "log", "xlabel": "step", "ylabel": "MMD²"})
        for (method, seed), curve in sorted(curves.items(), key=lambda item: item[0][0] == "noisy"):
            _, *points = curve.items()  # step 0 has no place on a log axis
            axes.plot(*zip(*points), color=COLOURS[method], label=method if seed == self.seed else None)
        axes.legend()
        return pictures.render(figure)

    def _frames(self, paths: dict[str, dict[int, Tensor]]) -> list[pictures.Image.Image]:
        flat = {method: {step: _in_plane(x) for step, x in path.items()} for method, path in paths.items()}
        seen = np.nan_to_num(np.concatenate([x for path in flat.values() for x in path.values()]), posinf=0, neginf=0)
        figure = Figure(figsize=(7, 3.7), dpi=90)
        figure.subplots_adjust(0.07, 0.08, 0.98, 0.9, 0.08)
        for axes in figure.subplots(1, 2, sharex=True, sharey=True):
            axes.scatter(*_in_plane(self.target(self.seed)).T, s=14, color=pictures.GREY, linewidths=0)
            axes.update_datalim(np.quantile(seen, [0.002, 0.998], axis=0))
            axes.autoscale_view()
        return animate(figure, flat, "step", size=8)


def _in_plane(points: Tensor) -> np.ndarray:
    """The first two coordinates of some points. Points on a line get a second coordinate of 0."""
    return torch.nn.functional.pad(points, (0, 1))[:, :2].numpy()
