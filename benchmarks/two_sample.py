"""How often `two_sample_test` rejects at the 5% level, on true nulls and on real differences.

    python benchmarks/two_sample.py --trials 500

The four modes are the problem of Biggs, Schrab and Gretton ("MMD-FUSE", NeurIPS 2023), whose published powers for
MMD-FUSE and MMDAgg, from 200 trials, are printed beside ours.
"""

import argparse
import functools

import numpy as np
import pandas as pd

from mmdgen import two_sample_test
from mmdgen.kernels import Gaussian

rng = np.random.default_rng(0)


def modes(count: int, last_spread: float = 1.0) -> np.ndarray:
    """Four unit Gaussians at (±20, ±20), of which the last has another standard deviation."""
    mode = rng.integers(4, size=(count, 1))
    centres = np.hstack([mode % 2, mode // 2]) * 40 - 20
    return centres + np.where(mode == 3, last_spread, 1) * rng.standard_normal((count, 2))


def table(count: int) -> pd.DataFrame:
    income = np.where(rng.random(count) < 0.2, np.nan, rng.lognormal(10, 1, count))
    return pd.DataFrame({"town": rng.choice(["a", "b", "c", None], count), "income": income})


NULLS = {
    "Gaussian, d = 2": lambda count: rng.standard_normal((count, 2)),
    "Cauchy, d = 20": lambda count: rng.standard_cauchy((count, 20)),
    "Poisson counts, d = 2": lambda count: rng.poisson(3, (count, 2)),
    "A table with empty cells": table,
}
PUBLISHED = {0.5: (0.995, 0.995), 0.7: (0.51, 0.46), 1.0: (0.035, 0.05), 1.6: (0.635, 0.675), 2.0: (0.905, 0.945)}


def rejected(first, second, trials: int, **options) -> float:
    return np.mean([two_sample_test(first(), second(), seed=seed, **options).p_value <= 0.05 for seed in range(trials)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=500)
    trials = parser.parse_args().trials
    print("| True nulls, 30 + 50 rows | default | `Gaussian(2.0)` |\n| --- | --- | --- |")
    for name, draw in NULLS.items():
        draws = functools.partial(draw, 30), functools.partial(draw, 50)
        rates = [rejected(*draws, 4 * trials, kernel=kernel, permutations=199) for kernel in (None, Gaussian(2.0))]
        print(f"| {name} | {rates[0]:.3f} | {rates[1]:.3f} |", flush=True)
    print("\n| Four modes, 500 + 500 rows | default | MMD-FUSE | MMDAgg |\n| --- | --- | --- | --- |")
    for spread, published in PUBLISHED.items():
        rate = rejected(functools.partial(modes, 500), functools.partial(modes, 500, spread), trials)
        print(f"| One has a spread of {spread:g} | {rate:.3f} | {published[0]} | {published[1]} |", flush=True)
