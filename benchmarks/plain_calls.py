"""Time a repeated plain ``mmd2(x, y, kernel).backward()`` here and in another checkout, by turns.

git worktree add ../other 1e516d4
python benchmarks/plain_calls.py ../other
"""

import json
import os
import subprocess
import sys
import timeit
from pathlib import Path

CASES = [(100, 3), (900, 3), (2000, 3), (3500, 3), (1500, 48)]


def measure() -> list[float]:
    import torch

    from mmdgen import mmd2
    from mmdgen.kernels import Gaussian, RadialKernel

    class UsersGaussian(RadialKernel):
        def profile(self, sq_dist: torch.Tensor) -> torch.Tensor:
            return (-0.5 * sq_dist).exp()

    def seconds(n: int, d: int, kernel: RadialKernel) -> float:
        x, y = torch.randn(n, d, requires_grad=True), torch.randn(n, d) + 0.3
        return min(timeit.repeat(lambda: mmd2(x, y, kernel).backward(), number=20 if n < 500 else 1, repeat=10)) / (
            20 if n < 500 else 1
        )

    return [seconds(n, d, kind(d**0.5)) for n, d in CASES for kind in (Gaussian, UsersGaussian)]


def in_checkout(root: Path) -> list[float]:
    found = subprocess.check_output([sys.executable, __file__], env=os.environ | {"PYTHONPATH": str(root)})
    return json.loads(found)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(json.dumps(measure()))
        sys.exit()
    turns = [[in_checkout(root) for root in (Path(__file__).parents[1], Path(sys.argv[1]))] for _ in range(2)]
    ours, theirs = ([min(times) for times in zip(*side)] for side in zip(*turns))
    print("| n | d | ms | other / ours | the same, for a custom kernel |")
    for i, (n, d) in enumerate(CASES):
        ratios = " | ".join(f"{theirs[j] / ours[j]:.1f}" for j in (2 * i, 2 * i + 1))
        print(f"| {n:,} | {d} | {1000 * ours[2 * i]:.2f} | {ratios} |")
