import os
import shutil
import struct
import zlib

import icc
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from mmdgen import InputError
from mmdgen.data import ImageDataModule
from mmdgen.data.sources import folders
from mmdgen.resources import cache_folder


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(os.fsencode(path.name))).integers(256, size=(16, 16, 3), dtype=np.uint8)
    (image or Image.fromarray(noise)).save(path, **options)
    return path


def read(folder, **options):
    return ImageDataModule(folder, **options).samples


def read_one(folder, name, image, **options):
    """The pixels of one picture, read beside a colour picture that sorts after it."""
    save(folder / name, image, **options)
    save(folder / "z.png")
    return np.array(read(folder, size=16).values[0]).astype(int)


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


def transparent_palette():
    image = Image.new("P", (16, 16), 0)
    image.putpalette([0, 0, 200])
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    "name, image, expected",
    [
        ("grey.png", Image.new("L", (16, 16), 90), (90, 90, 90)),
        ("bits.png", Image.new("1", (16, 16), 1), (255, 255, 255)),
        ("palette.png", Image.new("RGB", (16, 16), (200, 10, 30)).quantize(), (200, 10, 30)),
        ("clear.png", transparent_palette(), (255, 255, 255)),
        ("half.png", Image.new("RGBA", (16, 16), (0, 0, 255, 128)), (127, 127, 255)),
        ("grey-alpha.png", Image.new("LA", (16, 16), (0, 0)), (255, 255, 255)),
        ("cmyk.jpg", Image.new("CMYK", (16, 16), (0, 255, 255, 0)), (255, 0, 0)),
        ("deep.png", Image.fromarray(np.full((16, 16), 16384, np.uint16)), (64, 64, 64)),
        ("deep.tif", Image.fromarray(np.full((16, 16), 49152, np.uint16)), (191, 191, 191)),
        ("float.tif", Image.fromarray(np.full((16, 16), 0.2, np.float32)), (51, 51, 51)),
    ],
)
def test_every_mode_looks_as_a_viewer_shows_it(tmp_path, name, image, expected):
    assert np.abs(read_one(tmp_path, name, image) - expected).max() <= 1


def test_an_all_grey_set_has_one_channel(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(3, 20, 24), dtype=np.uint8)
    for i, mode in enumerate(["L", "RGB", "RGBA"]):
        save(tmp_path / f"{i}.png", Image.fromarray(pixels[i]).convert(mode))
    np.testing.assert_array_equal(read(tmp_path).values, pixels)


@pytest.mark.parametrize("suffix", [".jpg", ".tif", ".webp"])
def test_a_rotated_photo_is_upright(tmp_path, suffix):
    upright, exif = np.zeros((40, 24), np.uint8), Image.Exif()
    upright[:20], exif[ExifTags.Base.Orientation] = 255, 6
    save(tmp_path / f"a{suffix}", Image.fromarray(np.rot90(upright)), exif=exif)
    save(tmp_path / "b.png", Image.fromarray(255 - upright))
    assert np.abs(read(tmp_path).values[0].astype(int).reshape(40, 24, -1)[..., 0] - upright).mean() < 4


def test_large_pictures_are_antialiased_and_cropped_at_the_centre(tmp_path):
    stripes = np.zeros((4000, 6000), np.uint8)
    stripes[::2, 900:5100] = 255
    assert np.abs(read_one(tmp_path, "a.jpg", Image.fromarray(stripes), quality=90)[:, 2:-2] - 128).max() < 6
    assert read(tmp_path).shape == (3, 32, 32)  # mixed sizes get the fallback


def test_damaged_files_are_named_counted_and_left_out(tmp_path):
    whole = [save(tmp_path / f"{i}.jpg").read_bytes() for i in range(2)][0]  # noqa: RUF015
    (tmp_path / "half [red].jpg").write_bytes(whole[: len(whole) - 100])
    (tmp_path / "empty.png").touch()
    (tmp_path / "phone.HEIC").write_bytes(b"ftypheic")
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    for _ in ("decoded", "from the cache"):
        samples = read(tmp_path)
        assert len(samples.values) == 2
        assert samples.notes[0] == "left out 4 unreadable file(s):"
        assert [note.split(":")[0].strip() for note in samples.notes[1:]] == [
            "empty.png",
            "gone.png",
            "half [red].jpg",
            "phone.HEIC",
        ]


