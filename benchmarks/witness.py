"""Time the witness gradient beside its peers: python benchmarks/witness.py [--device cuda]

Every method computes the same thing: the gradient of the Gaussian witness at n particles, against
n data points, in float32. A peer is skipped where it is not installed or fails, where it would not
fit in memory, or where its time at a smaller size shows that it would pass --budget.
"""

import argparse
import contextlib
import ctypes
import functools
import importlib
import io
import platform
import re
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import mmdgen
from mmdgen.heads import Exact, RandomFeatures
from mmdgen.kernels import Gaussian, RadialKernel
from mmdgen.sums import many_calls
from mmdgen.sums.tiled import blockwise

BANDWIDTH = 0.5  # typical distances are 1


class UsersGaussian(RadialKernel):
    def profile(self, sq_dist: Tensor) -> Tensor:
        return (-0.5 * sq_dist).exp()


def clouds(problems: int, n: int, dim: int, device: str) -> tuple[Tensor, Tensor]:
    x, y = torch.randn(2, problems, n, dim, device=device) / (2 * dim) ** 0.5
    return x, 0.8 * y + 0.3 / dim**0.5


def one_off(x: Tensor, y: Tensor, kind: type[RadialKernel] = Gaussian) -> Tensor:
    return ours(x, y, kind, repeated=False)


def ours(x: Tensor, y: Tensor, kind: type[RadialKernel] = Gaussian, repeated: bool = True) -> Tensor:
    with many_calls(repeated):
        return Exact(kind(BANDWIDTH))(x, y).grad_at_particles()


@functools.cache
def peer(name: str) -> ModuleType:
    with contextlib.redirect_stdout(io.StringIO()):
        module = importlib.import_module(name)
    if "pykeops" in sys.modules:
        sys.modules["pykeops"].set_verbose(False)
    return module


def signed_points(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    n, m = x.shape[1], y.shape[1]
    weights = torch.cat([x.new_full((n,), 1 / n), x.new_full((m,), -1 / m)])
    return torch.cat([x, y], 1), weights.expand(len(x), -1).contiguous()


def ours_tiled(x: Tensor, y: Tensor) -> Tensor:
    points, weights = signed_points(x, y)
    return blockwise.gradients([Gaussian(BANDWIDTH)], x, points, weights[None], skip_own=True)[0]


def dense(x: Tensor, y: Tensor, queries: int | None = None) -> Tensor:
    z, (points, weights) = x[:, :queries], signed_points(x, y)
    sq_dist = torch.baddbmm(z.square().sum(-1)[..., None] + points.square().sum(-1)[:, None], z, points.mT, alpha=-2)
    pairs = sq_dist.mul_(-0.5 / BANDWIDTH**2).exp_().mul_(weights[:, None])
    return (pairs @ points - pairs.sum(-1, keepdim=True) * z) / BANDWIDTH**2


def cdist(x: Tensor, y: Tensor) -> Tensor:
    z, (points, weights) = x.clone().requires_grad_(), signed_points(x, y)
    pairs = torch.exp(torch.cdist(z, points).square() * (-0.5 / BANDWIDTH**2))
    return torch.autograd.grad((pairs @ weights[..., None]).sum(), z)[0]


def keops(x: Tensor, y: Tensor) -> Tensor:
    (points, weights), lazy = signed_points(x, y), peer("pykeops.torch").LazyTensor
    if len(x) == 1:  # KeOps is faster without a batch dimension
        x, points, weights = x[0], points[0], weights[0]
    difference = lazy(points[..., None, :, :] / BANDWIDTH) - lazy(x[..., None, :] / BANDWIDTH)
    pairs = (-0.5 * difference.sqnorm2()).exp() * lazy(weights[..., None, :, None] / BANDWIDTH)
    return (pairs * difference).sum(dim=x.ndim - 1).reshape(-1, *x.shape[-2:])


def geomloss(x: Tensor, y: Tensor, backend: str) -> Tensor:
    z = x.clone().requires_grad_()
    criterion = peer("geomloss").SamplesLoss("gaussian", blur=BANDWIDTH, backend=backend)
    loss = criterion(z, y) if len(x) > 1 else criterion(z[0], y[0])
    return torch.autograd.grad(loss.sum(), z)[0] * x.shape[1]


# name: (function, how many float32 matrices of all pairs it holds)
METHODS: dict[str, tuple[Callable[[Tensor, Tensor], Tensor], int]] = {
    "mmdgen": (ours, 0),
    "custom kernel": (lambda x, y: ours(x, y, UsersGaussian), 0),
    "one-off": (one_off, 0),
    "tiled path": (ours_tiled, 0),
    "dense": (dense, 2),
    "cdist": (cdist, 7),
    "GeomLoss tensorized": (lambda x, y: geomloss(x, y, "tensorized"), 7),
    "GeomLoss online": (lambda x, y: geomloss(x, y, "online"), 0),
    "KeOps": (keops, 0),
}
OURS = ("mmdgen", "custom kernel", "one-off", "tiled path")
LIBRARIES = ("GeomLoss tensorized", "GeomLoss online", "KeOps")


def kilobytes(file: str, field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path(file).read_text())[1])


