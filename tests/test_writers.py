import zipfile

import numpy as np
import pytest
import torch
from support import commands

from mmdgen import load
from mmdgen.data.sources import open_source
from mmdgen.writers import Order, walk

pytestmark = pytest.mark.usefixtures("workdir")


def test_samples_go_back_in_the_form_that_the_data_had():
    images = 2 * torch.rand(20, 1, 8, 12) - 1
    torch.save({"x": images, "y": torch.arange(20) % 2 + 5}, "data.pt")
    assert commands.train("--data", "data.pt", "--steps", 1, "--conditional", "true", "--out", "run") == 0
    for name in ("a.pt", "a.npz", "a.npy", "a.zip"):
        assert commands.mmdgen("sample", "run", "-n", 3, "--class", 6, "--out", name) == 0
    expected = 2 * load("run").sample(3, seed=0, label=6) - 1
    for found in (torch.load("a.pt"), np.load("a.npy"), np.load("a.npz")["samples"]):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert np.load("a.npz")["labels"].tolist() == [6, 6, 6]
    assert zipfile.ZipFile("a.zip").namelist() == ["000000.png", "000001.png", "000002.png"]
    np.testing.assert_allclose(open_source("a.zip").rows(np.arange(3)), (expected + 1) / 2, atol=1 / 255)


def test_a_walk_passes_smoothly_through_other_classes_unless_one_is_asked_for(grain_model):
    def mixtures(**options):
        seen = []
        with grain_model.generator.register_forward_hook(lambda net, inputs, output: seen.append(inputs[1])):
            list(walk(Order(grain_model, 9, {"seed": 0, **options})))
        return torch.stack(seen)

    free, of_b = mixtures(), mixtures(label="b")
    assert (free - free.roll(1, 0)).abs().max() < 0.07
    assert ((free[..., :2].sum(-1) == 1).any(0) & (free[..., 2:].sum(-1) == 1).any(0)).any()
    assert not of_b[..., :2].any()
    latents, labels = torch.randn(4, grain_model.generator.latent_dim), torch.arange(4)
    torch.testing.assert_close(grain_model.generator(latents, torch.eye(4)), grain_model.generator(latents, labels))
