"""Image generators side by side, scored in the features of networks that none of them trains on.

    python benchmarks/images.py --seconds 300 "" "--head sinkhorn" dcgan "dcgan width=32" fashion-mnist
    python benchmarks/images.py --data photos/ --seconds 300 "" "--muon null" projected "projected --head.lr 0.001"

Each argument is a row: settings for ``mmdgen train`` (none for the default preset), ``dcgan`` with its
options, ``projected`` with further settings, or a model that is already trained. Rows have equal wall time, set-up
included, unless they set ``--steps``. A trained model is also checked for labels.
"""

import argparse
import shlex
import time
from pathlib import Path

import torch
from dcgan import train_dcgan
from judge import FashionJudge, Judge, PhotoJudge
from rows import train_row

import mmdgen
from mmdgen import pictures
from mmdgen.cli.startup import keep_freed_memory
from mmdgen.data import ImageDataModule
from mmdgen.formats import model_file
from mmdgen.images.showing import image_grid
from mmdgen.nets import Model

PROJECTED = Path(__file__).with_name("projected.yaml")


def train(words: list[str], seed: int, seconds: float, data: ImageDataModule | torch.Tensor) -> tuple[Model, int]:
    if words[:1] == ["dcgan"]:
        assert isinstance(data, ImageDataModule), "dcgan takes no --subset"
        torch.manual_seed(seed)
        options = {
            key: int(value) if value.isdecimal() else float(value) for key, value in (w.split("=") for w in words[1:])
        }
        generator, steps = train_dcgan(data.rows(data.prepared().partition.train), seconds, **options)
        return Model(generator, data.domain), steps
    if words[:1] == ["projected"]:
        words = ["--config", str(PROJECTED), *words[1:]]
    return train_row(data, words, seed=seed, minutes=seconds / 60, device="cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["", "dcgan"])
    parser.add_argument("--data", default="fashion-mnist", help="or a folder of photographs")
    parser.add_argument("--size", type=int, help="by default 64, or their own if that is smaller")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--subset", type=int, help="train on only so many images, and compare with the others")
    parser.add_argument("--second-judge", action="store_true", help="score photographs with ResNet-50 too")
    parser.add_argument("--keep", type=Path, help="a folder for each row's picture and model")
    args = parser.parse_intermixed_args()
    keep_freed_memory()
    data = ImageDataModule(args.data, args.size, fallback_size=64)
    dataset = data.prepared()
    judges: list[Judge] = [FashionJudge(dataset)] if args.data == "fashion-mnist" else [PhotoJudge.dinov2(dataset)]
    judges += [PhotoJudge(dataset, "resnet50.a1_in1k", 96)] if args.second_judge else []
    source: ImageDataModule | torch.Tensor = data
    if args.subset:
        source = data.rows(dataset.partition.train[-args.subset :])
        for judge in judges:
            judge.references = min(judge.references, len(dataset.partition.train) - args.subset)

    print(
        f"{torch.get_num_threads()} thread(s); Fréchet, precision and recall by {', '.join(j.name for j in judges)}\n"
    )
    print("| row | seed | steps | seconds | " + "Fréchet | precision | recall | " * len(judges))
    for number, row in enumerate(args.rows):
        for seed in args.seeds:
            start, note = time.perf_counter(), ""
            if not row or row.startswith(("--", "dcgan", "projected")):
                model, steps = train(shlex.split(row), seed, args.seconds, source)
            else:
                model, steps = mmdgen.load(row), 0
                real = f" labels agreed {judges[0].real_label_agreement():.3f}" if model.domain.classes else ""
                print(f"| held-out real images | | | | {' | '.join(judge.of_held_out() for judge in judges)} |{real}")
                note = f" labels agreed {judges[0].label_agreement(model):.3f}" if model.domain.classes else ""
            cells = [row or "default", seed, steps, round(time.perf_counter() - start), *(j.of(model) for j in judges)]
            print(f"| {' | '.join(map(str, cells))} |{note}", flush=True)
            if args.keep:
                pictures.save_picture(image_grid(model.sample(75, 0), 15), args.keep / f"{number}-{seed}.png")
                model_file.save(model, args.keep / f"{number}-{seed}.safetensors")


if __name__ == "__main__":
    main()
