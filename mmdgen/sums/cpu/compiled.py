"""Kernel sums in compiled loops on a CPU, for any radial kernel whose profile can be traced.

This file turns a kernel into source, picks one of three programs by the shapes, and shares the pairs among threads.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from mmdgen.kernels import is_radial, sq_dist_floor
from mmdgen.sums.cpu import layout, native, threads
from mmdgen.sums.distances import DIRECT_MAX_DIM
from mmdgen.sums.formula import Formula, trace_together
from mmdgen.sums.job import NOTHING, Job, Sums

_NUMBA = {
    "add": "{} + {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "reciprocal": "ONE / {}",
    "gt": "ONE if {} > {} else ZERO",
    "where": "{1} if {0} > ZERO else {2}",
    "clamp_min": "at_least({}, {})",
    "clamp_max": "at_most({}, {})",
    "sqrt": "np.sqrt({})",
    "rsqrt": "ONE / np.sqrt({})",
    "erf": "math.erf({})",
}  # every other step is a built-in, or the function of that name in `mmdgen.sums.cpu.numba_math`


@dataclass(frozen=True, eq=False)
class Traced:
    """One kernel as Numba source and its constants. None is in the source, so a new bandwidth compiles nothing."""

    source: str
    numbers: Tensor  # see `mmdgen.sums.cpu.numba_programs`


def traced(job: Job) -> list[Traced] | None:
    """The job's kernels as source, or None if one of them cannot be traced."""
    found = []
    for kernel in job.kernels:
        formulas = trace_together(kernel, torch.float32, (False, True)) if is_radial(kernel) else None
        if formulas is None:
            return None
        found.append(_as_source(*formulas, float(sq_dist_floor(kernel, torch.float32))))
    return found


@functools.lru_cache(maxsize=256)
def _as_source(value: Formula, slope: Formula, floor: float) -> Traced:
    lines, constants = _naming_decays(slope).spell(_NUMBA, "{}", lambda slot, _: f"constants[{slot + 3}]")
    numbers = [floor, value.factor, 2 * slope.factor, *map(float, constants)]
    source = "\n    ".join(["def formula(v0, constants):", *lines, f"return v{len(value.steps)}, v{len(lines)}\n"])
    source += f"def read(numbers):\n    return {''.join(f'numbers[{i}], ' for i in range(len(numbers)))}\n"
    return Traced(source, torch.tensor(numbers, dtype=torch.float32, device="cpu"))


def _naming_decays(formula: Formula) -> Formula:
    """Rename each ``exp(-c * distance)`` to ``decay``, which needs no guard against overflow."""
    positive: set[int] = {0}
    negative: set[int] = set()
    steps = []
    for number, (name, operands) in enumerate(formula.steps, 1):
        first, last = operands[0], operands[-1]
        if name == "sqrt":
            positive.add(number)
        elif name == "mul" and isinstance(first, int) and first in positive and isinstance(last, float):
            (negative if last < 0 else positive).add(number)
        steps.append(("decay" if name == "exp" and first in negative else name, operands))
    return Formula(steps, formula.factor)


def run(job: Job, kernels: list[Traced]) -> Sums:
    """Compute a job's values and gradients in one pass over its pairs."""
    if job.by_points and not (job.by_z or job.values):
        swapped = run(job.swapped(), kernels)
        return Sums(swapped.values, swapped.by_points, swapped.by_z)
    z, (b, q, d), m, k = job.z, job.z.shape, job.points.shape[1], len(kernels)
    outer = z.new_ones(k, b, q) if job.outer is None else job.outer
    if (job.points.shape, job.weights.shape, outer.shape) != ((b, m, d), (k, b, m), (k, b, q)):
        raise ValueError("the shapes of a job's tensors do not agree.")  # a program would read past their ends
    wanted = job.values, job.by_z or job.by_points, job.by_points
    shapes = (k, b, q), (k, b, q, d), (k, b, m, d)
    out = Sums(*(z.new_zeros(shape) if want else NOTHING for shape, want in zip(shapes, wanted)))
    tensors = [tensor.contiguous() for tensor in (z, job.points, job.weights, outer, *out)]
    operations = k * q * m * (16 + 2 * d)
    if d <= DIRECT_MAX_DIM:
        for index, kernel in enumerate(kernels):
            program = native.program("few_dimensions", kernel.source, d, *wanted)
            task = functools.partial(program, *tensors, kernel.numbers, index, b, q, m, job.skip_own)
            _share(task, _rounds(job, operations // k))
        return out
    arguments: list[Tensor | int] = [*tensors, *_table(*kernels), k, b, q, m, d, *wanted, job.skip_own]
    if q * m <= layout.FEW_PAIRS and d >= layout.width():
        task = functools.partial(native.program("by_differences"), *arguments)
        _share(task, [threads.spans(b, min(b, threads.count(b * operations)))])
    else:
        program = native.program("by_products")
        _share(lambda *ranges: program(*arguments, *_scratch(job), *ranges), _rounds(job, operations))
    return out


@functools.lru_cache(maxsize=64)
def _table(*kernels: Traced) -> tuple[Tensor, Tensor]:
    """All the kernels' numbers, and for each kernel its program's address and the place of its numbers."""
    starts = accumulate((len(kernel.numbers) for kernel in kernels), initial=0)
    rows = [(native.program("evaluate", kernel.source).address, start) for kernel, start in zip(kernels, starts)]
    return torch.cat([kernel.numbers for kernel in kernels]), torch.tensor(rows, dtype=torch.int64, device="cpu")


def _scratch(job: Job) -> tuple[Tensor | int, ...]:
    """The scratch tensors of one thread of ``by_products``, followed by the two lengths of their padded rows."""
    d, width = job.z.shape[-1], layout.width()
    stride, wide = layout.row_stride(d), layout.round_up(d + 1, width)
    backward = len(job.kernels) * wide if job.by_points else 0
    sizes = {
        "centre": d,
        "chunk": layout.CHUNK * stride,  # centred points
        "panel": d * width,  # centred queries
        "pulls": len(job.kernels) * (stride + 2) * width,  # their slopes times points, their values, their slopes
        "rows": width * backward,  # the queries again, for gradients by the points
        "pushes": layout.CHUNK * backward,  # the points' slopes times queries
    }
    return *(job.z.new_empty(size) for size in sizes.values()), stride, wide


def _rounds(job: Job, operations: int) -> Iterator[list[tuple[int, ...]]]:
    """For each round of work, each thread's ranges of problems, queries and points. ``operations`` is a problem's."""
    (b, q, _), m = job.z.shape, job.points.shape[1]
    parts = threads.count(b * operations)
    if b % parts == 0 or b >= 4 * parts or min(q, m) < parts:
        yield [(*problems, 0, q, 0, m) for problems in threads.spans(b, min(b, parts))]
        return
    # Gradients by the points are written by column, so threads then take turns at spans of the columns.
    rows, columns = threads.spans(q, parts), threads.spans(m, parts if job.by_points else 1)
    for turn in range(len(columns)):
        yield [(0, b, *rows[thread], *columns[(thread + turn) % len(columns)]) for thread in range(parts)]


def _share(task: Callable[..., object], rounds: Iterable[Sequence[tuple[int, ...]]]) -> None:
    for shares in rounds:
        threads.run([functools.partial(task, *ranges) for ranges in shares])
