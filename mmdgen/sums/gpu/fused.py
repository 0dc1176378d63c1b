"""Kernel sums in fused Triton programs, in memory linear in the points.

Shapes are those of `mmdgen.sums.tiled.blockwise`. Any radial kernel works whose profile can be traced.
"""

import functools
import importlib.util
import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, is_radial, sq_dist_floor
from mmdgen.sums.distances import NEAR
from mmdgen.sums.formula import Formula, trace

Program = Literal["by_differences", "at_once", "by_products"]

_DIRECT_MAX_DIM, _MAX_DIM = 8, 4096
_FEW_PAIRS = 2**14  # up to this many in a problem, differences beat the tiled path in any dimension
_FEW_POINTS, _FEW_PRODUCTS = 1024, 2**32  # up to these, one launch beats the five or six of `by_products`
_STORED_PAIRS = 2**26  # the most inner products stored at once, when the dimensions take several programs
_MOST_AXES = 128  # the most dimensions of the gradient that one program of `by_products` computes
_PROGRAMS = 1024  # spans of points are cut short until there are about this many programs

SQUARE = 64
"""The side of the block that a program of `inner_products` writes."""

AT_ONCE = {"ROWS": 32, "COLUMNS": 64, "AXES": 32, "num_warps": 4, "num_stages": 2}
"""Block sizes for `at_once`."""

_TRITON = {
    "add": "{} + {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "reciprocal": "1.0 / {}",
    "exp2": "tl.exp2({} * {})",
    "gt": "({} > {}).to(tl.float32)",
    "where": "tl.where({} > 0, {}, {})",
    "clamp_min": "tl.maximum({}, {})",
    "clamp_max": "tl.minimum({}, {})",
    "log1p": "tl.where(tl.abs({0}) < 0.01, {0} * (1 - {0} * (0.5 - {0} / 3)), tl.log(1 + {0}))",
    "tanh": "2 * tl.sigmoid(2 * {}) - 1",
}  # every other step has the same name in Triton as in torch


class Traced(NamedTuple):
    """One kernel as Triton source, and the constants that it takes as arguments."""

    source: str
    constants: tuple[float | Tensor, ...]


def program_for(z: Tensor, points: Tensor, gradient: bool = True) -> Program | None:
    """The program for the gradients (or the values) of these points, or None if the tiled path is needed or faster."""
    if not (z.is_cuda and z.dtype == torch.float32 and z.numel() and has_triton(z.device)):
        return None
    (problems, queries, dim), count = z.shape, points.shape[1]
    if dim > _MAX_DIM:
        return None
    products = problems * queries * count * dim
    if dim > _DIRECT_MAX_DIM and gradient and has_products(z.device):
        return "at_once" if count <= _FEW_POINTS and products <= _FEW_PRODUCTS else "by_products"
    is_small = queries * count <= _FEW_PAIRS or products <= _FEW_PRODUCTS // 16
    return "by_differences" if dim <= _DIRECT_MAX_DIM or is_small else None


@functools.cache
def has_triton(device: torch.device) -> bool:
    installed = importlib.util.find_spec("triton") is not None
    return installed and not torch.version.hip and torch.cuda.get_device_capability(device) >= (7, 0)


@functools.cache
def has_products(device: torch.device) -> bool:
    """Whether the programs with matrix products can run. They need tensor cores, from Ampere on."""
    return torch.cuda.get_device_capability(device) >= (8, 0)


def traced(kernels: list[Kernel], gradient: bool = True) -> list[Traced] | None:
    """The kernels' slopes (or values) as source, or None if one of them cannot be traced."""
    found = []
    for kernel in kernels:
        if (formula := trace(kernel, torch.float32, slope=gradient) if is_radial(kernel) else None) is None:
            return None
        found.append(_as_source(formula, sq_dist_floor(kernel, torch.float32), 2.0 if gradient else 1.0))
    return found


