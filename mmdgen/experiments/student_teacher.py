"""Student-teacher networks: the experiment in Figure 1 of Arbel et al. (2019)."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from mmdgen import pictures
from mmdgen.errors import InputError, require_positive
from mmdgen.experiments.dense_student import DenseStudent
from mmdgen.experiments.neurons import Neurons
from mmdgen.experiments.results import COLOURS, Results, animate, milestones, summarise
from mmdgen.flow import DiffusionFlow, NoisyFlow
from mmdgen.heads import RandomFeatures, Sobolev
from mmdgen.randomness import seeded
from mmdgen.schedules import Halving

_HIDDEN, _INPUTS, _BATCH = 3, 1000, 100

Network = Callable[[Tensor], Tensor]


@dataclass
class _Run:
    rows: list[dict]
    outputs: dict[int, np.ndarray]  # by epoch, the teacher's output and the student's for each test input


@dataclass(kw_only=True)
class StudentTeacher:
    """A student network of many neurons learns a teacher of one, by the plain flow, the noisy flow and baselines.

    Args:
        student: Independent ``particles``, as in the paper's text, or ``dense``, as in its code.
        dim: The inputs are uniform on the unit sphere of this dimension.
        noise: The noisy flow's first noise level. It halves every ``halve_every`` epochs.
        diffusion: The constant noise that the diffusion baseline adds to the particles.
        baselines: Further methods to run: ``diffusion``, and ``ksd`` for kernel Sobolev descent.
        noise_sweep: Further levels of ``noise`` to try on the first seed, for the plot of error against noise.
        diffusion_sweep: Further levels of ``diffusion``.
        seeds: How many runs, from ``seed`` up. Curves show their mean.
    """

    student: Literal["particles", "dense"] = "particles"
    dim: int = 10
    particles: int = 100
    epochs: int = 3000
    step_size: float = 30.0
    noise: float = 0.5
    halve_every: int = 750
    baselines: list[Literal["diffusion", "ksd"]] = field(default_factory=list)
    diffusion: float = 0.003
    ksd_step_size: float = 0.1
    ksd_epochs: int = 1000
    noise_sweep: list[float] = field(default_factory=list)
    diffusion_sweep: list[float] = field(default_factory=list)
    seed: int = 0
    seeds: int = 1

    def __post_init__(self) -> None:
        require_positive(**{k: v for k, v in vars(self).items() if k != "seed" and not isinstance(v, list | str)})
        if self.student == "dense" and (self.baselines or self.diffusion_sweep):
            raise InputError("the dense student runs no baselines. Set baselines and diffusion_sweep to [].")
        if min([*self.noise_sweep, *self.diffusion_sweep], default=1) <= 0:
            raise InputError("the noise levels of a sweep must be positive.")

    def train(self, method: str, seed: int, level: float, device: torch.device | None = None) -> _Run:
        """Train one student by one method at noise ``level``, recording its mean squared error from the teacher."""
        epochs = self.ksd_epochs if method == "ksd" else self.epochs
        with seeded(seed, device):
            inputs = torch.nn.functional.normalize(torch.randn(2, _INPUTS, self.dim), dim=-1).to(device)
            drawn = torch.randn(1 + self.particles, _HIDDEN * (self.dim + 1)).to(device)
            teacher, student = drawn.split([1, self.particles])
            neurons, student = Neurons(inputs[0], _HIDDEN), student + 0.001
            labels = [neurons(teacher, part)[0] for part in inputs]
            if self.student == "dense":
                learner = self._dense(inputs[0], labels[0], level)
            else:
                learner = self._particles(method, level, neurons, student, teacher)
            run, wanted, seconds = _Run([], {}), milestones(epochs), 0.0
            for epoch in range(1, epochs + 1):
                start = time.process_time()
                network = next(learner)
                seconds += time.process_time() - start
                if epoch in wanted:
                    outputs = [network(part) for part in inputs]
                    train, test = ((a - b).square().mean().item() for a, b in zip(outputs, labels))
                    row = dict(method=method, seed=seed, level=level, epoch=epoch)
                    run.rows.append(row | dict(seconds=seconds, train=train, test=test))
                    run.outputs[epoch] = torch.stack([labels[1], outputs[1]], dim=1).cpu().numpy()
        return run

    def _particles(
        self, method: str, level: float, neurons: Neurons, student: Tensor, teacher: Tensor
    ) -> Iterator[Network]:
        """The student after each epoch."""
        head, per_epoch = RandomFeatures(neurons, _BATCH), _INPUTS // _BATCH
        flow = {
            "plain": NoisyFlow(head, self.step_size),
            "noisy": NoisyFlow(head, self.step_size, Halving(level, self.halve_every * per_epoch)),
            "diffusion": DiffusionFlow(head, self.step_size, level),
            "ksd": NoisyFlow(Sobolev(neurons, _BATCH), self.ksd_step_size),
        }[method]

        def network(inputs: Tensor) -> Tensor:
            return neurons(student, inputs).mean(0)

        while True:
            for _ in range(per_epoch):
                student = flow.step(student, teacher)
            yield network

    def _dense(self, inputs: Tensor, labels: Tensor, level: float) -> Iterator[Network]:
        student = DenseStudent(self.dim, self.particles, _HIDDEN, inputs.device)
        noise = Halving(level, self.halve_every)
        for epoch in itertools.count():
            for batch in torch.randperm(len(inputs)).split(_BATCH):
                student.step(inputs[batch], labels[batch], self.step_size, noise(epoch))
            yield student

    def run(self, report: Callable[[str], None], device: torch.device | None = None) -> Results:
        """Train a student for every method, seed and swept level, and pass a line to ``report`` after each."""

        def train(method: str, seed: int, level: float) -> _Run:
            run = self.train(method, seed, level, device)
            name, last = f"{method} {level:g}" if level else method, run.rows[-1]
            report(f"seed {seed}, {name}: train error {last['train']:.2e}, test error {last['test']:.2e}")
            return run

        levels = {"noisy": self.noise, "diffusion": self.diffusion}
        seeds = range(self.seed, self.seed + self.seeds)
        runs = {m: [train(m, seed, levels.get(m, 0.0)) for seed in seeds] for m in ["plain", "noisy", *self.baselines]}
        sweeps = {"noisy": self.noise_sweep, "diffusion": self.diffusion_sweep}
        swept = [train(method, self.seed, level) for method in sweeps for level in sweeps[method]]
        finals = {method: [run.rows[-1]["test"] for run in found] for method, found in runs.items()}
        rows = [row for found in (*runs.values(), swept) for run in found for row in run.rows]
        return Results(rows, summarise("final_test_error", finals), {"mmd2.png": _figure(runs, swept)}, _frames(runs))


def _figure(runs: dict[str, list[_Run]], swept: list[_Run]) -> pictures.Image.Image:
    figure = Figure(figsize=(12 if swept else 8, 3.6), layout="constrained")
    panels = figure.subplots(1, 3 if swept else 2, subplot_kw={"xscale": "log", "yscale": "log"})
    for axes, (x, y) in zip(panels, [("seconds", "train"), ("epoch", "test")]):
        for method, found in runs.items():
            epochs = list(zip(*(run.rows for run in found)))  # each has a row for every seed
            means = ([statistics.mean(row[key] for row in rows) for rows in epochs] for key in (x, y))
            axes.plot(*means, color=COLOURS[method], label=method)
        axes.set(xlabel="CPU seconds" if x == "seconds" else x, title=f"{y} error (MMD²)")
    panels[0].legend()
    if swept:
        ends = [run.rows[-1] for run in (*swept, *(found[0] for found in runs.values()))]
        for method in ("noisy", "diffusion"):
            points = sorted((e["level"], e["test"]) for e in ends if e["method"] == method and math.isfinite(e["test"]))
            panels[2].plot(*zip(*points), marker="o", color=COLOURS[method])
        panels[2].axhline(runs["plain"][0].rows[-1]["test"], color=COLOURS["plain"], linestyle="--")
        panels[2].set(xlabel="noise level", title="final test error against noise")
    return pictures.render(figure)


def _frames(runs: dict[str, list[_Run]]) -> list[pictures.Image.Image]:
    figure = Figure(figsize=(7, 3.9), dpi=90)
    figure.subplots_adjust(0.09, 0.13, 0.98, 0.9, 0.08)
    limits = {"xlim": (0, 1.02), "ylim": (0, 1.02), "xlabel": "teacher's output"}
    figure.subplots(1, 2, sharey=True, subplot_kw=limits)[0].set_ylabel("student's output")
    return animate(figure, {method: runs[method][0].outputs for method in ("plain", "noisy")}, "epoch", size=6)
