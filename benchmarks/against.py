"""Time kernel sums against another version: python benchmarks/against.py FOLDER

FOLDER holds the other version's ``mmdgen`` package, as ``git worktree add FOLDER COMMIT`` makes it. The
two versions take turns in fresh processes on one thread, and each case keeps its best CPU time.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from problems import BANDWIDTH, UsersGaussian, clouds

import mmdgen
from mmdgen import sums
from mmdgen.heads import Exact, RandomFeatures
from mmdgen.kernels import Gaussian, InverseMultiquadric, Laplace

# name: (head, and for each block of features its problems, groups, particles, data points and dimension)
PRESETS = {
    "points": (Exact(Laplace([0.03, 0.12, 2.0]), leave_out=True, balance=True), [(8, 1, 32, 32, 2)]),
    "images": (
        Exact(Laplace([0.05, 0.2, 1.0]), leave_out=True, balance=True, equalise=0.5),
        [(8, 1, 8, 16, 784), (8, 1, 8, 16, 2352)],
    ),
    "photos": (
        Exact(InverseMultiquadric(0.7), balance=True),
        [(4, 1, 8, 24, 12288), (4, 16, 8, 24, 80), (4, 16, 8, 24, 160), (4, 4, 8, 24, 320)],
    ),
}


def best(function: Callable[[], object], seconds: float = 0.5) -> float:
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < seconds:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def force(head: mmdgen.heads.Head, x: torch.Tensor, y: torch.Tensor) -> None:
    head(x, y).grad_at_particles()


def backward(kernel: mmdgen.kernels.Kernel, x: torch.Tensor, y: torch.Tensor) -> None:
    mmdgen.mmd2(x.detach().requires_grad_(), y.detach().requires_grad_(), kernel).backward()


def targets(flow: mmdgen.NoisyFlow, blocks: list[list[torch.Tensor]]) -> None:
    with getattr(sums, "many_calls", contextlib.nullcontext)():
        for x, y in blocks:
            flow.target(x, y, beta=1e-3)


def permutation_test(x: torch.Tensor, y: torch.Tensor, kernel: Gaussian | None) -> float:
    """The time of 1,000 permutations. A version with no test loops over `mmd2`, and 20 rounds stand for them."""
    if hasattr(sums, "pair_values"):
        from mmdgen.two_sample import two_sample_test

        return best(lambda: two_sample_test(x, y, kernel))
    pooled = torch.cat([x, y])
    shuffles = [pooled[torch.randperm(len(pooled))].chunk(2) for _ in range(20)]
    return 50 * best(lambda: [mmdgen.mmd2(*halves, Gaussian(BANDWIDTH), unbiased=True) for halves in shuffles])


def cases() -> Iterator[tuple[str, float]]:
    for n in (256, 4096):
        x, y = clouds(1, n, 2, "cpu")
        start = time.process_time()
        force(Exact(Gaussian(BANDWIDTH)), x, y)
        yield f"a process's first witness gradient at n = {n:,}, d = 2", time.process_time() - start
    torch.empty(2**22)  # until glibc has freed one large block, it maps every tile afresh, which slows the tiled path
    yield "later ones at n = 256", best(functools.partial(force, Exact(Gaussian(BANDWIDTH)), *clouds(1, 256, 2, "cpu")))
    for name, kernel in [("Gaussian", Gaussian(BANDWIDTH)), ("custom kernel", UsersGaussian(BANDWIDTH))]:
        for dim in (2, 16, 64, 384):
            run = functools.partial(force, Exact(kernel), *clouds(1, 4096, dim, "cpu"))
            yield f"witness gradient, {name}, n = 4,096, d = {dim}", best(run)
        run = functools.partial(backward, kernel, *clouds(1, 4096, 2, "cpu"))
        yield f"`mmd2` and its backward pass, {name}, n = 4,096, d = 2", best(run)
    run = functools.partial(force, RandomFeatures(Gaussian(BANDWIDTH), 1024), *clouds(1, 50_000, 64, "cpu"))
    yield "1,024 random features, n = 50,000, d = 64", best(run)
    for name, (head, shapes) in PRESETS.items():
        blocks = [
            [(torch.randn(problems, count, groups, dim) / (2 * dim) ** 0.5).transpose(1, 2) for count in (n, m)]
            for problems, groups, n, m, dim in shapes
        ]
        yield (
            f"a step's targets in the `{name}` preset",
            best(functools.partial(targets, mmdgen.NoisyFlow(head), blocks)),
        )
    x, y = (cloud[0] for cloud in clouds(1, 1000, 8, "cpu"))
    yield "1,000 permutations of 1,000 + 1,000 points, one kernel", permutation_test(x, y, Gaussian(BANDWIDTH))
    yield "the same with the default test, against a loop with one", permutation_test(x, y, None)


def measure(root: Path) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(root), "OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output([sys.executable, __file__, "--worker", str(root)], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=2, help="the first also fills the cache of compiled programs")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        if Path(mmdgen.__file__).resolve().parents[1] != args.folder.resolve():
            sys.exit(f"{args.folder} holds no mmdgen package.")
        torch.manual_seed(0)
        print(json.dumps(dict(cases())))
        return
    rounds = [(measure(args.folder), measure(Path(__file__).resolve().parents[1])) for _ in range(args.rounds)]
    print("| case | other, ms | this, ms | times faster |\n| --- | --- | --- | --- |")
    for name in rounds[0][0]:
        other, this = (1e3 * min(times[name] for times in version) for version in zip(*rounds))
        print(
            f"| {name} | {other:,.{2 if other < 20 else 0}f} | {this:,.{2 if this < 20 else 0}f} | {other / this:.1f} |"
        )


if __name__ == "__main__":
    main()
