"""The tools for one sample, measured on a conditional model of photographs.

    python benchmarks/tools.py flowers --data flower_photos/

It prints how even walks are, whether variations keep their class and layout, and how near ``like`` comes.
"""

import argparse
import time

import torch
from judge import PhotoJudge
from torch import Tensor
from torch.nn import functional

import mmdgen
from mmdgen.cli.startup import keep_freed_memory
from mmdgen.data import ImageDataModule


def difference(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).abs().mean((1, 2, 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--data", required=True)
    args = parser.parse_args()
    keep_freed_memory()
    model = mmdgen.load(args.model)

    walks = (model.pick([1, 2, 3], seed).walk(48).samples() for seed in range(5))
    steps = [difference(frames, frames.roll(1, 0)) for frames in walks]
    print(f"largest step of a walk over its median, worst of 5: {max(s.max() / s.median() for s in steps):.2f}")

    picks, judge = model.pick(range(40)), PhotoJudge.dinov2(ImageDataModule(args.data, 64).prepared())
    originals, varied = picks.samples().repeat_interleave(4, 0), picks.vary(0.3, 4).samples()
    for name, others in [("variations at 0.3", varied), ("other samples", originals.roll(4, 0))]:
        guesses = [judge.classify(judge.features([x])).argmax(1) for x in (originals, others)]
        coarse = [functional.adaptive_avg_pool2d(x, 8) for x in (originals, others)]
        layout = functional.cosine_similarity(*((x - x.mean((2, 3), keepdim=True)).flatten(1) for x in coarse)).mean()
        print(f"{name}: same class {(guesses[0] == guesses[1]).double().mean():.0%}, layouts correlate at {layout:.2f}")

    data = ImageDataModule(args.data).prepared(model.domain)
    random = model.sample(200, seed=1)
    for name, targets in [
        ("own samples", model.sample(3, seed=77)),
        ("held-out", data.rows(data.partition.held_out[5:8])),
    ]:
        start = time.perf_counter()
        errors = difference(model.like(targets).samples(), targets)
        nearest = torch.stack([difference(random, target).min() for target in targets])
        print(
            f"like, {name}: mean difference {errors.numpy().round(3)}, where the best of 200 samples has "
            f"{nearest.numpy().round(3)}; {(time.perf_counter() - start) / len(targets):.0f} s each"
        )


if __name__ == "__main__":
    main()
