"""One row of weighted alternating least squares, by preconditioned conjugate gradients.

Matrices are flat float32 with `width` floats a row, a multiple of 16, and zeros past the rank.
Loops take four rows at a time, so that four sums are in flight and each load serves four.
"""

import numpy as np

from rowview.compute.kernels import Array, body, fast_kernel
from rowview.compute.lanes import WIDTH, load, prefetch, splat, store, total

SCRATCH = 4
"""The rows of scratch that `solve_row` needs."""
_AHEAD = 16
_TINY = np.float32(1e-24)  # smaller numbers soon become denormal, and slow
_TILE = 64


@body
def inner(left: Array, i: int, right: Array, j: int, width: int) -> np.float32:
    products = splat(0, WIDTH)
    for k in range(0, width, WIDTH):
        products += load(left, i + k, WIDTH) * load(right, j + k, WIDTH)
    return total(products)


@body
def add_four(
    out: Array, at: int, matrix: Array, starts: tuple[int, ...], by: tuple[np.float32, ...],
    width: int,
) -> None:  # fmt: skip
    """Add to a row of `out` the four rows of `matrix` at `starts`, each times its number."""
    a, b = splat(by[0], WIDTH), splat(by[1], WIDTH)
    c, d = splat(by[2], WIDTH), splat(by[3], WIDTH)
    for k in range(0, width, WIDTH):
        some = a * load(matrix, starts[0] + k, WIDTH) + b * load(matrix, starts[1] + k, WIDTH)
        more = c * load(matrix, starts[2] + k, WIDTH) + d * load(matrix, starts[3] + k, WIDTH)
        store(out, at + k, load(out, at + k, WIDTH) + (some + more))


@body
def entry(
    columns: Array, extras: Array, i: int, stop: int, width: int, target: np.float32
) -> tuple[int, np.float32, np.float32]:
    """Entry i's place in the fixed factors, its confidence less 1, and c t. Past `stop`, zeros."""
    at = np.uint64(min(i, stop - 1))
    extra = extras[at] if i < stop else np.float32(0)
    wanted = target * (np.float32(1) + extra) if extra > 0 else np.float32(0)
    return columns[at] * width, extra, wanted


@body
def mix(
    out: Array, at: int, keep: np.float32, source: Array, start: int, by: np.float32, width: int
) -> None:
    """Set a row of `out` to `keep` times itself plus `by` times a row of `source`."""
    for k in range(0, width, WIDTH):
        kept = splat(keep, WIDTH) * load(out, at + k, WIDTH)
        store(out, at + k, kept + splat(by, WIDTH) * load(source, start + k, WIDTH))


@body
def multiply(matrix: Array, source: Array, v: int, scratch: Array, out: int, width: int) -> None:
    """Set a row of `scratch` to a symmetric matrix times a row of `source`."""
    for k in range(0, width, WIDTH):
        a = b = c = d = splat(0, WIDTH)
        for j in range(0, width, 4):
            at, row = np.uint64(v + j), j * width + k
            a += splat(source[at], WIDTH) * load(matrix, row, WIDTH)
            b += splat(source[at + np.uint64(1)], WIDTH) * load(matrix, row + width, WIDTH)
            c += splat(source[at + np.uint64(2)], WIDTH) * load(matrix, row + 2 * width, WIDTH)
            d += splat(source[at + np.uint64(3)], WIDTH) * load(matrix, row + 3 * width, WIDTH)
        store(scratch, out + k, (a + b) + (c + d))


@body
def add_entries(
    fixed: Array, columns: Array, extras: Array, start: int, stop: int, width: int,
    source: Array, v: int, scratch: Array, out: int, target: np.float32,
) -> np.float32:  # fmt: skip
    """Add `Σ ((c - 1) y·v - target c t) y` to a row of `scratch`.

    Returns `target * Σ c t (1 - y·v)`.
    """
    missed = np.float32(0)
    for i in range(start, stop, 4):
        a, a_extra, a_wanted = entry(columns, extras, i, stop, width, target)
        b, b_extra, b_wanted = entry(columns, extras, i + 1, stop, width, target)
        c, c_extra, c_wanted = entry(columns, extras, i + 2, stop, width, target)
        d, d_extra, d_wanted = entry(columns, extras, i + 3, stop, width, target)
        if target:  # the first visit to these rows
            for soon in range(i + _AHEAD, min(min(i + 4, stop) + _AHEAD, len(columns))):
                for k in range(0, width, 16):
                    prefetch(fixed, columns[np.uint64(soon)] * width + k)
        a_dot = b_dot = c_dot = d_dot = splat(0, WIDTH)
        for k in range(0, width, WIDTH):
            part = load(source, v + k, WIDTH)
            a_dot += part * load(fixed, a + k, WIDTH)
            b_dot += part * load(fixed, b + k, WIDTH)
            c_dot += part * load(fixed, c + k, WIDTH)
            d_dot += part * load(fixed, d + k, WIDTH)
        w, x, y, z = total(a_dot), total(b_dot), total(c_dot), total(d_dot)
        by = (
            a_extra * w - a_wanted,
            b_extra * x - b_wanted,
            c_extra * y - c_wanted,
            d_extra * z - d_wanted,
        )
        add_four(scratch, out, fixed, (a, b, c, d), by, width)
        if target:
            missed += a_wanted * (target - w) + b_wanted * (target - x)
            missed += c_wanted * (target - y) + d_wanted * (target - z)
    return missed


