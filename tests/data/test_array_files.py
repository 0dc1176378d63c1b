import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from mmdgen import InputError
from mmdgen.data import ArrayDataModule
from mmdgen.data.sources import open_source

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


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
        (np.zeros((2, 16, 16, 600), np.uint8), "limit of 512 bands"),
        (np.zeros((40, 5, 2)), "reshape"),
    ],
)
def test_a_bad_array_is_refused_with_its_cause(values, message, tmp_path):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match=message):
        ArrayDataModule(tmp_path / "a.npy").prepared().samples  # noqa: B018


@pytest.mark.parametrize("keep", [0, 20, 200])
def test_a_truncated_array(keep, tmp_path):
    np.save(path := tmp_path / "a.npy", RNG.random((99, 2)))
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match=r"not a whole \.npy file"):
        ArrayDataModule(path).prepared().samples  # noqa: B018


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
    samples = open_source(tmp_path / name).prepared().samples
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
            open_source(tmp_path / name).prepared().samples  # noqa: B018


@pytest.mark.parametrize("in_memory", [2**28, 0])
def test_data_stays_as_it_was_read_when_its_file_is_saved_again(in_memory, tmp_path, monkeypatch):
    monkeypatch.setattr("mmdgen.data.array_files._IN_MEMORY_BYTES", in_memory)
    np.save(path := tmp_path / "a.npy", points := RNG.random((5000, 2)))
    samples = ArrayDataModule(path).prepared().samples
    np.save(path, np.zeros((5000, 2)))
    np.testing.assert_array_equal(samples.values, points)


def test_a_pt_file_that_stands_for_more_than_it_stores():
    nested = [0.0] * 10
    for _ in range(7):
        nested = [nested] * 10
    for contents in (torch.arange(2.0).expand(10**8, 2), nested):
        torch.save(contents, "x.pt")
        with pytest.raises(InputError, match="past the limit"):
            ArrayDataModule("x.pt").load()


@pytest.mark.parametrize("place", [45, 80, 300, -70])
def test_a_damaged_npz_file(place):
    np.savez_compressed("x.npz", np.random.default_rng(0).integers(9, size=(500, 2)))
    damaged = bytearray(Path("x.npz").read_bytes())
    damaged[place : place + 20] = b"\xff" * 20
    Path("x.npz").write_bytes(damaged)
    with pytest.raises(InputError, match=r"x\.npz"):
        ArrayDataModule("x.npz").prepared().samples  # noqa: B018


@pytest.mark.parametrize("declared_by", ["the array", "the archive"])
def test_an_npz_file_that_is_larger_than_memory(declared_by):
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**14, 2)})
        if declared_by == "the archive":
            archive.getinfo("x.npy").file_size = 16 * 10**14
    with pytest.raises(InputError, match="larger than memory"):
        ArrayDataModule("x.npz").prepared().samples  # noqa: B018
