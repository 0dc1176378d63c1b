import lightning
import numpy as np
import pytest
import torch
from support.training import flow, squares, trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule, ToyDataModule
from mmdgen.nets import MLP, ConvNet, Edges, Pixels
from mmdgen.training import FlowModule

RNG = np.random.default_rng(0)


def test_under_a_plain_trainer_with_its_checkpoints_and_validation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = FlowModule(nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 2)), flow(), batch_size=64)
    plain, data = (
        lightning.Trainer(max_epochs=2, accelerator="cpu"),
        ArrayDataModule(RNG.normal([5, -3], [2, 1], (999, 2))),
    )
    before = plain.validate(module, data)[0]["mmd2"]
    plain.fit(module, data)
    assert plain.validate(module, data)[0]["mmd2"] < before / 10
    loaded = mmdgen.load(plain.checkpoint_callback.best_model_path, generator=module.generator)
    assert loaded.sample(2000).mean(0).tolist() == pytest.approx([5, -3], abs=0.3)


@pytest.mark.filterwarnings("error:Found .* in eval mode")
def test_with_the_users_own_loader_in_the_users_units():
    points = torch.randn(2000, 2) * torch.tensor([1e-3, 1e3]) + torch.tensor([1.0, 0.0])
    module = FlowModule(MLP(2, width=32), flow(), batch_size=128)
    trainer(max_steps=300).fit(module, DataLoader(TensorDataset(points), batch_size=200))
    assert module.model.sample(2000).std(0).tolist() == pytest.approx([1e-3, 1e3], rel=0.2)


def test_a_loader_of_normalised_images_is_refused():
    with pytest.raises(InputError, match="Normalize"):
        trainer(max_steps=1).fit(
            FlowModule(ConvNet([1, 16, 16]), flow()), DataLoader(torch.randn(8, 1, 16, 16), batch_size=8)
        )


@pytest.mark.parametrize(
    "accelerator, precision",
    [
        ("cpu", "bf16-mixed"),
        *(pytest.param("cuda", p, marks=pytest.mark.gpu) for p in ("32-true", "bf16-mixed", "16-mixed")),
    ],
)
def test_images_train_under_mixed_precision_with_the_head_in_float32(accelerator, precision):
    data = ArrayDataModule(squares(200), batch_size=32)
    module = FlowModule(ConvNet([1, 16, 16], hidden=32, width=8), flow(), [Pixels(), Edges()], batch_size=32, lr=1e-2)
    seen = set()
    module.flow.head.register_forward_hook(lambda head, args, witness: seen.add(witness.particles.dtype))
    fitter = trainer(max_steps=120, accelerator=accelerator, precision=precision, limit_val_batches=1)
    before = fitter.validate(module, data)[0]["mmd2"]
    fitter.fit(module, data)
    assert fitter.validate(module, data)[0]["mmd2"] < before / 2
    assert seen == {torch.float32}


def test_a_conditional_generator_learns_unbalanced_and_tiny_classes():
    labels = np.repeat(["big", "small", "tiny"], [900, 90, 2])
    centres = {"big": 0.0, "small": 10.0, "tiny": -10.0}
    points = np.array([centres[label] for label in labels]) + 0.3 * RNG.standard_normal(len(labels))
    module = FlowModule(MLP(1, num_classes=3, width=32), flow(), batch_size=64, lr=1e-2)
    trainer(max_steps=400).fit(
        module, ArrayDataModule(points, labels, conditional=True, batch_size=64, problems_per_step=2)
    )
    for name, centre in centres.items():
        assert module.model.sample(200, label=name).median().item() == pytest.approx(centre, abs=0.7)
    assert (module.model.sample(5000) > 5).double().mean().item() == pytest.approx(0.09, abs=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("cache", [None, 0])
def test_a_step_never_makes_the_host_wait(precision, cache):
    class Strict(lightning.Callback):
        def on_train_batch_end(self, trainer, *args):
            torch.cuda.set_sync_debug_mode("error" if 3 <= trainer.global_step < 8 else "default")

    data = ArrayDataModule(squares(200), np.arange(200) % 5, conditional=True, batch_size=64)
    module = FlowModule(
        ConvNet([1, 16, 16], 5, blocks=1), flow(), [Pixels(), Edges()], batch_size=64, feature_cache_mb=cache
    )
    try:
        trainer(max_steps=10, accelerator="cuda", precision=precision, callbacks=[Strict()]).fit(module, data)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert module.trainer.global_step == 10


def test_mistakes_are_named_before_training():
    with pytest.raises(InputError, match=r"shape \[3\], but the data's is \[2\]"):
        trainer(max_steps=1).fit(FlowModule(MLP(3), flow()), ToyDataModule())
    with pytest.raises(InputError, match="does not make a larger batch"):
        trainer(max_steps=1, accumulate_grad_batches=2).fit(FlowModule(MLP(2), flow()), ToyDataModule())
    with pytest.raises(InputError, match="latent_dim"):
        FlowModule(nn.Linear(2, 2), flow())


def test_a_compiled_generator_is_exported_as_the_network_inside(tmp_path):
    module = FlowModule(torch.compile(MLP(2, width=8), backend="eager"), flow())
    trainer(max_steps=2).fit(module, ToyDataModule())
    module.export(tmp_path / "model.safetensors")
    loaded = mmdgen.load(tmp_path / "model.safetensors")
    assert type(loaded.generator) is MLP
    assert torch.equal(loaded.sample(5, seed=0), module.model.sample(5, seed=0))
