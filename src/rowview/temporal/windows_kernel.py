"""Loops over a grid: tables shaped (rows, columns), whose rows are the steps of series in order.

Series i has the rows `bounds[i]` to `bounds[i + 1]`. A window's *origin* is the first row of its
horizon. A *span* is a run of windows a stride apart, held as one row of int64: their series, the
first row that a history may reach, the first origin, their count, and the clock's reading at the
first origin.
"""

import numpy as np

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
def fill(
    table: Array, bounds: Array, zeros: Array, means: Array, trust_past: bool, mask: Array
) -> None:
    """In place, replace each NaN. `mask` gets whether each value counts as real.

    In series i a NaN becomes `zeros[i, slot]`, which is real, unless that is NaN too. It then
    becomes the value above it, which is real only with `trust_past`, or else `means[i, slot]`.
    """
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


@kernel
def accumulate(sums: Array, series: Array, values: Array) -> None:
    """Add values that are not NaN to sums[series]: count, shift, sum and sum of squares.

    The sums are of `value - shift`. The shift is the first value, so that they do not cancel.
    """
    row = 0
    while row < len(values):  # a run of one series at a time, so that its sums stay in registers
        own = series[row] if len(series) else 0
        count, shift, total, squares = sums[own, 0], sums[own, 1], sums[own, 2], sums[own, 3]
        while row < len(values) and (not len(series) or series[np.uint64(row)] == own):
            value = values[np.uint64(row)]
            if not np.isnan(value):
                if not count:
                    shift = value
                count, total = count + 1, total + (value - shift)
                squares += (value - shift) * (value - shift)
            row += 1
        sums[own, 0], sums[own, 1], sums[own, 2], sums[own, 3] = count, shift, total, squares
