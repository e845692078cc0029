"""Loops over a grid: tables shaped (rows, columns), whose rows are the steps of series in order.

Series i has the rows `bounds[i]` to `bounds[i + 1]`. A window's *origin* is the first row of its
horizon. A *span* is a run of windows a stride apart, held as one row of int64: their series, the
first row that a history may reach, the first origin, their count, and the clock's reading at the
first origin.
"""

import numpy as np

from rowview.compute.hashing import combine
from rowview.compute.kernels import Array, body, kernel

SERIES, FLOOR, ORIGIN, COUNT, READING = range(5)


@kernel
def usable_spans(
    runs: Array, unusable: Array, horizon: int, stride: int, size: int, tolerated: int
) -> Array:
    """The windows of the spans `runs` whose horizons have at most `tolerated` unusable rows."""
    none = np.empty((0, 5), np.int64)
    spans = np.empty((_split(runs, unusable, horizon, stride, size, tolerated, none), 5), np.int64)
    _split(runs, unusable, horizon, stride, size, tolerated, spans)
    return spans


@body
def _split(
    runs: Array, unusable: Array, horizon: int, stride: int, size: int, tolerated: int, spans: Array
) -> int:
    found = 0
    for run in range(len(runs)):
        entered = left = runs[run, ORIGIN]
        bad, is_open = 0, False
        for nth in range(runs[run, COUNT]):
            origin = runs[run, ORIGIN] + nth * stride
            while entered < origin + horizon:
                bad += unusable[entered]
                entered += 1
            while left < origin:
                bad -= unusable[left]
                left += 1
            was_open, is_open = is_open, bad <= tolerated
            found += is_open and not was_open
            if is_open and len(spans):
                span = found - 1
                if not was_open:
                    spans[span, SERIES], spans[span, FLOOR] = runs[run, SERIES], runs[run, FLOOR]
                    spans[span, ORIGIN], spans[span, COUNT] = origin, 0
                    spans[span, READING] = runs[run, READING] + nth * stride * size
                spans[span, COUNT] += 1
    return found


@kernel
def move_rows(places: Array, target: Array, numeric: Array, categorical: Array) -> None:
    """In place, row i of each table goes to `places[i]`. Blank rows have the place -1."""
    for row in range(len(places)):
        while places[row] >= 0 and places[row] != row:
            place = places[row]
            _swap(target, row, place)
            _swap(numeric, row, place)
            _swap(categorical, row, place)
            places[row], places[place] = places[place], place


@body
def _swap(table: Array, row: int, other: int) -> None:
    for slot in range(table.shape[1]):
        table[row, slot], table[other, slot] = table[other, slot], table[row, slot]


@kernel
def carry_forward(table: Array, bounds: Array) -> None:
    """In place, each zero becomes the value in the row above it in its series."""
    for i in range(len(bounds) - 1):
        for row in range(bounds[i] + 1, bounds[i + 1]):
            for slot in range(table.shape[1]):
                if not table[row, slot]:
                    table[row, slot] = table[row - 1, slot]


@kernel
def fill(table: Array, bounds: Array, zeros: Array, means: Array, trust_past: bool) -> Array:
    """In place, replace each NaN. Gives the mask of the values that count as real.

    In series i a NaN becomes `zeros[i, slot]`, which is real, unless that is NaN too. It then
    becomes the value above it, which is real only with `trust_past`, or else `means[i, slot]`.
    """
    mask = np.empty(table.shape, np.bool_)
    for i in range(len(bounds) - 1):
        for row in range(bounds[i], bounds[i + 1]):
            for slot in range(table.shape[1]):
                real = True
                if np.isnan(table[row, slot]):
                    if not np.isnan(zeros[i, slot]):
                        table[row, slot] = zeros[i, slot]
                    elif row > bounds[i]:
                        table[row, slot] = table[row - 1, slot]
                        real = trust_past and mask[row - 1, slot]
                    else:
                        table[row, slot], real = means[i, slot], False
                mask[row, slot] = real
    return mask


@kernel
def locate(
    spans: Array, starts: Array, stride: int, size: int, hashes: Array, windows: Array
) -> tuple[Array, Array]:
    """Windows by number, where span i begins with number `starts[i]`.

    Gives each as a span of one, transposed, and its row id: a hash of its series and its origin.
    """
    found, ids = np.empty((5, len(windows)), np.int64), np.empty(len(windows), np.uint64)
    for i in range(len(windows)):
        span, after = 0, len(spans)
        while after - span > 1:
            middle = (span + after) >> 1
            span, after = (middle, after) if starts[middle] <= windows[i] else (span, middle)
        steps = (windows[i] - starts[span]) * stride
        found[SERIES, i], found[FLOOR, i] = spans[span, SERIES], spans[span, FLOOR]
        found[ORIGIN, i], found[COUNT, i] = spans[span, ORIGIN] + steps, 1
        found[READING, i] = spans[span, READING] + steps * size
        ids[i] = combine(hashes[spans[span, SERIES]], np.uint64(found[READING, i]))
    return found, ids


@kernel
def gather(table: Array, found: Array, shift: int, out: Array) -> None:
    """out[i, step] = the last columns of table[origin i + shift + step], or 0 above floor i."""
    count, steps, width = out.shape
    source, flat = table.reshape(table.size), out.reshape(out.size)
    for i in range(count):
        first, at = found[ORIGIN, i] + shift, i * steps * width
        copy_window(source, table.shape[1], first, found[FLOOR, i], steps, width, flat, at)


@body
def copy_window(
    source: Array, columns: int, first: int, floor: int, steps: int, width: int, out: Array, at: int
) -> None:
    """One window of `gather`, from a flat table of `columns` columns to `out[at:]`."""
    padding = max(floor - first, 0)
    for item in range(padding * width):
        out[np.uint64(at + item)] = 0
    at += padding * width
    start = (first + padding + 1) * columns - width
    if width == columns:
        _copy(source, start, out, at, (steps - padding) * width)
    else:
        for step in range(steps - padding):
            _copy(source, start + step * columns, out, at + step * width, width)


@body
def _copy(source: Array, start: int, out: Array, at: int, count: int) -> None:
    for item in range(count):  # unsigned indices cannot wrap around, so this becomes vector moves
        out[np.uint64(at + item)] = source[np.uint64(start + item)]


@kernel
def accumulate(sums: Array, series: Array, values: Array) -> None:
    """Add values that are not NaN to sums[series]: count, shift, sum and sum of squares.

    The sums are of `value - shift`. The shift is the first value, so that they do not cancel.
    """
    for row in range(len(values)):
        if not np.isnan(values[row]):
            own = series[row] if len(series) else 0
            if not sums[own, 0]:
                sums[own, 1] = values[row]
            apart = values[row] - sums[own, 1]
            sums[own, 0] += 1
            sums[own, 2] += apart
            sums[own, 3] += apart * apart
