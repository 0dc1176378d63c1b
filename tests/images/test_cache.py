import os
import shutil

import numpy as np
import pytest
from PIL import Image
from support.folders import read, save

from mmdgen.images import folders
from mmdgen.resources import cache_folder


def test_the_cache_decodes_once_and_notices_changes(tmp_path, monkeypatch):
    first, decoded, decode = save(tmp_path / "a.bmp"), [], folders.decode
    save(tmp_path / "b.bmp")
    monkeypatch.setattr(folders, "decode", lambda file, size: decoded.append(size) or decode(file, size))
    assert isinstance(read(tmp_path).values, np.memmap)
    read(tmp_path)
    assert len(decoded) == 2
    before = first.stat()
    save(first, Image.new("RGB", (16, 16), (1, 2, 3)))
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and date, as after `cp -p`
    assert read(tmp_path).values[0, 0, 0].tolist() == [1, 2, 3]
    save(tmp_path / "c.bmp")
    assert len(read(tmp_path).values) == 3


def cached_pixels():
    return sorted(path.stat().st_size for path in cache_folder().rglob("*.bin"))


def test_the_cache_is_private_and_forgets_deleted_pictures(tmp_path):
    for name in ["a/1.png", "a/2.png", "a/3.png", "b/1.png", "b/2.png"]:
        save(tmp_path / name)
    read(tmp_path / "a", size=8), read(tmp_path / "a"), read(tmp_path / "b", size=10)
    assert cached_pixels() == [3 * 192, 2 * 300, 3 * 768]
    held = list((cache_folder() / "folders").rglob("[!.]*"))
    assert not any(path.stat().st_mode & 0o077 for path in [cache_folder() / "folders", *held])
    (tmp_path / "a/3.png").unlink()
    shutil.rmtree(tmp_path / "b")
    read(tmp_path / "a", size=8)
    assert cached_pixels() == [2 * 192]


@pytest.mark.parametrize("pattern", ["*.bin", "*.json"])
def test_a_truncated_cache_entry_is_rebuilt(pattern, tmp_path):
    save(tmp_path / "a.png"), save(tmp_path / "b.png")
    whole = np.array(read(tmp_path).values)
    os.truncate(next(cache_folder().rglob(pattern)), 10)
    np.testing.assert_array_equal(read(tmp_path).values, whole)
