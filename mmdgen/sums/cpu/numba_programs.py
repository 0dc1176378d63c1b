"""The Numba programs of the compiled path. Only `mmdgen.sums.cpu.native` imports this file, to compile one.

Each public function builds a program from options that are fixed at compile time. A program takes
pointers to contiguous float32 tensors, with the shapes of `mmdgen.sums.job`, and adds to its outputs.
``k``, ``b``, ``q``, ``m`` and ``d`` count the kernels, problems, queries, points and dimensions. A thread
is given problems ``b0`` to ``b1``, queries ``i0`` to ``i1`` and points ``j0`` to ``j1``.

A kernel's numbers are the floor on squared distances, the factors on its values and on its gradients,
and then its formula's constants. A ``table`` holds, for each kernel, the address of its `evaluate`
program and where its numbers start.
"""
# mypy: ignore-errors

import inspect

import numba
from numba import float32, intp, types

from mmdgen.sums.cpu import layout, numba_math
from mmdgen.sums.cpu.layout import CHUNK, FEW_PAIRS, ROWS
from mmdgen.sums.cpu.numba_lanes import (
    WIDTH,
    Floats,
    any_at_most,
    at,
    call,
    load,
    minus,
    multiply,
    on_stack,
    plus,
    spread,
    store,
    times,
)
from mmdgen.sums.cpu.numba_math import ONE, TWO, ZERO, any_order, at_least, cos_of_turns, in_order, sin_of_turns
from mmdgen.sums.distances import NEAR

Words = types.CPointer(intp)

_RUN = 1024  # points of few dimensions that stay in the first-level cache while every query passes over them
_STRIDE = _RUN + 16  # between their axes, which would compete for the same cache sets if it were a power of two
_STRIP = 16 * ROWS  # points whose pairs with `WIDTH` queries stay in the first-level cache
_TILE = _STRIP * WIDTH

round_up = in_order(layout.round_up)


def build(name: str, options: tuple):
    """Compile a program as a C function. Its annotations give the signature, where none means an integer."""
    function = globals()[name](*options)
    annotations = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]
    signature = intp(*(intp if kind is inspect.Parameter.empty else kind for kind in annotations))
    return numba.cfunc(signature, fastmath=numba_math.REORDER, **numba_math.OPTIONS)(function)


def _formula(source: str):
    """The functions ``read(numbers) -> constants`` and ``formula(sq_dist, constants) -> value, slope``."""
    scope = vars(numba_math) | {"__name__": __name__}
    exec(source, scope)
    return any_order(scope["read"]), any_order(scope["formula"])


def few_dimensions(source: str, d: int, values: bool, by_z: bool, by_points: bool):
    """One kernel's sums in up to four dimensions, by direct differences. No pair is ever stored."""
    read, formula = _formula(source)
    room = 4 * _STRIDE  # a row for each axis

    def program(
        z: Floats, points: Floats, weights: Floats, outer: Floats, sums: Floats, z_out: Floats, points_out: Floats,
        numbers: Floats, kernel, b, q, m, skip_own, b0, b1, i0, i1, j0, j1,
    ):  # fmt: skip
        constants = read(numbers)
        floor, value_factor, gradient_factor = constants[0], constants[1], constants[2]
        run, pushes, run_weights = on_stack(room), on_stack(room), on_stack(_RUN)
        for problem in range(b0, b1):
            slot = kernel * b + problem
            for start in range(j0, j1, _RUN):
                size, there = min(_RUN, j1 - start), at(points, (problem * m + start) * d)
                padded = round_up(size, 32)  # so that the vector loop has no scalar tail
                for j in range(padded):  # a pair that must not count gets no weight and a harmless distance
                    run_weights[j] = weights[slot * m + start + j] if j < size else ZERO
                    for axis in range(d):
                        run[axis * _STRIDE + j] = there[j * d + axis] if j < size else there[axis] + ONE
                        pushes[axis * _STRIDE + j] = ZERO
                for i in range(i0, i1):
                    here, row, own = at(z, (problem * q + i) * d), slot * q + i, i - start if skip_own else -1
                    if 0 <= own < size:
                        run[own], run_weights[own] = run[own] + ONE, ZERO
                    query = here[0], here[1 if d > 1 else 0], here[2 if d > 2 else 0], here[3 if d > 3 else 0]
                    share, total, g0, g1, g2, g3 = outer[row], ZERO, ZERO, ZERO, ZERO, ZERO
                    for j in range(padded):
                        x = _difference(query, at(run, j), d)
                        value, slope = formula(_sq_length(floor, x, d), constants)
                        total += value * run_weights[j]
                        slope *= run_weights[j]
                        g0, g1, g2, g3 = g0 + slope * x[0], g1 + slope * x[1], g2 + slope * x[2], g3 + slope * x[3]
                        if by_points:
                            _add_vector(at(pushes, j), _STRIDE, -slope * share, x, d)
                    if 0 <= own < size:
                        run[own], run_weights[own] = there[own * d], weights[slot * m + i]
                    if values:
                        sums[row] += value_factor * total
                    if by_z:
                        _add_vector(at(z_out, row * d), 1, gradient_factor * share, (g0, g1, g2, g3), d)
                for j in range(size if by_points else 0):
                    for axis in range(d):
                        points_out[(slot * m + start + j) * d + axis] += gradient_factor * pushes[axis * _STRIDE + j]
        return 0

    return program


