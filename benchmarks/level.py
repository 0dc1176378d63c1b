"""How often `two_sample_test` rejects a true null at the 5% level: python benchmarks/level.py [TRIALS]"""

import sys

import torch

from mmdgen.kernels import Gaussian
from mmdgen.two_sample import two_sample_test

NULLS = {
    "Gaussian, d = 2": lambda count: torch.randn(count, 2),
    "Cauchy, d = 20": lambda count: torch.empty(count, 20).cauchy_(),
    "Poisson counts, d = 2": lambda count: torch.poisson(torch.full((count, 2), 3.0)),
}

if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    torch.manual_seed(0)
    print("| 30 + 50 points | default kernels | `Gaussian(2.0)` |\n| --- | --- | --- |")
    for name, draw in NULLS.items():
        rates = [
            sum(two_sample_test(draw(30), draw(50), kernel, 199, seed).p_value <= 0.05 for seed in range(trials))
            for kernel in (None, Gaussian(2.0))
        ]
        print(f"| {name} | {rates[0] / trials:.1%} | {rates[1] / trials:.1%} |")
