"""Block sizes that the compiled programs and their callers must agree on."""

import functools

from mmdgen.sums.cpu import host

ROWS = 6
"""Rows of a product that `multiply` keeps in registers. Matrices are padded to a multiple of it both ways."""

CHUNK = 96 * ROWS
"""Points that are centred together, and stay in the second-level cache while every query passes over them."""

FEW_PAIRS = 1024
"""The most pairs of a problem that `by_differences` takes."""


@functools.cache
def width() -> int:
    """The queries that a product handles at once: two of the processor's vectors on x86, and four on Arm."""
    return 32 if "+avx512f" in host.features() else 16


def round_up(count: int, multiple: int) -> int:
    """The least multiple that is at least ``count``."""
    return (count + multiple - 1) // multiple * multiple


def row_stride(dim: int) -> int:
    """The floats between rows of a padded matrix. Rows a power of two apart would compete for the same cache sets."""
    stride = round_up(dim, ROWS)
    return stride + ROWS if stride % 32 == 0 else stride
