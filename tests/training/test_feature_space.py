import numpy as np
import pytest
import torch
from support.training import flow, trainer

from mmdgen.data import ArrayDataModule
from mmdgen.nets import ConvNet, Edges, Pixels
from mmdgen.training import FlowModule
from mmdgen.training.feature_space import FeatureSpace

RNG = np.random.default_rng(0)


def test_groups_are_scaled_so_that_real_samples_are_one_apart():
    data = ArrayDataModule(RNG.integers(256, size=(90, 16, 16, 3), dtype=np.uint8))
    module = FlowModule(ConvNet([3, 16, 16]), flow(), [Pixels(), Edges()], batch_size=4)
    trainer(max_steps=1).fit(module, data)
    for block in module.space(data.rows(np.arange(90))):
        assert torch.pdist(block[:, 0]).square().mean().item() == pytest.approx(1, rel=1e-3)


def test_scales_from_unequal_chunks_are_those_of_all_rows():
    points = torch.randn(50, 3) * torch.tensor([1.0, 5.0, 0.0]) + torch.arange(50.0)[:, None] * torch.tensor([1, 0, 0])
    space = FeatureSpace([Pixels()])
    space.fit(lambda: (points + 7).split([1, 30, 19]))
    expected = (points.double() - points.double().mean(0)) / (2 * points.double().var(0).sum()).sqrt()
    torch.testing.assert_close(space(points + 7)[0][:, 0], expected.float())
