import numpy as np
import pytest
import torch
from support import commands
from support.callbacks import Interrupt

import mmdgen
from mmdgen.images.convolutions import doubled_convolution, speed_up
from mmdgen.nets import LayoutNet, Timm

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


def test_a_labels_factors_give_its_layouts_mean_and_covariance():
    net, seen = LayoutNet([3, 16, 16], 2, latent_dim=3, depth=1, width=4), []
    basis = np.linalg.qr(RNG.normal(size=(64, 3)))[0].T * [[9], [6], [3]]
    layouts = torch.tensor(RNG.normal(size=(500, 3)) @ basis + np.arange(64), dtype=torch.float32)
    codes = net.fit_label(1, layouts, 500)(layouts)
    np.testing.assert_allclose(np.cov(codes.T, ddof=0), np.eye(3), atol=1e-3)
    net.read.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten(1)))
    net(torch.nn.functional.pad(codes, (0, net.latent_dim - 3)), torch.ones(500, dtype=torch.long))
    torch.testing.assert_close(seen[0], layouts, atol=1e-3, rtol=0)


def test_a_few_pictures_get_too_few_factors_to_be_stored_one_by_one():
    net, layouts = LayoutNet([3, 16, 16], depth=1, width=4), torch.randn(12, 64)
    net.fit_label(0, layouts, different=6)
    factors = net.factors.weight.detach().view(13, 64)[1:]
    assert torch.linalg.matrix_rank(factors) == 3


def bars(count):
    """A red or a blue bar, at any height."""
    images, rows = np.zeros((count, 16, 16, 3), np.uint8), RNG.integers(12, size=count)
    for image, row, channel in zip(images, rows, RNG.choice([0, 2], count)):
        image[row : row + 4, :, channel] = RNG.integers(150, 256)
    return images


def test_it_learns_a_laws_spread_and_relations():
    settings = dict(config="images", generator="LayoutNet", paired=0.9, dissolve=0.45, batch_size=32, palette=False)
    model = mmdgen.train(bars(400), steps=120, progress=False, allow_copies=True, **settings, **{"generator.width": 16})
    samples = model.sample(400, seed=0)
    profile, colours = samples.sum(1).mean(2), samples.mean((2, 3))
    heights = (profile * torch.arange(16)).sum(1) / profile.sum(1)
    assert heights.std() == pytest.approx(np.arange(12).std(), rel=0.15)
    assert profile.topk(4).values.sum() > 0.85 * profile.sum()
    assert (colours[:, 0] > colours[:, 2]).double().mean() == pytest.approx(0.5, abs=0.1)
    assert (colours.amax(1) / colours.sum(1)).mean() > 0.9


@pytest.mark.parametrize("shape", [(8, 8), (20, 44)])
def test_it_resumes_exactly_while_its_codes_dissolve(shape, workdir):
    images = RNG.integers(256, size=(60, *shape, 3), dtype=np.uint8)
    run = dict(config="images", generator="LayoutNet", paired=0.9, dissolve=0.45, batch_size=8, steps=10)
    mmdgen.train(images, out="whole", **run)
    with pytest.raises(mmdgen.Interrupted):
        mmdgen.train(images, out="parts", trainer={"callbacks": [Interrupt(6)]}, **run)
    assert mmdgen.train(images, out="parts", **run).sample(1).shape == (1, 3, *shape)
    assert commands.same_weights(workdir / "whole", workdir / "parts")


def test_an_encoders_maps_are_its_cells(hub):
    encoder = Timm("convnext_atto.d2_in1k", 64, [1, 2], ["mean", "cells"], grid=4)
    images = torch.rand(2, 3, 64, 64)
    network = encoder.backbone.network
    whole = network.forward_intermediates(encoder.backbone.prepare(images), indices=[1, 2], intermediates_only=True)
    for found, expected in zip(encoder.maps(encoder.blocks(images)), whole, strict=True):
        torch.testing.assert_close(found, torch.nn.functional.adaptive_avg_pool2d(expected, 4))


def test_the_faster_layers_compute_what_the_plain_ones_do():
    conv, x = torch.nn.Conv2d(4, 6, 3, padding=1).double(), torch.randn(2, 4, 5, 7, dtype=torch.float64)
    outputs = doubled_convolution(x, conv), conv(torch.nn.functional.interpolate(x, scale_factor=2))
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), [conv.weight, conv.bias]) for y in outputs))
    network = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 1), torch.nn.GELU(), torch.nn.GELU("tanh"))
    expected = network(x := x.float().contiguous(memory_format=torch.channels_last))
    speed_up(network)
    torch.testing.assert_close(network(x), expected)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(network(x).float(), expected, atol=0.03, rtol=0)
