"""Fashion-MNIST at equal wall time, scored in the features of a small classifier.

    python benchmarks/fashion.py --seconds 300 "" "--head sinkhorn" dcgan "dcgan width=32" fashion-mnist

Each argument is a row: settings for ``mmdgen train`` (none for the default preset), ``dcgan`` with
its options, or a model that is already trained. Scores compare 10,000 samples with 10,000 training
images. A trained model is also checked for copies and labels, beside the test split.
"""

import argparse
import shlex
import time
from pathlib import Path

import lightning
import torch
from assemble import build, plain_trainer
from dcgan import train_dcgan
from judge import Judge, trained_judge

import mmdgen
from mmdgen import pictures
from mmdgen.data import ImageDataModule
from mmdgen.metrics import ImageScorer
from mmdgen.nets import Model
from mmdgen.resources import cache_folder


class Deadline(lightning.Callback):
    """Keeps the run's total at the steps that fit the time, so that its schedules end on time too."""

    def __init__(self, seconds: float) -> None:
        self.end = time.perf_counter() + seconds  # encoding the real images counts

    def on_train_batch_end(self, trainer: lightning.Trainer, *args: object) -> None:
        now, step = time.perf_counter(), trainer.global_step
        if step == 1:
            self.first = now
        elif step >= 20:
            trainer.fit_loop.epoch_loop.max_steps = step + max(0, int((self.end - now) * step / (now - self.first)))


def train(row: str, seed: int, seconds: float, data: ImageDataModule, images: torch.Tensor) -> tuple[Model, int | str]:
    if row.startswith("dcgan"):
        torch.manual_seed(seed)
        options = {
            key: (float if key == "lr" else int)(value) for key, value in (word.split("=") for word in row.split()[1:])
        }
        generator, steps = train_dcgan(images, seconds, **options)
        return Model(generator, data.domain), steps
    if row and not row.startswith("--"):
        return mmdgen.load(row), ""
    own_data, module, chosen = build(
        "--data", "fashion-mnist", "--config", "images", "--seed", str(seed), *shlex.split(row)
    )
    trainer = plain_trainer(accelerator="cpu", max_steps=chosen.steps, callbacks=[Deadline(seconds)])
    trainer.fit(module, own_data)
    return module.model, trainer.global_step


def label_agreement(model: Model, judge: Judge) -> float:
    return sum((judge.classify(judge(model.sample(500, c, c))).argmax(1) == c).sum().item() for c in range(10)) / 5000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["", "dcgan"])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--grids", type=Path, help="a folder for a picture of each row")
    args = parser.parse_intermixed_args()
    data = ImageDataModule("fashion-mnist")
    images, labels = (torch.from_numpy(array[:60_000]) for array in (data.samples.values[:, None], data.samples.labels))
    judge = trained_judge(images, labels, cache_folder() / "fashion-judge.safetensors")
    scorer = ImageScorer(judge, data, n=10_000)

    def show(name: str, seed: object, steps: object, found: dict[str, float], note: str = "") -> None:
        cells = [f"{found['frechet']:.1f}", *(f"{found[key]:.3f}" for key in ("precision", "recall"))]
        copies = (
            f" copies {found['copies']:.4f}, nearest {found['nearest_training_image']:.3f}" if "copies" in found else ""
        )
        print(f"| {name} | {seed} | {steps} | {' | '.join(cells)} |{copies}{note}", flush=True)

    print(f"{torch.get_num_threads()} thread(s), {args.seconds:g} s a run\n")
    print("| row | seed | steps | Fréchet | precision | recall |")
    print("| --- " * 6 + "|")
    for number, row in enumerate(args.rows):
        for seed in args.seeds:
            model, steps = train(row, seed, args.seconds, data, images)
            if steps:
                found = {key.partition("[")[0]: value for key, value in scorer.for_logging(model).items()}
                show(row or "default", seed, steps, found)
            else:
                both = scorer(model)
                show("held-out real images", "", "", both["held_out"])
                agreement = f", labels agreed {label_agreement(model, judge):.3f}" if model.domain.classes else ""
                show(row, "", "", both["generated"], agreement)
            if args.grids:
                pictures.save_picture(
                    pictures.image_grid(model.sample(120, 0), 15), args.grids / f"{number}-{seed}.png"
                )


if __name__ == "__main__":
    main()
