"""Kernel sums in fused Triton programs, in memory linear in the points.

Shapes are those of `mmdgen.sums.tiled`. Any radial kernel works whose profile can be traced.
"""

import functools
import importlib.util

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, is_radial, sq_dist_floor
from mmdgen.sums.distances import NEAR
from mmdgen.sums.formula import Formula, trace

_DIRECT_MAX_DIM, _MAX_DIM = 8, 4096
_FEW_PAIRS = 2**14  # of a problem: one launch by differences then beats the four or five of the products
_STORED_PAIRS = 2**26  # inner products that are kept at once, where the axes take several programs
_MOST_AXES = 128  # of the gradient that one program of `by_products` holds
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
    """Whether this path can give the gradients, or else the values, and is the faster one."""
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
    """Triton uses tensor cores from Ampere on. Its interpreter runs anything."""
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
    """The same as `mmdgen.sums.tiled.values`, always by differences."""
    with torch.cuda.device(z.device if z.is_cuda else -1):
        return _launch(kernels, z, points, weights, skip_own, gradient=False)[..., 0]


def gradients(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """The same as `mmdgen.sums.tiled.gradients`."""
    (problems, queries, dim), count = z.shape, points.shape[1]
    rows = queries if dim <= _MOST_AXES else 128 * _ceil(_STORED_PAIRS, 128 * problems * count)
    with torch.cuda.device(z.device if z.is_cuda else -1):
        found = [
            _launch(kernels, z[:, first : first + rows], points, weights, skip_own, first=first)
            for first in range(0, queries, rows)
        ]
    return found[0] if len(found) == 1 else torch.cat(found, dim=2)


def _launch(
    kernels: list[Kernel],
    z: Tensor,
    points: Tensor,
    weights: Tensor,
    skip_own: bool,
    gradient: bool = True,
    first: int = 0,
) -> Tensor:
    """The sums at the queries from number ``first`` on."""
    from mmdgen.sums import triton_kernels as programs

    z, points, weights = z.contiguous(), points.contiguous(), weights.contiguous()
    (problems, queries, dim), count = z.shape, points.shape[1]
    direct = is_direct(z, points) or not gradient
    by_differences, by_products = difference_tiling(dim), product_tiling(dim)
    blocks = problems * _ceil(queries, (by_differences if direct else by_products)["ROWS"])
    span = 128 * _ceil(count, 128 * _ceil(_PROGRAMS, blocks * _ceil(dim, _MOST_AXES)))
    parts = _ceil(count, span)
    near = z.new_empty(problems, parts, queries, dtype=torch.int8)
    outs = z.new_empty(len(kernels), problems, parts, queries, dim if gradient else 1)
    if not direct:
        centre = points.mean(1)
        z_split, points_split = (_split(x, centre, by_products["WIDTH"]) for x in (z, points))
        padded = z_split[0].shape[1], points_split[0].shape[1]
        stored = z.new_empty(problems, *(padded if dim > _MOST_AXES else (1, 1)))
        if dim > _MOST_AXES:
            programs.inner_products[(stored.numel() // SQUARE**2,)](
                *z_split[:2], *points_split[:2], stored, *padded, by_products["WIDTH"], SQUARE, num_stages=2
            )
    for kernel, kernel_weights, out in zip(kernels, weights, outs):
        formula = trace(kernel, z.dtype, slope=gradient)
        assert formula is not None
        source, constants = source_of(formula, sq_dist_floor(kernel, z.dtype), 2.0 if gradient else 1.0)
        constants = tuple(c.to(z.device) if isinstance(c, Tensor) else c for c in constants)
        shared = kernel_weights, near, out, constants, first, queries, count
        common = {"FORMULA": programs.compile_formula(source), "SKIP_OWN": bool(skip_own), "DIM": dim}
        if not direct:
            grid = problems * padded[0] // by_products["ROWS"], parts, _ceil(dim, by_products["AXES"])
            programs.by_products[grid](
                *z_split, *points_split, stored, *shared, *padded, span, NEAR=NEAR, **common, **by_products
            )
        programs.by_differences[problems * _ceil(queries, by_differences["ROWS"]), parts](
            z, points, *shared, span, REDO=not direct, VALUES=not gradient, **common, **by_differences
        )
    return outs.sum(2) if parts > 1 else outs[:, :, 0]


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
    from mmdgen.sums import triton_kernels as programs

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
