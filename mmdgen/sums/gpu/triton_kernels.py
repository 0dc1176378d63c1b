"""The Triton programs of the fused path. Only `mmdgen.sums.gpu.fused` imports this file.

Each program owns a block of queries in one problem and one span of its points, and writes that
span's share of the gradient. ``constants[0] * FORMULA(s, constants)`` is the kernel's traced slope, or its value.
With ``SKIP_OWN``, query ``i`` ignores point ``first + i``.
"""
# mypy: ignore-errors

import functools
import linecache

import triton
import triton.language as tl


@functools.cache
def compile_formula(source: str) -> triton.JITFunction:
    """Turn the source of a function named ``formula`` into a Triton function."""
    name = f"<mmdgen formula {hash(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)  # Triton reads source
    scope = {"tl": tl, "__name__": __name__}
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["formula"])


@triton.jit
def _term(here, point, inside, weight, constants, FORMULA: tl.constexpr, VALUES: tl.constexpr):
    """What one point, at an address, adds to the sums of the queries ``here``."""
    difference = here - tl.load(point, mask=inside, other=0.0)[None, :]
    term = (FORMULA(tl.sum(difference * difference, 1), constants) * tl.load(weight))[:, None]
    return term if VALUES else term * difference


@triton.jit
def by_differences(
    z, points, weights, near, out, constants, first, queries, count, span,
    FORMULA: tl.constexpr, SKIP_OWN: tl.constexpr, REDO: tl.constexpr, VALUES: tl.constexpr, DIM: tl.constexpr,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """Takes differences directly. With ``REDO``, only for blocks that `by_products` marked ``near``.

    With ``VALUES``, it writes one sum for each query in place of a gradient.
    """
    blocks = tl.cdiv(queries, ROWS)
    problem, part = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(1)
    rows, axes = tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
    inside = (rows < queries)[:, None] & (axes < DIM)[None, :]
    slots = (problem * tl.num_programs(1) + part) * queries + rows
    if REDO:  # noqa: SIM102  (the outer test is resolved at compile time)
        if tl.max(tl.load(near + slots, mask=rows < queries, other=0).to(tl.int32)) == 0:
            return
    here = tl.load(z + (problem * queries + rows)[:, None] * DIM + axes[None, :], mask=inside, other=0.0)
    points += problem * count * DIM
    weights += problem * count
    total = tl.zeros((ROWS, 1 if VALUES else WIDTH), tl.float32)
    lowest = first + tl.program_id(0) % blocks * ROWS  # of the points that are some query's own
    for start in range(part * span, tl.minimum(part * span + span, count), UNROLL):
        chunk = tl.zeros_like(total)  # summing in two levels keeps rounding small
        at, weights_at = points + tl.cast(start, tl.int64) * DIM + axes, weights + start
        needs_care = start + UNROLL > count
        if SKIP_OWN:
            needs_care |= (start + UNROLL > lowest) & (start < lowest + ROWS)
        if needs_care:  # which would cost a third of the time if every chunk took it
            for k in range(tl.minimum(UNROLL, count - start)):
                term = _term(here, at + k * DIM, axes < DIM, weights_at + k, constants, FORMULA, VALUES)
                chunk += tl.where((first + rows == start + k)[:, None], 0.0, term) if SKIP_OWN else term
        else:
            for k in tl.static_range(UNROLL):
                chunk += _term(here, at + k * DIM, axes < DIM, weights_at + k, constants, FORMULA, VALUES)
        total += chunk
    total *= constants[0]
    if VALUES:
        tl.store(out + slots[:, None], total, mask=(rows < queries)[:, None])
    else:
        tl.store(out + slots[:, None] * DIM + axes[None, :], total, mask=inside)


@triton.jit
def _centred(rows, centre, axes, DIM: tl.constexpr):
    """Some axes of the points whose addresses are ``rows``, less those of the ``centre``."""
    value = tl.load(rows[:, None] + axes[None, :], mask=(axes < DIM)[None, :], other=0.0)
    return _squarable(value - tl.load(centre + axes, mask=axes < DIM, other=0.0)[None, :])


@triton.jit
def _squarable(value):
    """Keeps a square from overflowing. Points that this brings together count as near, and are redone."""
    return tl.clamp(value, -1e16, 1e16, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def at_once(
    z, points, weights, out, constants, queries, count,
    FORMULA: tl.constexpr, SKIP_OWN: tl.constexpr, NEAR: tl.constexpr, DIM: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, AXES: tl.constexpr,
):  # fmt: skip
    """Gradients by matrix products in one launch, for few points. A span is one tile, centred on its first query.

    A tile with a pair too near for products takes differences instead, an axis at a time.
    """
    blocks = tl.cdiv(queries, ROWS)
    problem, part = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(1)
    lowest = tl.program_id(0) % blocks * ROWS
    rows, columns = lowest + tl.arange(0, ROWS), part * COLUMNS + tl.arange(0, COLUMNS)
    row_of, column_of = tl.minimum(rows, queries - 1), tl.minimum(columns, count - 1)  # the last ones repeat
    centre = z + (problem * queries + lowest) * DIM
    z += (problem * queries + row_of) * DIM
    points += (problem * count + column_of) * DIM
    out += ((problem * tl.num_programs(1) + part) * queries + rows) * DIM
    inner = tl.zeros((ROWS, COLUMNS), tl.float32)
    z_squares, p_squares = tl.zeros((ROWS, AXES), tl.float32), tl.zeros((COLUMNS, AXES), tl.float32)
    for start in range(0, DIM, AXES):
        axes = start + tl.arange(0, AXES)
        a, b = _centred(z, centre, axes, DIM), _centred(points, centre, axes, DIM)
        inner += tl.dot(a, tl.trans(b), input_precision="tf32x3")
        z_squares += a * a
        p_squares += b * b
    z_norm = tl.sum(z_squares, 1)[:, None]
    sq_dist = z_norm + (tl.sum(p_squares, 1)[None, :] - 2 * inner)
    weight = tl.load(weights + problem * count + columns, mask=columns < count, other=0.0)[None, :] * constants[0]
    own = row_of[:, None] == column_of[None, :]
    if SKIP_OWN:
        sq_dist, weight = tl.where(own, z_norm + 1, sq_dist), tl.where(own, 0.0, weight)
    if tl.max(tl.max((sq_dist <= NEAR * z_norm).to(tl.int32), 1)) > 0:
        exact = tl.zeros((ROWS, COLUMNS), tl.float32)
        for axis in range(DIM):
            difference = tl.load(z + axis)[:, None] - tl.load(points + axis)[None, :]
            exact += difference * difference
        slopes = FORMULA(exact, constants) * weight
        for axis in range(DIM):
            difference = tl.load(z + axis)[:, None] - tl.load(points + axis)[None, :]
            tl.store(out + axis, tl.sum(slopes * difference, 1), mask=rows < queries)
    else:
        slope = FORMULA(sq_dist, constants) * weight
        mass = tl.sum(slope, 1)[:, None]
        for start in range(0, DIM, AXES):
            axes = start + tl.arange(0, AXES)
            pull = tl.dot(slope, _centred(points, centre, axes, DIM), input_precision="tf32x3")
            inside = (rows < queries)[:, None] & (axes < DIM)[None, :]
            tl.store(out[:, None] + axes[None, :], mass * _centred(z, centre, axes, DIM) - pull, mask=inside)


@triton.jit
def split(x, centre, high, low, scales, count, padded, DIM: tl.constexpr, WIDTH: tl.constexpr,
          ROWS: tl.constexpr, AXES: tl.constexpr):  # fmt: skip
    """Writes each centred row as ``scale * (high + low)``: two float16 vectors of length 1024 in all.

    Three float16 products of such halves keep 22 bits, at several times the speed of float32.
    Rows past the end repeat the last one.
    """
    problem = (tl.program_id(0) // (padded // ROWS)).to(tl.int64)
    rows = tl.program_id(0) % (padded // ROWS) * ROWS + tl.arange(0, ROWS)
    axes = tl.arange(0, AXES)
    inside = (axes < DIM)[None, :]
    source = (problem * count + tl.minimum(rows, count - 1))[:, None] * DIM + axes[None, :]
    value = tl.load(x + source, mask=inside, other=0.0)
    value = _squarable(value - tl.load(centre + problem * DIM + axes[None, :], mask=inside, other=0.0))
    scale = tl.maximum(tl.sqrt_rn(tl.sum(value * value, 1)) / 1024, 1e-30)
    value = tl.div_rn(value, tl.broadcast_to(scale[:, None], (ROWS, AXES)))
    top = value.to(tl.float16)
    target = (problem * padded + rows)[:, None] * WIDTH + axes[None, :]
    tl.store(high + target, top, mask=(axes < WIDTH)[None, :])
    tl.store(low + target, (value - top.to(tl.float32)).to(tl.float16), mask=(axes < WIDTH)[None, :])
    tl.store(scales + problem * padded + rows, scale)


@triton.jit
def _product(a_high, a_low, b_high, b_low):
    return tl.dot(a_high, b_high, tl.dot(a_low, b_high, tl.dot(a_high, b_low)))


@triton.jit
def inner_products(z_high, z_low, p_high, p_low, out, z_padded, p_padded, WIDTH: tl.constexpr, SIDE: tl.constexpr):
    """Writes a square of the products of rows from `split`. Programs are numbered by problem, row and column."""
    across = p_padded // SIDE
    rows = (tl.program_id(0) // across).to(tl.int64) * SIDE + tl.arange(0, SIDE)
    columns = tl.program_id(0) % across * SIDE + tl.arange(0, SIDE)
    problem = (tl.program_id(0) // across // (z_padded // SIDE)).to(tl.int64)
    inner = tl.zeros((SIDE, SIDE), tl.float32)
    for k in range(0, WIDTH, 64):
        some = k + tl.arange(0, 64)[None, :]
        z_at, p_at = rows[:, None] * WIDTH + some, (problem * p_padded + columns)[:, None] * WIDTH + some
        inner += _product(
            tl.load(z_high + z_at), tl.load(z_low + z_at),
            tl.trans(tl.load(p_high + p_at)), tl.trans(tl.load(p_low + p_at)),
        )  # fmt: skip
    tl.store(out + rows[:, None] * p_padded + columns[None, :], inner)


@triton.jit
def by_products(
    z_high, z_low, z_scales, p_high, p_low, p_scales, stored, weights, near, out, constants,
    first, queries, count, z_padded, p_padded, span,
    FORMULA: tl.constexpr, SKIP_OWN: tl.constexpr, NEAR: tl.constexpr, DIM: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, AXES: tl.constexpr,
):  # fmt: skip
    """Two matrix products a tile, as in flash attention. Marks queries that had a pair too near for them.

    If the axes take several programs, each reads the first product from ``stored``, which `inner_products` filled.
    """
    problem, part = (tl.program_id(0) // (z_padded // ROWS)).to(tl.int64), tl.program_id(1)
    rows = tl.program_id(0) % (z_padded // ROWS) * ROWS + tl.arange(0, ROWS)
    axes = tl.program_id(2) * AXES + tl.arange(0, AXES)
    z_at = (problem * z_padded + rows)[:, None] * WIDTH
    z_scale = tl.load(z_scales + problem * z_padded + rows)
    z_norm = (z_scale * 1024) * (z_scale * 1024)
    if WIDTH == AXES:
        zh, zl = tl.load(z_high + z_at + axes[None, :]), tl.load(z_low + z_at + axes[None, :])
    pull = tl.zeros((ROWS, AXES), tl.float32)
    mass = tl.zeros((ROWS,), tl.float32)
    nearest = z_norm + 1
    for start in range(part * span, tl.minimum(part * span + span, count), COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        p_at = (problem * p_padded + columns)[:, None] * WIDTH
        ph, pl = tl.load(p_high + p_at + axes[None, :]), tl.load(p_low + p_at + axes[None, :])
        if WIDTH == AXES:
            inner = _product(zh, zl, tl.trans(ph), tl.trans(pl))
        else:
            inner = tl.load(stored + (problem * z_padded + rows)[:, None] * p_padded + columns[None, :])
        p_scale = tl.load(p_scales + problem * p_padded + columns)
        p_norm = (p_scale * 1024) * (p_scale * 1024)
        sq_dist = z_norm[:, None] + (p_norm[None, :] - (2 * z_scale)[:, None] * (inner * p_scale[None, :]))
        weight = tl.load(weights + problem * count + columns, mask=columns < count, other=0.0)[None, :] * constants[0]
        if SKIP_OWN:
            own = first + rows[:, None] == tl.minimum(columns, count - 1)[None, :]
            sq_dist, weight = tl.where(own, z_norm[:, None] + 1, sq_dist), tl.where(own, 0.0, weight)
        nearest = tl.minimum(nearest, tl.min(sq_dist, 1))
        slope = FORMULA(sq_dist, constants) * weight
        mass += tl.sum(slope, 1)
        # Scale each row into float16's range. Tensor cores round towards 0, so tiles are added outside them.
        slope *= p_scale[None, :]
        top = tl.maximum(tl.max(tl.abs(slope), 1), 1e-33)
        slope *= (1024 / top)[:, None]
        high = slope.to(tl.float16)
        pull += (top / 1024)[:, None] * _product(high, (slope - high.to(tl.float32)).to(tl.float16), ph, pl)
    here = tl.load(z_high + z_at + axes[None, :]).to(tl.float32) + tl.load(z_low + z_at + axes[None, :]).to(tl.float32)
    slots = (problem * tl.num_programs(1) + part) * queries + rows
    inside = (rows < queries)[:, None] & (axes < DIM)[None, :]
    tl.store(out + slots[:, None] * DIM + axes[None, :], (mass * z_scale)[:, None] * here - pull, mask=inside)
    tl.store(near + slots, (nearest <= NEAR * z_norm).to(tl.int8), mask=rows < queries)
