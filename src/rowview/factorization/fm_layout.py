"""How a factorization machine's weights and working memory are laid out.

The table has one record of `stride` floats for each slot and output. A record starts with the
slot's vector for each field, `rank` floats apiece, and ends with its linear weight and two AdaGrad
sums. Slot 0 is the intercept. A plain machine is a field-aware one with a single field.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rowview.compute.kernels import Array, aligned_zeros, body
from rowview.compute.settings import require_memory
from rowview.errors import TooLargeError

LINEAR, LINEAR_SUM, LATENT_SUM = -4, -3, -2
"""Positions from the end of a record. The sums are zero in a slot that has never been trained."""
QUAD = 4
"""What `rank` is a multiple of. The padding is zero, and stays so."""
LINE = 16
"""The floats in a cache line."""


class Shape(NamedTuple):
    """`width` is `fields * rank` rounded up to a `LINE`, and may reach into a record's end."""

    outputs: int
    fields: int
    rank: int
    width: int
    stride: int


class Scratch(NamedTuple):
    """One thread's working memory.

    Attributes:
        partners: (outputs, fields, width). See `fm_pairs_kernel`.
        members: (fields, 4). For each entry of a short row, its value, its step and its decay.
        scores: (outputs,), which become the slopes of the loss.
        energies: (outputs,), the mean square of the numbers that a row's vectors are multiplied by.
        own: `rank` ones between zeros. From `(fields - f) * rank` on, it marks field f's vector.
        marks: (fields, 2), int64. For each entry of a short row, where its record starts and where
            its field's vector is in any record.
    """

    partners: Array
    members: Array
    scores: Array
    energies: Array
    own: Array
    marks: Array


@body
def record_of(places: Array, slot: int, output: int, shape: Shape) -> int:
    """Where a record starts in the flat table. `places`, unless empty, moves slots elsewhere."""
    place = places[np.uint32(slot)] if len(places) else slot
    return (place * shape.outputs + output) * shape.stride


def shape_of(outputs: int, fields: int, components: int) -> Shape:
    rank = _round_up(components, QUAD)
    if not rank:
        return Shape(outputs, 1, 0, 0, QUAD)
    floats = fields * rank
    return Shape(outputs, fields, rank, _round_up(floats, LINE), _round_up(floats + QUAD, LINE))


def require_room(slots: int, shape: Shape, copies: int) -> None:
    """Refuse a model if `copies` of its table, and one thread's scratch, would not fit."""
    what = f"A model of {slots:,} slots, {shape.fields:,} fields and rank {shape.rank}"
    fix = "Lower n_components, set hash_bits or min_frequency, or use fewer fields."
    floats = copies * slots * shape.stride + shape.fields * shape.width
    require_memory(4 * shape.outputs * floats, what, fix)
    if slots >= 2**30:
        raise TooLargeError(f"{what} has more than 2^30 slots. {fix}")


def new_table(slots: int, shape: Shape) -> Array:
    """Zeros, (slots, outputs, stride). A slot takes no memory until it is written to."""
    size = slots * shape.outputs * shape.stride
    return aligned_zeros(size).reshape(slots, shape.outputs, shape.stride)


def aligned_copy(table: Array) -> Array:
    twin = aligned_zeros(table.size).reshape(table.shape)
    twin[:] = table
    return twin


def copy_slots(old: Array, old_bounds: Sequence[int], new: Array, bounds: Sequence[int]) -> None:
    """Copy each reader's run of slots to the start of its new run, which may be longer."""
    for (start, stop), first in zip(itertools.pairwise(old_bounds), bounds, strict=False):
        new[first : first + stop - start] = old[start:stop]


def new_scratch(shape: Shape) -> Scratch:
    outputs, fields, rank, width, _ = shape
    sizes = (outputs * fields * width, 4 * fields, outputs, outputs, fields * rank + width)
    # Each block ends in a spare line, so that no two threads write to the same line.
    block = aligned_zeros(sum(sizes) + LINE)
    marks = np.zeros(2 * fields + LINE, np.int64)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    scratch = Scratch._make([*(block[start:stop] for start, stop in bounds), marks])
    scratch.own[fields * rank : (fields + 1) * rank] = 1
    return scratch


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
