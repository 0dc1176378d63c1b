import json

import numpy as np
import pytest
import scipy.linalg
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from mmdgen import InputError
from mmdgen.cli.main import main
from mmdgen.data import ArrayDataModule
from mmdgen.formats import model_file
from mmdgen.metrics import scores
from mmdgen.metrics.reports import ImageScorer
from mmdgen.nets import ConvNet, Model
from mmdgen.run import evaluate


def test_frechet_distance_matches_the_formula():
    a, b = torch.randn(300, 5), 2 * torch.randn(400, 5) + 1
    p, q = np.cov(a.T), np.cov(b.T)
    expected = (a.mean(0) - b.mean(0)).square().sum() + np.trace(p + q - 2 * scipy.linalg.sqrtm(p @ q).real)
    assert scores.frechet_distance(a, b) == pytest.approx(expected.item(), rel=1e-5)


def test_kid_matches_the_formula_on_few_samples_and_leaves_the_global_generator_alone():
    a, b = torch.randn(2, 50, 5, dtype=torch.float64) + torch.tensor([0, 1])[:, None, None]
    aa, bb, ab = ((x @ y.T / 5 + 1) ** 3 for x, y in [(a, a), (b, b), (a, b)])
    expected = (aa.sum() - aa.trace() + bb.sum() - bb.trace()) / (50 * 49) - 2 * ab.mean()
    state = torch.get_rng_state()
    assert scores.kernel_distance(a, b) == pytest.approx(expected.item())
    assert torch.equal(state, torch.get_rng_state())


def test_a_dropped_mode_costs_recall_and_not_precision():
    real, fake = torch.cat([torch.randn(300, 2), torch.randn(300, 2) + 50]), torch.randn(600, 2)
    precision, recall = scores.precision_recall(fake, real)
    assert precision > 0.9
    assert recall == pytest.approx(0.49, abs=0.03)


def test_sliced_wasserstein_of_a_shift():
    x = torch.randn(500, 2)
    assert scores.sliced_wasserstein(x + torch.tensor([3.0, 4.0]), x.repeat(2, 1)) == pytest.approx(
        5 / 2**0.5, rel=0.05
    )


class Projection(nn.Sequential):
    name = "projection"

    def __init__(self):
        super().__init__(nn.Flatten(), nn.Dropout(0.5), nn.Linear(256, 8))


class Memoriser(nn.Module):
    latent_dim = 1

    def __init__(self, images):
        super().__init__()
        self.images = nn.Parameter(images)

    def forward(self, latents):
        return self.images[(latents[:, 0].abs() * 1e4).long() % len(self.images)] + 0.01


@pytest.fixture
def images():
    return np.random.default_rng(0).integers(256, size=(400, 16, 16), dtype=np.uint8)


def test_copies_of_training_images_are_found_and_scores_are_seeded(images):
    data = ArrayDataModule(images)
    scorer = ImageScorer(Projection(), data)
    copier, honest = (
        Model(Memoriser(data.rows(data.partition.train)), data.domain),
        Model(ConvNet([1, 16, 16]), data.domain),
    )
    assert (scorer(copier)["generated"]["copies"], scorer(copier)["held_out"]["copies"]) == (1, 0)
    assert scorer(honest) == scorer(honest)
    assert scorer(honest)["generated"]["copies"] == 0
    assert scorer(honest)["generated"]["frechet"] > 3 * scorer(honest)["held_out"]["frechet"]


def test_the_encoder_that_was_trained_on_may_not_score(images):
    data = ArrayDataModule(images)
    with pytest.raises(InputError, match="another network"):
        ImageScorer(Projection(), data)(Model(ConvNet([1, 16, 16]), data.domain, ["projection.other_weights"]))


@pytest.fixture
def eval_arguments(images, tmp_path):
    np.save(tmp_path / "data.npy", images)
    model_file.save(Model(ConvNet([1, 16, 16]), ArrayDataModule(images).domain), tmp_path / "generator.safetensors")
    return ["eval", str(tmp_path), "--data", str(tmp_path / "data.npy")]


def test_another_networks_scores_carry_its_name(eval_arguments, tmp_path, capsys):
    save_file(timm.create_model("test_resnet").state_dict(), weights := tmp_path / "weights.safetensors")
    assert main([*eval_arguments, "--network", "test_resnet", "--weights", str(weights)]) == 0
    table = capsys.readouterr().out
    assert "frechet (test_resnet)" in table
    assert "FID" not in table


def test_without_the_standard_network_the_substitute_is_announced(eval_arguments, monkeypatch, capsys):
    def load_network(name, weights=None):
        if name == "fid":
            raise InputError("the standard FID network is not available.")
        return Projection()

    monkeypatch.setattr(evaluate, "load_network", load_network)
    assert main([*eval_arguments, "--json"]) == 0
    printed = capsys.readouterr()
    assert "not comparable with published FIDs" in printed.err
    assert json.loads(printed.out)["network"] == "projection"
    assert main([*eval_arguments, "--network", "fid"]) == 2
