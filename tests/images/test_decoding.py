import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin
from support import icc
from support.folders import read, save


def read_one(folder, name, image, **options):
    """The pixels of one picture, read beside a colour picture that sorts after it."""
    save(folder / name, image, **options)
    save(folder / "z.png")
    return np.array(read(folder, size=16).values[0]).astype(int)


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
