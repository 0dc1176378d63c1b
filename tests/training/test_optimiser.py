import lightning
import pytest
import torch
from support.mps import on_mps
from support.training import flow, trainer
from torch import nn

from mmdgen.data import ToyDataModule
from mmdgen.nets import MLP
from mmdgen.training import FlowModule, TrainingOptions
from mmdgen.training.optimiser import Optimiser

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_step_that_is_not_finite_is_skipped_on_mps_whose_adam_would_take_it():
    network, policy = MLP(), Optimiser(TrainingOptions())
    optimizer, before = torch.optim.SGD(network.parameters(), 0.1), network.out.weight.clone()  # it has no found_inf
    for parameter in network.parameters():
        parameter.grad = on_mps(torch.full_like(parameter, torch.nan))
    policy.clip_or_skip(optimizer, None)
    optimizer.step()
    assert torch.equal(network.out.weight, before)
    assert policy.skipped == 1


def weights(network):
    return nn.utils.parameters_to_vector(p.contiguous() for p in network.parameters()).detach().cpu()


class Spoiler(lightning.Callback):
    """Makes one step's gradient NaN, and records the weights after every step."""

    def __init__(self, step):
        self.step, self.history = step, []

    def on_after_backward(self, trainer, module):
        if trainer.global_step == self.step:
            module.generator.out.bias.grad.fill_(float("nan"))

    def on_train_batch_end(self, trainer, module, *args):
        self.history.append(weights(module.generator))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_a_step_that_is_not_finite_never_reaches_the_weights(precision, device):
    module, spoiler = FlowModule(MLP(2, width=16), flow(), batch_size=32), Spoiler(step=18)
    trainer(max_steps=22, callbacks=[spoiler], accelerator=device, precision=precision).fit(module, ToyDataModule())
    moved = [not torch.equal(a, b) for a, b in zip(spoiler.history[16:], spoiler.history[17:])]
    assert moved == [True, False, True, True, True]
    assert weights(module.ema_generator).isfinite().all()
