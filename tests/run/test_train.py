import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import commands
from support.commands import train_small
from support.data import POINTS

import mmdgen
from mmdgen import load
from mmdgen.data import ArrayDataModule
from mmdgen.training import FlowModule

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("data", ["points.npy", "my [red] photos"])
def test_python_and_the_command_give_the_same_weights(data, pictures, workdir):
    np.save("points.npy", POINTS)
    model = train_small(data, steps=4, seed=2, lr=1e-3, out="python", **{"head.kernel.bandwidth": [0.1, 1]})
    arguments = "--steps", 4, "--seed", 2, "--lr", "1e-3", "--head.kernel.bandwidth", "[0.1, 1]", "--out", "command"
    assert commands.train("--data", data, *arguments) == 0
    assert commands.same_weights(workdir / "python", workdir / "command")
    assert torch.equal(model.sample(4, seed=0), mmdgen.load("command").sample(4, seed=0))


def test_a_path_an_array_a_tensor_and_a_data_module_train_alike(workdir):
    np.save("points.npy", POINTS)
    sources = Path("points.npy"), POINTS, torch.from_numpy(POINTS), ArrayDataModule(POINTS)
    for i, source in enumerate(sources):
        train_small(source, steps=3, out=Path(f"run{i}"))
        assert commands.same_weights(workdir / "run0", workdir / f"run{i}")


def test_arrays_get_a_folder_each_and_a_data_modules_options_count():
    data = ArrayDataModule(POINTS, labels=POINTS[:, 0] > 5, conditional=True)
    assert train_small(data, steps=1).domain.classes == ["False", "True"]
    assert data.clusters == 1
    train_small(POINTS + 1, steps=1)
    assert len(list(Path("runs").glob("array-*"))) == 2


def test_evaluate_gives_what_the_command_prints(capsys):
    assert commands.mmdgen("eval", "ring", "--data", "ring", "--json", "-n", 300) == 0
    assert mmdgen.evaluate(mmdgen.load("ring"), "ring", n=300) == json.loads(capsys.readouterr().out)


def test_running_out_of_memory_names_the_setting(monkeypatch, capsys):
    def exhaust(*args):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(FlowModule, "training_step", exhaust)
    assert commands.train("--steps", 2) == 1
    assert "Lower --batch_size (now 32)" in capsys.readouterr().err
    assert (
        commands.train("--steps", 2, "--batch_size", 16) == 1
    )  # nothing was saved, so the folder takes the new setting
    assert "(now 16)" in capsys.readouterr().err


def test_a_callback_that_stops_training_leaves_a_model(capsys):
    timer = "[{class_path: Timer, init_args: {duration: '00:00:00:01'}}]"
    for _ in range(2):  # the second time, the timer has run out before the first step
        assert commands.train("--steps", 10**7, "--trainer.callbacks", timer) == 0
        assert "a callback stopped training" in capsys.readouterr().out
        assert torch.load("runs/ring/last.ckpt")["global_step"] > 0
        torch.testing.assert_close(load("runs/ring").sample(3, seed=0), load("runs/ring/last.ckpt").sample(3, seed=0))
