"""`mmdgen.train` and `mmdgen.evaluate`."""

import io
import json
import logging
import random
import signal
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import commands
import lightning
import numpy as np
import pytest
import torch
import yaml
from commands import same_weights, state
from PIL import Image
from recorder import Memory
from test_runs import Interrupt

import mmdgen
from mmdgen import InputError, devices
from mmdgen.data import ArrayDataModule, DataModule, Samples
from mmdgen.heads import Exact
from mmdgen.kernels import Gaussian, RadialKernel
from mmdgen.nets import MLP, Pixels
from mmdgen.run import budget
from mmdgen.schedules import Halving
from mmdgen.training import Term

pytestmark = pytest.mark.usefixtures("workdir")
POINTS = np.random.default_rng(0).normal([5, -3], [2, 1], (300, 2))
SMALL = dict(batch_size=32, real_batch_size=32, generator={"width": 16}, device="cpu")


def train(data=None, **settings):
    return mmdgen.train(data, **SMALL | settings)


@pytest.mark.parametrize("data", ["points.npy", "my [red] photos"])
def test_python_and_the_command_give_the_same_weights(data, pictures, workdir):
    np.save("points.npy", POINTS)
    model = train(data, steps=4, seed=2, lr=1e-3, out="python", **{"head.kernel.bandwidth": [0.1, 1]})
    arguments = "--steps", 4, "--seed", 2, "--lr", "1e-3", "--head.kernel.bandwidth", "[0.1, 1]", "--out", "command"
    assert commands.train("--data", data, *arguments) == 0
    assert same_weights(workdir / "python", workdir / "command")
    assert torch.equal(model.sample(4, seed=0), mmdgen.load("command").sample(4, seed=0))


def test_a_path_an_array_a_tensor_and_a_data_module_train_alike(workdir):
    np.save("points.npy", POINTS)
    sources = Path("points.npy"), POINTS, torch.from_numpy(POINTS), ArrayDataModule(POINTS)
    for i, source in enumerate(sources):
        train(source, steps=3, out=Path(f"run{i}"))
        assert same_weights(workdir / "run0", workdir / f"run{i}")


def test_arrays_get_a_folder_each_and_a_data_modules_options_count():
    data = ArrayDataModule(POINTS, labels=POINTS[:, 0] > 5, conditional=True)
    assert train(data, steps=1).domain.classes == ["False", "True"]
    assert data.clusters == 1
    train(POINTS + 1, steps=1)
    assert len(list(Path("runs").glob("array-*"))) == 2


def test_our_objects_are_stored_as_settings_that_the_command_can_repeat(workdir):
    terms = [Term(), Term(Exact(Gaussian(2.0)), weight=0.5)]
    train("moons", steps=3, head=Exact(Gaussian([0.1, 1.0])), noise=Halving(0.1, 2), encoders=[Pixels()], terms=terms)
    assert commands.mmdgen("train", "--config", "runs/moons/config.yaml", "--out", "again") == 0
    assert same_weights(workdir / "runs/moons", workdir / "again")
    with pytest.raises(InputError, match=r"head\.kernel\.bandwidth is \[0\.1, 1\.0\] there and 3\.0 here"):
        train("moons", steps=4, head=Exact(Gaussian(3.0)))


def test_the_users_own_objects_train_and_resume_but_must_be_given_again(workdir):
    class Mine(RadialKernel):
        def profile(self, sq_dist):
            return 1 / (1 + sq_dist)

    net = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    before, run = net[0].weight.clone(), dict(steps=6, head=Exact(Mine([0.1, 1.0])), generator=net)
    whole = train(POINTS, out="whole", **run)
    with pytest.raises(KeyboardInterrupt, match="SIGTERM and saved at step 2"):
        train(POINTS, out="parts", trainer={"callbacks": [Interrupt(2, signal.SIGTERM)]}, **run)
    with pytest.raises(InputError, match="given head as an object"):
        train(POINTS, out="parts", generator=net)
    with pytest.raises(InputError, match="other settings"):
        train(POINTS, out="parts", **run | {"head": Exact(Mine(5.0))})
    assert torch.equal(train(POINTS, out="parts", **run).sample(9, seed=0), whole.sample(9, seed=0))
    assert torch.equal(net[0].weight, before)


def test_a_built_generator_decides_the_clusters_and_a_model_can_be_the_start():
    model = train(POINTS, steps=1, generator=MLP(2, num_classes=3), out="first")
    assert len(model.domain.label_weights) == 3
    further = train(POINTS, steps=1, lr=1e-9, init=model, out="second")
    torch.testing.assert_close(further.generator.state_dict(), model.generator.state_dict())


class TwoWidths(torch.nn.Module):
    def forward(self, points):
        return [points, torch.cat([points, points**2], dim=1)]