@functools.lru_cache(maxsize=256)
def _as_source(formula: Formula, floor: float | Tensor, scale: float) -> Traced:
    """The first constant is the factor on the whole. No number is in the source, so a bandwidth compiles nothing."""

    def read(slot: int, constant: float | Tensor) -> str:
        name = f"constants[{slot + 2}]"
        return f"tl.load({name}).to(tl.float32)" if isinstance(constant, Tensor) else name

    lines, constants = _in_base_two(formula).spell(_TRITON, "tl.{}", read)
    is_smooth = {name for name, _ in formula.steps} <= {"add", "mul", "exp"}
    first = "v0 = s" if is_smooth else f"v0 = tl.maximum(s, {read(-1, floor)})"
    source = "\n    ".join(["def formula(s, constants):", first, *lines, f"return v{len(lines)}\n"])
    return Traced(source, (scale * formula.factor, floor, *constants))


def _in_base_two(formula: Formula) -> Formula:
    """Write each ``exp(c * v)`` as ``exp2`` of one product, which takes two instructions in place of six."""
    steps = list(formula.steps)
    for number, (name, (argument, *_)) in enumerate(steps):
        if name == "exp" and isinstance(argument, int):
            inner, (*rest, factor) = steps[argument - 1] if argument else ("", [0])
            is_scaled = inner == "mul" and isinstance(factor, float)
            steps[number] = "exp2", [*rest, factor / math.log(2)] if is_scaled else [argument, 1 / math.log(2)]
    return Formula(steps, formula.factor)