@body
def solve_row(
    fixed: Array, gram: Array, inverse: Array, columns: Array, extras: Array, start: int, stop: int,
    width: int, scratch: Array, solved: Array, x: int, steps: int, tolerance: np.float32,
) -> np.float32:  # fmt: skip
    """Move the row of `solved` at x toward `A x = b`, until the gradient falls by `tolerance`.

        A = gram + Σ (c - 1) y yᵀ        b = Σ c t y

    The sums are over the row's entries. y is the entry's fixed row, `c - 1` is its `extras`, and
    the target t is 1 if that is positive. Returns the row's loss where it started,
    `xᵀ A x - 2 xᵀ b + Σ c t`.

    The preconditioner is `gram`, which is most of A for most rows, so one step often does. It costs
    nothing, as `gram` times the direction then follows from the gradients.
    """
    zero, one = np.float32(0), np.float32(1)
    gradient, direction, gram_direction, product = 0, width, 2 * width, 3 * width
    multiply(gram, solved, x, scratch, gradient, width)
    loss = add_entries(
        fixed, columns, extras, start, stop, width, solved, x, scratch, gradient, one
    )
    loss += inner(solved, x, scratch, gradient, width)
    enough = tolerance * tolerance * inner(scratch, gradient, scratch, gradient, width)
    size = one
    for step in range(steps):
        multiply(inverse, scratch, gradient, scratch, product, width)
        previous, size = size, inner(scratch, gradient, scratch, product, width)
        keep = size / previous if step else zero
        mix(scratch, direction, keep, scratch, product, one, width)
        mix(scratch, gram_direction, keep, scratch, gradient, one, width)
        mix(scratch, product, zero, scratch, gram_direction, one, width)
        add_entries(
            fixed, columns, extras, start, stop, width, scratch, direction, scratch, product, zero
        )
        curvature = inner(scratch, direction, scratch, product, width)
        if not min(size, curvature) > _TINY:
            break
        mix(solved, x, one, scratch, direction, -size / curvature, width)
        mix(scratch, gradient, one, scratch, product, -size / curvature, width)
        if inner(scratch, gradient, scratch, gradient, width) <= enough:
            break
    return loss


@fast_kernel
def solve_rows(
    fixed: Array, gram: Array, inverse: Array, offsets: Array, columns: Array, extras: Array,
    width: int, scratch: Array, solved: Array, steps: int, tolerance: np.float32,
) -> np.float64:  # fmt: skip
    loss = np.float64(0)
    for row in range(len(offsets) - 1):
        loss += solve_row(
            fixed, gram, inverse, columns, extras, offsets[row], offsets[row + 1],
            width, scratch, solved, row * width, steps, tolerance,
        )  # fmt: skip
    return loss


@fast_kernel
def add_gram(matrix: Array, width: int, gram: Array) -> None:
    """Add `matrixᵀ matrix` to `gram`, on and above its diagonal and somewhat below."""
    for tile in range(0, len(matrix), _TILE * width):
        end = min(tile + _TILE * width, len(matrix))
        for i in range(0, width, 4):
            for j in range(i - i % WIDTH, width, WIDTH):
                a = b = c = d = splat(0, WIDTH)
                for row in range(tile, end, width):
                    at, part = np.uint64(row + i), load(matrix, row + j, WIDTH)
                    a += splat(matrix[at], WIDTH) * part
                    b += splat(matrix[at + np.uint64(1)], WIDTH) * part
                    c += splat(matrix[at + np.uint64(2)], WIDTH) * part
                    d += splat(matrix[at + np.uint64(3)], WIDTH) * part
                for step, sums in enumerate((a, b, c, d)):
                    place = (i + step) * width + j
                    store(gram, place, load(gram, place, WIDTH) + sums)


@fast_kernel
def sum_of_squares(values: Array) -> float:
    squares = 0.0
    for i in range(len(values)):
        squares += values[i] * values[i]
    return squares
