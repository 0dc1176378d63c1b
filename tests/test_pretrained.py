import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import mmdgen
from mmdgen import InputError
from mmdgen.formats import model_file
from mmdgen.nets import MLP, ConvNet, Edges, GrainNet, Model, PhotoNet, TableNet, Timm
from mmdgen.nets.domain import Domain
from mmdgen.resources import shipped


@pytest.fixture
def model():
    domain = Domain([2], [2], "float64", [1e9, 0], [1, 1e-3], ["7", "Cat"], [0.25, 0.75])
    return Model(MLP(2, num_classes=2, width=8), domain)


@pytest.mark.parametrize("shape", [(1, 16, 16), (1, 28, 28), (3, 32, 32), (3, 45, 30), (3, 128, 128), (1, 8, 8)])
@pytest.mark.parametrize(
    "kind, options",
    [(ConvNet, {}), (ConvNet, {"blocks": 1}), (PhotoNet, {}), (GrainNet, {}), (GrainNet, {"blocks": 2})],
)
def test_an_image_generator_makes_any_size_sample_by_sample(shape, kind, options):
    generator = kind(shape, latent_dim=48, hidden=16, **options)
    latents = torch.randn(3, generator.latent_dim)
    images = generator(latents)
    assert images.shape == (3, *shape)
    torch.testing.assert_close(generator(latents[:1]), images[:1])
    assert all(block.isfinite().all() for block in Edges()(images))


@pytest.mark.parametrize("kind", [ConvNet, GrainNet])
@pytest.mark.parametrize("blocks", [-1, 65])
def test_residual_blocks_have_limits(kind, blocks):
    with pytest.raises(InputError, match=f"{kind.__name__}'s limits are 0 and 64 blocks"):
        kind([3, 16, 16], width=8, blocks=blocks)


def test_a_sample_depends_on_the_seed_and_its_position_alone(model):
    many = model.sample(600, seed=3)
    for n in (1, 64, 300):
        torch.testing.assert_close(model.sample(n, seed=3), many[:n], rtol=0, atol=1e-6)
    assert not torch.equal(model.sample(5, seed=4), many[:5])
    assert not torch.equal(model.sample(5), model.sample(5))
    assert len(next(model.stream(10**15, seed=3))) == 256


def test_a_class_by_name_or_number(model):
    numbers = [model.domain.class_number(label) for label in ("7", "cat", "Cat", 1, "1", np.int64(0))]
    assert numbers == [0, 1, 1, 1, 1, 0]
    for label in (8, -1, "dog"):
        with pytest.raises(InputError, match="7, 1 Cat"):
            model.sample(1, label=label)


