"""Kill a run 20 times at random moments, repeat its command, and compare with an unbroken run.

Saves happen at every step, so most kills land in the middle of writing a file.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

KILLS = 20


def start(out: Path) -> subprocess.Popen:
    settings = ["--steps", "1500", "--save_every_seconds", "0", "--report_every", "100", "--trainer.accelerator", "cpu"]
    command = [sys.executable, "-m", "mmdgen", "train", *settings, "--out", out]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def main() -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        broken, whole = Path(folder, "broken"), Path(folder, "whole")
        for kill in range(1, KILLS + 1):
            process = start(broken)
            process.stdout.readline()  # the imports are over, and the folder is about to be written
            time.sleep(rng.uniform(0, 1.5))
            if process.poll() is not None:
                sys.exit(f"the run ended by itself, with status {process.returncode}")
            process.kill()
            print(f"kill {kill}: {(process.communicate()[0].splitlines() or ['at the start'])[0]}", flush=True)
        for out in (broken, whole):
            start(out).communicate()
        a, b = (torch.load(out / "last.ckpt") for out in (broken, whole))
        same = a["global_step"] == 1500 and all(map(torch.equal, a["state_dict"].values(), b["state_dict"].values()))
        for name in ("generator.safetensors", "metrics.csv"):
            same &= (broken / name).read_bytes() == (whole / name).read_bytes()
    print("weights, export and metrics are bit for bit those of the unbroken run" if same else "the runs DIFFER")
    sys.exit(not same)


if __name__ == "__main__":
    main()
