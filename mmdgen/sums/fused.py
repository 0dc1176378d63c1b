"""Kernel gradients in fused Triton programs, which never store the pair matrix.

Shapes are those of `mmdgen.sums.tiled`. Any radial kernel works whose profile can be traced.
"""

import functools
import importlib.util

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, is_radial, sq_dist_floor
from mmdgen.sums.distances import NEAR
from mmdgen.sums.formula import Formula, trace

_DIRECT_MAX_DIM = 8
_FAST_FLOAT64 = {(8, 0), (9, 0), (10, 0)}  # where the tiled path, which needs it, wins in high dimensions
_PROGRAMS = 1024  # spans of points are cut short until there are about this many programs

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


def wins(kernels: list[Kernel], z: Tensor) -> bool:
    """Whether this path can run, and is the faster one."""
    if not (z.is_cuda and z.dtype == torch.float32 and z.numel() and z.shape[-1] <= _max_dim(z.device)):
        return False
    return all(is_radial(kernel) and trace(kernel, z.dtype, slope=True) for kernel in kernels)


@functools.cache
def _max_dim(device: torch.device) -> int:
    capability = torch.cuda.get_device_capability(device)
    if importlib.util.find_spec("triton") is None or torch.version.hip or capability < (8, 0):
        return 0
    return 512 if capability in _FAST_FLOAT64 else 4096


@functools.lru_cache(maxsize=256)
def slope_source(formula: Formula, floor: float | Tensor) -> tuple[str, tuple]:
    """Triton source for twice the formula, and the constants it takes as arguments.

    No number is written into the source, so a new bandwidth compiles nothing.
    """

    def read(slot: int, constant: float | Tensor) -> str:
        return f"tl.load(constants[{slot}]).to(tl.float32)" if isinstance(constant, Tensor) else f"constants[{slot}]"

    steps, constants = formula.spell(_TRITON, "tl.{}", read)
    factor = 2.0 * formula.factor
    first = f"v0 = tl.maximum(s, {read(len(constants), floor)})"
    last = f"return v{len(steps)} * {read(len(constants) + 1, factor)}\n"
    return "\n    ".join(["def slope(s, constants):", first, *steps, last]), (*constants, floor, factor)


def gradients(kernels: list[Kernel], z: Tensor, points: Tensor, weights: Tensor, skip_own: bool) -> Tensor:
    """The same as `mmdgen.sums.tiled.gradients`."""
    from mmdgen.sums import triton_kernels as programs

    z, points, weights = z.contiguous(), points.contiguous(), weights.contiguous()
    (problems, queries, dim), count = z.shape, points.shape[1]
    direct = dim <= _DIRECT_MAX_DIM
    by_differences, by_products = difference_tiling(dim), product_tiling(dim)
    blocks = problems * _ceil(queries, (by_differences if direct else by_products)["ROWS"])
    span = 128 * _ceil(count, 128 * _ceil(_PROGRAMS, blocks * _ceil(dim, 128)))
    parts = _ceil(count, span)
    near = z.new_empty(problems, parts, queries, dtype=torch.int8)
    outs = z.new_empty(len(kernels), problems, parts, queries, dim)
    with torch.cuda.device(z.device if z.is_cuda else -1):
        if not direct:
            centre = points.mean(1)
            z_split, points_split = (_split(x, centre, by_products["WIDTH"]) for x in (z, points))
        for kernel, kernel_weights, out in zip(kernels, weights, outs):
            formula = trace(kernel, z.dtype, slope=True)
            assert formula is not None
            source, constants = slope_source(formula, sq_dist_floor(kernel, z.dtype))
            constants = tuple(c.to(z.device) if isinstance(c, Tensor) else c for c in constants)
            common = {"SLOPE": programs.compile_slope(source), "SKIP_OWN": bool(skip_own), "DIM": dim}
            if not direct:
                padded = z_split[0].shape[1], points_split[0].shape[1]
                grid = problems * padded[0] // by_products["ROWS"], parts, _ceil(dim, by_products["AXES"])
                programs.by_products[grid](
                    *z_split, *points_split, kernel_weights, near, out, constants, queries, count, *padded, span,
                    NEAR=NEAR, **common, **by_products,
                )  # fmt: skip
            programs.by_differences[problems * _ceil(queries, by_differences["ROWS"]), parts](
                z, points, kernel_weights, near, out, constants, queries, count, span,
                REDO=not direct, **common, **by_differences,
            )  # fmt: skip
    return outs.sum(2) if parts > 1 else outs[:, :, 0]


def difference_tiling(dim: int) -> dict[str, int]:
    """Block sizes for `by_differences`."""
    width = _power_of_two(dim)
    rows = 512 if width <= 4 else max(1, 2048 // width)
    return {"WIDTH": width, "ROWS": rows, "UNROLL": 16 if dim <= _DIRECT_MAX_DIM else 2, "num_warps": 4}


def product_tiling(dim: int) -> dict[str, int]:
    """Block sizes for `by_products`. Past 128 dimensions, each block of 128 recomputes the distances."""
    axes = min(128, max(16, _power_of_two(dim)))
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
