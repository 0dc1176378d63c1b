import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.folders import read, save

from mmdgen.data import ImageDataModule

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
def test_deep_pictures_are_scaled_by_the_whole_sets_range_and_keep_their_depth_unless_mixed(name, tmp_path):
    DEEP[name](tmp_path / f"a {name}", RAMP)
    DEEP[name](tmp_path / f"b {name}", RAMP // 2)
    expected = np.stack([RAMP, RAMP // 2]) / 4095
    np.testing.assert_allclose(ImageDataModule(tmp_path).rows(np.arange(2))[:, 0], expected, atol=1e-6)
    save(tmp_path / "c.png", Image.new("L", (64, 64)))
    mixed = read(tmp_path).values[:2]
    assert mixed.dtype == np.uint8
    assert np.corrcoef(mixed.ravel(), expected.ravel())[0, 1] > 0.9999


def test_a_12_bit_scan_beside_ordinary_pictures(tmp_path):
    DEEP["12-bit.png"](tmp_path / "a.png", RAMP)
    save(tmp_path / "b.png", Image.new("L", (64, 64), 77))
    values = read(tmp_path).values
    assert (len(np.unique(values[0])), values[1, 0, 0]) == (256, 77)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_a_16_bit_colour_picture_is_turned_as_an_8_bit_one_is(orientation, planes, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(2, 12, 20, 3), dtype=np.uint8)
    pixels.flat[:2] = 0, 255
    for folder, scale in [("deep", np.uint16(257)), ("plain", np.uint8(1))]:
        (tmp_path / folder).mkdir()
        for i, picture in enumerate(scale * (pixels if planes == "contig" else pixels.transpose(0, 3, 1, 2))):
            tags = [(274, "H", 1, orientation)]
            tifffile.imwrite(
                tmp_path / folder / f"{i}.tif", picture, photometric="rgb", planarconfig=planes, extratags=tags
            )
    np.testing.assert_array_equal(read(tmp_path / "deep").values / 257, read(tmp_path / "plain").values)


@pytest.mark.parametrize("channels", [2, 4])
def test_a_transparent_16_bit_picture_stays_so_or_lies_over_its_brightest_level(channels, tmp_path):
    picture = np.stack([RAMP] * (channels - 1) + [np.where(RAMP % 2, 65535, 0)], -1).astype("u2")
    for name, values in [("a.png", picture), ("b.png", picture[::-1].copy())]:
        (tmp_path / name).write_bytes(imagecodecs.png_encode(values))
    np.testing.assert_array_equal(read(tmp_path).values[0], picture * (RAMP % 2)[..., None])
    flat = read(tmp_path, background="white").values[0]
    np.testing.assert_allclose(flat, (np.where(RAMP % 2, RAMP, 4095) - 1) * 255 / 4094, atol=0.6)
