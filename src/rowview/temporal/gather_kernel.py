"""Copying windows out of a grid. `windows_kernel` describes the grid and its spans."""

import numpy as np

from rowview.compute.hashing import combine
from rowview.compute.kernels import CACHE_LINE, Array, body, kernel
from rowview.compute.lanes import copy, prefetch
from rowview.temporal.windows_kernel import COUNT, FLOOR, ORIGIN, READING, SERIES

READINGS = 6
"""The number of the table after the last, which stands for the clock's readings."""

_AHEAD = 2


@kernel
def locate(
    spans: Array, starts: Array, stride: int, size: int, hashes: Array, windows: Array,
    chosen: Array, found: Array, ids: Array,
) -> None:  # fmt: skip
    """Find `windows[chosen]` by number, where span i begins with the number `starts[i]`.

    Each becomes a column of `found`, as a span of one, and gets a hash of its series and its origin
    in `ids`.
    """
    for i in chosen:
        span, after = 0, len(spans)
        while after - span > 1:
            middle = (span + after) >> 1
            span, after = (middle, after) if starts[middle] <= windows[i] else (span, middle)
        steps = (windows[i] - starts[span]) * stride
        found[SERIES, i], found[FLOOR, i] = spans[span, SERIES], spans[span, FLOOR]
        found[ORIGIN, i], found[COUNT, i] = spans[span, ORIGIN] + steps, 1
        found[READING, i] = spans[span, READING] + steps * size
        ids[i] = combine(hashes[spans[span, SERIES]], np.uint64(found[READING, i]))


@kernel
def gather(
    numbers: tuple[Array, ...], masks: tuple[Array, ...], size: int, found: Array, chosen: Array,
    parts: Array, out: Array,
) -> None:  # fmt: skip
    """Copy parts of the `chosen` windows into the bytes `out`, where a part is (windows, items).

    The tables are flat: three `numbers` as uint32, and three `masks` as uint8, where an empty one
    is all ones. A row of `parts` holds a table's number among them all, its columns, the first step
    counted from the origin, the steps, how many of the last columns to take, and the item of `out`
    to start at.
    """
    words, longs = out.view(np.uint32), out.view(np.int64)
    for i in range(len(chosen)):
        coming = found[ORIGIN, chosen[min(i + _AHEAD, len(chosen) - 1)]]
        gather_window(numbers, masks, size, found, chosen[i], coming, parts, out, words, longs)


@body
def gather_window(
    numbers: tuple[Array, ...], masks: tuple[Array, ...], size: int, found: Array, window: int,
    coming: int, parts: Array, out: Array, words: Array, longs: Array,
) -> None:  # fmt: skip
    """One window of `gather`, while the one with the origin `coming` is fetched into the cache.

    `words` and `longs` are `out` as 4-byte and as 8-byte items.
    """
    origin, floor = found[ORIGIN, window], found[FLOOR, window]
    for i in range(len(parts)):
        table, columns, shift = parts[i, 0], parts[i, 1], parts[i, 2]
        steps, width = parts[i, 3], parts[i, 4]
        first, at = origin + shift, parts[i, 5] + window * steps * width
        if table == READINGS:
            reading = found[READING, window] + shift * size
            for step in range(steps):
                longs[np.uint64(at + step)] = reading
                reading += size
        elif table < 3:
            _fetch(numbers[table], (coming + shift) * columns, steps * columns)
            copy_rows(numbers[table], columns, first, floor, steps, width, words, at)
        else:
            _fetch(masks[table - 3], (coming + shift) * columns, steps * columns)
            copy_rows(masks[table - 3], columns, first, floor, steps, width, out, at)


@body
def _fetch(table: Array, start: int, count: int) -> None:
    """Ask for the start of a run. The processor finds the rest of a long one by itself."""
    line = CACHE_LINE // table.itemsize
    for item in range(start, min(start + count, start + 32 * line, len(table)), line):
        prefetch(table, item)


@body
def copy_rows(
    table: Array, columns: int, first: int, floor: int, steps: int, width: int, out: Array, at: int
) -> None:
    """out[at:] = the last `width` columns of `steps` rows from `first`; 0 above `floor`."""
    padding = max(floor - first, 0)
    for item in range(padding * width):
        out[np.uint64(at + item)] = 0
    at, steps = at + padding * width, steps - padding
    start = (first + padding + 1) * columns - width
    if not len(table):
        for item in range(steps * width):
            out[np.uint64(at + item)] = 1
    elif width == columns:
        copy(table, start, out, at, steps * width)
    else:
        for slot in range(width):
            for step in range(steps):
                value = table[np.uint64(start + step * columns + slot)]
                out[np.uint64(at + step * width + slot)] = value
