from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import commands
from support.callbacks import Interrupt

import mmdgen
from mmdgen import load

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


def test_a_small_folder_trains_conditionally_and_samples_in_every_form(pictures, capsys):
    assert (
        commands.train(
            "--data", pictures, "--steps", 3, "--conditional", "true", "--out", "run", "--trainer.logger", "tensorboard"
        )
        == 0
    )
    assert capsys.readouterr().out.startswith("my [red] photos: 6 colour images of 22x18 in 2 classes; preset layouts")
    assert list(Path("run/tensorboard").glob("events.*"))
    for out in ("grid.png", "many/", "array.npy", "walk.gif"):
        assert commands.mmdgen("sample", "run", "-n", 5, "--class", "dögs", "--out", out) == 0
    array = np.load("array.npy")
    expected = load("run").sample(5, seed=0, label=1).movedim(1, -1)
    assert array.dtype == np.uint8
    assert np.abs(array - 255 * expected.numpy()).max() < 1
    np.testing.assert_array_equal(np.asarray(Image.open("many/000004.png")), array[4])
    assert Image.open("walk.gif").n_frames > 30
    for arguments in (["--out", "many/"], ["--class", "cows"], ["-n", 0], ["-n", 10**6], ["--out", "a.doc"]):
        assert commands.mmdgen("sample", "run", *arguments) == 2
    assert commands.train("--data", pictures, "--steps", 1, "--init", "run", "--lr", 1e-9, "--out", "further") == 0
    torch.testing.assert_close(load("further").sample(5, seed=0, label=1).movedim(1, -1), expected)


@pytest.mark.parametrize("model_channels, data_channels", [(3, 1), (1, 3)])
def test_pictures_are_fitted_to_the_models_shape(model_channels, data_channels):
    own = RNG.integers(256, size=(9, 16, 24, model_channels), dtype=np.uint8)
    model = mmdgen.train(own, config="images", steps=1, out="first")
    Path("large").mkdir()
    for i, pixels in enumerate(RNG.integers(256, size=(4, 64, 96, data_channels), dtype=np.uint8)):
        Image.fromarray(pixels.squeeze()).save(f"large/{i}.png")
    for steps in (1, 2):  # and again when it resumes
        further = mmdgen.train("large", init="first", config="images", steps=steps)
        assert further.domain.shape == [model_channels, 16, 24]
    assert mmdgen.data.ImageDataModule("large").prepared(model.domain).domain.shape == model.domain.shape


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
