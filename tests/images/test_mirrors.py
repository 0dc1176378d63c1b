import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from mmdgen.data import ArrayDataModule

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


def triangles(count, rng):
    """Grey pictures of triangles that point to the right."""
    y, x = np.mgrid[:24, :24]
    left, middle, length = rng.integers(2, 8, (3, count, 1, 1)) + np.array([0, 7, 9])[:, None, None, None]
    return (rng.integers(120, 256, (count, 1, 1)) * ((x >= left) & (2 * abs(y - middle) < length + left - x))).astype(
        "u1"
    )


def test_mirror_images_keep_their_class_and_the_classes_their_shares():
    rng = np.random.default_rng(0)
    either = triangles(300, rng)
    either[::2] = either[::2, :, ::-1]
    images = np.concatenate([either, triangles(60, rng)[..., ::-1], triangles(60, rng)])
    labels = ["either"] * 300 + ["left"] * 60 + ["right"] * 60
    data = ArrayDataModule(images, labels, conditional=True, flips="auto")
    rows, classes = data.prepared().partition.train, data.prepared().partition.labels
    assert set(classes[rows >= len(images)]) == {0}
    assert data.domain.label_weights == pytest.approx([5 / 7, 1 / 7, 1 / 7], abs=0.02)
    assert ArrayDataModule(images, labels, flips="auto").prepared().has_mirror_images


def test_pictures_with_conditions_are_not_mirrored_unasked():
    y, x = np.mgrid[:24, :24]
    across, down = np.random.default_rng(0).uniform(5, 18, (2, 300, 1, 1))
    discs = (np.hypot(x - across, y - down) < 4).astype(np.float32)
    assert ArrayDataModule(discs, flips="auto").prepared().has_mirror_images
    assert not ArrayDataModule(discs, conditions=across.ravel(), flips="auto").prepared().has_mirror_images


def drawings(draw):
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
    data = ArrayDataModule(images := drawings(draw), flips="auto")
    assert data.prepared().has_mirror_images == safe
    assert sorted(data.prepared().partition.train % 300) == sorted(
        list(ArrayDataModule(images).prepared().partition.train) * (1 + safe)
    )
    assert torch.equal(data.rows(np.array([307])), data.rows(np.array([7])).flip(3))