@in_order
def _difference(query, point, d):
    second = query[1] - point[_STRIDE] if d > 1 else ZERO
    third = query[2] - point[2 * _STRIDE] if d > 2 else ZERO
    return query[0] - point[0], second, third, query[3] - point[3 * _STRIDE] if d > 3 else ZERO


@in_order
def _sq_length(floor, x, d):
    total = floor + x[0] * x[0]
    total = total + x[1] * x[1] if d > 1 else total
    total = total + x[2] * x[2] if d > 2 else total
    return total + x[3] * x[3] if d > 3 else total


@in_order
def _add_vector(out, stride, scale, x, d):
    out[0] += scale * x[0]
    if d > 1:
        out[stride] += scale * x[1]
    if d > 2:
        out[2 * stride] += scale * x[2]
    if d > 3:
        out[3 * stride] += scale * x[3]


def evaluate(source: str):
    """Writes a kernel's value and slope at each squared distance. `by_differences` and `by_products` call it."""
    read, formula = _formula(source)

    def program(sq_dist: Floats, numbers: Floats, values: Floats, slopes: Floats, count):
        constants = read(numbers)
        for pair in range(count):
            values[pair], slopes[pair] = formula(at_least(sq_dist[pair], constants[0]), constants)
        return 0

    return program


def by_differences():
    """Sums by direct differences, for problems with too few pairs to repay the centring of `by_products`."""

    def program(
        z: Floats, points: Floats, weights: Floats, outer: Floats, sums: Floats, z_out: Floats, points_out: Floats,
        numbers: Floats, table: Words, k, b, q, m, d, values, by_z, by_points, skip_own, b0, b1,
    ):  # fmt: skip
        sq_dist, pair_values, slopes = on_stack(FEW_PAIRS), on_stack(FEW_PAIRS), on_stack(FEW_PAIRS)
        for problem in range(b0, b1):
            queries, there = at(z, problem * q * d), at(points, problem * m * d)
            _distances(queries, there, sq_dist, q, m, d)
            for kernel in range(k):
                slot, own_numbers = kernel * b + problem, at(numbers, table[2 * kernel + 1])
                call(table[2 * kernel], sq_dist, own_numbers, pair_values, slopes, q * m)
                for i in range(q):
                    if skip_own and i < m:
                        pair_values[i * m + i] = slopes[i * m + i] = ZERO
                    total, share = ZERO, own_numbers[2] * outer[slot * q + i]
                    for j in range(m):
                        total += pair_values[i * m + j] * weights[slot * m + j]
                        slopes[i * m + j] *= share * weights[slot * m + j]
                    if values:
                        sums[slot * q + i] += own_numbers[1] * total
                if by_z:
                    _push(slopes, m, 1, queries, there, at(z_out, slot * q * d), q, m, d)
                if by_points:
                    _push(slopes, 1, m, there, queries, at(points_out, slot * m * d), m, q, d)
        return 0

    return program


@any_order
def _distances(z, points, sq_dist, q, m, d):
    """All squared distances, two queries by four points at a time. A ragged edge repeats its last row or column."""
    for j0 in range(0, m, 4):
        j1, j2, j3 = min(j0 + 1, m - 1), min(j0 + 2, m - 1), min(j0 + 3, m - 1)
        for i0 in range(0, q, 2):
            i1 = min(i0 + 1, q - 1)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = ZERO
            for axis in range(d):
                a, b = z[i0 * d + axis], z[i1 * d + axis]
                p0, p1 = points[j0 * d + axis], points[j1 * d + axis]
                p2, p3 = points[j2 * d + axis], points[j3 * d + axis]
                a0, a1, a2, a3 = a0 + _square(a - p0), a1 + _square(a - p1), a2 + _square(a - p2), a3 + _square(a - p3)
                b0, b1, b2, b3 = b0 + _square(b - p0), b1 + _square(b - p1), b2 + _square(b - p2), b3 + _square(b - p3)
            first, second = at(sq_dist, i0 * m), at(sq_dist, i1 * m)
            first[j0], first[j1], first[j2], first[j3] = a0, a1, a2, a3
            second[j0], second[j1], second[j2], second[j3] = b0, b1, b2, b3