@pytest.mark.parametrize("half, tolerance", [(False, 0), (True, 1e-2)])
def test_a_saved_model_gives_the_same_samples_and_can_be_trained(model, half, tolerance, tmp_path):
    model_file.save(model, tmp_path / "m.safetensors", half)
    loaded = mmdgen.load(tmp_path / "m.safetensors")
    torch.testing.assert_close(loaded.sample(9, seed=0), model.sample(9, seed=0), rtol=0, atol=tolerance)
    loaded(torch.randn(4, loaded.latent_dim)).sum().backward()
    assert all(p.grad is not None and p.dtype == torch.float32 for p in loaded.parameters())


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda h: h.update(format_version=99), "format version 99"),
        (lambda h: h.pop("format_version"), "not written by mmdgen"),
        (lambda h: h.pop("domain"), "does not fit"),
        (lambda h: h["domain"].update(mean=[]), "contradicts itself"),
        (lambda h: h["domain"].update(label_weights=[0.2] * 5), "contradicts itself"),
        (lambda h: h["generator"].update({"class": "this.Zen"}), "--generator"),
        (lambda h: h["generator"]["args"].update(width=10**6), "past the limit"),
        (lambda h: h["generator"]["args"].update(depth=10**9), "past the limit"),
        (lambda h: h["generator"]["args"].update(width=9), "not what the file holds"),
    ],
)
def test_a_header_that_cannot_be_trusted(model, change, message, tmp_path):
    change(header := model_file.describe(model))
    save_file(model.generator.state_dict(), tmp_path / "m.safetensors", {"mmdgen": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        mmdgen.load(tmp_path / "m.safetensors")
    assert "this" not in sys.modules


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_foreign_and_truncated_files_are_named_and_never_run(model, tmp_path):
    model_file.save(model, tmp_path / "cut.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "cut.safetensors").read_bytes()[:-9])
    save_file({"weight": torch.ones(1)}, tmp_path / "other.safetensors")
    torch.save({"state_dict": {}}, tmp_path / "other.ckpt")
    torch.save({"mmdgen": Trap(tmp_path / "ran")}, tmp_path / "trap.ckpt")
    (tmp_path / "bare.ckpt").write_bytes(pickle.dumps(Trap(tmp_path / "ran")))
    expected = {"cut": "truncated", "other": "not written by mmdgen", "trap": "could run code", "bare": "not a PyTorch"}
    for path in list(tmp_path.iterdir()):
        with pytest.raises(InputError, match=expected[path.stem]):
            mmdgen.load(path)
    assert not (tmp_path / "ran").exists()


def test_loading_imports_neither_lightning_nor_torchs_compiler(tmp_path):
    images = Domain([3, 8, 8], [8, 8, 3], "uint8")
    model_file.save(Model(GrainNet([3, 8, 8]), images), tmp_path / "grain.safetensors")
    model_file.save(Model(TableNet(1), Domain([1], [], "float32", [0], [1])), tmp_path / "table.safetensors")
    script = (
        "import sys, mmdgen\n"
        "for name in sys.argv[1:]: mmdgen.load(name).sample(1)\n"
        "print({'lightning', 'torch._dynamo'} & set(sys.modules))"
    )
    names = [*shipped("checkpoints", ".safetensors"), *tmp_path.iterdir()]
    assert subprocess.run([sys.executable, "-c", script, *names], capture_output=True, text=True).stdout == "set()\n"


def test_the_shipped_ring_has_eight_sharp_modes_of_equal_weight():
    angles = torch.arange(8) * torch.pi / 4
    near = (
        torch.cdist(mmdgen.load("ring").sample(10_000, seed=0), 2 * torch.stack([angles.cos(), angles.sin()], 1)) < 0.2
    )
    assert near.sum() > 9500
    assert near.double().mean(0).tolist() == pytest.approx([0.125] * 8, abs=0.02)


def test_every_shipped_checkpoint_has_a_card_and_a_preset_and_they_fit_in_40_megabytes():
    paths = shipped("checkpoints", ".safetensors")
    assert sum(path.stat().st_size for path in paths.values()) < 40e6
    for name, path in paths.items():
        assert mmdgen.load(name).sample(8, seed=0).std(0).mean() > 0.05
        assert path.with_suffix(".md").exists()
        assert name in shipped("configs", ".yaml")


@pytest.mark.parametrize("name, size, stages", [("test_resnet", 32, [1, 2]), ("test_vit", 48, [1, 3])])
def test_a_timm_encoder_from_a_local_file(name, size, stages, tmp_path):
    save_file(timm.create_model(name).state_dict(), weights := tmp_path / "weights.safetensors")
    encoder, images = (Timm(name, size, stages, weights=str(weights)), torch.rand(3, 1, 28, 28, requires_grad=True))
    blocks = encoder(images)
    assert sum(block.shape[1] for block in blocks) == 2 * (1 + 1 + 4)  # a mean, a spread and four cells for each stage
    torch.testing.assert_close(encoder(images[:1])[0], blocks[0][:1], atol=1e-4, rtol=1e-3)
    assert torch.autograd.grad(blocks[-1].square().sum(), images)[0].abs().sum() > 0
    assert not any(p.requires_grad for p in encoder.parameters())
    (cells,) = Timm(name, size, stages[-1:], ["cells"], grid=99, weights=str(weights))(images)
    assert cells.shape[1] == {"test_resnet": 4 * 4, "test_vit": 3 * 3}[name]  # no position is counted twice
    with pytest.raises(InputError, match="cannot give stages"):
        Timm(name, size, [99], weights=str(weights))
    with pytest.raises(InputError, match="no weights file"):
        Timm(name, weights="absent.safetensors")


def test_a_number_is_a_name_where_the_classes_are_numbered():
    domain = Domain([1], [], "float32", [0], [1], sorted(map(str, range(1, 13))), [1 / 12] * 12)
    assert [domain.classes[domain.class_number(label)] for label in (2, "2", np.int8(12), "02")] == [
        "2",
        "2",
        "12",
        "2",
    ]
    with pytest.raises(InputError, match="no class 0"):
        domain.class_number(0)
