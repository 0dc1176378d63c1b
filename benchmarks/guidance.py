"""What guidance gains and costs when sampling: python benchmarks/guidance.py cifar10 --data train/"""

import argparse

from judge import PhotoJudge

import mmdgen
from mmdgen.cli.startup import keep_freed_memory
from mmdgen.data import ImageDataModule


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="one with classes")
    parser.add_argument("--data", required=True)
    parser.add_argument("--levels", type=float, nargs="+", default=[0, 0.5, 1.5])
    args = parser.parse_args()
    keep_freed_memory()
    model, judge = mmdgen.load(args.model), PhotoJudge.dinov2(ImageDataModule(args.data, fallback_size=64).prepared())
    print("| guidance | Fréchet | precision | recall | classes agreed |")
    for level in args.levels:
        print(f"| {level:g} | {judge.of(model, level)} | {judge.label_agreement(model, level):.0%} |", flush=True)


if __name__ == "__main__":
    main()
