"""The Triton programs of `mmdgen.images.pixel_norm`. Only that file imports this one.

A row is the ``CHANNELS`` of one pixel. Any of ``weight`` and ``bias``, or of ``noise`` and ``gain``, may be None.
"""
# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def _normalised(x, weight, bias, noise, gain, rows, count, eps, CHANNELS: tl.constexpr, WIDTH: tl.constexpr):
    """Returns the rows with mean 0 and variance 1, the factor that took, and what the activation then sees."""
    channels = tl.arange(0, WIDTH)[None, :]
    inside = (rows < count) & (channels < CHANNELS)
    value = tl.load(x + rows * CHANNELS + channels, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, value - tl.sum(value, 1)[:, None] / CHANNELS, 0.0)
    factor = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / CHANNELS + eps)
    unit = centred * factor
    seen = unit
    if weight is not None:
        seen = seen * tl.load(weight + channels, mask=channels < CHANNELS, other=0.0)
        seen += tl.load(bias + channels, mask=channels < CHANNELS, other=0.0)
    if gain is not None:
        level = tl.load(gain + channels, mask=channels < CHANNELS, other=0.0)
        seen += tl.load(noise + rows, mask=rows < count, other=0.0) * level
    return unit, factor, seen


@triton.jit(do_not_specialize=["count"])
def forward(
    x, weight, bias, noise, gain, out, count, eps, slope,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    channels = tl.arange(0, WIDTH)[None, :]
    _, _, seen = _normalised(x, weight, bias, noise, gain, rows, count, eps, CHANNELS, WIDTH)
    inside = (rows < count) & (channels < CHANNELS)
    tl.store(out + rows * CHANNELS + channels, tl.where(seen > 0, seen, slope * seen), mask=inside)


@triton.jit(do_not_specialize=["count"])
def backward(
    x, weight, bias, noise, gain, by_out, by_x, by_gain, count, eps, slope,
    CHANNELS: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Writes the gradient by ``x``, and each program's share of that by ``gain`` as a row of ``by_gain``."""
    block = tl.program_id(0).to(tl.int64)
    rows, channels = (block * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, WIDTH)[None, :]
    unit, factor, seen = _normalised(x, weight, bias, noise, gain, rows, count, eps, CHANNELS, WIDTH)
    inside = (rows < count) & (channels < CHANNELS)
    pull = tl.load(by_out + rows * CHANNELS + channels, mask=inside, other=0.0).to(tl.float32)
    pull = tl.where(seen > 0, pull, slope * pull)
    if gain is not None:
        share = tl.sum(pull * tl.load(noise + rows, mask=rows < count, other=0.0), 0)[None, :]
        tl.store(by_gain + block * CHANNELS + channels, share, mask=channels < CHANNELS)
    if weight is not None:
        pull *= tl.load(weight + channels, mask=channels < CHANNELS, other=0.0)
    pull -= (tl.sum(pull, 1)[:, None] + unit * tl.sum(pull * unit, 1)[:, None]) / CHANNELS
    tl.store(by_x + rows * CHANNELS + channels, pull * factor, mask=inside)
