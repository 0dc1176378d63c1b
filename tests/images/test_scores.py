import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from support import commands
from support.copiers import Copier, as_bytes, clothes
from support.folders import save
from torch import nn

from mmdgen import InputError, evaluate, train
from mmdgen.cli.main import main
from mmdgen.data import ArrayDataModule, ImageDataModule
from mmdgen.formats import model_file
from mmdgen.images import judges
from mmdgen.images.scores import ImageScorer, label_of
from mmdgen.metrics.report import Scoring
from mmdgen.nets import ConvNet, Model
from mmdgen.resources import cache_folder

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


def test_eval_scores_each_class_and_draws_the_nearest_training_images(images, hub, capsys):
    np.savez("data.npz", x=images, y=np.arange(400) % 2)
    data = ArrayDataModule(images)
    copied = data.rows(data.prepared().partition.train[:5])
    arguments = dict(network="test_resnet", nearest="near.png")
    scores = evaluate(Model(Memoriser(copied.flip(3)), data.domain), "data.npz", **arguments)
    assert [set(each["generated"]) for each in scores["classes"].values()] == [{"recall"}] * 2
    pairs = np.asarray(Image.open("near.png"), int)[::4, ::4].reshape(3, 18, 2, 34)[:2, 8:17, :, 1:33]
    assert pairs.std() > 50 and np.abs(pairs[..., :16] - pairs[..., 16:]).max() <= 3
    assert not Path("near.png").stat().st_mode & 0o077
    commands.train("--data", "data.npz", "--conditional", "true", "--steps", 1, "--out", "run")
    assert commands.mmdgen("eval", "run", "--data", "data.npz", "--network", "test_resnet") == 0
    printed = capsys.readouterr().out
    assert "recognised" in printed and "linear model" not in printed


def test_guidance_changes_the_samples_that_are_scored_and_nothing_else(images, hub):
    model = train((images, np.arange(400) % 2), conditional=True, steps=1, progress=False)
    plain, guided = (evaluate(model, images, network="test_resnet", guidance=level) for level in (0, 3))
    assert plain["held_out"] == guided["held_out"]
    assert plain["generated"]["frechet"] != guided["generated"]["frechet"]
    with pytest.raises(InputError, match="from 0 to 3"):
        evaluate(model, images, network="no such network", guidance=4)


def test_real_features_are_computed_once_and_leave_with_their_pictures(images, tmp_path):
    for i, picture in enumerate(images[:120]):
        save(tmp_path / f"in/{i}.png", Image.fromarray(picture))
    network, seen = Projection(), []
    network.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    model = Model(ConvNet([1, 16, 16]), ArrayDataModule(images).domain)

    def score():
        seen.clear()
        return ImageScorer(network, ImageDataModule(tmp_path / "in").prepared(), Scoring())(model), sum(seen)

    (first, all_three), (second, only_samples) = score(), score()
    assert (first, all_three) == (second, 3 * only_samples)
    network[2].weight.data *= 2
    assert score()[1] == all_three
    held = list(cache_folder().rglob("*.features"))
    assert held and not any(path.stat().st_mode & 0o077 for path in held)
    (tmp_path / "in/5.png").unlink()
    ImageDataModule(tmp_path / "in").prepared()
    assert not list(cache_folder().rglob("*.features"))


def test_the_dinov2_judge_resizes_as_pillow_does_and_is_named_only_under_the_protocol(hub, monkeypatch):
    monkeypatch.setattr(judges._Dinov2, "pretrained_name", "vit_small_patch14_dinov2.lvd142m")
    judge, seen = judges.load_network("dinov2"), []
    judge.backbone.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    assert judge(torch.from_numpy(pixels).movedim(2, 0)[None] / 255).shape == (1, 384)
    resized = np.asarray(Image.fromarray(pixels).resize((224, 224), Image.Resampling.BICUBIC)) / 255
    expected = (resized - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert np.abs(seen[0][0].movedim(0, 2).numpy() - expected).mean() < 1e-3
    names = [label_of("frechet", {"network": "dinov2", "generated": {"samples": n}}) for n in (50_000, 3000)]
    assert names == ["FD-DINOv2", "frechet (DINOv2 ViT-L/14)"]
