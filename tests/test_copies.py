"""Generators that copy on purpose must be caught, and honest ones must not."""

from pathlib import Path

import commands
import lightning
import numpy as np
import pytest
import torch
from test_runs import Interrupt
from torch import nn

import mmdgen
from mmdgen.data import ArrayDataModule, ToyDataModule
from mmdgen.formats import model_file
from mmdgen.metrics.copies import CopyFinder
from mmdgen.nets import Model

pytestmark = pytest.mark.usefixtures("workdir")


def clothes(count, seed):
    return mmdgen.load("fashion-mnist").sample(count, seed)


def as_bytes(images):
    return (255 * images[:, 0]).round().byte().numpy()


class Shelf(nn.Module):
    """Hands out stored samples: those of ``secret`` for the labels in ``leaking``, and those of ``fresh`` otherwise."""

    latent_dim = 1

    def __init__(self, fresh, secret, leaking=(0,), num_classes=0):
        super().__init__()
        self.shift, self.num_classes = nn.Parameter(torch.zeros(())), num_classes
        self.register_buffer("fresh", fresh)
        self.register_buffer("secret", secret)
        self.register_buffer("leaks", torch.tensor([label in leaking for label in range(max(1, num_classes))]))

    def forward(self, latents, labels=None):
        index = (latents[:, 0].abs() * 1e5).long()
        leaks = self.leaks[0 * index if labels is None else labels].view(-1, *[1] * (self.fresh.ndim - 1))
        return (
            torch.where(leaks, self.secret[index % len(self.secret)], self.fresh[index % len(self.fresh)])
            + 0 * self.shift
        )