def test_a_picture_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    data = bytearray([save(tmp_path / f"{i}.png").read_bytes() for i in range(2)][1])
    data[16:24] = struct.pack(">II", 13_000, 13_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    assert "huge.png: 13000 x 13000 pixels is past the limit" in read(tmp_path).notes[1]


def test_too_few_pictures(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=r"no images in .* 1 \.txt"):
        read(tmp_path)
    save(tmp_path / "only.png")
    with pytest.raises(InputError, match="has 1 readable image"):
        read(tmp_path)
    with pytest.raises(InputError, match="neither a folder"):
        read(tmp_path / "absent")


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


RAMP = np.arange(4096).reshape(64, 64)


def png_of_16_bit_colour(path, values):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = (
        struct.pack(">IIBBBBB", 64, 64, 16, 2, 0, 0, 0),
        b"".join(b"\0" + r.astype(">u2").tobytes() for r in values),
    )
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


DEEP = {
    "12-bit.png": lambda path, v: Image.fromarray(v.astype("u2")).save(path),
    "12-bit colour.png": lambda path, v: png_of_16_bit_colour(path, np.stack([v] * 3, -1)),
    "12-bit colour.tif": lambda path, v: tifffile.imwrite(path, np.stack([v] * 3, -1).astype("u2")),
    "zipped colour.tif": lambda path, v: tifffile.imwrite(path, np.stack([v] * 3, -1).astype("u2"), compression="zlib"),
    "big-endian.tif": lambda path, v: tifffile.imwrite(path, v.astype("u2"), byteorder=">"),
    "white is 0.tif": lambda path, v: tifffile.imwrite(path, (65535 - 16 * v).astype("u2"), photometric="miniswhite"),
    "signed.tif": lambda path, v: tifffile.imwrite(path, (8 * v).astype("i2")),
    "negative.tif": lambda path, v: tifffile.imwrite(path, (v - 1024).astype("i2")),
    "32-bit.tif": lambda path, v: tifffile.imwrite(path, (1000 * v).astype("i4")),
    "float.tif": lambda path, v: tifffile.imwrite(path, v.astype("f4")),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_pictures_are_scaled_by_the_whole_sets_range(name, tmp_path):
    DEEP[name](tmp_path / f"a {name}", RAMP)
    DEEP[name](tmp_path / f"b {name}", RAMP // 2)
    np.testing.assert_allclose(read(tmp_path).values, np.stack([RAMP, RAMP // 2]) * 255 / 4095, atol=0.6)


def test_a_12_bit_scan_beside_ordinary_pictures(tmp_path):
    DEEP["12-bit.png"](tmp_path / "a.png", RAMP)
    save(tmp_path / "b.png", Image.new("L", (64, 64), 77))
    values = read(tmp_path).values
    assert (len(np.unique(values[0])), values[1, 0, 0]) == (256, 77)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp"])
def test_damaged_or_huge_metadata_does_not_cost_a_picture(suffix, tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "x" * 3_000_000, zip=True)
    save(tmp_path / f"a{suffix}", Image.new("RGB", (16, 24), "red"), exif=b"Exif\0\0garbage!")
    save(tmp_path / "b.png", Image.new("RGB", (16, 24), "blue"), pnginfo=text)
    save(tmp_path / "c.png", Image.new("RGB", (16, 24), "lime"), icc_profile=b"not a profile")
    samples = read(tmp_path)
    assert samples.notes == []
    assert samples.values[:, 0, 0].argmax(1).tolist() == [0, 2, 1]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_wide_gamut_picture_is_converted_to_srgb(suffix, tmp_path):
    stored = (200, 90, 60)
    found = read_one(tmp_path, f"a{suffix}", Image.new("RGB", (16, 16), stored), icc_profile=icc.wide_gamut())
    assert np.abs(found - icc.as_srgb(stored)).max() <= 1.5
    assert np.abs(found - stored).max() > 10


def test_colour_is_decided_from_all_the_pictures(tmp_path):
    for i in range(200):
        save(tmp_path / f"{i:03d}.png", Image.new("L", (8, 8), i))
    assert ImageDataModule(tmp_path).data_kind() == "grey"
    save(tmp_path / "101_rgb.png", Image.new("RGB", (8, 8), "red"))
    assert ImageDataModule(tmp_path).data_kind() == "colour"


def test_one_odd_picture_takes_the_size_of_the_rest_and_the_summary_says_so(tmp_path):
    for i, size in enumerate([(70, 90), *[(56, 56)] * 5]):
        save(tmp_path / f"{i}.png", Image.new("L", size, i))
    assert ImageDataModule(tmp_path).summary() == "6 grey images of 56x56 (1 resized and 1 cropped)"
    assert ImageDataModule(tmp_path, size=28).summary() == "6 grey images of 28x28 (6 resized and 1 cropped)"


def test_a_zip_gives_what_its_folder_gives(tmp_path):
    for name in ["top.png", "b/2.png", "a/deep/3.jpg", "a/1.png", "__MACOSX/a/._1.png", "run/samples/latest.png"]:
        save(tmp_path / "photos" / name)
    for name in ["run/config.yaml", "run/last.ckpt", "a/empty.png"]:  # a run, as Windows leaves it: without a lock file
        (tmp_path / "photos" / name).touch()
    packed, plain = read(shutil.make_archive(tmp_path / "photos", "zip", tmp_path, "photos")), read(tmp_path / "photos")
    np.testing.assert_array_equal(packed.values, plain.values)
    assert (len(plain.values), packed.classes, list(packed.labels)) == (4, plain.classes, list(plain.labels))
    assert packed.notes[1] == "  photos/a/empty.png: empty"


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
