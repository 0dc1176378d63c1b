"""Posteriors from 10,000 simulations on four tasks of sbibm (Lueckmann et al., 2021), scored by its own classifier.

    pip install --no-deps sbibm engression && pip install zuko
    python benchmarks/posteriors.py "" npe engression --tasks two_moons slcp

Each argument is a row: settings for ``mmdgen train``, or a peer. ``npe`` is neural posterior estimation with the
spline flow and the training that sbibm used, and ``engression`` is that package with the options below. The score is
the classifier's accuracy (C2ST; 0.5 is best) against the reference posterior, averaged over sbibm's ten observations.
For every row, a draw outside a uniform prior's box is drawn again, as the package sbi does.
"""

import argparse
import copy
import importlib.util
import itertools
import math
import runpy
import shlex
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import KFold
from torch import Tensor

Sampler = Callable[[Tensor, int], Tensor]
"""Takes an observation and a count, and draws that many parameters."""

SBIBM = Path(importlib.util.find_spec("sbibm").origin).parent  # importing it would need Pyro, and Julia's bindings
SIMULATIONS = DRAWS = 10_000


def two_moons(theta: Tensor) -> Tensor:
    angle, radius = (torch.rand(len(theta)) - 0.5) * math.pi, 0.1 + 0.01 * torch.randn(len(theta))
    along, across = theta.sum(1) / 2**0.5, (theta[:, 1] - theta[:, 0]) / 2**0.5
    return torch.stack([radius * angle.cos() + 0.25 - along.abs(), radius * angle.sin() + across], dim=1)


def gaussian_mixture(theta: Tensor) -> Tensor:
    return theta + torch.tensor([1.0, 0.1])[torch.randint(2, (len(theta), 1))] * torch.randn_like(theta)


def gaussian_linear(theta: Tensor) -> Tensor:
    return theta + 0.1**0.5 * torch.randn_like(theta)


def slcp(theta: Tensor) -> Tensor:
    (first, second), correlation = torch.randn(2, len(theta), 4), theta[:, 4:].tanh()
    noise = torch.stack([first, correlation * first + (1 - correlation**2).sqrt() * second], dim=2)
    return (theta[:, None, :2] + theta[:, None, 2:4].square() * noise).flatten(1)


TASKS = {  # the simulator, the number of parameters, and the half-width of a uniform prior
    "two_moons": (two_moons, 2, 1.0),
    "gaussian_mixture": (gaussian_mixture, 2, 10.0),
    "gaussian_linear": (gaussian_linear, 10, math.inf),
    "slcp": (slcp, 5, 3.0),
}


def simulate(task: str, seed: int) -> tuple[Tensor, Tensor]:
    torch.manual_seed(seed)
    simulator, dim, bound = TASKS[task]
    theta = (
        0.1**0.5 * torch.randn(SIMULATIONS, dim)
        if bound == math.inf
        else bound * (2 * torch.rand(SIMULATIONS, dim) - 1)
    )
    return theta, simulator(theta)


def train_npe(theta: Tensor, x: Tensor) -> Sampler:
    import zuko

    (theta_sd, theta_mean), (x_sd, x_mean) = torch.std_mean(theta, 0), torch.std_mean(x, 0)
    theta, x, held = (theta - theta_mean) / theta_sd, (x - x_mean) / x_sd, len(x) // 10
    flow = zuko.flows.NSF(theta.shape[1], x.shape[1], transforms=5, hidden_features=(50, 50), bins=10)
    optimizer, best, kept, best_epoch = torch.optim.Adam(flow.parameters(), 5e-4), math.inf, flow, 0
    for epoch in itertools.count():
        if epoch >= best_epoch + 20:
            break
        for rows in (held + torch.randperm(len(x) - held)).split(200):
            optimizer.zero_grad()
            flow(x[rows]).log_prob(theta[rows]).mean().neg().backward()
            torch.nn.utils.clip_grad_norm_(flow.parameters(), 5.0)
            optimizer.step()
        with torch.no_grad():
            if (loss := -flow(x[:held]).log_prob(theta[:held]).mean()) < best:
                best, kept, best_epoch = loss, copy.deepcopy(flow), epoch
    return lambda observation, n: kept((observation - x_mean) / x_sd).sample((n,)) * theta_sd + theta_mean


def train_engression(theta: Tensor, x: Tensor) -> Sampler:
    from engression import engression

    options = dict(num_layer=4, hidden_dim=100, noise_dim=32, lr=2e-3, batch_size=256, num_epochs=150)
    model = engression(x, theta, verbose=False, **options)
    return lambda observation, n: model.sample(observation.expand(n, -1), sample_size=1).reshape(n, -1)


def train_ours(theta: Tensor, x: Tensor, row: str, seed: int) -> Sampler:
    from rows import train_row

    model, _ = train_row((theta, x), shlex.split(row), seed=seed, device="cpu")
    return lambda observation, n: model.sample(n, condition=observation)


def within_the_prior(sampler: Sampler, observation: Tensor, bound: float) -> Tensor:
    draws = sampler(observation, 3 * DRAWS).detach().float()
    return draws[(draws.abs().amax(1) > bound).int().argsort(stable=True)[:DRAWS]]


def sbibm_c2st(folds: int) -> Callable[[Tensor, Tensor], Tensor]:
    """sbibm's own function, which then trains its classifier on only so many of its five folds."""

    class FirstFolds(KFold):
        def split(self, *arrays, **options):
            return itertools.islice(super().split(*arrays, **options), folds)

    c2st = runpy.run_path(str(SBIBM / "metrics/c2st.py"))["c2st"]
    c2st.__globals__["KFold"] = FirstFolds
    return c2st


def read(task: str, number: int, name: str) -> Tensor:
    path = SBIBM / "tasks" / task / "files" / f"num_observation_{number}" / name
    return torch.from_numpy(np.loadtxt(path, np.float32, delimiter=",", skiprows=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["", "npe", "engression"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--folds", type=int, choices=range(1, 6), default=1, help="5 is sbibm's, and takes hours")
    args = parser.parse_intermixed_args()
    c2st, peers = sbibm_c2st(args.folds), {"npe": train_npe, "engression": train_engression}
    print("| task | row | seed | CPU seconds | C2ST |\n" + "| --- " * 5 + "|")
    for task, row, seed in itertools.product(args.tasks, args.rows, args.seeds):
        (theta, x), start, scores = simulate(task, seed), time.process_time(), []
        sampler = peers[row](theta, x) if row in peers else train_ours(theta, x, row, seed)
        seconds = time.process_time() - start
        for number in range(1, 11):
            draws = within_the_prior(sampler, read(task, number, "observation.csv"), TASKS[task][2])
            scores.append(c2st(read(task, number, "reference_posterior_samples.csv.bz2"), draws).item())
        print(f"| {task} | {row or 'mmdgen'} | {seed} | {seconds:.0f} | {statistics.mean(scores):.3f} |", flush=True)


if __name__ == "__main__":
    main()
