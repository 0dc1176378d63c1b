"""Time training steps against another version, at that version's settings: python benchmarks/steps_against.py FOLDER

FOLDER is as for ``against.py``. The two versions take turns in fresh processes on one thread.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightning
from waits import write_pictures

DATA = {"points": ["ring"], "images": ["fashion-mnist"], "photos": ["pictures", "--size", "64"]}
_UNTIMED, _SECONDS = 10, 4.0


class Clock(lightning.Callback):
    """Prints the median CPU time of a step, and ends the process."""

    def on_train_start(self, *args: object) -> None:
        self.times: list[float] = []

    def on_train_batch_end(self, *args: object) -> None:
        self.times.append(time.process_time())
        if len(timed := self.times[_UNTIMED:]) > 1 and timed[-1] - timed[0] > _SECONDS:
            print(statistics.median(b - a for a, b in itertools.pairwise(timed)), flush=True)
            os._exit(0)


def train(root: Path, folder: Path, *words: str) -> str:
    paths = os.pathsep.join([str(root.resolve()), str(Path(__file__).resolve().parent)])
    environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "mmdgen", "train", *words]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def step_ms(root: Path, folder: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        words = "--config", "settings.yaml", "--out", out, "--trainer.callbacks", "[steps_against.Clock]"
        return 1e3 * float(train(root, folder, *words).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    args, here = parser.parse_args(), Path(__file__).resolve().parents[1]
    print("| preset | other, ms | this, ms | times faster |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        write_pictures((folder := Path(name)) / "pictures", 300)
        for preset, data in DATA.items():
            settings = train(args.folder, folder, "--config", preset, "--dry-run", "--data", *data)
            (folder / "settings.yaml").write_text(settings, encoding="utf-8")
            rounds = [(step_ms(args.folder, folder), step_ms(here, folder)) for _ in range(args.rounds)]
            other, this = map(min, zip(*rounds))
            print(f"| `{preset}` | {other:.1f} | {this:.1f} | {other / this:.2f} |", flush=True)


if __name__ == "__main__":
    main()