def test_each_block_has_its_own_state_of_a_head_and_resumes_it_exactly(workdir):
    run = dict(steps=6, head=Memory(), encoders=[TwoWidths()])
    train(POINTS, out="whole", **run)
    with pytest.raises(mmdgen.Interrupted):
        train(POINTS, out="parts", trainer={"callbacks": [Interrupt(3)]}, **run)
    train(POINTS, out="parts", **run)
    assert same_weights(workdir / "whole", workdir / "parts")
    assert [len(state(workdir / "parts")[f"objective.flows.{i}.head.gap"]) for i in (0, 1)] == [2, 4]


class Restless(lightning.Callback):
    def on_train_start(self, *args):
        random.random(), np.random.random(), torch.rand(1)


def test_the_process_is_left_as_it_was_found(capsys):
    def process():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        randomness = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
        level = logging.getLogger("lightning.pytorch").level
        return handlers, list(sys.path), list(warnings.filters), randomness, torch.get_rng_state().tolist(), level

    assert callable(mmdgen.evaluate)  # importing it is not what is tested
    before = process()
    model = train(POINTS, steps=2, progress=False, trainer={"callbacks": [Restless()]})
    mmdgen.evaluate(model, POINTS)
    with pytest.raises(InputError, match="stpes"):
        train(POINTS, stpes=2)
    with pytest.raises(mmdgen.TrainingError):
        train(POINTS, steps=20, lr=1e30, out="diverges", progress=False)
    assert process() == before
    assert capsys.readouterr() == ("", "")


def test_evaluate_gives_what_the_command_prints(capsys):
    assert commands.mmdgen("eval", "ring", "--data", "ring", "--json", "-n", 300) == 0
    assert mmdgen.evaluate(mmdgen.load("ring"), "ring", n=300) == json.loads(capsys.readouterr().out)


def test_a_time_budget_becomes_the_run_of_that_many_steps(workdir, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    timer = SimpleNamespace(monotonic=lambda: clock.now)
    for module in (budget, devices, sys.modules[mmdgen.train.__module__]):
        monkeypatch.setattr(module, "time", timer)

    def slowed(name, seconds):
        real = getattr(mmdgen.training.FlowModule, name)

        def method(*args):
            clock.now += seconds
            return real(*args)

        monkeypatch.setattr(mmdgen.training.FlowModule, name, method)

    slowed("training_step", 0.5), slowed("measure", 2.0), slowed("_prepare", 10.0)
    run = dict(minutes=2, report_every=20, head=Memory())
    train(POINTS, out="timed", **run)
    assert clock.now == pytest.approx(120, rel=0.05)
    steps = yaml.safe_load(Path("timed/config.yaml").read_text())["steps"]
    train(POINTS, out="counted", **run | {"minutes": None, "steps": steps})
    assert same_weights(workdir / "timed", workdir / "counted")
    with pytest.raises(mmdgen.Interrupted):
        train(POINTS, out="parts", trainer={"callbacks": [Interrupt(9)]}, **run)

    class SlowerThanRehearsed(lightning.Callback):
        def on_train_batch_start(self, *args):
            clock.now += 0.3

    clock.now = 0.0
    train(POINTS, out="corrected", trainer={"callbacks": [SlowerThanRehearsed()]}, **run)
    assert clock.now == pytest.approx(120, rel=0.05)
    assert (
        yaml.safe_load(Path("corrected/config.yaml").read_text())["steps"]
        == torch.load("corrected/last.ckpt")["global_step"]
        < steps
    )
    slowed("training_step", 5.0)  # the stored number stands, however slow the machine is now
    train(POINTS, out="parts", **run)
    assert same_weights(workdir / "timed", workdir / "parts")
    train(POINTS, out="parts", **run | {"minutes": 20})
    assert torch.load("parts/last.ckpt")["global_step"] > steps


def test_a_notebook_shows_progress_and_a_model_shows_its_samples(monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda value, **options: shown.append(value))
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr("IPython.display.display", lambda *args, **options: handle)
    model = train(POINTS, steps=2)
    assert '<progress value="2" max="2">' in shown[-2]["text/html"]
    assert np.array_equal(Image.open(io.BytesIO(model._repr_png_())), model.picture())
    assert shown[-1].size == model.picture().size


class Pictures(DataModule):
    loads = 0

    def load(self):
        Pictures.loads += 1
        return Samples(np.random.default_rng(0).integers(256, size=(9, 16, 16), dtype=np.uint8))


def test_the_users_data_module_is_loaded_once_and_fitted_to_the_size():
    assert train("test_python_api.Pictures", steps=1, size=8).domain.shape == [1, 8, 8]
    assert Pictures.loads == 1


def test_a_folder_is_listed_once_and_a_resume_reads_once_and_does_not_cluster(pictures, monkeypatch):
    calls = []

    def count(module, name):
        real = getattr(sys.modules[module], name)
        monkeypatch.setattr(sys.modules[module], name, lambda *a, **k: calls.append(name) or real(*a, **k))

    count("os", "walk"), count("torch", "load"), count("mmdgen.training.preparation", "label_rows")
    train(pictures, steps=1)
    assert calls == ["walk", "label_rows"]
    train(pictures, steps=2)
    assert calls[2:] == ["load", "walk"]
