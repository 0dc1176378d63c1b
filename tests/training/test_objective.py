import pytest
import torch
from support.training import flow, trainer
from torch import nn

import mmdgen
from mmdgen import InputError, NoisyFlow
from mmdgen.data import ToyDataModule
from mmdgen.heads import Exact
from mmdgen.kernels import Laplace
from mmdgen.nets import MLP, Pixels
from mmdgen.training import FlowModule, Term


class TwoViews(nn.Module):
    def forward(self, points):
        return [points, torch.cat([points, points**2], dim=1)]


def test_the_loss_is_the_weighted_sum_of_its_terms():
    heads = Exact(Laplace(0.5)), Exact(Laplace(2.0))
    module = FlowModule(MLP(2), NoisyFlow(heads[0]), [TwoViews()], terms=[Term(), Term(heads[1], 3.0, blocks=[1])])
    trainer(max_steps=1).fit(module, ToyDataModule())
    points = torch.randn(20, 2, requires_grad=True)
    x, y = (dict(enumerate(module.space(values))) for values in (points, torch.randn(30, 2)))

    def mmd(head, block):
        return mmdgen.mmd2(x[block][:, 0], y[block][:, 0], head.kernel)

    expected = (mmd(heads[0], 0) + mmd(heads[0], 1)) / 2 + 3 * mmd(heads[1], 1)
    gradients = [torch.autograd.grad(f, points, retain_graph=True) for f in (module.objective(x, y, None, 0), expected)]
    torch.testing.assert_close(*gradients)
    with pytest.raises(InputError, match="the encoders give 0 to 0"):
        trainer(max_steps=1).fit(FlowModule(MLP(2), flow(), terms=[Term(blocks=[1])]), ToyDataModule())


def test_an_encoders_emphasis_sets_its_share_of_a_term():
    stressed = torch.nn.Tanh()
    stressed.emphasis = 3.0
    module = FlowModule(MLP(2), NoisyFlow(Exact(Laplace(0.5))), [Pixels(), stressed], terms=[Term(weight=2.0)])
    trainer(max_steps=1).fit(module, ToyDataModule())
    points = torch.randn(20, 2, requires_grad=True)
    x, y = (dict(enumerate(module.space(values))) for values in (points, torch.randn(30, 2)))
    plain, other = (mmdgen.mmd2(x[block][:, 0], y[block][:, 0], Laplace(0.5)) for block in (0, 1))
    losses = module.objective(x, y, None, 0), 0.5 * plain + 1.5 * other
    torch.testing.assert_close(*(torch.autograd.grad(loss, points, retain_graph=True) for loss in losses))