@in_order
def _square(x):
    return x * x


@in_order
def _push(slopes, row, step, z, points, out, q, m, d):
    """``out_i += sum_j slopes_ij (z_i - p_j)``, where ``row`` and ``step`` are the strides of the slopes.

    A vector of axes is finished before the next, so each point is fetched once. Two queries share each pass.
    """
    whole = d - d % WIDTH
    for axis in range(0, whole, WIDTH):
        for i in range(0, q - q % 2, 2):
            a, b = load(z, i * d + axis), load(z, (i + 1) * d + axis)
            to_a, to_b = load(out, i * d + axis), load(out, (i + 1) * d + axis)
            for j in range(m):
                p = load(points, j * d + axis)
                to_a = plus(to_a, times(spread(slopes[i * row + j * step]), minus(a, p)))
                to_b = plus(to_b, times(spread(slopes[(i + 1) * row + j * step]), minus(b, p)))
            store(out, i * d + axis, to_a)
            store(out, (i + 1) * d + axis, to_b)
    for i in range(q):
        first = whole if i < q - q % 2 else 0
        for j in range(m if first < d else 0):
            slope = slopes[i * row + j * step]
            _push_pair(slope, at(z, i * d + first), at(points, j * d + first), at(out, i * d + first), d - first)


@in_order
def _push_pair(slope, here, there, out, d):
    for axis in range(d):
        out[axis] += slope * (here[axis] - there[axis])


def by_products():
    """Sums through two matrix products, as in flash attention, with `WIDTH` queries in the lanes of a vector.

    The arguments from ``centre`` to ``wide`` are a thread's scratch memory: see `mmdgen.sums.cpu.compiled._scratch`.
    """

    def program(
        z: Floats, points: Floats, weights: Floats, outer: Floats, sums: Floats, z_out: Floats, points_out: Floats,
        numbers: Floats, table: Words, k, b, q, m, d, values, by_z, by_points, skip_own,
        centre: Floats, chunk: Floats, panel: Floats, pulls: Floats, rows: Floats, pushes: Floats, stride, wide,
        b0, b1, i0, i1, j0, j1,
    ):  # fmt: skip
        sq_dist, pair_values, slopes, near = on_stack(_TILE), on_stack(_TILE), on_stack(_TILE), on_stack(_TILE)
        point_norms, z_norms = on_stack(CHUNK), on_stack(WIDTH)
        chunks = (j1 - j0 + CHUNK - 1) // CHUNK
        for job in range((b1 - b0) * chunks):
            problem, part = b0 + job // chunks, job % chunks
            start = j0 + (j1 - j0) * part // chunks
            size, there = j0 + (j1 - j0) * (part + 1) // chunks - start, at(points, (problem * m + start) * d)
            _centre_chunk(there, size, d, centre, chunk, stride, point_norms)
            _clear(pushes, k * CHUNK * wide if by_points else 0)
            for i in range(i0, i1, WIDTH):
                count, here = min(WIDTH, i1 - i), at(z, (problem * q + i) * d)
                _fill_panel(here, count, d, centre, panel)
                for lane in range(WIDTH):  # this norm keeps a spare lane from being near any point
                    z_norms[lane] = _sq_distance(at(here, lane * d), centre, d) if lane < count else ONE
                _clear(pulls, k * (stride + 2) * WIDTH)
                for kernel in range(k if by_points else 0):
                    shares = at(outer, (kernel * b + problem) * q + i)
                    _fill_rows(here, count, d, centre, shares, at(rows, kernel * WIDTH * wide), wide)
                for j in range(0, size, _STRIP):
                    length, strip = min(_STRIP, size - j), at(chunk, j * stride)
                    own = i - start - j if skip_own else length  # lane l ignores the strip's point l + own
                    for row in range(0, length, ROWS):
                        multiply(
                            at(strip, row * stride), stride, 1, panel, WIDTH, d, at(sq_dist, row * WIDTH), WIDTH, False
                        )
                    _set_own(sq_dist, own, count, length, -ONE)  # any harmless distance that is not near will do
                    found = _expand(sq_dist, length, z_norms, at(point_norms, j), here, at(there, j * d), d, near)
                    for kernel in range(k):
                        slot, own_numbers = kernel * b + problem, at(numbers, table[2 * kernel + 1])
                        first, pull = slot * m + start + j, at(pulls, kernel * (stride + 2) * WIDTH)
                        call(table[2 * kernel], sq_dist, own_numbers, pair_values, slopes, length * WIDTH)
                        _set_own(pair_values, own, count, length, ZERO)
                        _set_own(slopes, own, count, length, ZERO)
                        for entry in range(found if by_z else 0):  # products would cancel for these pairs too
                            pair = intp(near[entry])
                            lane, point, query = pair % WIDTH, pair // WIDTH, slot * q + i + pair % WIDTH
                            slope = slopes[pair] * weights[first + point] * outer[query] * own_numbers[2]
                            a, p, slopes[pair] = at(here, lane * d), at(there, (j + point) * d), ZERO
                            _push_pair(slope, a, p, at(z_out, query * d), d)
                            _push_pair(slope, p, a, at(points_out, (first + point) * d), d if by_points else 0)
                        _weigh(pair_values, slopes, at(weights, first), length, at(pull, stride * WIDTH))
                        for axis in range(0, d if by_z else 0, ROWS):
                            multiply(
                                at(strip, axis), 1, stride, slopes, WIDTH, length, at(pull, axis * WIDTH), WIDTH, True
                            )
                        for row in range(0, length if by_points else 0, ROWS):
                            some, out = at(slopes, row * WIDTH), at(pushes, (kernel * CHUNK + j + row) * wide)
                            for axis in range(0, wide, WIDTH):
                                lanes = at(rows, kernel * WIDTH * wide + axis)
                                multiply(some, WIDTH, 1, lanes, wide, WIDTH, at(out, axis), wide, True)
                for kernel in range(k):
                    first, own_numbers = (kernel * b + problem) * q + i, at(numbers, table[2 * kernel + 1])
                    pull = at(pulls, kernel * (stride + 2) * WIDTH)
                    for lane in range(count):
                        total, mass = pull[stride * WIDTH + lane], pull[(stride + 1) * WIDTH + lane]
                        if values:
                            sums[first + lane] += own_numbers[1] * total
                        scale, out = own_numbers[2] * outer[first + lane], at(z_out, (first + lane) * d)
                        _add_gradient(out, scale, mass, at(panel, lane), at(pull, lane), WIDTH, d if by_z else 0)
            for kernel in range(k if by_points else 0):
                first, scale = (kernel * b + problem) * m + start, numbers[table[2 * kernel + 1] + 2]
                for j in range(size):
                    push = at(pushes, (kernel * CHUNK + j) * wide)
                    _add_gradient(at(points_out, (first + j) * d), scale, push[d], at(chunk, j * stride), push, 1, d)
        return 0

    return program


