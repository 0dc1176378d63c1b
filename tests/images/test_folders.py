import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support.folders import read, save

from mmdgen import InputError
from mmdgen.data import ImageDataModule
from mmdgen.dataset import DataOptions


def test_pictures_at_the_top_and_in_subfolders_are_all_used(tmp_path):
    for name in ["top.JPG", "cats/a [red] é.webp", "cats/deep/b.Tif", "dogs/c d.png", "dogs/e.bmp", "dogs/f.gif"]:
        save(tmp_path / name)
    samples = read(tmp_path)
    assert samples.values.shape == (6, 16, 16, 3)
    assert [samples.classes[i] for i in samples.labels] == ["unsorted", "cats", "cats", "dogs", "dogs", "dogs"]


def test_classes_are_found_below_a_wrapping_folder(tmp_path):
    for name in ["train/cat/a.png", "train/cow/b.png"]:
        save(tmp_path / name)
    assert read(tmp_path).classes == ["cat", "cow"]


def test_litter_is_ignored_and_is_never_a_class(tmp_path):
    for name in ["a/1.png", "b/2.png", ".ipynb_checkpoints/3.png", "__MACOSX/a/4.png", "runs/x/samples/5.png"]:
        save(tmp_path / name)
    for name in [".DS_Store", "a/._1.jpg", "Thumbs.db", "b/2.txt", "b/notes.pdf", "runs/x/.lock", "runs/x/config.yaml"]:
        (tmp_path / name).write_text("litter")
    (tmp_path / "captions").mkdir()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    samples = read(tmp_path)
    assert (len(samples.values), samples.classes, samples.notes) == (2, ["a", "b"], [])


def test_too_few_pictures(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=r"no images in .* 1 \.txt"):
        read(tmp_path)
    save(tmp_path / "only.png")
    with pytest.raises(InputError, match="has 1 readable image"):
        read(tmp_path)
    with pytest.raises(InputError, match="neither a folder"):
        read(tmp_path / "absent")


def test_colour_is_decided_from_all_the_pictures(tmp_path):
    for i in range(200):
        save(tmp_path / f"{i:03d}.png", Image.new("L", (8, 8), i))
    assert ImageDataModule(tmp_path).default_preset(torch.device("cpu"), DataOptions()) == "images"
    save(tmp_path / "101_rgb.png", Image.new("RGB", (8, 8), "red"))
    assert ImageDataModule(tmp_path).default_preset(torch.device("cpu"), DataOptions()) == "layouts"


def test_one_odd_picture_takes_the_size_of_the_rest_and_the_summary_says_so(tmp_path):
    for i, size in enumerate([(70, 90), *[(56, 56)] * 5]):
        save(tmp_path / f"{i}.png", Image.new("L", size, i))
    assert ImageDataModule(tmp_path).prepared().summary() == "6 grey images of 56x56 (1 resized and 1 cropped)"
    assert ImageDataModule(tmp_path, size=28).prepared().summary() == "6 grey images of 28x28 (6 resized and 1 cropped)"


def test_a_zip_gives_what_its_folder_gives(tmp_path):
    for name in ["top.png", "b/2.png", "a/deep/3.jpg", "a/1.png", "__MACOSX/a/._1.png", "run/samples/latest.png"]:
        save(tmp_path / "photos" / name)
    for name in ["run/config.yaml", "run/last.ckpt", "a/empty.png"]:  # a run, as Windows leaves it: without a lock file
        (tmp_path / "photos" / name).touch()
    packed, plain = read(shutil.make_archive(tmp_path / "photos", "zip", tmp_path, "photos")), read(tmp_path / "photos")
    np.testing.assert_array_equal(packed.values, plain.values)
    assert (len(plain.values), packed.classes, list(packed.labels)) == (4, plain.classes, list(plain.labels))
    assert packed.notes[1] == "  photos/a/empty.png: empty"
