import gzip
import os
import struct
import urllib.error

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmdgen import InputError
from mmdgen.data import ArrayDataModule, ImageDataModule
from mmdgen.data.batches import Batches
from mmdgen.data.sources import open_source
from mmdgen.data.sources.toys import draw_toy

RNG = np.random.default_rng(0)


def test_toys_have_their_shapes():
    ring, grid, moons, spiral, board = (draw_toy(n, 5000) for n in ("ring", "grid", "moons", "spiral", "checkerboard"))
    assert np.linalg.norm(ring, axis=1).mean() == pytest.approx(2, abs=0.01)
    assert len(np.unique(ring.round() + 0.0, axis=0)) >= 8
    assert len(np.unique(grid.round() + 0.0, axis=0)) == 25
    assert (grid - grid.round()).std() == pytest.approx(0.05, rel=0.05)
    assert np.abs(moons).max(0) == pytest.approx([1.6, 0.9], abs=0.1)
    assert np.linalg.norm(spiral, axis=1).max() == pytest.approx(3.1, abs=0.1)
    assert (np.floor(board).sum(1) % 2 == 0).all()


def with_value(values, row, value):
    values[row] = value
    return values


@pytest.mark.parametrize(
    "values, message",
    [
        (with_value(RNG.random((9, 2)), 7, np.nan), "NaN or infinity, first in row 7"),
        (with_value(RNG.random(5_000_000), 4_999_999, np.inf), "first in row 4999999"),
        (np.array([[1], [2, 3]], dtype=object), "object array: from row 0"),
        (np.array(["a", "b"]), "real numbers"),
        (np.zeros((1, 2)), "at least 2"),
        (np.zeros((0, 2)), "at least 2"),
        (np.ones((9, 2)), "all the same"),
        (np.zeros((4, 8, 8, 3, 1)), "has shape"),
        (np.zeros((4, 5, 16, 16), np.uint8), "1, 3 or 4 channels"),
        (np.zeros((40, 5, 2)), "reshape"),
        (RNG.standard_normal((4, 16, 16)), "not clear what is black"),
        (with_value(RNG.random((4, 16, 16)), 2, 3), "to 3, so it is not clear"),
    ],
)
def test_a_bad_array_is_refused_with_its_cause(values, message, tmp_path):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match=message):
        ArrayDataModule(tmp_path / "a.npy").samples  # noqa: B018


@pytest.mark.parametrize("keep", [0, 20, 200])
def test_a_truncated_array(keep, tmp_path):
    np.save(path := tmp_path / "a.npy", RNG.random((99, 2)))
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"not a whole \.npy file"):
        ArrayDataModule(path).samples  # noqa: B018


@given(st.floats(-9, 9), st.floats(-1e3, 1e3), st.sampled_from(["<f8", ">f8"]), st.booleans())
def test_points_in_any_units_are_standardised_and_come_back(log_scale, shift, dtype, fortran):
    points = np.random.default_rng(0).standard_normal((50, 3))
    points = ((points + shift) * [10**log_scale, 1, 0] + [0, 1e9, 0.1]).astype(dtype, order="F" if fortran else "C")
    data = ArrayDataModule(points)
    rows = data.rows(np.arange(50))
    torch.testing.assert_close(rows.std(0, correction=0), torch.tensor([1.0, 1.0, 0.0]))
    within = points.clip(*np.sort(points, axis=0)[[9, -10]])  # the most extreme rows are not stored
    back = data.domain.to_data_units(torch.from_numpy(data.domain.standardise(within))).numpy()
    assert (np.abs(back - within) <= 1e-5 * points.std(0)).all()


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
    np.testing.assert_allclose(data.domain.to_array(rows), images, atol=1e-6 * white)
    assert data.domain.to_array(rows).dtype == (np.float32 if dtype == np.float64 else dtype)


@pytest.mark.parametrize("own, size", [((128, 16), (128, 16)), ((512, 128), (32, 8)), ((90, 120), (24, 32))])
def test_float_images_of_one_shape_keep_their_aspect_and_their_dtype(own, size):
    ramp = np.linspace(-1, 1, own[0], dtype=np.float32)[:, None].repeat(own[1], 1)
    data = ArrayDataModule(np.stack([ramp, -ramp / 1000]))
    back = data.domain.to_array(data.rows(np.arange(2)))
    assert (back.shape, back.dtype) == ((2, *size), np.float32)
    np.testing.assert_allclose(back[0, :, 0], np.linspace(-1, 1, size[0]), atol=0.05)
    assert len(np.unique(back[1])) >= size[0]  # not rounded to bytes
    assert ("2 resized" in data.summary()) == (own != size)


@pytest.mark.parametrize(
    "name, save",
    [
        ("a.npz", lambda path, x, y: np.savez_compressed(path, y=y, x=x)),
        ("a.pt", lambda path, x, y: torch.save((torch.tensor(x), torch.tensor(y)), path)),
        ("a.pt", lambda path, x, y: torch.save({"labels": y.tolist(), "images": torch.tensor(x)}, path)),
        ("a.npz", lambda path, x, y: np.savez(path, x, y[:, None].astype(float))),
    ],
)
def test_a_file_of_images_and_labels(name, save, tmp_path):
    images, labels = RNG.integers(256, size=(6, 8, 8), dtype=np.uint8), np.array([3, 7, 3, 7, 7, 10])
    save(tmp_path / name, images, labels)
    samples = open_source(tmp_path / name).samples
    np.testing.assert_array_equal(samples.values, images)
    assert [samples.classes[i] for i in samples.labels] == list(map(str, labels))


