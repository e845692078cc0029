"""A factorization machine's table of weights, in the layout that `fm_kernel` describes."""

import itertools
from collections.abc import Sequence

from rowview.compute.kernels import Array, aligned_zeros
from rowview.compute.settings import require_memory
from rowview.errors import TooLargeError
from rowview.factorization.fm_kernel import LINE, QUAD, Scratch, Shape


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
    sizes = (outputs * fields * width, outputs * fields, outputs, fields, fields * rank + width)
    # One block that ends in a spare line, so that no two threads write to the same line.
    block = aligned_zeros(sum(sizes) + LINE)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    scratch = Scratch(*(block[start:stop] for start, stop in bounds))
    scratch.own[fields * rank : (fields + 1) * rank] = 1
    return scratch


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