@in_order
def _clear(floats, count):
    for place in range(count):
        floats[place] = ZERO


@in_order
def _centre_chunk(points, size, d, centre, chunk, stride, norms):
    """Copy points less their mean, padded with zeros. Far from the origin, ``|z|² + |p|² - 2 z·p`` would cancel."""
    _clear(centre, d)
    for j in range(size):
        for axis in range(d):
            centre[axis] += points[j * d + axis] - points[axis]
    for axis in range(d):
        centre[axis] = points[axis] + centre[axis] / float32(size)
    for j in range(size):
        for axis in range(d):
            chunk[j * stride + axis] = points[j * d + axis] - centre[axis]
        _clear(at(chunk, j * stride + d), stride - d)
        norms[j] = _sq_distance(at(points, j * d), centre, d)
    _clear(at(chunk, size * stride), (round_up(size, ROWS) - size) * stride)


@any_order
def _sq_distance(here, there, d):
    total = ZERO
    for axis in range(d):
        total += _square(here[axis] - there[axis])
    return total


@in_order
def _fill_panel(z, count, d, centre, panel):
    """Centred queries, with a vector for each axis. A spare lane holds 0."""
    _clear(panel, d * WIDTH if count < WIDTH else 0)
    for first in range(0, d, 64):  # a part of the panel that stays in the cache
        for lane in range(count):
            for axis in range(first, min(first + 64, d)):
                panel[axis * WIDTH + lane] = z[lane * d + axis] - centre[axis]


@in_order
def _fill_rows(z, count, d, centre, shares, rows, wide):
    """Centred queries, each followed by a 1 that will collect the total slope, and multiplied by its share."""
    _clear(rows, WIDTH * wide)
    for lane in range(count):
        for axis in range(d):
            rows[lane * wide + axis] = shares[lane] * (z[lane * d + axis] - centre[axis])
        rows[lane * wide + d] = shares[lane]


