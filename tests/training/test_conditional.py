from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from support import commands
from support.commands import QUICK
from support.data import modes, pairs

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule
from mmdgen.kernels import Laplace

pytestmark = pytest.mark.usefixtures("workdir")

SMALL = {"progress": False, "generator": {"width": 32, "members": 1, "branches": 4}}


@pytest.mark.parametrize("likelihood", [0, 1])
def test_both_modes_are_right_at_conditions_that_training_never_saw(likelihood):
    model = mmdgen.train(pairs(3000), steps=400, likelihood=likelihood, **SMALL)
    for c in (-0.5, 0.5):
        near = np.abs(model.sample(2000, seed=0, condition=c).numpy() - modes(c)) < 0.35
        assert near.mean(0) == pytest.approx([0.5, 0.5], abs=0.1)
    each = model.sample(300, seed=0, condition=np.tile([-0.5, 0.5], 150))
    torch.testing.assert_close(each[1::2], model.sample(300, seed=0, condition=0.5)[1::2])


MLP = {"config": "points", "progress": False, "batch_size": 512, "steps": 1500}  # which learns a spread more slowly


@pytest.mark.parametrize(("settings", "tolerance"), [(SMALL | {"steps": 500}, 0.2), (MLP, 0.4)])
def test_the_spread_follows_ten_conditions_and_does_not_collapse(settings, tolerance):
    rng = np.random.default_rng(0)
    c = rng.standard_normal((5000, 10))
    model = mmdgen.train((rng.normal(c[:, 0], np.where(c[:, 1] > 0, 0.6, 0.2)), c), **settings)
    for sign, spread in [(1, 0.6), (-1, 0.2)]:
        given = c[sign * c[:, 1] > 0.5][:100]
        draws = model.sample(20_000, seed=0, condition=given.repeat(200, 0)).view(100, 200).numpy()
        assert draws.std(1).mean() == pytest.approx(spread, rel=tolerance)
        assert np.abs(draws.mean(1) - given[:, 0]).mean() < 0.25


def test_a_run_that_learns_its_pairs_by_heart_keeps_earlier_weights(capsys):
    rng = np.random.default_rng(0)
    c = rng.standard_normal((200, 30))
    model = mmdgen.train(
        (rng.standard_normal(200), c), steps=200, weight_decay=0, out="run", **SMALL | {"progress": True}
    )
    state = commands.state(Path("run"))
    assert f"kept the weights of step {state['selection.step']}," in capsys.readouterr().out

    def spread():
        return model.sample(20_000, seed=0, condition=c.repeat(100, 0)).view(200, 100).std(1).median()

    assert spread() > 0.8
    prefix = "selection.running."
    model.generator.load_state_dict({key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)})
    assert spread() < 0.4


class Stop(lightning.Callback):
    def on_train_batch_end(self, trainer, *args):
        trainer.should_stop = trainer.global_step == 15


@pytest.mark.parametrize("config", ["conditions", "points"])
def test_a_stopped_run_resumes_to_the_same_weights(config, workdir):
    settings = QUICK | {"steps": 30, "config": config}
    mmdgen.train(pairs(300), out="whole", **settings)
    mmdgen.train(pairs(300), out="parts", trainer={"callbacks": [Stop()]}, **settings)
    mmdgen.train(pairs(300), out="parts", **settings)
    assert commands.same_weights(Path("whole"), Path("parts"))


def test_the_kernel_and_the_noise_of_the_settings_reach_the_loss():
    changes = [{}, {}, {"head": mmdgen.heads.Exact(Laplace(9.0))}, {"noise": 1.0}]
    for i, change in enumerate(changes):
        mmdgen.train(pairs(300), out=str(i), **QUICK | {"steps": 2} | change)
    assert [commands.same_weights(Path("0"), Path(name)) for name in "123"] == [True, False, False]


def test_counts_and_positive_numbers_keep_their_kind_and_follow_their_laws():
    rng = np.random.default_rng(0)
    c = rng.uniform(0, 2, 4000)
    x = np.stack([rng.poisson(np.exp(c)), rng.lognormal(2 * c, 1)], axis=1)
    counts, sizes = mmdgen.train((x, c), steps=400, **SMALL).sample(4000, seed=0, condition=0.5).T
    assert torch.equal(counts, counts.round().abs())
    assert [counts.mean(), counts.var()] == pytest.approx([np.exp(0.5)] * 2, rel=0.15)
    assert [sizes.log().mean(), sizes.log().std()] == pytest.approx([1, 1], abs=0.15)


def test_a_sharp_law_is_not_taken_for_copying():
    rng = np.random.default_rng(0)
    c = rng.standard_normal((1000, 6))
    model = mmdgen.train((c + 0.01 * rng.standard_normal(c.shape), c), **QUICK | {"steps": 60})
    assert model.sample(500, seed=0, condition=[0] * 6).std().item() == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("conditional", [None, True])
def test_a_run_on_samples_with_both_classes_and_conditions_resumes(conditional):
    x, c = pairs(300)
    for steps in (1, 2):
        data = ArrayDataModule(x, x > 100, conditions=c)
        model = mmdgen.train(data, conditional=conditional, **QUICK | {"steps": steps})
    assert (len(model.domain.classes), model.domain.conditions.width) == (2 if conditional else 0, 1)


def test_further_training_keeps_what_the_conditions_mean():
    x, c = pairs(600)
    first = mmdgen.train((3 * c + x % 0.1, c), out="first", **QUICK)
    second = mmdgen.train((3 * c + x % 0.1, 2 * c), init=first, **QUICK).domain.conditions.columns[0]
    assert second.scale == first.domain.conditions.columns[0].scale
    assert second.limits[1] > 2
    with pytest.raises(InputError, match="not the model's"):
        mmdgen.train((x, np.stack([c, c], 1)), init=first, **QUICK)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": "sinkhorn"}, "--config points"),
        ({"particles": 3}, "even number"),
        ({"likelihood": -1}, "0 or more"),
        ({"conditional": False, "config": "conditions"}, "given conditions"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_is_written(settings, message):
    with pytest.raises(InputError, match=message):
        mmdgen.train(pairs(300), out="run", **QUICK | settings)
    assert not Path("run/config.yaml").exists()
