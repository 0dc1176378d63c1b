import lightning
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import mmdgen
from mmdgen import InputError, NoisyFlow
from mmdgen.data import ArrayDataModule, ToyDataModule
from mmdgen.heads import Exact
from mmdgen.kernels import Laplace
from mmdgen.nets import MLP, ConvNet, Edges, Pixels
from mmdgen.run.trainers import choose_precision
from mmdgen.training import FlowModule, Term
from mmdgen.training.space import Space

RNG = np.random.default_rng(0)


def flow():
    return NoisyFlow(Exact(Laplace([0.2, 1.0]), leave_out=True, balance=True), noise=0.01)


def trainer(**options):
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    return lightning.Trainer(**{"accelerator": "cpu", "devices": 1, "limit_val_batches": 0, **quiet, **options})


def weights(network):
    return nn.utils.parameters_to_vector(p.contiguous() for p in network.parameters()).detach().cpu()


def squares(count):
    """Images of one bright square, anywhere."""
    images = np.zeros((count, 16, 16), np.uint8)
    for image, (row, column) in zip(images, RNG.integers(8, size=(count, 2))):
        image[row : row + 8, column : column + 8] = 220
    return images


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
    assert weights(module.averaged).isfinite().all()


class Counting(Pixels):
    seen = 0

    def forward(self, samples):
        self.seen += 0 if samples.requires_grad else len(samples)
        return super().forward(samples)


def test_real_images_are_encoded_once_if_they_fit_the_budget():
    images, results = squares(50), []
    for budget in (1, 0.01):
        torch.manual_seed(0)
        module = FlowModule(
            ConvNet([1, 16, 16], hidden=16, width=8), flow(), [Counting()], batch_size=8, feature_cache_mb=budget
        )
        trainer(max_steps=20).fit(module, ArrayDataModule(images, batch_size=32))
        results.append((module.space.encoders[0].seen, module.model.sample(8, seed=0)))
    assert results[1][0] - results[0][0] == 20 * 32 - 50
    torch.testing.assert_close(results[0][1], results[1][1], atol=0.02, rtol=0)


def test_groups_are_scaled_so_that_real_samples_are_one_apart():
    data = ArrayDataModule(RNG.integers(256, size=(90, 16, 16, 3), dtype=np.uint8))
    module = FlowModule(ConvNet([3, 16, 16]), flow(), [Pixels(), Edges()], batch_size=4)
    trainer(max_steps=1).fit(module, data)
    for block in module.space(data.rows(np.arange(90))):
        assert torch.pdist(block[:, 0]).square().mean().item() == pytest.approx(1, rel=1e-3)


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


def test_clusters_stay_inside_classes_follow_the_modes_and_are_never_tiny():
    modes = np.repeat([0.0, 10.0, 50.0, 1000.0], [600, 300, 300, 3])
    data = ArrayDataModule(modes + RNG.random(len(modes)), modes == 50, conditional=True, clusters=17)
    module = FlowModule(MLP(1, len(data.domain.label_weights)), flow())
    trainer(max_steps=1).fit(module, data)
    domain, partition = module.domain, module.feed.partition
    labels, mode = partition.labels, modes[partition.train]
    assert (len(domain.label_weights), domain.labels_per_class) == (17, 8)
    assert (labels // 8 == (mode == 50)).all()
    assert not set(labels[mode == 0]) & set(labels[mode == 10])
    assert np.unique(labels, return_counts=True)[1].min() >= 10
    assert sum(domain.label_weights[8:]) == pytest.approx((mode == 50).mean())
    batch, label_of = module.feed.batches.at(3), dict(zip(partition.train, labels))
    assert [label_of[row] for row in batch.rows.tolist()] == batch.labels.repeat_interleave(32).tolist()


def test_training_a_model_further_leaves_the_data_module_as_it_was():
    data = ToyDataModule("moons")
    module = FlowModule(mmdgen.load("ring"), flow())
    trainer(max_steps=1).fit(module, data)
    assert (data.clusters, data.conditional, data.domain.label_weights) == (1, None, [])
    assert np.count_nonzero(module.domain.label_weights) > 10


class Wide(Counting):
    cheap = False

    def forward(self, samples):
        return super().forward(samples).repeat(1, 100)


def test_an_encoder_that_does_not_fit_the_cache_does_not_keep_the_others_out():
    encoders = [Wide(), Counting()]
    module = FlowModule(ConvNet([1, 16, 16], hidden=16, width=8), flow(), encoders, batch_size=8, feature_cache_mb=1)
    trainer(max_steps=20).fit(module, ArrayDataModule(squares(50), batch_size=32))
    assert encoders[0].seen - encoders[1].seen == 20 * 32 - 50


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


def test_a_compiled_generator_is_exported_as_the_network_inside(tmp_path):
    module = FlowModule(torch.compile(MLP(2, width=8), backend="eager"), flow())
    trainer(max_steps=2).fit(module, ToyDataModule())
    module.export(tmp_path / "model.safetensors")
    loaded = mmdgen.load(tmp_path / "model.safetensors")
    assert type(loaded.generator) is MLP
    assert torch.equal(loaded.sample(5, seed=0), module.model.sample(5, seed=0))


@pytest.mark.parametrize(
    "device_type, instructions, on_images, with_backbone, expected",
    [
        ("cuda", True, True, False, "bf16-mixed"),
        ("cuda", False, True, False, "16-mixed"),
        ("cuda", True, False, False, "32-true"),
        ("cpu", True, True, True, "bf16-mixed"),
        ("cpu", True, True, False, "32-true"),
        ("cpu", False, True, True, "32-true"),
    ],
)
def test_sixteen_bits_are_automatic_where_they_pay(
    device_type, instructions, on_images, with_backbone, expected, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: instructions)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: instructions)
    assert choose_precision("auto", torch.device(device_type), on_images, with_backbone) == expected
    assert choose_precision("32-true", torch.device(device_type), on_images, with_backbone) == "32-true"


def test_scales_from_unequal_chunks_are_those_of_all_rows():
    points = torch.randn(50, 3) * torch.tensor([1.0, 5.0, 0.0]) + torch.arange(50.0)[:, None] * torch.tensor([1, 0, 0])
    space = Space([Pixels()])
    space.calibrate(lambda: (points + 7).split([1, 30, 19]))
    expected = (points.double() - points.double().mean(0)) / (2 * points.double().var(0).sum()).sqrt()
    torch.testing.assert_close(space(points + 7)[0][:, 0], expected.float())