def measure(function: Callable[[], Any], device: str, seconds: float = 0.4) -> tuple[float, float, Any]:
    """The best time in seconds, the peak of added memory in MB, and the result."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    else:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = 1024 * kilobytes("/proc/self/status", "VmRSS")
    # On one thread, CPU time is the same thing, and other processes disturb it less.
    clock = time.process_time if device == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    times: list[float] = []
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 3):
        start = clock()
        result = function()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(clock() - start)
        if len(times) == 1:
            peak = (
                torch.cuda.max_memory_allocated()
                if device == "cuda"
                else 1024 * kilobytes("/proc/self/status", "VmHWM")
            )
    return min(times), (peak - before) / 1e6, result


def product_rate(device: str) -> float:
    """Float32 operations a second in one large torch matrix product."""
    a = torch.randn(2 * (8192 if device == "cuda" else 2048,), device=device)
    return 2 * len(a) ** 3 / measure(lambda: a @ a, device)[0]


def exact_table(device: str, shapes: list[tuple[int, int, int]], budget: float, details: bool) -> None:
    methods = {
        name: each for name, each in METHODS.items() if name != ("one-off" if device == "cuda" else "tiled path")
    }
    free = torch.cuda.mem_get_info()[0] if device == "cuda" else 1024 * kilobytes("/proc/meminfo", "MemAvailable")
    rate, per_pair, last, failures = product_rate(device), {}, {}, {}
    print(f"Milliseconds. Products are two float32 products at torch.matmul's {rate / 1e9:,.0f} GFLOP/s.\n")
    print(f"| problems x n | d | {' | '.join(methods)} | products | best library / ours | dense / ours |")
    print("| --- " * (len(methods) + 5) + "|")
    for problems, n, dim in shapes:
        (x, y), pairs, found = clouds(problems, n, dim, device), 2 * problems * n * n, {}
        expected = dense(x.double(), y.double(), queries=64)
        for name, (function, matrices) in methods.items():
            too_slow = per_pair.get((name, dim), 0) * pairs > (budget if name != "mmdgen" else 6 * budget)
            if too_slow or 4 * pairs * matrices > 0.7 * free:
                continue
            try:
                size = n if device == "cuda" else 64
                function(x[:, :size], y[:, :size])  # compiles
                seconds, memory, result = measure(lambda: function(x, y), device)  # noqa: B023
            except Exception as error:  # a peer may be missing, or fail to compile, or run out of memory
                if name in OURS:
                    raise
                failures.setdefault(name, f"{type(error).__name__}: {textwrap.shorten(str(error), 120)}")
                continue
            found[name] = seconds, memory, ((result[:, :64] - expected).norm() / expected.norm()).item()
            per_pair[name, dim] = seconds / pairs if pairs > 1e7 or device == "cpu" else 0
        if "mmdgen" not in found:
            continue
        best = [min((found[k][0] for k in names if k in found), default=None) for names in (LIBRARIES, ["dense"])]
        cells = [
            f"{1e3 * found[name][0]:,.{2 if found[name][0] < 0.01 else 0}f}" if name in found else ""
            for name in methods
        ]
        ratios = [f"{seconds / found['mmdgen'][0]:.1f}" if seconds else "" for seconds in best]
        row = f"| {problems} x {n:,} | {dim} |"
        print(f"{row} {' | '.join(cells)} | {4e3 * pairs * dim / rate:,.2f} | {' | '.join(ratios)} |", flush=True)
        if details or (problems == 1 and len(found) >= len(last.get(dim, (row, {}))[1])):
            last[row if details else dim] = row, found
    for name, reason in failures.items():
        print(f"\n{name} failed where it is blank. {reason}")
    for title, place, style in [("Peak added MB", 1, ",.0f"), ("Relative error against float64", 2, ".0e")]:
        print(f"\n{title}:\n\n| problems x n | d | {' | '.join(methods)} |")
        print("| --- " * (len(methods) + 2) + "|")
        for row, found in last.values():
            print(row, " | ".join(format(found[k][place], style) if k in found else "" for k in methods), "|")


def scaling(device: str) -> None:
    print("\n| case | n | ms | added MB |\n| --- | --- | --- | --- |")
    head = RandomFeatures(Gaussian(BANDWIDTH), num_features=1024)
    for n in (10_000, 100_000, 1_000_000):
        x, y = clouds(1, n, 64, device)
        seconds, memory, _ = measure(lambda: head(x, y).grad_at_particles(), device)  # noqa: B023
        print(f"| 1,024 random features, d = 64 | {n:,} | {1e3 * seconds:,.1f} | {memory:,.0f} |", flush=True)
    x, y = (sample.requires_grad_() for sample in clouds(1, 50_000, 2, device))
    seconds, memory, _ = measure(lambda: mmdgen.mmd2(x, y, Gaussian(BANDWIDTH)).backward(), device)
    print(f"| `mmd2` and its backward pass, d = 2 | 50,000 | {1e3 * seconds:,.0f} | {memory:,.0f} |")
    x, y = (sample[0] for sample in clouds(1, 1000, 8, device))
    for name, kernel in [("one kernel", Gaussian(BANDWIDTH)), ("the default", None)]:
        seconds, memory, _ = measure(functools.partial(mmdgen.two_sample_test, x, y, kernel), device)
        print(f"| `two_sample_test`, {name}, d = 8 | 1,000 | {1e3 * seconds:,.0f} | {memory:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 4096, 32768, 65536])
    parser.add_argument("--dims", type=int, nargs="+", default=[2, 64, 384, 2048])
    parser.add_argument("--budget", type=float, default=5.0, help="seconds that one call of a peer may take")
    parser.add_argument("--details", action="store_true", help="memory and error at every size")
    parser.add_argument("--no-scaling", action="store_true", help="leave out random features, mmd2 and the test")
    args = parser.parse_args()
    torch.manual_seed(0)
    hardware = (
        torch.cuda.get_device_name()
        if args.device == "cuda"
        else f"{torch.get_num_threads()} threads, {platform.machine()}"
    )
    print(f"{hardware}; torch {torch.__version__}")
    shapes = [(1, n, dim) for dim in args.dims for n in args.sizes]
    shapes += [(16, 256, dim) for dim in args.dims if dim in (64, 384)]  # what training poses
    exact_table(args.device, shapes, args.budget, args.details)
    if not args.no_scaling:
        scaling(args.device)


if __name__ == "__main__":
    main()
