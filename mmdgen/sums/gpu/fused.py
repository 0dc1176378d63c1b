"""Kernel sums in fused Triton programs, in memory linear in the points.

Shapes are those of `mmdgen.sums.tiled.blockwise`. Any radial kernel works whose profile can be traced.
"""

import functools
import importlib.util
from typing import Any

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, is_radial, sq_dist_floor
from mmdgen.sums.distances import NEAR
from mmdgen.sums.formula import Formula, trace

_DIRECT_MAX_DIM, _MAX_DIM = 8, 4096
_FEW_PAIRS = 2**14  # up to this many in a problem, one launch by differences beats four or five by products
_STORED_PAIRS = 2**26  # the most inner products stored at once, when the dimensions take several programs
_MOST_AXES = 128  # the most dimensions of the gradient that one program of `by_products` computes
_PROGRAMS = 1024  # spans of points are cut short until there are about this many programs

SQUARE = 64
"""The side of the block that a program of `inner_products` writes."""

_TRITON = {
    "add": "{} + {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "reciprocal": "1.0 / {}",
    "gt": "({} > {}).to(tl.float32)",
    "where": "tl.where({} > 0, {}, {})",
    "clamp_min": "tl.maximum({}, {})",
    "clamp_max": "tl.minimum({}, {})",
    "log1p": "tl.where(tl.abs({0}) < 0.01, {0} * (1 - {0} * (0.5 - {0} / 3)), tl.log(1 + {0}))",
    "tanh": "2 * tl.sigmoid(2 * {}) - 1",
}  # every other step has the same name in Triton as in torch


def wins(kernels: list[Kernel], z: Tensor, points: Tensor, gradient: bool = True) -> bool:
    """Whether this path can compute the gradients (or the values), and is faster at it than the tiled path."""
    if not (z.is_cuda and z.dtype == torch.float32 and z.numel() and z.shape[-1] <= _MAX_DIM and has_triton(z.device)):
        return False
    if not (is_direct(z, points) or (gradient and has_products(z.device))):
        return False
    return all(is_radial(kernel) and trace(kernel, z.dtype, slope=gradient) for kernel in kernels)


def is_direct(z: Tensor, points: Tensor) -> bool:
    """Whether differences are taken directly, and not through matrix products."""
    return z.shape[-1] <= _DIRECT_MAX_DIM or z.shape[1] * points.shape[1] <= _FEW_PAIRS


@functools.cache
def has_triton(device: torch.device) -> bool:
    installed = importlib.util.find_spec("triton") is not None
    return installed and not torch.version.hip and torch.cuda.get_device_capability(device) >= (7, 0)