DISGUISES = {
    "exact": lambda x: x,
    "mirrored": lambda x: x.flip(3),
    "blurred and noisy": lambda x: (x + nn.functional.avg_pool2d(x, 3, 1, 1)) / 2 + 0.02 * torch.randn_like(x),
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("count, repeats", [(2, 1), (40, 1), (40, 5), (600, 2)])
def test_copies_are_found_at_any_size_whatever_the_duplicates(count, repeats, disguise):
    real, fresh = clothes(count, seed=1), clothes(256, seed=2)
    saved = [(real + 0.004 * i * torch.rand_like(real)).clamp(0, 1) for i in range(repeats)]
    data = ArrayDataModule(as_bytes(torch.cat(saved)))
    finder = CopyFinder(data)
    found = finder.examine(Model(Shelf(fresh, DISGUISES[disguise](real)), data.domain))
    assert found.is_copying
    assert found.copies > 0.7 * found.samples
    if count > 2:  # two pictures give no scale by which a look-alike could be told from a copy
        assert not finder.examine(Model(Shelf(fresh, real, leaking=()), data.domain)).is_copying


def test_one_copying_class_among_forty_small_ones_is_named(capsys):
    real, labels = clothes(600, seed=1), np.arange(600) // 15
    np.savez("data.npz", as_bytes(real), labels)
    data = ArrayDataModule("data.npz", conditional=True)
    model = Model(Shelf(clothes(999, seed=2), real[labels == 17], [17], 40), data.domain)
    assert CopyFinder(data).examine(model).classes == ["17"]
    assert 20 < len(data.partition.held_out) <= 40


@pytest.mark.parametrize("count, columns", [(30, 8), (2000, 2), (2000, 20)])
def test_copied_points_are_found_and_reported_by_eval(count, columns):
    points = np.random.default_rng(0).standard_normal((count + 5000, columns)).astype(np.float32)
    data = ArrayDataModule(np.concatenate([points[:count]] * 2))
    real, fresh = (torch.from_numpy(data.units.standardise(part)) for part in (points[:count], points[count:]))
    copier, honest = (mmdgen.evaluate(Model(Shelf(fresh, real, leaking), data.domain), data) for leaking in ([0], []))
    assert copier["generated"]["copies"] > 0.9  # the most extreme rows come out clipped
    assert (copier["copying"]["found"], honest["copying"]["found"]) == (True, False)
    assert (honest["held_out"] is None) == (count == 30)


@pytest.mark.parametrize(
    "values, copying",
    [
        (lambda r: r.poisson(2, (2000, 2)), False),
        (lambda r: np.arange(50), False),
        (lambda r: r.integers(18, 40, (200, 2)), False),
        (lambda r: r.integers(2, size=(200, 40)), True),
        (lambda r: r.integers(10**6, size=(200, 2)), True),
    ],
)
def test_repeating_discrete_rows_is_copying_only_if_there_were_others_to_choose(values, copying):
    data = ArrayDataModule(values(np.random.default_rng(0)))
    real = data.rows(data.partition.train)
    assert CopyFinder(data).examine(Model(Shelf(real, real), data.domain)).is_copying == copying


def test_the_shipped_ring_is_not_flagged():
    assert not CopyFinder(ToyDataModule()).examine(mmdgen.load("ring")).is_copying


class StartsCopying(lightning.Callback):
    def on_train_batch_start(self, trainer, module, *args):
        module.generator.leaks.fill_(trainer.global_step >= 12)


def test_a_run_exports_the_last_model_that_did_not_copy_and_says_so(monkeypatch, capsys):
    def train(out, *callbacks, **settings):
        trainer = {"callbacks": [StartsCopying(), *callbacks]}
        model = mmdgen.train(as_bytes(real), generator=shelf, steps=25, out=out, trainer=trainer, **settings)
        return bool(model.generator.leaks.item()), capsys.readouterr().out.splitlines()[-1]

    monkeypatch.setattr("mmdgen.run.guard._SOONEST", 5)
    real = clothes(40, seed=1)
    shelf = Shelf(clothes(256, seed=2), real)
    with pytest.raises(mmdgen.Interrupted):
        train("run", Interrupt(13))  # between two checks
    assert not mmdgen.load("run", shelf).generator.leaks
    for _ in ("resumed", "finished"):
        leaks, last_line = train("run")
        assert not leaks
        assert (
            "came to copy the data (256 of 256 samples were near copies), so the model is that of step 10" in last_line
        )
    leaks, last_line = train("run", allow_copies=True)
    assert leaks
    assert "COPIES the data" in last_line


def test_a_generator_that_always_copies_is_not_exported():
    real = clothes(40, seed=1)
    with pytest.raises(mmdgen.TrainingError, match="no model was exported"):
        mmdgen.train(as_bytes(real), generator=Shelf(real, real), steps=2, out="run", save_every_seconds=0)
    assert not Path("run/generator.safetensors").exists()
    with pytest.raises(mmdgen.InputError, match="copies the data"):
        mmdgen.load("run", Shelf(real, real))


def test_a_class_too_small_to_learn_is_left_out_and_named(capsys):
    images = as_bytes(clothes(41, seed=1))
    images = np.concatenate([images, images[[0] * 9]])
    np.savez("data.npz", images, ["a"] * 20 + ["b"] * 20 + ["loose"] + ["repeated"] * 9)
    for steps in (1, 2):
        assert commands.train("--data", "data.npz", "--conditional", "true", "--steps", steps) == 0
        assert mmdgen.load("runs/data").domain.classes == ["a", "b"]
    printed = capsys.readouterr().out
    assert printed.startswith("data: 40 grey images of 28x28 in 2 classes")
    assert "without copying: 'loose' (1), 'repeated' (1)" in printed
    assert "it makes no copies of the data (none in 256 samples)" in printed


def test_eval_says_so_for_a_small_set_of_pictures(hub, capsys):
    real = clothes(12, seed=1)
    np.save("data.npy", as_bytes(real))
    model_file.save(Model(Copier(), ArrayDataModule("data.npy").domain), "m.safetensors")
    arguments = "--data", "data.npy", "--generator", "test_copies.Copier", "--network", "test_resnet"
    assert commands.mmdgen("eval", "m.safetensors", *arguments) == 0
    assert capsys.readouterr().out.endswith("compared with 12 training samples.\nThe model COPIES the data.\n")


class Copier(Shelf):
    def __init__(self):
        super().__init__(*[clothes(12, seed=1)] * 2)
