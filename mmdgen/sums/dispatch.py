"""Chooses the path that computes a `Job`: tiled (anywhere), compiled (CPU) or fused (GPU).

The choice follows from the kernels, the shapes, the device, and whether small sums are being repeated. It never depends
on a timing or on the disk cache, so a program gives the same bits each time that it is run.
"""

import functools
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmdgen.kernels import Gaussian, Laplace
from mmdgen.sums.cpu import compiled, native
from mmdgen.sums.distances import squares_overflow
from mmdgen.sums.eager import eager
from mmdgen.sums.gpu import fused
from mmdgen.sums.job import NOTHING, Job, Sums
from mmdgen.sums.precision import full_precision
from mmdgen.sums.tiled import blockwise

LARGE = 2**24
"""From this many pairs, a single call saves more time than it takes to load compiled code."""

_CALL_PAIRS = 2**18  # the overhead of a tiled call is worth about so many pairs
_REPEATED_CALLS, _REPEATED_PAIRS = 7, 2**22  # so that two calls of `mmd2` are not yet a loop
_TILED = "kernel sums take the slower tiled path"

_many_calls = ContextVar[bool | None]("many_calls", default=None)


@dataclass
class History:
    """How many float32 sums a process has been asked for on its CPU, and their size."""

    calls: int = 0
    pairs: int = 0

    def add(self, z: Tensor, points: Tensor) -> None:
        if z.is_cpu and z.dtype == torch.float32 and _many_calls.get() is None and not torch.compiler.is_compiling():
            self.calls += 1
            self.pairs += max(_CALL_PAIRS, z.shape[:-1].numel() * points.shape[-2])

    @property
    def is_a_loop(self) -> bool:
        return self.calls >= _REPEATED_CALLS and self.pairs >= _REPEATED_PAIRS


history = History()


@contextmanager
def many_calls(expected: bool = True) -> Iterator[None]:
    """A context that says whether small float32 kernel sums on a CPU will be repeated, and so should run compiled.

    Elsewhere they start to once a process has made several, which changes their last bits. Inside, the path depends
    on the call alone. Sums of 2²⁴ pairs or more always run compiled.

    Example:
        >>> from mmdgen import mmd2
        >>> from mmdgen.kernels import Energy
        >>> with many_calls():
        ...     mmd2(torch.tensor([[0.0]]), torch.tensor([[3.0]]), Energy())
        tensor(6.)
    """
    token = _many_calls.set(expected)
    try:
        yield
    finally:
        _many_calls.reset(token)


@eager
def worth_compiling(like: Tensor, pairs: int) -> bool:
    """Whether compiled code should evaluate ``pairs`` pairs, of the dtype and on the device of ``like``."""
    suitable = like.is_cpu and like.dtype == torch.float32 and pairs > 0
    is_repeated = history.is_a_loop if (said := _many_calls.get()) is None else said
    return suitable and (pairs >= LARGE or is_repeated) and _compiler_works()


@eager
def compiles(name: str, *options: str | int) -> bool:
    """Return whether a program of `mmdgen.sums.cpu.numba_programs` compiles here. If not, one warning says why."""
    return passes("compiled CPU", functools.partial(native.program, name, *options))


@eager
def run(job: Job, pairs: int | None = None) -> Sums:
    """Compute a job. If it is one part of a larger sum, ``pairs`` is the size of the whole, which picks the path."""
    if not job.z.is_cpu:
        return _in_passes(job)
    if pairs is None:
        pairs = job.z.shape[0] * job.z.shape[1] * job.points.shape[1]
    if squares_overflow(job.z, job.points):
        wide = Job(*(part.double() if isinstance(part, Tensor) else part for part in job))  # type: ignore[arg-type]
        return Sums(*(found.float() for found in run(wide)))
    if worth_compiling(job.z, pairs) and (formulas := compiled.traced(job)):
        try:
            return compiled.run(job, formulas)
        except native.CompileError as error:
            _step_aside("compiled CPU", str(error))
    return _in_passes(job)


def _in_passes(job: Job) -> Sums:
    """Compute a job on the fused or the tiled path, with one pass over the pairs for each output."""
    return Sums(
        _one_pass(job, gradient=False) if job.values else NOTHING,
        _one_pass(job, gradient=True) if job.by_z else NOTHING,
        _one_pass(job.swapped(), gradient=True) if job.by_points else NOTHING,
    )


def _one_pass(job: Job, gradient: bool) -> Tensor:
    """Return a job's values, or its gradients by the queries."""
    inputs, program = (job.z, job.points, job.weights, job.skip_own), fused.program_for(job.z, job.points, gradient)
    if program and (kernels := fused.traced(job.kernels, gradient)) and _fused_works(job.z.device, program):
        found = fused.gradients(program, kernels, *inputs) if gradient else fused.values(kernels, *inputs)
    else:
        with torch.no_grad(), full_precision(job.z.device):
            found = (blockwise.gradients if gradient else blockwise.values)(job.kernels, *inputs)
    return found.mul_(job.outer[..., None]) if gradient and job.outer is not None else found


@functools.cache
def _compiler_works() -> bool:
    return passes("compiled CPU", native.check)


@functools.cache
def _fused_works(device: torch.device, program: fused.Program) -> bool:
    return passes("fused GPU", functools.partial(_check_fused, device, program))


def passes(path: str, check: Callable[[], object], effect: str = _TILED) -> bool:
    """Return whether the ``check`` of a fast path runs without an error. If not, warn of it and of its ``effect``."""
    try:
        check()
    except Exception as error:  # Triton and LLVM fail in many ways, and the remedy is always the same
        _step_aside(path, str(error) or type(error).__name__, effect)
        return False
    return True


@functools.cache
def _step_aside(path: str, reason: str, effect: str = _TILED) -> None:
    """Warn, once for each reason, that a fast path failed."""
    warnings.warn(f"{effect}, as the {path} path failed: {textwrap.shorten(reason, 240)}", stacklevel=2)


def _check_fused(device: torch.device, program: fused.Program) -> None:
    """Compare a Triton program with the tiled path in float64, leaving torch's random state alone."""
    rng, kernel = torch.Generator().manual_seed(0), Gaussian(0.7) + Laplace(0.5)
    # `by_products` works in one way up to 128 dimensions, and in another above.
    cases = {
        "by_differences": [(2, False), (2, True)],
        "at_once": [(40, True)],
        "by_products": [(24, True), (136, True)],
    }
    for dim, gradient in cases[program]:
        points = torch.randn(2, 150, dim, generator=rng, dtype=torch.float32, device="cpu") / dim**0.5
        weights = torch.randn(1, 2, 150, generator=rng, dtype=torch.float32, device="cpu")
        points[0, -1] = points[0, 0] + 1e-4  # a near pair, whose block is redone by differences
        inputs = points[:, :120], points, weights
        z, points, weights = (tensor.double() for tensor in inputs)
        expected = (blockwise.gradients if gradient else blockwise.values)([kernel], z, points, weights, True)
        run: Any = functools.partial(fused.gradients, program) if gradient else fused.values
        found = run(fused.traced([kernel], gradient), *(tensor.to(device) for tensor in inputs), True).cpu()
        error = (found - expected).norm() / expected.norm()
        if not error < 1e-4:
            raise ArithmeticError(f"in {dim} dimensions its relative error is {error:.1e}.")
