"""Conditional laws whose answer is known: how often do 90% intervals hold the truth, and is the spread right?

    python benchmarks/conditions.py "" "--likelihood 0" --cases 10-conditions disc

Each argument is a row of settings for ``mmdgen train``. A case is scored at 1,000 new conditions. ``spread`` is the
samples' standard deviation over the true one, and ``error`` that of their mean, in true standard deviations. For
``disc``, the three are: the share of discs within a pixel of the place asked for, the spreads of their radii and
brightness over the data's, and their mean distance from that place in pixels.
"""

import argparse
import itertools
import shlex
import time

import numpy as np
import pandas as pd
from rows import train_row

from mmdgen.data import ArrayDataModule

CONDITIONS, DRAWS, SIDE = 1000, 200, 24


def first_of(k):
    return lambda rng, n: ((c := rng.standard_normal((n, k))), c[:, 0], 0.3)


def noisy_copies(k):
    def law(rng, n):
        c = rng.standard_normal((n, 1)) + 2 * rng.standard_normal((n, k))
        return c, c.sum(1) / (k + 4), (4 / (k + 4)) ** 0.5

    return law


def lognormal(rng, n):
    return (c := rng.lognormal(0, 2.5, n)), np.log(c), 0.2


def with_an_outlier(rng, n):
    c = rng.uniform(-1, 1, n)
    return np.concatenate([[99999.0], c[1:]]) if n != CONDITIONS else c, 3 * c, 0.1


def ages(rng, n):
    return (c := rng.integers(18, 78, n)), 0.5 * c, 3.0


def table(rng, n):
    c = pd.DataFrame({"dose": rng.lognormal(0, 1, n), "drug": rng.choice(["a", "b", "c"], n)})
    slopes = c.drug.map({"a": -1.0, "b": 0.0, "c": 2.0}).to_numpy(float)
    return c, slopes * np.log(c.dose.to_numpy()), 0.3 + 0.2 * abs(slopes)


CASES = {  # a function that gives conditions with the mean and deviation of a normal sample for each, and the rows
    **{f"{k}-conditions": (first_of(k), 5000) for k in (2, 3, 10, 300)},
    "10-copies": (noisy_copies(10), 2000),
    "10-copies-large": (noisy_copies(10), 50_000),
    "100-copies": (noisy_copies(100), 2000),
    "lognormal": (lognormal, 5000),
    "outlier": (with_an_outlier, 2000),
    "ages": (ages, 600),
    "table": (table, 5000),
}


def normal_case(name, settings, seed):
    (law, rows), rng = CASES[name], np.random.default_rng(seed)
    c, mean, deviation = law(rng, rows)
    model, _ = train_row(ArrayDataModule(rng.normal(mean, deviation), conditions=c), settings, seed=seed, device="cpu")
    yield
    c, mean, deviation = law(rng, CONDITIONS)
    repeated = c.take(np.arange(CONDITIONS).repeat(DRAWS), axis=0)
    draws = model.sample(CONDITIONS * DRAWS, seed, condition=repeated).numpy().reshape(CONDITIONS, DRAWS)
    low, high = np.quantile(draws, [0.05, 0.95], axis=1, method="weibull")
    truths = rng.normal(mean, deviation, (DRAWS, CONDITIONS))
    spread, error = draws.std(1, ddof=1) / deviation, (draws.mean(1) - mean) / deviation
    yield ((low <= truths) & (truths <= high)).mean(), spread.mean(), np.square(error).mean() ** 0.5


def discs(rng, n):
    """Discs of random place, radius and brightness, with their places."""
    places, radii, tones = rng.uniform(6, SIDE - 7, (n, 2)), rng.uniform(2.5, 5.5, n), rng.uniform(0.5, 1, n)
    distances = np.linalg.norm(np.stack(np.mgrid[:SIDE, :SIDE], axis=-1) - places[:, None, None], axis=-1)
    return (tones[:, None, None] * (radii[:, None, None] + 0.5 - distances).clip(0, 1)).astype(np.float32), places


def measure_discs(images):
    """Return the centre, the radius and the brightness of the disc in each image."""
    tones = np.sort(images.reshape(len(images), -1))[:, -10:].mean(1)
    cover = (images / tones[:, None, None]).clip(0, 1)
    centres = (cover[:, None] * np.mgrid[:SIDE, :SIDE]).sum((2, 3)) / cover.sum((1, 2))[:, None]
    return centres, (cover.sum((1, 2)) / np.pi) ** 0.5, tones


def disc_case(name, settings, seed):
    rng = np.random.default_rng(seed)
    model, _ = train_row(discs(rng, 5000), ["--minutes", "1.8", *settings], seed=seed, device="cpu")
    yield
    real, places = discs(rng, 100)
    centres, *made = measure_discs(model.sample(2000, seed, condition=places.repeat(20, 0)).numpy()[:, 0])
    distances = np.linalg.norm(centres - places.repeat(20, 0), axis=1)
    spreads = [
        own.reshape(100, 20).std(1, ddof=1).mean() / true.std() for own, true in zip(made, measure_discs(real)[1:])
    ]
    yield (distances < 1).mean(), spreads, distances.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=[""])
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "disc"], default=[*CASES, "disc"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_intermixed_args()
    print("| case | row | seed | CPU seconds | coverage | spread | error |\n" + "| --- " * 7 + "|")
    for name, row, seed in itertools.product(args.cases, args.rows, args.seeds):
        start, stages = (
            time.process_time(),
            (disc_case if name == "disc" else normal_case)(name, shlex.split(row), seed),
        )
        next(stages)
        seconds, scores = (
            time.process_time() - start,
            " | ".join(", ".join(f"{x:.3f}" for x in np.ravel(score)) for score in next(stages)),
        )
        print(f"| {name} | {row or 'mmdgen'} | {seed} | {seconds:.0f} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
