"""Vectors of `WIDTH` floats for the compiled programs, and the small matrix product that is built from them.

Numba vectorises single loops by itself, but it cannot keep a block of a product in registers.
Nothing here runs outside Numba.
"""
# mypy: ignore-errors

from llvmlite import ir
from numba import float32, intp, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from mmdgen.sums.cpu.layout import width
from mmdgen.sums.cpu.numba_math import ZERO, in_order

WIDTH = width()
Floats = types.CPointer(float32)

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _Lanes(types.Type):
    def __init__(self):
        super().__init__(name="lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager, lanes):
        super().__init__(manager, lanes, _VECTOR)


_LANES = _Lanes()


@intrinsic
def on_stack(typing, count):
    """Room for a constant number of floats. The compiler knows that nothing else points into it."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context, builder, signature, arguments):
        room = cgutils.alloca_once(builder, ir.FloatType(), size=count.literal_value)
        room.align = 64
        return room

    return Floats(count), generate


@intrinsic
def at(typing, pointer, offset):
    """The pointer ``offset`` floats further on."""
    return Floats(Floats, intp), lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def load(typing, pointer, offset):
    def generate(context, builder, signature, arguments):
        return builder.load(_vector_at(builder, *arguments), align=4)

    return _LANES(Floats, intp), generate


@intrinsic
def store(typing, pointer, offset, lanes):
    def generate(context, builder, signature, arguments):
        builder.store(arguments[2], _vector_at(builder, *arguments[:2]), align=4)

    return types.void(Floats, intp, _LANES), generate


def _vector_at(builder, pointer, offset):
    return builder.bitcast(builder.gep(pointer, [offset]), _VECTOR.as_pointer())


@intrinsic
def spread(typing, number):
    """One number in every lane."""

    def generate(context, builder, signature, arguments):
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _LANES(float32), generate


@intrinsic
def plus(typing, a, b):
    return _LANES(_LANES, _LANES), lambda context, builder, _, args: builder.fadd(*args, flags=["contract"])


@intrinsic
def minus(typing, a, b):
    return _LANES(_LANES, _LANES), lambda context, builder, _, args: builder.fsub(*args)


@intrinsic
def times(typing, a, b):
    return _LANES(_LANES, _LANES), lambda context, builder, _, args: builder.fmul(*args, flags=["contract"])


@intrinsic
def any_at_most(typing, a, b):
    """Whether ``a <= b`` in some lane."""

    def generate(context, builder, signature, arguments):
        mask = builder.bitcast(builder.fcmp_ordered("<=", *arguments), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_LANES, _LANES), generate


@intrinsic
def call(typing, address, sq_dist, numbers, values, slopes, count):
    """Run an `evaluate` program, which was compiled on its own, from its address."""

    def generate(context, builder, signature, arguments):
        prototype = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments[1:]])
        return builder.call(builder.inttoptr(arguments[0], prototype.as_pointer()), arguments[1:])

    return intp(intp, Floats, Floats, Floats, Floats, intp), generate


@in_order
def multiply(a, a_row, a_step, b, b_step, steps, c, c_row, add):
    """``c[r] = sum_s a[r, s] * b[s]`` for six rows, where ``b[s]`` and ``c[r]`` are vectors. ``add`` keeps ``c``.

    Each pointer is followed by its strides.
    """
    c0 = c1 = c2 = c3 = c4 = c5 = spread(ZERO)
    for step in range(steps):
        lanes, column = load(b, step * b_step), at(a, step * a_step)
        c0 = plus(c0, times(spread(column[0]), lanes))
        c1 = plus(c1, times(spread(column[a_row]), lanes))
        c2 = plus(c2, times(spread(column[2 * a_row]), lanes))
        c3 = plus(c3, times(spread(column[3 * a_row]), lanes))
        c4 = plus(c4, times(spread(column[4 * a_row]), lanes))
        c5 = plus(c5, times(spread(column[5 * a_row]), lanes))
    if add:
        c0, c1, c2 = plus(c0, load(c, 0)), plus(c1, load(c, c_row)), plus(c2, load(c, 2 * c_row))
        c3, c4, c5 = plus(c3, load(c, 3 * c_row)), plus(c4, load(c, 4 * c_row)), plus(c5, load(c, 5 * c_row))
    store(c, 0, c0)
    store(c, c_row, c1)
    store(c, 2 * c_row, c2)
    store(c, 3 * c_row, c3)
    store(c, 4 * c_row, c4)
    store(c, 5 * c_row, c5)
