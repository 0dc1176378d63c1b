"""Modes found, sharpness and mode weights on point clouds.

    python benchmarks/points.py "" "--noise 0" "--clusters 1" --data grid --seeds 0 1 2

Each argument is a row: settings for ``mmdgen train``. ``cloud`` has five modes with weights from
0.55 to 0.05, in four columns whose units run from 1e-3 to 1e6.
"""

import argparse
import itertools
import shlex
import time

import numpy as np
from rows import train_row

ANGLES = np.arange(8) * np.pi / 4
MODES = {
    "ring": 2 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1),
    "grid": 2.0 * (np.indices((5, 5)).reshape(2, -1).T - 2),
    "cloud": np.array([[0, 0, 0, 1], [2, 0, 1, 0], [0, 2, 0, 0], [-2, -2, 1, 1], [6, 5, -3, 0]]),
}
WEIGHTS, UNITS, SPREAD = np.array([0.55, 0.2, 0.15, 0.05, 0.05]), np.array([1e-3, 1e6, 1, 50]), 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=[""])
    parser.add_argument("--data", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_intermixed_args()
    print("| row | data | seed | s | modes | within 4 sd | worst weight error | sd in a mode |\n" + "| --- " * 8 + "|")
    rng = np.random.default_rng(0)
    cloud = UNITS * rng.normal(MODES["cloud"][rng.choice(5, 5000, p=WEIGHTS)], SPREAD)
    for row, name, seed in itertools.product(args.rows, args.data, args.seeds):
        modes, own, start = MODES[name], name == "cloud", time.perf_counter()
        model, _ = train_row(cloud if own else name, shlex.split(row), seed=seed, device="cpu")
        seconds, samples = time.perf_counter() - start, model.sample(20_000, seed=0).numpy()
        distances = np.linalg.norm((samples / UNITS if own else samples)[:, None] - modes, axis=-1)
        near, wanted = distances < 4 * SPREAD, WEIGHTS if own else 1 / len(modes)
        found, error = (near.mean(0) > wanted / 4).sum(), np.abs(near.mean(0) - wanted).max()
        spread = np.sqrt((distances[near] ** 2).mean() / modes.shape[1])
        cells = f"{seconds:.0f} | {found} of {len(modes)} | {near.mean(0).sum():.1%} | {error:.3f} | {spread:.3f}"
        print(f"| {row or 'default'} | {name} | {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
