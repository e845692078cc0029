"""Loops that sort rows into series. Series i holds the places `bounds[i]` to `bounds[i + 1]`."""

import numpy as np

from rowview.compute.kernels import Array, kernel


@kernel
def hold(held: Array, series: Array, keys: Array) -> int:
    """held[series[row]] = keys[row], unless that is -1. Gives the first row to disagree, or -1."""
    for row in range(len(series)):
        if keys[row] >= 0 and held[series[row]] != keys[row]:
            if held[series[row]] >= 0:
                return row
            held[series[row]] = keys[row]
    return -1


@kernel
def count(series: Array, low: int, size: int) -> Array:
    """The rows of each of `size` series, from number `low` on."""
    counts = np.zeros(size, np.int64)
    for number in series:
        counts[number - low] += 1
    return counts


@kernel
def by_series(series: Array, low: int, counts: Array, rows: Array) -> Array:
    """A stable counting sort of `rows` by series. No `rows` stands for all of them, in order."""
    places, order = np.empty(len(counts), np.int64), np.empty(len(series), np.int64)
    total = 0
    for i in range(len(counts)):
        places[i] = total
        total += counts[i]
    for i in range(len(series)):
        row = rows[i] if len(rows) else i
        order[places[series[row] - low]] = row
        places[series[row] - low] += 1
    return order


@kernel
def first_not_rising(bounds: Array, ticks: Array) -> int:
    """The first place whose time is not after the one before it in its series, or -1."""
    for i in range(len(bounds) - 1):
        for place in range(bounds[i] + 1, bounds[i + 1]):
            if ticks[place] <= ticks[place - 1]:
                return place
    return -1


@kernel
def count_steps(bounds: Array, readings: Array, size: int, steps: Array) -> int:
    """steps = (reading - the series' first) / size. Gives the first place off the grid, or -1."""
    for i in range(len(bounds) - 1):
        step = steps[bounds[i]] = 0
        for place in range(bounds[i] + 1, bounds[i + 1]):
            apart = readings[place] - readings[place - 1]
            if apart == size:
                step += 1
            elif apart > 0 and apart % size == 0:
                step += apart // size
            else:
                return place
            steps[place] = step
    return -1
