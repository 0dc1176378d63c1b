import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.folders import read, save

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