def values(kernels: list[Traced], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """The same as `mmdgen.sums.tiled.blockwise.values`, always by differences."""
    with torch.cuda.device(z.get_device()):
        return _Launcher(kernels, points, weights, skip_own, gradient=False).by_differences(z.contiguous())[..., 0]


def gradients(
    program: Program, kernels: list[Traced], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool
) -> Tensor:
    """The same as `mmdgen.sums.tiled.blockwise.gradients`, by one of the programs."""
    with torch.cuda.device(z.get_device()):
        return getattr(_Launcher(kernels, points, weights, skip_own, gradient=True), program)(z.contiguous())


@functools.cache
def _programs() -> Any:
    from mmdgen.sums.gpu import triton_kernels

    return triton_kernels


class _Launcher:
    """Launches the programs that sum over some points. Each method is named after its program, and takes queries."""

    def __init__(self, kernels: list[Traced], points: Tensor, weights: Tensor, skip_own: bool, gradient: bool) -> None:
        self.points, self.weights, self.gradient = points.contiguous(), _each(weights.contiguous()), gradient
        self.problems, self.count, self.dim = points.shape
        self.constants, self.options = [], []  # for each kernel
        for source, constants in kernels:
            self.constants.append(tuple([c if isinstance(c, float) else c.to(points.device) for c in constants]))
            formula = _programs().compile_formula(source)
            self.options.append({"FORMULA": formula, "SKIP_OWN": bool(skip_own), "DIM": self.dim})

    def by_differences(self, z: Tensor) -> Tensor:
        queries = z.shape[1]
        tiling = difference_tiling(self.dim, is_large=self.problems * queries * self.count >= 2**24)
        is_short = self.count * self.dim <= 2048  # then adding up spans would take longer than one long span
        span = 128 * _ceil(self.count, 128) if is_short else self._span(queries, tiling)
        outs = self._partial_sums(z, span)
        for weights, out, constants, options in zip(self.weights, _each(outs), self.constants, self.options):
            self._differences(z, (weights, None, out, constants, 0, queries, self.count), span, options | tiling)
        return _added(outs)

    def at_once(self, z: Tensor) -> Tensor:
        queries, outs = z.shape[1], self._partial_sums(z, AT_ONCE["COLUMNS"])
        launch = _programs().at_once[self.problems * _ceil(queries, AT_ONCE["ROWS"]), outs.shape[2]]
        for weights, out, constants, options in zip(self.weights, _each(outs), self.constants, self.options):
            launch(z, self.points, weights, out, constants, queries, self.count, NEAR=NEAR, **options, **AT_ONCE)
        return _added(outs)

    def by_products(self, z: Tensor) -> Tensor:
        queries, centre = z.shape[1], self.points.mean(1)
        rows = queries if self.dim <= _MOST_AXES else 128 * _ceil(_STORED_PAIRS, 128 * self.problems * self.count)
        points_split = _split(self.points, centre, product_tiling(self.dim)["WIDTH"])
        pieces = ((z[:, first : first + rows].contiguous(), first) for first in range(0, queries, rows))
        found = [self._products(piece, first, centre, points_split) for piece, first in pieces]
        return found[0] if len(found) == 1 else torch.cat(found, dim=2)

    def _products(self, z: Tensor, first: int, centre: Tensor, points_split: tuple[Tensor, ...]) -> Tensor:
        """The gradients at the queries from number ``first`` on. Blocks with a near pair are redone by differences."""
        tiling = product_tiling(self.dim)
        outs = self._partial_sums(z, span := self._span(z.shape[1], tiling))
        near, z_split = z.new_empty(outs.shape[1:4], dtype=torch.int8), _split(z, centre, tiling["WIDTH"])
        padded = z_split[0].shape[1], points_split[0].shape[1]
        stored = z.new_empty(self.problems, *padded) if self.dim > _MOST_AXES else None
        if stored is not None:
            _programs().inner_products[(stored.numel() // SQUARE**2,)](
                *z_split[:2], *points_split[:2], stored, *padded, tiling["WIDTH"], SQUARE, num_stages=2
            )
        grid = self.problems * padded[0] // tiling["ROWS"], _ceil(self.count, span), _ceil(self.dim, tiling["AXES"])
        for weights, out, constants, options in zip(self.weights, _each(outs), self.constants, self.options):
            shared = weights, near, out, constants, first, z.shape[1], self.count
            _programs().by_products[grid](
                *z_split, *points_split, stored, *shared, *padded, span, NEAR=NEAR, **options, **tiling
            )
            self._differences(z, shared, span, options | difference_tiling(self.dim))
        return _added(outs)

    def _span(self, queries: int, tiling: dict[str, int]) -> int:
        """How many points one program sums over."""
        blocks = self.problems * _ceil(queries, tiling["ROWS"]) * _ceil(self.dim, _MOST_AXES)
        return 128 * _ceil(self.count, 128 * _ceil(_PROGRAMS, blocks))

    def _partial_sums(self, z: Tensor, span: int) -> Tensor:
        shape = len(self.options), self.problems, _ceil(self.count, span), z.shape[1], self.dim if self.gradient else 1
        return z.new_empty(shape)

    def _differences(self, z: Tensor, shared: tuple, span: int, options: dict[str, Any]) -> None:
        grid = self.problems * _ceil(z.shape[1], options["ROWS"]), _ceil(self.count, span)
        redo = shared[1] is not None
        _programs().by_differences[grid](z, self.points, *shared, span, REDO=redo, VALUES=not self.gradient, **options)


def _each(stacked: Tensor) -> tuple[Tensor, ...]:
    """The part of each kernel. A program reads only an address, so the only part needs no view."""
    return (stacked,) if stacked.shape[0] == 1 else stacked.unbind()


def _added(outs: Tensor) -> Tensor:
    """Add up the partial sums of all spans of points."""
    return outs.sum(2) if outs.shape[2] > 1 else outs.squeeze(2)


def difference_tiling(dim: int, is_large: bool = False) -> dict[str, int]:
    """Block sizes for `by_differences`. A large sum fills the GPU even with more queries for each thread."""
    width = _power_of_two(dim)
    rows = min(1024 if is_large else 128, max(1, 2048 // width))
    return {"WIDTH": width, "ROWS": rows, "UNROLL": 16 if dim <= _DIRECT_MAX_DIM else 2, "num_warps": 4}


def product_tiling(dim: int) -> dict[str, int]:
    """Block sizes for `by_products`."""
    axes = min(_MOST_AXES, max(16, _power_of_two(dim)))
    sizes = {"WIDTH": axes * _ceil(dim, axes), "AXES": axes, "ROWS": 64, "COLUMNS": 64}
    return sizes | {"num_warps": 8 if axes > 64 else 4, "num_stages": 2}  # four would run out of registers


def _split(x: Tensor, centre: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    problems, count, dim = x.shape
    padded, axes = 128 * _ceil(count, 128), _power_of_two(width)
    rows = max(1, min(128, 4096 // axes))
    high, low = x.new_empty(2, problems, padded, width, dtype=torch.float16)
    scales = x.new_empty(problems, padded)
    _programs().split[(problems * padded // rows,)](x, centre, high, low, scales, count, padded, dim, width, rows, axes)
    return high, low, scales


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()
