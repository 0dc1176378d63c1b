"""Sums of sines and cosines in compiled loops on a CPU, which make random Fourier features fast on large batches.

Shapes are ``z`` ``(b, q, d)`` and ``frequencies`` ``(f, d)``. Nothing here is differentiable.
"""

import functools
import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmdgen.sums.cpu import layout, native, threads
from mmdgen.sums.eager import eager

_BATCH = 2**14  # queries that are summed in float32, and whose partial sums are then added in float64


@eager
def totals(z: Tensor, frequencies: Tensor, weights: Tensor) -> Tensor:
    """``sum_i weights_i cos(frequency . z_i)`` for each frequency, then the same of sines: ``(b, 2 f)``."""
    turns, out = _padded_turns(frequencies), z.new_zeros(len(z), 2, len(frequencies), dtype=torch.float64)
    for points, w, total in zip(z.contiguous(), weights.contiguous(), out):
        parts = _thread_count(points, frequencies)
        for some, some_weights in zip(points.split(parts * _BATCH), w.split(parts * _BATCH)):
            partial = z.new_zeros(parts, 2, len(turns), layout.width())
            _share(native.program("waves", False), some, turns, some_weights, some_weights, list(partial))
            total += partial.sum((0, -1))[:, : len(frequencies)]
    return out.flatten(1).to(z.dtype)


@eager
def gradients(z: Tensor, frequencies: Tensor, amplitudes: Tensor, shifts: Tensor) -> Tensor:
    """``sum_r amplitudes_r cos(frequency_r . z + shifts_r) frequency_r``, where those two are ``(b, f)``."""
    turns, out = _padded_turns(frequencies), z.new_empty(z.shape)
    spare = (0, len(turns) - len(frequencies))
    amplitudes, shifts = pad(amplitudes * math.tau, spare).contiguous(), pad(shifts / math.tau, spare).contiguous()
    for points, a, s, gradient in zip(z.contiguous(), amplitudes, shifts, out):
        _share(native.program("waves", True), points, turns, a, s, [gradient] * _thread_count(points, frequencies))
    return out


def _padded_turns(frequencies: Tensor) -> Tensor:
    count, dim = frequencies.shape
    spare = 0, layout.row_stride(dim) - dim, 0, layout.round_up(count, layout.ROWS) - count
    return pad(frequencies.detach() / math.tau, spare).contiguous()


def _thread_count(z: Tensor, frequencies: Tensor) -> int:
    return threads.count(len(z) * len(frequencies) * (16 + z.shape[1]))


def _share(
    program: native.Program, z: Tensor, turns: Tensor, weights: Tensor, shifts: Tensor, outs: list[Tensor]
) -> None:
    """Give a span of one problem's queries to each of ``outs``."""
    (count, stride), dim = turns.shape, z.shape[1]
    rooms = z.new_empty(len(outs), 2, stride, layout.width())
    tasks = [
        functools.partial(program, z, turns, weights, shifts, out, *room, count, dim, stride, *span)
        for out, room, span in zip(outs, rooms, threads.spans(len(z), len(outs)))
    ]
    threads.run(tasks)
