import sys
from pathlib import Path
from types import SimpleNamespace

import lightning
import pytest
import torch
import yaml
from support import commands
from support.callbacks import Interrupt
from support.commands import train_small
from support.data import POINTS
from support.recorder import Memory

import mmdgen
from mmdgen import devices
from mmdgen.run.callbacks import budget

pytestmark = pytest.mark.usefixtures("workdir")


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
    train_small(POINTS, out="timed", **run)
    assert clock.now == pytest.approx(120, rel=0.05)
    steps = yaml.safe_load(Path("timed/config.yaml").read_text())["steps"]
    train_small(POINTS, out="counted", **run | {"minutes": None, "steps": steps})
    assert commands.same_weights(workdir / "timed", workdir / "counted")
    with pytest.raises(mmdgen.Interrupted):
        train_small(POINTS, out="parts", trainer={"callbacks": [Interrupt(9)]}, **run)

    class SlowerThanRehearsed(lightning.Callback):
        def on_train_batch_start(self, *args):
            clock.now += 0.3

    clock.now = 0.0
    train_small(POINTS, out="corrected", trainer={"callbacks": [SlowerThanRehearsed()]}, **run)
    assert clock.now == pytest.approx(120, rel=0.05)
    assert (
        yaml.safe_load(Path("corrected/config.yaml").read_text())["steps"]
        == torch.load("corrected/last.ckpt")["global_step"]
        < steps
    )
    slowed("training_step", 5.0)  # the stored number stands, however slow the machine is now
    train_small(POINTS, out="parts", **run)
    assert commands.same_weights(workdir / "timed", workdir / "parts")
    train_small(POINTS, out="parts", **run | {"minutes": 20})
    assert torch.load("parts/last.ckpt")["global_step"] > steps
