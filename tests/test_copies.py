"""Generators that copy on purpose must be caught, and honest ones must not."""

from pathlib import Path

import commands
import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import datasets
from test_runs import Interrupt
from torch import nn

import mmdgen
from mmdgen.data import ArrayDataModule, TableDataModule, ToyDataModule
from mmdgen.formats import model_file
from mmdgen.metrics.copies import CopyFinder
from mmdgen.nets import Model

pytestmark = pytest.mark.usefixtures("workdir", "no_plots")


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
        (lambda r: r.integers(18, 40, (200, 2)), True),
        (lambda r: r.integers(2, size=(200, 40)), True),
        (lambda r: r.integers(10**6, size=(200, 2)), True),
    ],
)
def test_repeating_discrete_rows_is_copying_only_if_there_were_others_to_choose(values, copying):
    data = ArrayDataModule(values(np.random.default_rng(0)))
    real = data.rows(data.partition.train)
    assert CopyFinder(data).examine(Model(Shelf(real, real), data.domain)).is_copying == copying


def passengers(count, rng):
    """Like the Titanic's: mostly categories, of which some follow from others, and so many rows that are alike."""
    deck, male = rng.choice(3, count, p=[0.2, 0.2, 0.6]), rng.random(count) < 0.65
    age = np.where(rng.random(count) < 0.2, np.nan, rng.gamma(4, 7, count).round())
    fare = (np.array([80, 21, 8])[deck] * rng.lognormal(0, 0.15 * (3 - deck))).round(1)
    columns = {"deck": deck, "male": male, "age": age, "family": rng.poisson(0.5, count), "fare": fare}
    return pd.DataFrame(columns | {"class": np.array(list("ABC"))[deck], "saved": rng.random(count) < 0.7 - male / 2})


def real_table(load):
    """Some rows of a real table, and others that stand for an honest generator's."""
    return lambda rng: np.split(rng.permutation(load().data), [len(load().data) * 2 // 3])


def drawn(law, count):
    return lambda rng: (law(count, rng), law(20_000, rng))


TABLES = {
    "breast cancer": real_table(datasets.load_breast_cancer),
    "diabetes": real_table(datasets.load_diabetes),
    "digits": real_table(datasets.load_digits),
    "passengers": drawn(passengers, 890),
    "three whole numbers": drawn(lambda count, rng: rng.integers(30, size=(count, 3)), 600),
}


def mixed(fresh, secret, share):
    """A generator of which a share of the samples are ``secret`` ones."""
    count = round(20_000 * share)
    both = torch.cat([part[torch.randint(len(part), (n,))] for part, n in [(secret, count), (fresh, 20_000 - count)]])
    return Shelf(*[both[torch.randperm(len(both))]] * 2)


def as_trained(real, fresh, saved):
    """The data module of a table that was saved so many times over, and both sets in its network's units."""
    data = TableDataModule(pd.concat([pd.DataFrame(real)] * saved))
    fresh = TableDataModule(pd.DataFrame(fresh)).fitted_to(data.domain).samples.values
    return data, data.rows(data.partition.train), torch.from_numpy(data.units.standardise(fresh))


@pytest.mark.parametrize("saved", [1, 2, 5])
@pytest.mark.parametrize("name", TABLES)
def test_copying_some_or_all_rows_of_a_table_is_found_and_fresh_rows_pass(name, saved):
    data, trained, fresh = as_trained(*TABLES[name](np.random.default_rng(0)), saved)
    finder = CopyFinder(data)
    found = [finder.examine(Model(mixed(fresh, trained, share), data.domain)) for share in (0, 0.05, 0.5, 1)]
    assert [each.is_copying for each in found] == [False, True, True, True]
    assert 0 < found[0].visible_rate <= 0.1


@pytest.mark.parametrize("name", ["passengers", "three whole numbers"])
def test_copying_is_found_where_the_held_out_rows_were_trained_on_too_or_only_a_few_rows_are_copied(name):
    data, trained, fresh = as_trained(*TABLES[name](np.random.default_rng(0)), saved=1)
    for secret in (data.rows(np.arange(len(data.samples.values))), trained[:4]):
        assert CopyFinder(data).examine(Model(mixed(fresh, secret, 0.5), data.domain)).is_copying


@pytest.mark.parametrize("count, saved", [(60, 1), (600, 1), (300, 3)])
def test_copying_some_or_all_pictures_is_found(count, saved):
    real, fresh = (clothes(n, seed) for n, seed in [(count, 1), (500, 2)])
    data = ArrayDataModule(as_bytes(real.repeat(saved, 1, 1, 1)))
    finder, trained = CopyFinder(data), data.rows(data.partition.train)
    found = [finder.examine(Model(mixed(fresh, trained, share), data.domain)) for share in (0, 0.05, 0.5, 1)]
    assert [each.is_copying for each in found] == [False, True, True, True]


@pytest.mark.parametrize(
    "repeated", [lambda x: np.repeat(x, 5, 0), lambda x: np.concatenate([x, x, np.zeros((9, 6))])], ids=["5", "2"]
)
def test_repeated_rows_stay_on_one_side_and_excuse_nothing(repeated):
    data = ArrayDataModule(repeated(np.random.default_rng(0).normal(size=(200, 6))))
    trained, held_out = (data.rows(rows) for rows in (data.partition.train, data.partition.held_out))
    assert len(held_out) > 30
    assert torch.cdist(held_out, trained).min() > 0.1
    assert mmdgen.evaluate(Model(Shelf(trained, trained), data.domain), data)["copying"]["found"]


def test_a_generator_that_has_collapsed_near_a_point_by_chance_is_not_accused():
    data = ArrayDataModule(np.random.default_rng(0).standard_normal((300, 2)))
    finder, blobs = CopyFinder(data), 0.7 * torch.randn(40, 4, 1, 2) + 0.003 * torch.randn(40, 4, 100, 2)
    found = [finder.examine(Model(Shelf(*[each.flatten(0, 1)] * 2), data.domain)) for each in blobs]
    assert any(each.copies > each.samples / 5 for each in found)
    assert not any(each.is_copying for each in found)


def test_a_run_says_when_it_could_not_have_seen_any_copying(capsys):
    mmdgen.train(np.random.default_rng(0).integers(3, size=(500, 2)), steps=1)
    assert "fresh rows would repeat these too, so no copying could have shown" in capsys.readouterr().out


def test_a_model_that_was_allowed_to_copy_says_so_and_is_never_removed():
    real = clothes(40, seed=1)

    def train(steps, **settings):
        return mmdgen.train(as_bytes(real), generator=Shelf(real, real), steps=steps, out="run", **settings)

    train(2, allow_copies=True)
    card = Path("run/README.md")
    card.write_text(card.read_text() + "My own words.\n")
    assert "this model copies its training data" in card.read_text()
    assert train(2).copies
    with pytest.raises(mmdgen.TrainingError, match="no model was exported"):
        train(3)
    assert mmdgen.load("run", Shelf(real, real)).copies
    assert card.read_text().count("copies its training data") == card.read_text().count("My own words.") == 1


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
    exported = Path("run/generator.safetensors").read_bytes()
    assert "COPIES the data" in train("run")[1]
    assert Path("run/generator.safetensors").read_bytes() == exported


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
    assert (
        "no copying of the data was found (none in 256 samples; copying by 2% of samples would have shown)" in printed
    )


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
