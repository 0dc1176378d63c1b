"""Training a model further."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mmdgen
from mmdgen.data import ArrayDataModule
from mmdgen.data.sources.toys import draw_toy
from mmdgen.metrics.reports import check_shape

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


def test_rows_take_the_label_whose_samples_they_resemble():
    further = mmdgen.train(draw_toy("ring", 100_000)[:-1], init="ring", steps=200, lr=1e-3, report_every=50, out="run")
    scores = [float(row["mmd2"]) for row in csv.DictReader(Path("run/metrics.csv").read_text().splitlines())]
    assert max(scores) < 3e-3  # three times the noise of the estimate; clusters found afresh give 0.02
    points = further.sample(10_000, seed=0).numpy()
    modes = (np.arctan2(*points.T) * 4 / np.pi).round().astype(int) % 8
    assert np.bincount(modes) / len(modes) == pytest.approx([0.125] * 8, abs=0.015)


@pytest.mark.parametrize("conditional, classes", [(None, 10), (True, 10), (False, 0)])
def test_a_model_is_conditional_as_asked_and_its_classes_keep_their_labels(conditional, classes):
    start = mmdgen.load("fashion-mnist")
    names = np.repeat(start.domain.classes, 20)
    images = np.concatenate([start.domain.to_array(start.sample(20, 99, name)) for name in start.domain.classes])
    model = mmdgen.train(ArrayDataModule(images, names), init=start, steps=1, conditional=conditional)
    assert model.domain.classes == start.domain.classes[:classes]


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
    check_shape(model, mmdgen.data.ImageDataModule("large").fitted_to(model.domain))
