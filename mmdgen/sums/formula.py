"""Trace a radial kernel into a short list of elementwise steps, for its value or its slope by squared distance.

``profile`` is called with a `Symbol` in place of a tensor. That takes microseconds, so it is done on every
call, and a change to the kernel always takes effect. Constant factors are carried beside the expression, so
they cost no pass over a tile. Every path runs the resulting `Formula`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmdgen.kernels import Kernel, radial_value

Node = tuple  # (name of a torch function, *operands); an operand is a node or a float
INPUT: Node = ("input",)
ONE: Node = ("one",)


class Symbol:
    """Stands in for a tensor, and records what a profile does to it as the expression ``factor * node``."""

    def __init__(self, node: Node, factor: float = 1.0, dtype: torch.dtype = torch.float32) -> None:
        self.node, self.factor, self.dtype = node if factor else ONE, factor, dtype

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> "Symbol":
        return getattr(_lift(args[0]), func.__name__)(*args[1:], **(kwargs or {}))

    def __getattr__(self, name: str) -> Callable[[], "Symbol"]:
        if name not in _SLOPES:
            raise AttributeError(name)
        return lambda: self._apply(name)

    def __bool__(self) -> bool:
        raise TypeError("a profile that branches on its input cannot be traced")

    def operand(self) -> Node | float:
        if self.node is ONE:
            return self.factor
        return self.node if self.factor == 1 else ("mul", self.node, self.factor)

    def _apply(self, name: str, *others: Any) -> "Symbol":
        return Symbol((name, self.operand(), *(_lift(o).operand() for o in others)), dtype=self.dtype)

    def mul(self, other: Any) -> "Symbol":
        other = _lift(other)
        nodes = [node for node in (self.node, other.node) if node is not ONE] or [ONE]
        return Symbol(("mul", *nodes) if len(nodes) == 2 else nodes[0], self.factor * other.factor, self.dtype)

    def div(self, other: Any) -> "Symbol":
        other = _lift(other)
        if other.node is ONE:
            return self * (1 / other.factor)
        node = ("reciprocal", other.node) if self.node is ONE else ("div", self.node, other.node)
        return Symbol(node, self.factor / other.factor, self.dtype)

    def add(self, other: Any) -> "Symbol":
        other = _lift(other)
        if self.node is other.node:
            return Symbol(self.node, self.factor + other.factor, self.dtype)
        if self.node is ONE:
            return other + self if self.factor else other
        if not other.factor:
            return self
        return Symbol(("add", self.node, (other / self.factor).operand()), self.factor, self.dtype)

    def pow(self, exponent: Any) -> "Symbol":
        if self.node is ONE:
            return (_lift(exponent) * math.log(self.factor)).exp()
        if not isinstance(exponent, int | float) or exponent * 2 % 1 or abs(exponent) > 16:
            return (self.log() * exponent).exp()
        if exponent < 0:
            return self.rsqrt() if exponent == -0.5 else 1 / self**-exponent
        if exponent < 1:
            return self.sqrt() if exponent else _lift(1.0)
        return self * self ** (exponent - 1)

    def clamp(self, min: Any = None, max: Any = None) -> "Symbol":
        above = self if min is None else self._apply("clamp_min", min)
        return above if max is None else above._apply("clamp_max", max)

    # fmt: off
    def sub(self, other: Any) -> "Symbol": return self + -_lift(other)
    def neg(self) -> "Symbol": return self * -1
    def square(self) -> "Symbol": return self * self
    def relu(self) -> "Symbol": return self.clamp(min=0.0)
    def clamp_min(self, min: Any) -> "Symbol": return self.clamp(min=min)
    def clamp_max(self, max: Any) -> "Symbol": return self.clamp(max=max)
    def gt(self, other: Any) -> "Symbol": return (self - other)._apply("gt", 0.0)
    def lt(self, other: Any) -> "Symbol": return (other - self)._apply("gt", 0.0)
    def where(self, a: Any, b: Any) -> "Symbol": return self._condition()._apply("where", a, b)
    def __rsub__(self, other: Any) -> "Symbol": return -self + other
    def __rtruediv__(self, other: Any) -> "Symbol": return _lift(other) / self
    def __rpow__(self, other: Any) -> "Symbol": return _lift(other) ** self
    # fmt: on

    def _condition(self) -> "Symbol":
        if self.node[0] != "gt":  # Tensor.where takes its arguments in another order
            raise TypeError("only torch.where(a < b, ...) can be traced")
        return self

    __add__ = __radd__ = add
    __mul__ = __rmul__ = mul
    __sub__, __truediv__, __pow__, __neg__, __gt__, __lt__ = sub, div, pow, neg, gt, lt
    __eq__ = None  # type: ignore[assignment]


def _lift(value: Any) -> Symbol:
    if isinstance(value, Symbol):
        return value
    if isinstance(value, tuple):
        return Symbol(value)
    if isinstance(value, Tensor):
        return Symbol(("parameter", value.detach().reshape(())))
    return Symbol(ONE, float(value))


# The derivative of each function of one argument, from its input x and its output y.
_SLOPES: dict[str, Callable[[Symbol, Symbol], Symbol]] = {
    "exp": lambda x, y: y,
    "log": lambda x, y: 1 / x,
    "log1p": lambda x, y: 1 / (1 + x),
    "sqrt": lambda x, y: 0.5 / y,
    "rsqrt": lambda x, y: -0.5 * y * y * y,
    "reciprocal": lambda x, y: -y * y,
    "sin": lambda x, y: x.cos(),
    "cos": lambda x, y: -x.sin(),
    "tanh": lambda x, y: 1 - y * y,
    "sigmoid": lambda x, y: y * (1 - y),
    "erf": lambda x, y: 2 / math.sqrt(math.pi) * (-x * x).exp(),
    "abs": lambda x, y: (x > 0).where(1.0, -1.0),
}


def _derivative(node: Node | float) -> Symbol:
    if not isinstance(node, tuple) or node[0] in ("one", "parameter", "gt"):
        return _lift(0.0)
    if node is INPUT:
        return _lift(1.0)
    name, x, dx = node[0], [_lift(a) for a in node[1:]], [_derivative(a) for a in node[1:]]
    if name == "add":
        return dx[0] + dx[1]
    if name == "mul":
        return dx[0] * x[1] + x[0] * dx[1]
    if name == "div":
        return (dx[0] - Symbol(node) * dx[1]) / x[1]
    if name == "where":
        return x[0].where(dx[1], dx[2])
    if name in ("clamp_min", "clamp_max"):
        return (x[0] > x[1] if name == "clamp_min" else x[0] < x[1]).where(dx[0], dx[1])
    return _SLOPES[name](x[0], Symbol(node)) * dx[0]


@dataclass(frozen=True, eq=False)
class Formula:
    """``factor`` times the result of the last step, as a function of squared distance.

    A step is a torch function's name and its operands. An ``int`` operand is the result of that
    step, counted from 1, with 0 for the input. A float or a tensor is a constant.
    """

    steps: list[tuple[str, list[int | float | Tensor]]]
    factor: float

    def __call__(self, sq_dist: Tensor) -> Tensor:
        """Run the steps on squared distances, which are not changed. The caller multiplies by ``factor``."""
        last_use = {a: i for i, (_, args) in enumerate(self.steps) for a in args if isinstance(a, int)}
        results: list = [sq_dist]
        for i, (name, args) in enumerate(self.steps):
            values: list = [results[a] if isinstance(a, int) else a for a in args]
            spare = [results[a] for a in args if isinstance(a, int) and a and last_use[a] == i]
            out = spare[0] if spare and name not in ("gt", "where") else None
            if name == "exp":  # denormal results would slow this step and the next product tenfold
                floor = -600.0 if sq_dist.dtype == torch.float64 else -70.0
                results.append(torch.clamp_min(values[0], floor, out=out).exp_())
            elif name == "where":
                branches = (v if isinstance(v, Tensor) else sq_dist.new_full((), v) for v in values[1:])
                results.append(torch.where(values[0] > 0, *branches))
            else:
                results.append(getattr(torch, name)(*values, out=out).to(sq_dist.dtype))
        return results[-1]

    def spell(
        self, spellings: dict[str, str], default: str, constant: Callable[[int, float | Tensor], str]
    ) -> tuple[list[str], list[float | Tensor]]:
        """The steps as lines of source that assign ``v1``, ``v2``, ... from ``v0``, and the constants in them.

        Args:
            spellings: A template for the operands of each step that is not a plain call.
            default: A template for the function's name in any other step.
            constant: The expression that reads a constant, from its place in the list and its value.
        """
        constants: list[float | Tensor] = []

        def name(operand: int | float | Tensor) -> str:
            if isinstance(operand, int):
                return f"v{operand}"
            constants.append(operand)
            return constant(len(constants) - 1, operand)

        lines = []
        for number, (step, operands) in enumerate(self.steps, 1):
            template = spellings.get(step) or default.format(step) + "({})"
            lines.append(f"v{number} = {template.format(*map(name, operands))}")
        return lines, constants


def trace(kernel: Kernel, dtype: torch.dtype, slope: bool) -> Formula | None:
    """The formula of a radial kernel, or of its slope. None if its profile cannot be traced."""
    formulas = trace_together(kernel, dtype, (slope,))
    return formulas[0] if formulas else None


def trace_together(kernel: Kernel, dtype: torch.dtype, slopes: tuple[bool, ...]) -> list[Formula] | None:
    """`trace` for each flag in ``slopes``. A later formula starts with the earlier one's steps, and reuses them."""
    try:
        value: Any = radial_value(kernel, Symbol(INPUT, dtype=dtype))  # type: ignore[arg-type]
        return _formulas(value.node, value.factor, slopes)
    except Exception:  # the caller falls back on autograd, which reports the error if it is a real one
        return None


@functools.lru_cache(maxsize=256)  # an expression with a tensor in it always misses, since each trace makes a new view
def _formulas(expression: Node, factor: float, slopes: tuple[bool, ...]) -> list[Formula]:
    results = [_derivative(expression) * factor if slope else Symbol(expression, factor) for slope in slopes]
    steps: list = []
    numbers = {id(INPUT): 0}
    zeros = ("mul", INPUT, 0.0)

    def emit(node: Node | float) -> int | float | Tensor:
        if not isinstance(node, tuple):
            return node
        if node[0] == "parameter":
            return node[1]
        if id(node) not in numbers:
            args = [emit(a) for a in node[1:]]
            if not any(isinstance(a, int) for a in args):  # it depends on parameters alone, so compute it now
                return getattr(torch, node[0])(*args)
            steps.append((node[0], args))
            numbers[id(node)] = len(steps)
        return numbers[id(node)]

    formulas = []
    for result in results:
        last = emit(1.0 if result.node is ONE else result.node)
        if not isinstance(last, int) or last == 0:  # the result must be a tile of its own
            steps.append(("add", [emit(zeros), last]))
        elif last != len(steps):
            steps.append(("mul", [last, 1.0]))
        formulas.append(Formula(list(steps), result.factor))
    return formulas
