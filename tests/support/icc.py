"""A wide-gamut colour profile, written out by hand, and what its colours are in sRGB."""

import struct

import numpy as np

# Linear RGB to XYZ under D50: for the primaries of Display P3, and of sRGB.
WIDE = np.array([[0.5151, 0.2920, 0.1571], [0.2412, 0.6922, 0.0666], [-0.0011, 0.0419, 0.7841]])
SRGB = np.array([[0.4361, 0.3851, 0.1431], [0.2225, 0.7169, 0.0606], [0.0139, 0.0971, 0.7141]])
GAMMA = 461 / 256


def wide_gamut():
    def fixed(values):
        return struct.pack(">3i", *(round(65536 * value) for value in values))

    white, curve = fixed([0.9642, 1, 0.8249]), b"curv" + struct.pack(">IIHH", 0, 1, round(256 * GAMMA), 0)
    tags = {b"desc": b"desc" + struct.pack(">II", 0, 5) + b"Wide" + bytes(80), b"wtpt": b"XYZ " + bytes(4) + white}
    for letter, primary in zip((b"r", b"g", b"b"), WIDE.T):
        tags |= {letter + b"XYZ": b"XYZ " + bytes(4) + fixed(primary), letter + b"TRC": curve}
    table, body, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, data in tags.items():
        table += name + struct.pack(">II", start + len(body), len(data))
        body += data
    header = struct.pack(">III", start + len(body), 0, 0x02100000) + b"mntrRGB XYZ " + bytes(12) + b"acsp"
    return (header.ljust(68, b"\0") + white).ljust(128, b"\0") + table + body


def as_srgb(colour):
    linear = np.linalg.solve(SRGB, WIDE @ (np.array(colour) / 255) ** GAMMA)
    return 255 * (1.055 * linear ** (1 / 2.4) - 0.055)
