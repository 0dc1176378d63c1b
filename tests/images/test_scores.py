import json

import numpy as np
import pytest
import timm
from safetensors.torch import save_file
from support import commands
from support.copiers import Copier, as_bytes, clothes
from torch import nn

from mmdgen import InputError
from mmdgen.cli.main import main
from mmdgen.data import ArrayDataModule
from mmdgen.formats import model_file
from mmdgen.images import judges
from mmdgen.images.scores import ImageScorer
from mmdgen.metrics.report import Scoring
from mmdgen.nets import ConvNet, Model

pytestmark = pytest.mark.usefixtures("workdir")


def test_eval_says_so_for_a_small_set_of_pictures(hub, capsys):
    real = clothes(12, seed=1)
    np.save("data.npy", as_bytes(real))
    model_file.save(Model(Copier(), ArrayDataModule("data.npy").domain), "m.safetensors")
    arguments = "--data", "data.npy", "--generator", "support.copiers.Copier", "--network", "test_resnet"
    assert commands.mmdgen("eval", "m.safetensors", *arguments) == 0
    assert capsys.readouterr().out.endswith("compared with 12 training samples.\nThe model COPIES the data.\n")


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
    scorer = ImageScorer(Projection(), data.prepared(), Scoring())
    copier, honest = (
        Model(Memoriser(data.rows(data.prepared().partition.train)), data.domain),
        Model(ConvNet([1, 16, 16]), data.domain),
    )
    assert (scorer(copier)["generated"]["copies"], scorer(copier)["held_out"]["copies"]) == (1, 0)
    assert scorer(honest) == scorer(honest)
    assert scorer(honest)["generated"]["copies"] == 0
    assert scorer(honest)["generated"]["frechet"] > 3 * scorer(honest)["held_out"]["frechet"]


def test_the_encoder_that_was_trained_on_may_not_score(images):
    data = ArrayDataModule(images)
    with pytest.raises(InputError, match="another network"):
        ImageScorer(Projection(), data.prepared(), Scoring())(
            Model(ConvNet([1, 16, 16]), data.domain, ["projection.other_weights"])
        )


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

    monkeypatch.setattr(judges, "load_network", load_network)
    assert main([*eval_arguments, "--json"]) == 0
    printed = capsys.readouterr()
    assert "not comparable with published FIDs" in printed.err
    assert json.loads(printed.out)["network"] == "projection"
    assert main([*eval_arguments, "--network", "fid"]) == 2