@functools.cache
def has_products(device: torch.device) -> bool:
    """Whether ``by_products`` can run: it needs tensor cores (Ampere or later), or Triton's CPU interpreter."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device) >= (8, 0)


@functools.lru_cache(maxsize=256)
def source_of(formula: Formula, floor: float | Tensor, scale: float) -> tuple[str, tuple]:
    """Triton source for ``scale`` times the formula, and the constants it takes as arguments.

    No number is written into the source, so a new bandwidth compiles nothing.
    """

    def read(slot: int, constant: float | Tensor) -> str:
        return f"tl.load(constants[{slot}]).to(tl.float32)" if isinstance(constant, Tensor) else f"constants[{slot}]"

    steps, constants = formula.spell(_TRITON, "tl.{}", read)
    factor = scale * formula.factor
    first = f"v0 = tl.maximum(s, {read(len(constants), floor)})"
    last = f"return v{len(steps)} * {read(len(constants) + 1, factor)}\n"
    return "\n    ".join(["def formula(s, constants):", first, *steps, last]), (*constants, floor, factor)


def values(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """The same as `mmdgen.sums.tiled.blockwise.values`, always by differences."""
    with torch.cuda.device(z.device if z.is_cuda else -1):
        return _Launcher(kernels, points, weights, skip_own, gradient=False).by_differences(z)[..., 0]


def gradients(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """The same as `mmdgen.sums.tiled.blockwise.gradients`."""
    (problems, queries, dim), count = z.shape, points.shape[1]
    with torch.cuda.device(z.device if z.is_cuda else -1):
        launcher = _Launcher(kernels, points, weights, skip_own, gradient=True)
        if is_direct(z, points):
            return launcher.by_differences(z)
        rows = queries if dim <= _MOST_AXES else 128 * _ceil(_STORED_PAIRS, 128 * problems * count)
        found = [launcher.by_products(z[:, first : first + rows], first) for first in range(0, queries, rows)]
    return found[0] if len(found) == 1 else torch.cat(found, dim=2)


class _Launcher:
    """Launches the programs that sum over some points, for one piece of the queries at a time."""

    def __init__(self, kernels: list[Kernel], points: Tensor, weights: Tensor, skip_own: bool, gradient: bool) -> None:
        from mmdgen.sums.gpu import triton_kernels

        self.programs: Any = triton_kernels
        self.points, self.weights, self.gradient = points.contiguous(), weights.contiguous(), gradient
        self.problems, self.count, self.dim = points.shape
        self.constants, self.options = [], []  # for each kernel
        for kernel in kernels:
            formula = trace(kernel, points.dtype, slope=gradient)
            assert formula is not None
            source, constants = source_of(formula, sq_dist_floor(kernel, points.dtype), 2.0 if gradient else 1.0)
            self.constants.append(tuple(c.to(points.device) if isinstance(c, Tensor) else c for c in constants))
            compiled = triton_kernels.compile_formula(source)
            self.options.append({"FORMULA": compiled, "SKIP_OWN": bool(skip_own), "DIM": self.dim})

    def by_differences(self, z: Tensor) -> Tensor:
        z = z.contiguous()
        span, near, outs = self._allocate(z, difference_tiling(self.dim))
        for weights, out, constants, options in zip(self.weights, outs, self.constants, self.options):
            shared = weights, near, out, constants, 0, z.shape[1], self.count
            self._differences(z, shared, span, options, redo=False)
        return _added(outs)

    def by_products(self, z: Tensor, first: int) -> Tensor:
        """The gradients at the queries from number ``first`` on. Blocks with a near pair are redone by differences."""
        z, tiling = z.contiguous(), product_tiling(self.dim)
        span, near, outs = self._allocate(z, tiling)
        z_split, points_split = _split(z, self._centre, tiling["WIDTH"]), self._split_points
        padded = z_split[0].shape[1], points_split[0].shape[1]
        stored = z.new_empty(self.problems, *(padded if self.dim > _MOST_AXES else (1, 1)))
        if self.dim > _MOST_AXES:
            self.programs.inner_products[(stored.numel() // SQUARE**2,)](
                *z_split[:2], *points_split[:2], stored, *padded, tiling["WIDTH"], SQUARE, num_stages=2
            )
        grid = self.problems * padded[0] // tiling["ROWS"], _ceil(self.count, span), _ceil(self.dim, tiling["AXES"])
        for weights, out, constants, options in zip(self.weights, outs, self.constants, self.options):
            shared = weights, near, out, constants, first, z.shape[1], self.count
            self.programs.by_products[grid](
                *z_split, *points_split, stored, *shared, *padded, span, NEAR=NEAR, **options, **tiling
            )
            self._differences(z, shared, span, options, redo=True)
        return _added(outs)

    @functools.cached_property
    def _centre(self) -> Tensor:
        return self.points.mean(1)

    @functools.cached_property
    def _split_points(self) -> tuple[Tensor, Tensor, Tensor]:
        return _split(self.points, self._centre, product_tiling(self.dim)["WIDTH"])

    def _allocate(self, z: Tensor, tiling: dict[str, int]) -> tuple[int, Tensor, Tensor]:
        """How many points one program sums over (a span), and tensors for each span's near-pair flags and sums."""
        queries = z.shape[1]
        blocks = self.problems * _ceil(queries, tiling["ROWS"]) * _ceil(self.dim, _MOST_AXES)
        span = 128 * _ceil(self.count, 128 * _ceil(_PROGRAMS, blocks))
        shape = self.problems, _ceil(self.count, span), queries
        outs = z.new_empty(len(self.options), *shape, self.dim if self.gradient else 1)
        return span, z.new_empty(shape, dtype=torch.int8), outs

    def _differences(self, z: Tensor, shared: tuple, span: int, options: dict[str, Any], redo: bool) -> None:
        tiling = difference_tiling(self.dim)
        grid = self.problems * _ceil(z.shape[1], tiling["ROWS"]), _ceil(self.count, span)
        self.programs.by_differences[grid](
            z, self.points, *shared, span, REDO=redo, VALUES=not self.gradient, **options, **tiling
        )


def _added(outs: Tensor) -> Tensor:
    """Add up the partial sums of all spans of points."""
    return outs.sum(2) if outs.shape[2] > 1 else outs[:, :, 0]


def difference_tiling(dim: int) -> dict[str, int]:
    """Block sizes for `by_differences`."""
    width = _power_of_two(dim)
    rows = 512 if width <= 4 else max(1, 2048 // width)
    return {"WIDTH": width, "ROWS": rows, "UNROLL": 16 if dim <= _DIRECT_MAX_DIM else 2, "num_warps": 4}


def product_tiling(dim: int) -> dict[str, int]:
    """Block sizes for `by_products`."""
    axes = min(_MOST_AXES, max(16, _power_of_two(dim)))
    sizes = {"WIDTH": axes * _ceil(dim, axes), "AXES": axes, "ROWS": 64, "COLUMNS": 64}
    return sizes | {"num_warps": 8 if axes > 64 else 4, "num_stages": 2}  # four would run out of registers


def _split(x: Tensor, centre: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    from mmdgen.sums.gpu import triton_kernels as programs

    problems, count, dim = x.shape
    padded, axes = 128 * _ceil(count, 128), _power_of_two(width)
    rows = max(1, min(128, 4096 // axes))
    high, low = x.new_empty(2, problems, padded, width, dtype=torch.float16)
    scales = x.new_empty(problems, padded)
    programs.split[(problems * padded // rows,)](x, centre, high, low, scales, count, padded, dim, width, rows, axes)
    return high, low, scales


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()
