"""Time what users wait for, here and in another checkout, by turns.

git worktree add ../other 1e516d4
python benchmarks/against.py ../other calls sampling
python benchmarks/against.py ../other step eval --data flower_photos/ [--device cuda]
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

Seconds = dict[str, float]
AS_A_COMMAND = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}  # as mmdgen train sets them


def calls(args: argparse.Namespace) -> Seconds:
    """A repeated plain ``mmd2(x, y, kernel).backward()``."""
    import torch

    from mmdgen import mmd2
    from mmdgen.kernels import Gaussian, RadialKernel

    class UsersGaussian(RadialKernel):
        def profile(self, sq_dist: torch.Tensor) -> torch.Tensor:
            return (-0.5 * sq_dist).exp()

    def seconds(n: int, d: int, kernel: RadialKernel) -> float:
        x, y = torch.randn(2, n, d, device=args.device)
        x, y, number = x.clone().requires_grad_(), y + 0.3, 20 if n < 500 else 1

        def call() -> None:
            mmd2(x, y, kernel).backward()
            if x.is_cuda:
                torch.cuda.synchronize()

        return min(timeit.repeat(call, number=number, repeat=10)) / number

    shapes = [(100, 3), (900, 3), (2000, 3), (3500, 3), (1500, 48)]
    kinds = {"": Gaussian, ", a custom kernel": UsersGaussian}
    return {
        f"`mmd2`, {n:,} x {d}{name}": seconds(n, d, kind(d**0.5)) for n, d in shapes for name, kind in kinds.items()
    }


def sampling(args: argparse.Namespace) -> Seconds:
    """One picture of each colour checkpoint, through Python."""
    import mmdgen

    found = {}
    for name, count in [("cifar10", 512), ("flowers", 256)]:
        model = mmdgen.load(name).to(args.device)
        model.sample(2, seed=0)
        found[f"A picture of `{name}`"] = timeit.timeit(lambda: model.sample(count, seed=0).cpu(), number=1) / count  # noqa: B023
    return found


def step(args: argparse.Namespace) -> Seconds:
    """A step of the preset for photographs, and all that comes before the tenth."""
    start = time.monotonic()
    import lightning

    import mmdgen
    from mmdgen.devices import now

    times, preset = [], "photos" if args.device == "cpu" else "photos-gpu"

    class Clock(lightning.Callback):
        def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
            if trainer.global_step % 10 == 0:
                times.append(now(module.device))
                trainer.should_stop = len(times) == 6

    with tempfile.TemporaryDirectory() as out:
        settings = dict(config=preset, paired=0, device=args.device, cuda_graph=True, trainer={"callbacks": [Clock()]})
        mmdgen.train(args.data, out=out, progress=False, **settings)
    each = statistics.median(b - a for a, b in itertools.pairwise(times)) / 10
    return {f"A step of `{preset}`": each, "Its set-up and first ten steps": times[0] - start}


def evaluation(args: argparse.Namespace) -> Seconds:
    """A second ``mmdgen eval`` on the same data."""
    command = [
        sys.executable,
        "-P",
        "-m",
        "mmdgen",
        "eval",
        "flowers",
        "--data",
        args.data,
        "--device",
        args.device,
        "-n",
        "200",
    ]
    first, second = timeit.repeat(lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=2)
    return {"A first `eval flowers -n 200`": first, "A second": second}


CASES = {"calls": calls, "sampling": sampling, "step": step, "eval": evaluation}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", help="the other checkout")
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--data", help="a folder of photographs")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--inside", choices=CASES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        print(json.dumps(CASES[args.inside](args)))
        return

    def measured(case: str, root: Path | str) -> Seconds:
        path = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, *sys.argv, "--inside", case]
        with tempfile.TemporaryDirectory() as cache:  # each starts without mmdgen's caches, but with the hub's
            own = {"PYTHONPATH": path, "XDG_CACHE_HOME": cache} | (AS_A_COMMAND if case == "step" else {})
            environment = {"HF_HOME": str(Path("~/.cache/huggingface").expanduser())} | os.environ | own
            return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])

    print("| | ms | other | other / ours |\n| --- | --- | --- | --- |")
    for case in args.cases:
        turns = [
            [measured(case, root) for root in (Path(__file__).resolve().parents[1], args.other)]
            for _ in range(args.turns)
        ]
        for name in turns[0][0]:
            ours, theirs = (1e3 * min(each[name] for each in side) for side in zip(*turns))
            digits = 2 if ours < 100 else 0
            print(f"| {name} | {ours:,.{digits}f} | {theirs:,.{digits}f} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
