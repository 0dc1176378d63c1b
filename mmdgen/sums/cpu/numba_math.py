"""Float32 functions for the compiled programs, written without calls or branches so that loops vectorise.

Each is within a few units in the last place, and passes NaN on. They run only inside Numba.
"""
# mypy: ignore-errors

import math

import numpy as np
from numba import float32, int32
from numba.extending import register_jitable

OPTIONS = {"error_model": "numpy", "_nrt": False}
REORDER = {"contract", "reassoc", "nsz"}
"""Sums may be reordered, which vectorising them needs. NaN and infinity keep their meaning."""

in_order = register_jitable(forceinline=True, fastmath={"contract"}, **OPTIONS)
any_order = register_jitable(forceinline=True, fastmath=REORDER, **OPTIONS)

ZERO, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.5, 1, 2))
LOG2_E, LN_2, TURNS_A_RADIAN = (np.float32(value) for value in (1 / math.log(2), math.log(2), 0.5 / math.pi))

# Adding this rounds a float32 to an integer, and leaves that integer's biased exponent in the low bits.
_ROUNDER = np.float32(1.5 * 2**23 + 127)
_ROOT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)

# Minimax fits: 2**r on [-1/2, 1/2] to 9e-8, and sin(2 pi r) / r in r² on [-1/4, 1/4] to 5e-9.
_EXP2 = tuple(np.float32([1, 0.693146978, 0.24022242, 0.0555073376, 0.00967151798, 0.00132647423]))
_SINE = tuple(np.float32([6.28318527, -41.3416775, 81.602231, -76.5749843, 39.7108486]))
_ATANH = tuple(np.float32([1, 1 / 3, 1 / 5, 1 / 7, 1 / 9]))


@in_order
def _bits(x):
    return np.float32(x).view(np.int32)


@in_order
def _from_bits(bits):
    return np.int32(bits).view(np.float32)


@in_order
def at_least(x, low):
    return low if x < low else x


@in_order
def at_most(x, high):
    return high if x > high else x


@in_order
def _quartic(x, c):
    return c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * c[4])))


@in_order
def _exp2(t):
    t = at_least(t, float32(-101))  # as in the tiled path: denormal results would be slow
    rounded = t + _ROUNDER
    r = t - (rounded - _ROUNDER)
    power = _from_bits(_bits(rounded) << 23)
    return power * (ONE + r * _quartic(r, _EXP2[1:]))


@any_order
def exp(x):
    return _exp2(at_most(x * LOG2_E, float32(128)))


@any_order
def decay(x):
    """`exp` of a number that is known not to be positive."""
    return _exp2(x * LOG2_E)


@in_order
def log(x):
    exponent = int32(_bits(x) - _ROOT_HALF_BITS) >> 23
    mantissa = _from_bits(_bits(x) - (exponent << 23))  # within a factor √2 of 1
    ratio = (mantissa - ONE) / (mantissa + ONE)
    result = float32(int32(exponent)) * LN_2 + TWO * ratio * _quartic(ratio * ratio, _ATANH)
    special = float32(-np.inf) if x == ZERO else np.sqrt(x)  # NaN below 0, and infinity for infinity
    return result if (x > ZERO) & (x < float32(np.inf)) else special


@in_order
def log1p(x):
    rounded = ONE + x
    return log(rounded) + (x - (rounded - ONE)) / at_least(rounded, HALF)  # puts back what the sum lost


@in_order
def sigmoid(x):
    return ONE / (ONE + exp(-x))


@in_order
def tanh(x):
    square = x * x
    series = x * (ONE + square * (float32(-1 / 3) + square * (float32(2 / 15) - square * float32(17 / 315))))
    return series if square < float32(0.04) else TWO * sigmoid(TWO * x) - ONE


@in_order
def cos_of_turns(t):
    r = float32(0.25) - abs(t - np.rint(t))
    return r * _quartic(r * r, _SINE)


@in_order
def sin_of_turns(t):
    r = t - np.rint(t)
    r = np.copysign(at_most(abs(r), HALF - abs(r)), r)
    return r * _quartic(r * r, _SINE)


@in_order
def cos(x):
    return cos_of_turns(x * TURNS_A_RADIAN)


@in_order
def sin(x):
    return sin_of_turns(x * TURNS_A_RADIAN)
