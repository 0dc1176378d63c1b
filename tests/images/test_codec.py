import numpy as np
import pytest
from support.commands import QUICK

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


FORMS = [
    *[(np.uint8, 0, 255), (np.int64, 0, 255), (np.uint16, 100, 4095), (np.int16, -1000, 3000)],
    *[(np.float32, 0, 1), (np.float64, 0, 1), (np.float32, -1, 1), (np.float32, 0, 255)],
]


@pytest.mark.parametrize("shape", [(16, 20), (16, 20, 1), (16, 20, 3), (3, 16, 20), (1, 16, 20)])
@pytest.mark.parametrize("dtype, black, white", FORMS)
def test_image_arrays_in_any_form_are_the_same_pictures_and_go_back_as_they_came(shape, dtype, black, white):
    levels = RNG.random((4, *shape))
    levels.flat[:2] = 0, 1
    images = (black + (white - black) * levels).astype(dtype)
    data = ArrayDataModule(images)
    rows = data.rows(np.arange(4))
    expected = levels if shape[0] < 16 else np.moveaxis(levels.reshape(4, 16, 20, -1), 3, 1)
    np.testing.assert_allclose(rows, expected, atol=1 / 250)
    np.testing.assert_allclose(data.domain.codec.to_array(rows), images, atol=1e-6 * white)
    assert data.domain.codec.to_array(rows).dtype == (np.float32 if dtype == np.float64 else dtype)


@pytest.mark.parametrize("own, size", [((128, 16), (128, 16)), ((512, 128), (32, 8)), ((90, 120), (24, 32))])
def test_float_images_of_one_shape_keep_their_aspect_and_their_dtype(own, size):
    ramp = np.linspace(-1, 1, own[0], dtype=np.float32)[:, None].repeat(own[1], 1)
    data = ArrayDataModule(np.stack([ramp, -ramp / 1000]))
    back = data.domain.codec.to_array(data.rows(np.arange(2)))
    assert (back.shape, back.dtype) == ((2, *size), np.float32)
    np.testing.assert_allclose(back[0, :, 0], np.linspace(-1, 1, size[0]), atol=0.05)
    assert len(np.unique(back[1])) >= size[0]  # not rounded to bytes
    assert ("2 resized" in data.prepared().summary()) == (own != size)


def test_large_and_transparent_image_arrays():
    images = np.zeros((2, 100, 100, 4), np.uint8)
    images[1] = (10, 20, 30, 255)
    rows = ArrayDataModule(images, background="white").prepared().samples.values
    assert rows.shape == (2, 32, 32, 3)
    assert rows[:, 5, 5].tolist() == [[255, 255, 255], [10, 20, 30]]


@pytest.mark.parametrize("shape", [(120, 500, 12), (120, 12, 500), (120, 48, 8), (20, 400, 40)])
def test_an_array_that_could_be_series_is_refused_with_both_ways_out(shape):
    series = np.random.default_rng(0).random(shape)
    with pytest.raises(InputError, match=r"series or grey images.*reshape\(len\(array\), -1\).*array\[..., None\]"):
        mmdgen.train(series, **QUICK)
    assert ArrayDataModule(series[..., None]).domain.modality.name == "images"
