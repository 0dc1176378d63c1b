"""Image generators side by side, scored in the features of a network that none of them trains on.

    python benchmarks/images.py --seconds 300 "" "--head sinkhorn" dcgan "dcgan width=32" fashion-mnist
    python benchmarks/images.py --data photos/ --seconds 300 "" "--config images" dcgan

Each argument is a row: settings for ``mmdgen train`` (none for the default preset), ``dcgan`` with
its options, or a model that is already trained. Rows have equal wall time, set-up included,
unless they set ``--steps``. ``--pixel-noise LENGTH`` at the start of a row moves the noise in front of the encoders.
A trained model is also checked for copies and labels, beside the held-out images.
"""

import argparse
import shlex
from pathlib import Path

import torch
from dcgan import train_dcgan
from judge import FashionJudge, PhotoJudge
from pixel_noise import PixelNoise
from rows import train_row

import mmdgen
from mmdgen import pictures
from mmdgen.data import ImageDataModule
from mmdgen.metrics import ImageScorer
from mmdgen.nets import Model


def train(words: list[str], seed: int, seconds: float, data: ImageDataModule) -> tuple[Model, int]:
    if words[:1] == ["dcgan"]:
        torch.manual_seed(seed)
        options = {key: (float if key == "lr" else int)(value) for key, value in (w.split("=") for w in words[1:])}
        generator, steps = train_dcgan(data.rows(data.partition.train), seconds, **options)
        return Model(generator, data.domain), steps
    callbacks = []
    if words[:1] == ["--pixel-noise"]:
        callbacks, words = [PixelNoise(float(words[1]))], words[2:]
    return train_row(
        data.source, words, seed=seed, minutes=seconds / 60, device="cpu", trainer={"callbacks": callbacks}
    )


@torch.no_grad()
def label_agreement(model: Model, judge: FashionJudge | PhotoJudge, each: int) -> float:
    classes = range(len(model.domain.classes))
    agreed = [judge.classify(judge(model.sample(each, c, c))).argmax(1) == c for c in classes]
    return torch.cat(agreed).double().mean().item()


def show(name: str, seed: object, steps: object, found: dict[str, float], note: str = "") -> None:
    cells = [f"{found['frechet']:.1f}", *(f"{found[key]:.3f}" for key in ("precision", "recall"))]
    if "copies" in found:
        note = f" copies {found['copies']:.4f}, nearest {found['nearest_training_image']:.3f}{note}"
    print(f"| {name} | {seed} | {steps} | {' | '.join(cells)} |{note}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["", "dcgan"])
    parser.add_argument("--data", default="fashion-mnist", help="or a folder of photographs")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--grids", type=Path, help="a folder for a picture of each row")
    args = parser.parse_intermixed_args()
    data = ImageDataModule(args.data)
    judge, n = (FashionJudge(data), 10_000) if args.data == "fashion-mnist" else (PhotoJudge(data), 2000)
    scorer = ImageScorer(judge, data, n)

    print(f"{torch.get_num_threads()} thread(s), {n:,} samples in the features of {judge.name}\n")
    print("| row | seed | steps | Fréchet | precision | recall |\n" + "| --- " * 6 + "|")
    for number, row in enumerate(args.rows):
        for seed in args.seeds:
            if not row or row.startswith(("--", "dcgan")):
                model, steps = train(shlex.split(row), seed, args.seconds, data)
                scorer.check(model)  # a row may not be judged by its own encoder
                found = {key.partition("[")[0]: value for key, value in scorer.for_logging(model).items()}
                show(row or "default", seed, steps, found)
            else:
                both = scorer(model := mmdgen.load(row))
                show("held-out real images", "", "", both["held_out"])
                agreed = f", labels agreed {label_agreement(model, judge, n // 20):.3f}" if model.domain.classes else ""
                show(row, "", "", both["generated"], agreed)
            if args.grids:
                grid = pictures.image_grid(model.sample(120, 0), 15)
                pictures.save_picture(grid, args.grids / f"{number}-{seed}.png")


if __name__ == "__main__":
    main()
