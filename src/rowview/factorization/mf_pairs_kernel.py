"""Counting sorts over (user, item) pairs: into the cells of a grid, and into compressed rows."""

import numpy as np

from rowview.compute.hashing import combine
from rowview.compute.kernels import Array, body, kernel

LEVELS = 4
STRIPES = 1 << LEVELS
"""Users are dealt into this many stripes by the low bits of their keys, and so are items."""


def _cell_order() -> Array:
    """The number of the cell for each (user stripe, item stripe).

    Each base-4 digit of it splits a square of the grid into quarters. Its high bit picks one of the
    two diagonals, and its low bit one of that diagonal's quarters, which share no user or item.
    """
    user, item = np.indices((STRIPES, STRIPES))
    cell = np.zeros_like(user)
    for level in range(LEVELS):
        cell = 4 * cell + 2 * ((user ^ item) >> level & 1) + (user >> level & 1)
    return cell.astype(np.uint8).ravel()


CELL_OF = _cell_order()


@body
def cell_of(user: int, item: int) -> int:
    return CELL_OF[np.uint64((user & STRIPES - 1) * STRIPES + (item & STRIPES - 1))]


@kernel
def order_by_cell(users: Array, items: Array, seed: np.uint64, starts: Array, order: Array) -> None:
    """Cell c's pairs become `order[starts[c] : starts[c + 1]]`, shuffled. `starts` comes zeroed."""
    for i in range(len(users)):
        starts[cell_of(users[i], items[i]) + 1] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    ends = starts.copy()
    for i in range(len(users)):  # Fisher-Yates, inside out
        cell = cell_of(users[i], items[i])
        first, last = np.uint64(starts[cell]), np.uint64(ends[cell])
        draw = combine(seed, np.uint64(i)) >> np.uint64(32)
        place = first + (draw * (last - first + np.uint64(1)) >> np.uint64(32))
        order[last] = order[place]
        order[place] = i
        ends[cell] += 1


@kernel
def gather(words: Array, order: Array, out: Array) -> None:
    """`out = words[order]`, without NumPy's 64-bit copy of `order`."""
    for i in range(len(order)):
        out[i] = words[order[i]]


@kernel
def tally(keys: Array, weights: Array, totals: Array) -> None:
    """Add each weight to its key's total, or 1 if there are no weights."""
    for i in range(len(keys)):
        totals[np.uint32(keys[i])] += weights[i] if len(weights) else 1


@kernel
def scatter(keys: Array, words: Array, first: int, ends: Array, out: Array) -> None:
    """Append each word to its key's row, which so far ends at `ends[key - first]`, if in range."""
    for i in range(len(keys)):
        row = np.uint64(keys[i] - first)
        if row < np.uint64(len(ends)):
            out[np.uint64(ends[row])] = words[i]
            ends[row] += 1


@kernel
def merge_repeats(
    offsets: Array, columns: Array, values: Array, add: bool, end: int, places: Array, sizes: Array
) -> int:
    """Rewrite rows from position `end` on, with each column once. Returns where they then end.

    Repeats are added up, or else the last one counts. `values` may be empty. `places` is where each
    column was last written, and `sizes` gets the rows' new lengths.
    """
    for row in range(len(sizes)):
        start = end
        for i in range(offsets[row], offsets[row + 1]):
            column = columns[i]
            repeated = places[column] >= start
            if not repeated:
                places[column], columns[end] = end, column
                end += 1
            if len(values):
                place = places[column]
                values[place] = values[i] + values[place] if repeated and add else values[i]
        sizes[row] = end - start
    return end
