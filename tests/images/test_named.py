import gzip
import os
import struct
import urllib.error

import numpy as np
import pytest

from mmdgen import InputError
from mmdgen.data import ImageDataModule

RNG = np.random.default_rng(0)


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
        ImageDataModule(name, cache_dir=tmp_path).prepared().samples  # noqa: B018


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
    np.testing.assert_array_equal(data.prepared().samples.values, images)
    assert sorted(data.prepared().partition.held_out) == [5, 6]
    assert data.prepared().samples.classes[9] == "Ankle boot"
    os.truncate(raw / "train-images-idx3-ubyte", 100)
    np.testing.assert_array_equal(
        ImageDataModule("fashion-mnist", cache_dir=tmp_path).prepared().samples.values, images
    )
