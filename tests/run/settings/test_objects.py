import signal

import pytest
import torch
from support import commands
from support.callbacks import Interrupt
from support.commands import train_small
from support.data import POINTS
from support.recorder import Memory

import mmdgen
from mmdgen import InputError
from mmdgen.heads import Exact
from mmdgen.kernels import Gaussian, RadialKernel
from mmdgen.nets import MLP, Pixels
from mmdgen.schedules import Halving
from mmdgen.training import Term

pytestmark = pytest.mark.usefixtures("workdir")


def test_our_objects_are_stored_as_settings_that_the_command_can_repeat(workdir):
    terms = [Term(), Term(Exact(Gaussian(2.0)), weight=0.5)]
    train_small(
        "moons", steps=3, head=Exact(Gaussian([0.1, 1.0])), noise=Halving(0.1, 2), encoders=[Pixels()], terms=terms
    )
    assert commands.mmdgen("train", "--config", "runs/moons/config.yaml", "--out", "again") == 0
    assert commands.same_weights(workdir / "runs/moons", workdir / "again")
    with pytest.raises(InputError, match=r"head\.kernel\.bandwidth is \[0\.1, 1\.0\] there and 3\.0 here"):
        train_small("moons", steps=4, head=Exact(Gaussian(3.0)))


def test_the_users_own_objects_train_and_resume_but_must_be_given_again(workdir):
    class Mine(RadialKernel):
        def profile(self, sq_dist):
            return 1 / (1 + sq_dist)

    net = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    before, run = net[0].weight.clone(), dict(steps=6, head=Exact(Mine([0.1, 1.0])), generator=net)
    whole = train_small(POINTS, out="whole", **run)
    with pytest.raises(KeyboardInterrupt, match="SIGTERM and saved at step 2"):
        train_small(POINTS, out="parts", trainer={"callbacks": [Interrupt(2, signal.SIGTERM)]}, **run)
    with pytest.raises(InputError, match="given head as an object"):
        train_small(POINTS, out="parts", generator=net)
    with pytest.raises(InputError, match="other settings"):
        train_small(POINTS, out="parts", **run | {"head": Exact(Mine(5.0))})
    assert torch.equal(train_small(POINTS, out="parts", **run).sample(9, seed=0), whole.sample(9, seed=0))
    assert torch.equal(net[0].weight, before)


def test_a_built_generator_decides_the_clusters_and_a_model_can_be_the_start():
    model = train_small(POINTS, steps=1, generator=MLP(2, num_classes=3), out="first")
    assert len(model.domain.label_weights) == 3
    further = train_small(POINTS, steps=1, lr=1e-9, init=model, out="second")
    torch.testing.assert_close(further.generator.state_dict(), model.generator.state_dict())


class TwoWidths(torch.nn.Module):
    def forward(self, points):
        return [points, torch.cat([points, points**2], dim=1)]


def test_each_block_has_its_own_state_of_a_head_and_resumes_it_exactly(workdir):
    run = dict(steps=6, head=Memory(), encoders=[TwoWidths()])
    train_small(POINTS, out="whole", **run)
    with pytest.raises(mmdgen.Interrupted):
        train_small(POINTS, out="parts", trainer={"callbacks": [Interrupt(3)]}, **run)
    train_small(POINTS, out="parts", **run)
    assert commands.same_weights(workdir / "whole", workdir / "parts")
    assert [len(commands.state(workdir / "parts")[f"objective.flows.{i}.head.gap"]) for i in (0, 1)] == [2, 4]
