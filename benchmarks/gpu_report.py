"""Everything that a new GPU should be asked, as one report: python benchmarks/gpu_report.py --photos FOLDER

It runs the GPU tests, times the witness and each preset at each precision, with and without ``--compile``, and trains
on the photographs for a few seconds at each precision. Every part is a process with a time limit of its own, so one
that fails or hangs costs only its section, and the whole ends within ``--minutes``.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

ROOT = Path(__file__).resolve().parents[1]
PRECISIONS = "32-true", "bf16-mixed", "16-mixed"


@dataclass
class Stage:
    """Arguments for Python, by title. They run together, so a stage that is timed has only one."""

    commands: dict[str, list[str]]
    share: float  # of the time


def stages(device: str, photos: str, grey: str, out: Path, settings: list[str]) -> list[Stage]:
    """On a CPU, the same parts at sizes that it can manage."""
    on_gpu = device == "cuda"
    precisions = PRECISIONS if on_gpu else PRECISIONS[:1]
    tests = ["-m", "gpu"] if on_gpu else ["tests/test_fused.py", "-k", "chosen"]
    sizes = ["--sizes", *(["256", "4096", "32768"] if on_gpu else ["256"]), "--no-scaling", "--budget", "1"]
    presets = {
        "points": ["--data", "ring"],
        "images": ["--data", grey, "--config", "images-gpu" if on_gpu else "images"],
        "photos": ["--data", photos, "--config", "photos-gpu" if on_gpu else "photos", *settings],
    }
    step = ["benchmarks/step.py", "--device", device, "--paired", "0", "--block", "8" if on_gpu else "1"]
    train = ["-m", "mmdgen", "train", "--device", device, "--data", photos, "--config", "photos", *settings]
    train += ["--steps", "600" if on_gpu else "3"]
    runs = {
        f"Photographs in {precision}": [*train, "--trainer.precision", precision, "--out", str(out / precision)]
        for precision in precisions
    }
    timed = {f"A step of {name}": [*step, *words, "--precisions", *precisions] for name, words in presets.items()}
    graphs = {
        f"A step of {name}, compiled": [*step, *presets[name], "--precisions", "auto", "--compile", "true"]
        for name in (presets if on_gpu else ["points"])
    }
    return [
        Stage({"Tests": ["-m", "pytest", "-q", "-n", "8" if on_gpu else "0", *tests]}, 3),
        Stage({"The witness": ["benchmarks/witness.py", "--device", device, *sizes]}, 2),
        *(Stage(dict([command]), share) for command, share in zip(timed.items(), (0.7, 1, 2))),
        Stage(runs, 2),
        *(Stage(dict([command]), share) for command, share in zip(graphs.items(), (1, 1.2, 2.5))),  # the slowest last
    ]


def section(title: str, words: list[str], seconds: float) -> tuple[str, bool]:
    """A part of the report, and whether its command succeeded."""
    start, pipes = time.monotonic(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, *words], cwd=ROOT, text=True, start_new_session=True, **pipes) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
            verdict = "FAILED" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # with the processes that it started
            output, verdict = process.communicate()[0], "RAN OUT OF TIME"
    lines = [f"$ python {shlex.join(words)}", *output.splitlines()[-150:]]
    heading = f"## {title}: {verdict}, {time.monotonic() - start:.0f} s"
    print(heading, flush=True)
    return "\n".join([heading, "", *(f"    {line}" for line in lines), "", ""]), process.returncode == 0


def write_shapes(path: Path, count: int = 4000) -> None:
    """Grey images for a machine with no network. A step's time does not depend on what they show."""
    images = [Image.new("L", (28, 28)) for _ in range(count)]
    for image, (left, top, right, bottom) in zip(images, np.random.default_rng(0).integers(12, size=(count, 4))):
        ImageDraw.Draw(image).ellipse((left, top, 27 - right, 27 - bottom), fill=220)
    np.save(path, np.stack(images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--photos", type=Path, required=True, help="a folder of a few hundred photographs or more")
    parser.add_argument("--weights", type=Path, help="the encoder's weights, for a machine with no network")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="cpu is a rehearsal")
    parser.add_argument("--minutes", type=float, default=9.0)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-report"), help="a new folder")
    args = parser.parse_args()
    deadline, out = time.monotonic() + 60 * args.minutes, args.out.resolve()
    if not args.photos.is_dir() or (out / "report.md").exists():
        parser.error("--photos must be a folder, and --out must hold no report yet")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA GPU here. --device cpu rehearses the report")
    out.mkdir(parents=True, exist_ok=True)
    write_shapes(out / "shapes.npy")
    settings = ["--encoders.weights", str(args.weights.absolute())] if args.weights else []
    left = stages(args.device, str(args.photos.resolve()), str(out / "shapes.npy"), out, settings)
    hardware, passed = torch.cuda.get_device_name() if args.device == "cuda" else "A rehearsal on a CPU", True
    with (out / "report.md").open("w", encoding="utf-8") as report, ThreadPoolExecutor(len(PRECISIONS)) as pool:
        report.write(f"# {hardware}, torch {torch.__version__}\n\n")
        while left:
            seconds = (deadline - time.monotonic()) * left[0].share / sum(stage.share for stage in left)
            for job in [pool.submit(section, *command, seconds) for command in left.pop(0).commands.items()]:
                text, succeeded = job.result()
                passed &= succeeded
                print(text, end="", file=report, flush=True)
    print(f"wrote {out / 'report.md'}; each run's pictures are beside it")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
