"""The pairwise part of the score, Σ_{i<j} <v[i, field j], v[j, field i]> x_i x_j, and its steps.

A *short* row has at most one entry a field, in order, and its pairs are visited one by one. That
would be quadratic in a *long* row. So there `partners[f][g]` gets the sum of x_j v[j, f] over the
entries j of field g. Less an entry's own share, `partners[f]` is the gradient of the score in all
the vectors of an entry of field f, laid out as they are, and a step is one sweep over its record.
"""

from typing import Any

import numpy as np

from rowview.compute.kernels import Array, body
from rowview.compute.lanes import WIDTH, as_written, load, splat, store, total
from rowview.factorization.fm_layout import QUAD, Scratch, Shape, record_of

VALUE, STEP, KEPT = range(3)
"""Positions in a row of `Scratch.members`."""

f32, at = np.float32, np.uint64  # an unsigned index needs no test for counting from the end


@body
def is_short(row: Array, shape: Shape) -> bool:
    last, ordered = -1, shape.fields > 1
    for i in range(len(row) if ordered else 0):
        as_written()
        ordered &= row[i]["field"] > last
        last = row[i]["field"]
    return ordered


def _short_row_bodies(width: int) -> tuple[Any, Any]:
    """The two halves of a short row's work, for vectors that are taken `width` floats at a time."""

    @body
    def pairs(count: int, rank: int, table: Array, marks: Array, members: Array) -> Any:
        sums = squares = splat(0, width)
        for k in range(0, rank, width):
            for i in range(1, count):
                record, faced = marks[at(2 * i)] + k, marks[at(2 * i + 1)] + k
                products = energy = splat(0, width)
                for j in range(i):
                    as_written()
                    partner = load(table, marks[2 * j] + faced, width)
                    partner *= splat(members[4 * j + VALUE], width)
                    products += partner * load(table, record + marks[2 * j + 1], width)
                    energy += partner * partner
                sums += products * splat(members[at(4 * i + VALUE)], width)
                squares += energy
        return total(sums), total(squares) * f32(2) / f32(max(count * (count - 1) * rank, 1))

    @body
    def step(count: int, rank: int, table: Array, marks: Array, members: Array) -> None:
        for k in range(0, rank, width):
            for i in range(1, count):
                record, faced = marks[at(2 * i)] + k, marks[at(2 * i + 1)] + k
                x = splat(members[at(4 * i + VALUE)], width)
                pull = splat(members[at(4 * i + STEP)], width)
                kept = splat(members[at(4 * i + KEPT)], width)
                for j in range(i):
                    as_written()
                    ours, theirs = record + marks[2 * j + 1], marks[2 * j] + faced
                    a, b = load(table, ours, width), load(table, theirs, width)
                    towards_a = x * splat(members[4 * j + STEP], width)
                    towards_b = pull * splat(members[4 * j + VALUE], width)
                    their_kept = splat(members[4 * j + KEPT], width)
                    store(table, ours, kept * a - towards_b * b)
                    store(table, theirs, their_kept * b - towards_a * a)

    return pairs, step


_pairs_by_4, _step_by_4 = _short_row_bodies(QUAD)
_pairs_by_8, _step_by_8 = _short_row_bodies(8)
_pairs_by_16, _step_by_16 = _short_row_bodies(16)


@body
def short_pairs(count: int, table: Array, shape: Shape, scratch: Scratch) -> Any:
    """The pairs' sum and the energy, for the entries in `marks` and `members`."""
    if shape.rank % 8:
        return _pairs_by_4(count, shape.rank, table, scratch.marks, scratch.members)
    if shape.rank % 16:
        return _pairs_by_8(count, shape.rank, table, scratch.marks, scratch.members)
    return _pairs_by_16(count, shape.rank, table, scratch.marks, scratch.members)


@body
def short_step(count: int, table: Array, shape: Shape, scratch: Scratch) -> None:
    """v[i, field j] = kept_i v[i, field j] - step_i x_j v[j, field i], for all i ≠ j."""
    if shape.rank % 8:
        _step_by_4(count, shape.rank, table, scratch.marks, scratch.members)
    elif shape.rank % 16:
        _step_by_8(count, shape.rank, table, scratch.marks, scratch.members)
    else:
        _step_by_16(count, shape.rank, table, scratch.marks, scratch.members)


@body
def plain_pairs(
    row: Array, output: int, table: Array, places: Array, shape: Shape, scratch: Scratch
) -> Any:
    """The pairs' sum and the energy. With one field, the sum is (|Σ x v|² - Σ |x v|²) / 2."""
    squares = selves = splat(0, WIDTH)
    for k in range(0, shape.rank, WIDTH):
        sums, inside = splat(0, WIDTH), load(scratch.own, shape.rank + k, WIDTH)
        for i in range(len(row)):
            as_written()
            vector = load(table, record_of(places, row[i]["slot"], output, shape) + k, WIDTH)
            term = splat(row[i]["value"], WIDTH) * inside * vector
            sums += term
            selves += term * term
        store(scratch.partners, output * shape.width + k, sums)
        squares += sums * sums
    return total(squares - selves) * f32(0.5), total(squares) / f32(max(shape.rank, 1))


@body
def long_pairs(
    row: Array, output: int, table: Array, places: Array, shape: Shape, scratch: Scratch
) -> Any:
    """The pairs' sum and the energy."""
    _, fields, rank, width, _ = shape
    partners, first = scratch.partners, output * fields * width
    for k in range(first, first + fields * width, WIDTH):
        as_written()
        store(partners, k, splat(0, WIDTH))
    for i in range(len(row)):
        source = record_of(places, row[i]["slot"], output, shape)
        target, x = first + row[i]["field"] * rank, splat(row[i]["value"], QUAD)
        for k in range(0, rank, QUAD):
            for g in range(fields):
                as_written()
                term = x * load(table, source + g * rank + k, QUAD)
                sums = load(partners, target + g * width + k, QUAD)
                store(partners, target + g * width + k, sums + term)

    products = squares = splat(0, WIDTH)
    for i in range(len(row)):
        record, field = record_of(places, row[i]["slot"], output, shape), row[i]["field"]
        for k in range(0, width, WIDTH):
            as_written()
            own = splat(row[i]["value"], WIDTH) * load(table, record + k, WIDTH)
            partner = load(partners, first + field * width + k, WIDTH)
            partner -= own * load(scratch.own, (fields - field) * rank + k, WIDTH)
            products += own * partner
            squares += partner * partner
    return total(products) * f32(0.5), total(squares) / f32(max(len(row) * fields * rank, 1))


@body
def long_step(
    record: int, output: int, field: int, x: np.float32, step: np.float32, kept: np.float32,
    table: Array, shape: Shape, scratch: Scratch,
) -> None:  # fmt: skip
    """v = kept v - step (partners[field] - its own share), for all of one entry's vectors."""
    line, own = (output * shape.fields + field) * shape.width, (shape.fields - field) * shape.rank
    for k in range(0, shape.width, WIDTH):
        as_written()
        factor = splat(kept, WIDTH) + splat(step * x, WIDTH) * load(scratch.own, own + k, WIDTH)
        change = splat(step, WIDTH) * load(scratch.partners, line + k, WIDTH)
        store(table, record + k, factor * load(table, record + k, WIDTH) - change)
