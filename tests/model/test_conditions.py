from pathlib import Path

import numpy as np
import pytest
import torch
from support import commands
from support.commands import QUICK
from support.data import modes, pairs
from support.training import flow, trainer
from torch.utils.data import DataLoader, TensorDataset

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule
from mmdgen.nets import MLP
from mmdgen.training import FlowModule

pytestmark = pytest.mark.usefixtures("workdir")


def test_both_modes_are_right_at_conditions_that_training_never_saw():
    model = mmdgen.train(pairs(5000), steps=1500, batch_size=192, real_batch_size=192)
    for c in (-0.5, 0.5):
        near = np.abs(model.sample(2000, seed=0, condition=c).numpy() - modes(c)) < 0.35
        assert near.mean(0) == pytest.approx([0.5, 0.5], abs=0.08)
    each = model.sample(300, seed=0, condition=np.tile([-0.5, 0.5], 150))
    torch.testing.assert_close(each[1::2], model.sample(300, seed=0, condition=0.5)[1::2])
    for condition, message in [(None, "needs a condition"), ([1, 2, 3], "once or for each of 5")]:
        with pytest.raises(InputError, match=message):
            model.sample(5, condition=condition)


@pytest.mark.plots
@pytest.mark.parametrize("shape", [(300, 1), (300, 8, 8)])
def test_the_command_trains_resumes_samples_and_scores_pairs(shape, hub, capsys):
    rng = np.random.default_rng(0)
    np.savez("pairs.npz", x=rng.random(shape), conditions=rng.random((300, 3)))
    for steps in (2, 4):
        assert commands.train("--data", "pairs.npz", "--steps", steps) == 0
    assert "given 3 numbers" in capsys.readouterr().out
    assert commands.mmdgen("sample", "runs/pairs", "--condition", 0.1, -0.2, 0.3, "--out", "a.npy") == 0
    assert commands.mmdgen("sample", "runs/pairs", "--out", "b.npy") == 2
    assert not Path("b.npy").exists()
    assert commands.mmdgen("eval", "runs/pairs", "--data", "pairs.npz", "--network", "test_resnet") == 0


def test_fractions_are_conditions_and_never_classes_or_dropped():
    x, c = pairs(300)
    domain = ArrayDataModule(x, labels=c, conditional=True).domain
    assert (domain.classes, domain.conditions.mean) == ([], [pytest.approx(c.mean())])
    with pytest.raises(InputError, match="batches have conditions"):
        trainer(max_steps=1).fit(FlowModule(MLP(1), flow()), DataLoader(TensorDataset(*map(torch.tensor, (x, c))), 50))


@pytest.mark.parametrize("conditional", [None, True])
def test_a_run_on_samples_with_both_classes_and_conditions_resumes(conditional):
    x, c = pairs(300)
    for steps in (1, 2):
        model = mmdgen.train(
            ArrayDataModule(x, x > 100, conditions=c), conditional=conditional, **QUICK | {"steps": steps}
        )
    assert (len(model.domain.classes), model.domain.conditions.width) == (2 if conditional else 0, 1)
