"""The parts of the recipe for photographs."""

import copy
from pathlib import Path

import commands
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from test_runs import Interrupt
from torch import nn

import mmdgen
from mmdgen.data import ArrayDataModule
from mmdgen.formats.writers import _walk
from mmdgen.heads import Whitened
from mmdgen.nets import GrainNet, Model, Timm
from mmdgen.nets.convolutions import doubled_convolution, narrowing_convolution
from mmdgen.nets.domain import Domain
from mmdgen.training import Muon
from mmdgen.training.muon import orthogonalise
from mmdgen.training.pairing import Pairing, find_codes

RNG = np.random.default_rng(0)


@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 4))
def test_the_short_cut_is_a_doubling_and_then_a_convolution(height, width, channels):
    x, conv = torch.randn(2, channels, height, width).double(), nn.Conv2d(channels, 3, 3, padding=1).double()
    torch.testing.assert_close(doubled_convolution(x, conv), conv(x.repeat_interleave(2, 2).repeat_interleave(2, 3)))
    torch.testing.assert_close(narrowing_convolution(x, conv), conv(x))


@pytest.mark.parametrize("shape, factor", [([3, 16, 16], 2), ([1, 12, 16], 4)])
def test_an_enlarged_generator_starts_with_the_same_pictures(shape, factor):
    small = GrainNet(shape, hidden=8, width=32)
    large = small.enlarged(factor)
    latents = torch.randn(2, large.latent_dim)
    logits = small(latents[:, : small.latent_dim]).logit()
    for _ in range(factor // 2):
        logits = nn.functional.interpolate(logits, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(large(latents), logits.sigmoid())


@pytest.fixture
def model():
    domain = Domain([3, 16, 16], [16, 16, 3], "uint8", classes=["a", "b"], label_weights=[0.25] * 4)
    return Model(GrainNet([3, 16, 16], 4, hidden=16, width=16), domain)


def test_truncation_shrinks_the_code_and_leaves_the_noise(model):
    full, half = (next(model.inputs(5, seed=0, truncation=t))[0] for t in (1, 0.5))
    assert torch.equal(half, torch.cat([full[:, :32] / 2, full[:, 32:]], dim=1))
    assert torch.equal(model.sample(5, seed=0, truncation=0.5), model.decode(half))
    with pytest.raises(mmdgen.InputError, match="from 0 to 1"):
        model.sample(1, truncation=-1)


def test_a_walk_passes_smoothly_through_other_classes_unless_one_is_asked_for(model):
    def mixtures(**options):
        seen = []
        with model.generator.register_forward_hook(lambda net, inputs, output: seen.append(inputs[1])):
            list(_walk(model, 9, seed=0, **options))
        return torch.stack(seen[1:])

    free, of_b = mixtures(), mixtures(label="b")
    assert (free - free.roll(1, 0)).abs().max() < 0.07
    assert ((free[..., :2].sum(-1) == 1).any(0) & (free[..., 2:].sum(-1) == 1).any(0)).any()
    assert not of_b[..., :2].any()
    latents, labels = torch.randn(4, model.generator.latent_dim), torch.arange(4)
    torch.testing.assert_close(model.generator(latents, torch.eye(4)), model.generator(latents, labels))


@given(st.integers(2, 40), st.integers(2, 40))
def test_orthogonalising_applies_the_polynomial_to_the_singular_values(rows, columns):
    matrix = np.random.default_rng(rows).standard_normal((rows, columns))
    u, s, v = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(4):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    np.testing.assert_allclose(orthogonalise(torch.from_numpy(matrix).float()), u * s @ v, atol=5e-4)


def test_muon_matches_torchs_on_matrices_and_adam_on_the_rest_and_can_skip():
    ours = nn.Sequential(nn.Linear(32, 24), nn.Linear(24, 2))
    theirs, x = copy.deepcopy(ours), torch.randn(64, 32)
    start, matrix, rest = ours[0].weight.clone(), theirs[0].weight, list(theirs.parameters())[1:]
    peer = torch.optim.Muon([matrix], 2e-4, weight_decay=0, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    optimizers = Muon(ours, 1e-4, ratio=2), peer, torch.optim.Adam(rest, 1e-4, (0.9, 0.99))
    for _ in range(3):
        for net in (ours, theirs):
            net.zero_grad()
            net(x).square().mean().backward()
            net[0].weight.grad.copy_(torch.randn(24, 32, generator=torch.Generator().manual_seed(_)))
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0].weight - matrix).norm() < 0.05 * (matrix - start).norm()  # torch's is in bfloat16
    torch.testing.assert_close(list(ours.parameters())[1:], rest)
    before = copy.deepcopy((ours.state_dict(), optimizers[0].state_dict()["state"]))
    ours[0].weight.grad.fill_(float("nan"))
    optimizers[0].found_inf = torch.ones(())
    optimizers[0].step()
    torch.testing.assert_close((ours.state_dict(), optimizers[0].state_dict()["state"]), before, rtol=0, atol=0)


def test_the_whitened_witness_matches_its_definition_at_noisy_queries():
    head, y = Whitened(24, decay=0.6, ridge=0.1), torch.randn(5000, 3).double() * torch.tensor([1, 9, 0.2]) + 50
    batches, offset = torch.randn(4, 2, 10, 3).double() + 50, 0.3 * torch.randn(2, 10, 3).double()
    head.fit(y)
    for x in batches:
        head.observe(x, y)
    w, b = head.weight.numpy(), head.bias.numpy()
    real, means = np.maximum(y.numpy() @ w + b, 0), np.maximum(batches.numpy() @ w + b, 0).mean((1, 2))
    covariance, running = np.cov(real.T, bias=True), 0.36 * means[:2].mean(0) + 0.24 * means[2] + 0.4 * means[3]
    solved = np.linalg.solve(covariance + 0.1 * np.trace(covariance) / 24 * np.eye(24), running - real.mean(0))
    inputs, witness = (x + offset).numpy() @ w + b, head(x, y)
    np.testing.assert_allclose(witness(x + offset), np.maximum(inputs, 0) @ solved, atol=1e-8)
    np.testing.assert_allclose(witness.grad_at_particles(offset), ((inputs > 0) * solved) @ w.T, atol=1e-8)
    np.testing.assert_allclose((y.numpy() @ w).std(0), 1)


def test_a_whitened_flow_finds_the_data_and_survives_a_bad_batch():
    y = torch.randn(1000, 2) * torch.tensor([2.0, 0.5]) + 1
    flow = mmdgen.NoisyFlow(Whitened(64, decay=0.3, balance=True), step_size=0.03, noise=0.05)
    flow.step(torch.full((9, 2), float("nan")), y)
    x = flow.run(torch.randn(300, 2), y, steps=200)
    torch.testing.assert_close(torch.std_mean(x, 0), torch.std_mean(y, 0), atol=0.1, rtol=0)


def test_codes_are_white_within_clusters_and_the_pull_fades():
    labels = torch.arange(600) % 3
    points = torch.randn(600, 3) * torch.tensor([1.0, 5.0, 0.2]) + 100 * labels[:, None]
    codes = find_codes(points, labels, width=5)
    torch.testing.assert_close(codes[:, :3].T.cov(correction=0), torch.eye(3), atol=1e-4, rtol=0)
    assert torch.corrcoef(torch.stack([codes[:, 0], points[:, 1] - 100 * labels]))[0, 1].abs() > 0.99
    assert codes[:, 3:].std() == pytest.approx(1, abs=0.1)
    assert [Pairing(0.6).pull(step, 100) for step in (0, 30, 60, 99)] == [1, 0.5, 0, 0]
    assert [Pairing(0.6).is_regressing(step, 100) for step in (4, 6)] == [True, False]


def drawn(draw):
    pictures = [Image.new("L", (24, 24), int(RNG.integers(100))) for _ in range(300)]
    for picture in pictures:
        draw(ImageDraw.Draw(picture), *RNG.integers(2, 12, size=2).tolist())
    return np.stack(pictures)


@pytest.mark.parametrize(
    "draw, safe",
    [
        (lambda pen, x, y: pen.line(RNG.uniform(0, 23, 6).tolist(), 255, width=3), True),
        (lambda pen, x, y: pen.text((x, y), str(RNG.integers(10)), 255, font_size=14), False),
        (lambda pen, x, y: pen.text((x - 12, y), "".join(RNG.choice(list("etaoinshr"), 9)), 255), False),
    ],
    ids=["strokes", "digits", "text"],
)
def test_mirror_images_are_used_only_where_they_are_safe(draw, safe):
    data = ArrayDataModule(images := drawn(draw), flips="auto")
    assert data.has_mirror_images == safe
    assert sorted(data.partition.train % 300) == sorted(list(ArrayDataModule(images).partition.train) * (1 + safe))
    assert torch.equal(data.rows(np.array([307])), data.rows(np.array([7])).flip(3))


def test_the_encoder_follows_the_size(hub):
    encoder = Timm("convnext_atto.d2_in1k", "auto", [1], ["cells", "positions"], grid=4)
    for size, positions in [((16, 32), 12 * 24), ((64, 64), 12 * 12), ((160, 128), 20 * 16)]:
        assert [block.shape[1] for block in encoder(torch.rand(1, 3, *size))] == [16, positions]


def test_the_preset_resumes_exactly_through_every_phase_and_its_model_can_grow(workdir, hub):
    images = RNG.integers(256, size=(110, 16, 16, 3), dtype=np.uint8)
    Path("small.yaml").write_text(
        "terms: [{}, {blocks: positions, head: {class_path: Whitened, init_args: {num_features: 8}}}]"
    )
    run = dict(config="small.yaml", batch_size=8, real_batch_size=8, flips=True, generator={"hidden": 16, "width": 16})
    run |= {"encoders.stages": [0], "encoders.size": 16, "steps": 24}
    mmdgen.train(images, out="whole", **run)
    for step in (1, 8):  # while it regresses, and while it is paired
        with pytest.raises(mmdgen.Interrupted):
            mmdgen.train(images, out="parts", trainer={"callbacks": [Interrupt(step)]}, **run)
    mmdgen.train(images, out="parts", **run)
    assert commands.same_weights(workdir / "whole", workdir / "parts")
    grown = mmdgen.train(images, out="grown", **run | {"init": "whole", "size": 32, "steps": 1})
    assert grown.sample(1).shape == (1, 3, 32, 32)
    with pytest.raises(mmdgen.InputError, match="power of two"):
        mmdgen.train(images, out="odd", **run | {"init": "whole", "size": 48})