@in_order
def _set_own(tile, own, count, length, value):
    for lane in range(max(0, -own), min(count, length - own)):
        tile[(lane + own) * WIDTH + lane] = value


@in_order
def _expand(tile, length, z_norms, point_norms, z, points, d, near):
    """Turn inner products into squared distances. Pairs too near for that are redone, listed and counted."""
    norms, found = load(z_norms, 0), 0
    limits = times(norms, spread(float32(NEAR)))
    for j in range(length):
        sq_dist = plus(plus(norms, spread(point_norms[j])), times(spread(-TWO), load(tile, j * WIDTH)))
        store(tile, j * WIDTH, sq_dist)
        if any_at_most(sq_dist, limits):
            for lane in range(WIDTH):
                if tile[j * WIDTH + lane] <= float32(NEAR) * z_norms[lane]:
                    tile[j * WIDTH + lane] = _sq_distance(at(z, lane * d), at(points, j * d), d)
                    near[found] = j * WIDTH + lane
                    found += 1
    return found


@in_order
def _weigh(values, slopes, weights, length, totals):
    """Multiply each point's slopes by its weight. Add the weighted values to one vector, and the slopes to the next."""
    total = mass = spread(ZERO)
    for first in range(0, length, 8):  # summing in two levels keeps rounding small
        some_total = some_mass = spread(ZERO)
        for j in range(first, min(first + 8, length)):
            weight = spread(weights[j])
            slope = times(weight, load(slopes, j * WIDTH))
            store(slopes, j * WIDTH, slope)
            some_total, some_mass = plus(some_total, times(weight, load(values, j * WIDTH))), plus(some_mass, slope)
        total, mass = plus(total, some_total), plus(mass, some_mass)
    store(totals, 0, plus(total, load(totals, 0)))
    store(totals, WIDTH, plus(mass, load(totals, WIDTH)))


@in_order
def _add_gradient(out, scale, mass, here, pull, step, d):
    for axis in range(d):
        out[axis] += scale * (mass * here[axis * step] - pull[axis * step])


def waves(gradients: bool):
    """Fourier features of one problem, for ``f`` padded frequencies in turns that lie ``stride`` floats apart.

    Without ``gradients``, ``out`` gets for each frequency a vector of partial sums of ``weights * cos(phase)``, and
    then the same of sines. With them, it gets ``sum_r weights_r cos(phase_r + shifts_r) frequency_r`` for each query.
    """

    def program(
        z: Floats, frequencies: Floats, weights: Floats, shifts: Floats, out: Floats,
        panel: Floats, pull: Floats, f, d, stride, i0, i1,
    ):  # fmt: skip
        phases, sines, shares = on_stack(_TILE), on_stack(_TILE), on_stack(WIDTH)
        for i in range(i0, i1, WIDTH):
            count = min(WIDTH, i1 - i)
            _clear(pull, stride * WIDTH)
            _fill_panel(at(z, i * d), count, d, pull, panel)  # centred on those zeros
            for lane in range(0 if gradients else WIDTH):
                shares[lane] = weights[i + lane] if lane < count else ZERO
            for j in range(0, f, _STRIP):
                length, strip = min(_STRIP, f - j), at(frequencies, j * stride)
                for row in range(0, length, ROWS):
                    multiply(at(strip, row * stride), stride, 1, panel, WIDTH, d, at(phases, row * WIDTH), WIDTH, False)
                for row in range(length if gradients else 0):
                    store(phases, row * WIDTH, plus(load(phases, row * WIDTH), spread(shifts[j + row])))
                for pair in range(length * WIDTH):
                    if not gradients:
                        sines[pair] = sin_of_turns(phases[pair])
                    phases[pair] = cos_of_turns(phases[pair])
                if gradients:
                    for row in range(length):
                        store(phases, row * WIDTH, times(load(phases, row * WIDTH), spread(weights[j + row])))
                    for axis in range(0, d, ROWS):
                        multiply(at(strip, axis), 1, stride, phases, WIDTH, length, at(pull, axis * WIDTH), WIDTH, True)
                else:
                    _add_shares(at(out, j * WIDTH), phases, shares, length)
                    _add_shares(at(out, (f + j) * WIDTH), sines, shares, length)
            for lane in range(count if gradients else 0):
                for axis in range(d):
                    out[(i + lane) * d + axis] = pull[axis * WIDTH + lane]
        return 0

    return program


@in_order
def _add_shares(out, tile, shares, length):
    for row in range(length):
        store(out, row * WIDTH, plus(load(out, row * WIDTH), times(load(shares, 0), load(tile, row * WIDTH))))
