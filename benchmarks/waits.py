"""What users wait for, in fresh processes: python benchmarks/waits.py [--only WORD ...]

The inputs are made here from a seed. Each line is a command's whole wall time and its peak memory.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

HEADS = "exact", "random-features", "nystrom", "sinkhorn", "learned"
COMMANDS = [
    "--help",
    "train --data ring --steps 1 --out toy",
    "train --data ring --steps 2 --out toy",
    *(f"train --data grid --steps 500 --head {head} --out {head}" for head in HEADS),
    "train --data fashion-mnist --steps 1 --out fashion",
    "train --data fashion-mnist --steps 2 --out fashion",
    "train --data pictures --steps 1 --out small",
    "train --data pictures --steps 2 --out small",
    "train --data wide.npy --steps 1 --out wide",
    "sample ring -n 1000000 --out points.npy",
    "sample fashion-mnist --out grid.png",
    "sample flowers --out flowers.png",
    "sample cifar10 -n 10000 --out many.npy",
    "eval ring --data ring",
    "eval fashion-mnist --data fashion-mnist -n 100",
    "eval cifar10 --data pictures -n 100",
    "flow --config gaussians --out gaussians",
]


def write_pictures(path: Path, count: int = 1000) -> None:
    path.mkdir()
    for number, colours in enumerate(np.random.default_rng(0).integers(256, size=(count, 6, 8, 3), dtype=np.uint8)):
        Image.fromarray(colours).resize((320, 240), Image.Resampling.BICUBIC).save(path / f"{number}.jpg")


def write_wide(path: Path, rows: int = 10**6, columns: int = 1000) -> None:
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((20, columns), np.float32)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, columns)})
        for _ in range(rows // 10_000):
            (rng.standard_normal((10_000, 20), np.float32) @ mixing).tofile(file)


INPUTS: dict[str, Callable[[Path], None]] = {"pictures": write_pictures, "wide.npy": write_wide}


def run(words: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the most memory of its own that the process held, in MB. Pages of a mapped file are not its own."""
    start, peak = time.perf_counter(), 0.0
    with (folder / "log").open("w+") as log:
        command = [sys.executable, "-m", "mmdgen", *words]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        while process.poll() is None:
            fields = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2].split()
            peak = max(peak, int(fields[0]) / 1e3 if fields else 0)
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{shlex.join(words)} failed:\n{log.read()}")
    return time.perf_counter() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="run the commands that contain one of these")
    args = parser.parse_args()
    print("| `mmdgen ...` | seconds | peak MB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as name:
        for command in (command for command in COMMANDS if any(word in command for word in args.only)):
            words, folder = command.split(), Path(name)
            for needed in INPUTS.keys() & words:
                if not (folder / needed).exists():
                    INPUTS[needed](folder / needed)
            seconds, peak = run(words, folder)
            print(f"| `{command}` | {seconds:.1f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