def test_a_file_of_several_arrays_or_of_objects_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=RNG.random((9, 2)), x_test=RNG.random((9, 2)))
    np.savez(tmp_path / "b.npz", np.array([[1], [2, 3]], dtype=object))
    torch.save(torch.nn.Linear(1, 1), tmp_path / "c.pt")
    (tmp_path / "d.pt").write_bytes(b"")
    for name, message in {
        "a.npz": r"x_test \(9, 2\)",
        "b.npz": "of numbers",
        "c.pt": "run code",
        "d.pt": "whole",
    }.items():
        with pytest.raises(InputError, match=message):
            open_source(tmp_path / name).samples  # noqa: B018


@pytest.mark.parametrize("in_memory", [2**28, 0])
def test_data_stays_as_it_was_read_when_its_file_is_saved_again(in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr("mmdgen.data.sources.array_files._IN_MEMORY_BYTES", in_memory)
    np.save(path := tmp_path / "a.npy", points := RNG.random((5000, 2)))
    samples = ArrayDataModule(path).samples
    np.save(path, np.zeros((5000, 2)))
    np.testing.assert_array_equal(samples.values, points)


@pytest.mark.parametrize("kind", ["points", "images", "mirrored and noisy"])
def test_duplicates_never_straddle_the_split(kind):
    once = RNG.random((300, 3)) if kind == "points" else RNG.integers(8, 248, size=(300, 8, 8), dtype=np.uint8)
    again = once[:, :, ::-1] + RNG.integers(2, size=once.shape, dtype=np.uint8) if kind.startswith("mirrored") else once
    partition = ArrayDataModule(np.concatenate([once, again])).partition
    assert 50 <= len(partition.held_out) <= 60
    assert not set(partition.held_out % 300) & set(partition.train % 300)


def test_discrete_points_are_split_like_any_others():
    counts = RNG.poisson(1, 5000)
    partition = ArrayDataModule(counts).partition
    assert (counts[partition.held_out] == 0).mean() == pytest.approx(np.exp(-1), abs=0.06)


def test_large_and_transparent_image_arrays():
    images = np.zeros((2, 100, 100, 4), np.uint8)
    images[1] = (10, 20, 30, 255)
    rows = ArrayDataModule(images).samples.values
    assert rows.shape == (2, 32, 32, 3)
    assert rows[:, 5, 5].tolist() == [[255, 255, 255], [10, 20, 30]]


def test_batches_depend_on_the_seed_and_the_step_and_avoid_held_out_rows():
    partition = ArrayDataModule(np.arange(500)).partition

    def index(seed, step):
        return Batches(partition, 256, 8, 1, seed).at(step).rows.tolist()

    assert index(0, 5) == index(0, 5) != index(0, 6)
    assert index(1, 5) != index(0, 5)
    assert len(partition.held_out) == 50
    assert not set(partition.held_out) & {i for step in range(10) for i in index(0, step)}


def test_a_conditional_batch_has_equally_many_of_each_class_however_small():
    labels = np.array(["big"] * 500 + ["one"] + ["few"] * 3)
    data = ArrayDataModule(RNG.random(504), labels, conditional=True)
    batch = Batches(data.partition, 12, 8, 1, seed=0).at(0)
    assert labels[batch.rows].tolist() == [data.domain.classes[c] for c in batch.labels for _ in range(4)]
    assert sorted(batch.labels.tolist()) == [0, 1, 2]


@pytest.fixture
def offline(monkeypatch):
    def refuse(*args, **kwargs):
        raise urllib.error.URLError("offline")

    monkeypatch.setattr("urllib.request.urlopen", refuse)


@pytest.mark.parametrize(
    "name, wanted", [("mnist", "train-images-idx3-ubyte.gz.*MNIST/raw"), ("cifar10", "cifar-10-python.tar.gz")]
)
def test_a_failed_download_says_where_to_put_the_files(name, wanted, offline, tmp_path):
    with pytest.raises(InputError, match=f"Put .*{wanted}"):
        ImageDataModule(name, cache_dir=tmp_path).samples  # noqa: B018


def test_gzipped_files_in_the_cache_are_enough(offline, tmp_path):
    (raw := tmp_path / "FashionMNIST" / "raw").mkdir(parents=True)
    images = RNG.integers(256, size=(7, 28, 28), dtype=np.uint8)
    for split, part in [("train", images[:5]), ("t10k", images[5:])]:
        header = struct.pack(">4I", 2051, len(part), 28, 28)
        (raw / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + part.tobytes()))
        (raw / f"{split}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2I", 2049, len(part)) + bytes(len(part)))
        )
    data = ImageDataModule("fashion-mnist", cache_dir=tmp_path)
    np.testing.assert_array_equal(data.samples.values, images)
    assert sorted(data.partition.held_out) == [5, 6]
    assert data.samples.classes[9] == "Ankle boot"
    os.truncate(raw / "train-images-idx3-ubyte", 100)
    np.testing.assert_array_equal(ImageDataModule("fashion-mnist", cache_dir=tmp_path).samples.values, images)
