"""The moments of each slot of a batch, and how those of several batches merge."""

from collections.abc import Sequence

import numpy as np

from rowview.compute.kernels import Array, fast_kernel

COUNT, MEAN, SPREAD, LOW, HIGH = range(5)
_LEAST_LANES = 128


@fast_kernel
def moments_of(values: Array, slots: int) -> Array:
    """For flat (rows, slots) values: each slot's count, mean, sum of (x - mean)², least, greatest.

    NaN is left out. The mean is taken first, as raw squares would cancel far from zero. Several
    narrow rows are read as one wide one, so that the loops vectorize: lane j is slot j % slots.
    """
    lanes = slots * -(-_LEAST_LANES // slots)
    count, total, mean, spread = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes), np.zeros(lanes)
    low, high = np.full(lanes, np.inf), np.full(lanes, -np.inf)
    for start in range(0, len(values), lanes):
        row = values[start : start + lanes]
        for j in range(len(row)):
            x = row[j]
            count[j] += 1.0 if x == x else 0.0
            total[j] += x if x == x else 0.0
            low[j] = x if x < low[j] else low[j]
            high[j] = x if x > high[j] else high[j]
    for j in range(slots, lanes):
        slot = j % slots
        count[slot] += count[j]
        total[slot] += total[j]
        low[slot], high[slot] = min(low[slot], low[j]), max(high[slot], high[j])
    for j in range(lanes):
        mean[j] = total[j % slots] / max(count[j % slots], 1)
    for start in range(0, len(values), lanes):
        row = values[start : start + lanes]
        for j in range(len(row)):
            spread[j] += (row[j] - mean[j]) ** 2 if row[j] == row[j] else 0.0

    found = np.zeros((5, slots))
    for j in range(lanes):
        found[SPREAD, j % slots] += spread[j]
    for j in range(slots):
        found[COUNT, j], found[MEAN, j], found[LOW, j], found[HIGH, j] = (
            count[j],
            mean[j],
            low[j],
            high[j],
        )
    return found


def merge_moments(parts: Sequence[Array]) -> Array:
    """The moments of all the rows, from those of each part."""
    stack = np.stack(parts, axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        found = stack.sum(axis=1)
        found[MEAN] = (stack[COUNT] * stack[MEAN]).sum(axis=0) / np.maximum(found[COUNT], 1)
        found[SPREAD] += (stack[COUNT] * (stack[MEAN] - found[MEAN]) ** 2).sum(axis=0)
    found[LOW], found[HIGH] = stack[LOW].min(axis=0), stack[HIGH].max(axis=0)
    return found
