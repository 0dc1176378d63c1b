import numpy as np
import pytest
import torch
from support import commands
from support import reference as ref
from support.callbacks import Interrupt

import mmdgen
from mmdgen.heads import Learned
from mmdgen.kernels import Gaussian


def test_the_witness_is_that_of_the_kernel_on_the_features():
    x, y = ref.samples(2, dtype=torch.float64)
    head, offset = Learned(Gaussian(0.7), torch.nn.Linear(2, 3).double()), 0.2 * torch.randn_like(x)
    head.observe(x, y)
    linear = torch.cat([torch.eye(2), head.scale * 2**0.5 * head.network.weight.detach()])  # distances ignore the bias
    expected = ref.gradient("gaussian", 0.7, *(points @ linear.T for points in (x + offset, x, y))) @ linear.numpy()
    for found in (head(x, y).grad(x + offset), head(x, y).grad_at_particles(offset)):
        assert ref.error(found, expected) < 1e-9


def test_it_finds_the_one_direction_in_which_two_samples_differ():
    def samples():
        x, y = torch.randn(2, 128, 30) / 60**0.5
        return x * torch.tensor([0.2] + [1] * 29), y

    head = Learned(Gaussian(1.0), lr=3e-3)
    for _ in range(200):
        head.observe(*samples())
    x, y = (torch.cat(parts) for parts in zip(*(samples() for _ in range(6))))
    learned, fixed = (mmdgen.mmd2(f(x), f(y), Gaussian(1.0), unbiased=True) for f in (head.features, torch.clone))
    assert learned > 20 * fixed.abs()


def test_it_trains_as_one_setting_and_resumes_exactly(workdir):
    points, run = np.random.default_rng(0).random((200, 2)), dict(head="learned", steps=6, batch_size=32)
    mmdgen.train(points, out="whole", **run)
    with pytest.raises(mmdgen.Interrupted):
        mmdgen.train(points, out="parts", trainer={"callbacks": [Interrupt(3)]}, **run)
    halfway = torch.load("parts/last.ckpt")["state_dict"]["objective.flows.0.head.network.0.weight"]
    mmdgen.train(points, out="parts", **run)
    assert commands.same_weights(workdir / "whole", workdir / "parts")
    assert not torch.equal(
        halfway, torch.load("parts/last.ckpt")["state_dict"]["objective.flows.0.head.network.0.weight"]
    )


def test_a_time_budget_gives_its_lazy_network_the_weights_that_the_same_steps_do(workdir):
    points, run = np.random.default_rng(0).random((200, 2)), dict(head="learned", batch_size=32)
    mmdgen.train(points, minutes=0.01, out="timed", **run)
    timed = torch.load("timed/last.ckpt")
    mmdgen.train(points, steps=timed["global_step"], out="counted", **run)
    torch.testing.assert_close(timed["state_dict"], torch.load("counted/last.ckpt")["state_dict"], atol=0, rtol=0)
