"""One pass over a batch for the moments of each slot."""

import numpy as np

from rowview.compute.kernels import Array, fast_kernel

COUNT, MEAN, SPREAD, LOW, HIGH = range(5)


@fast_kernel
def moments_of(values: Array) -> Array:
    """For (rows, slots) values, each slot's count, mean, sum of (x - mean)², least and greatest.

    NaN is left out. The mean is taken first, as raw squares would cancel far from zero.
    """
    rows, slots = values.shape
    found = np.zeros((5, slots))
    column = np.empty(rows)
    for slot in range(slots):
        count, total, spread, low, high = 0, 0.0, 0.0, np.inf, -np.inf
        for row in range(rows):
            x = column[row] = values[row, slot]
            low = x if x < low else low
            high = x if x > high else high
        for row in range(rows):
            count += column[row] == column[row]
            total += column[row] if column[row] == column[row] else 0.0
        mean = total / max(count, 1)
        for row in range(rows):
            spread += (column[row] - mean) ** 2 if column[row] == column[row] else 0.0
        found[COUNT, slot], found[MEAN, slot], found[SPREAD, slot] = count, mean, spread
        found[LOW, slot], found[HIGH, slot] = low, high
    return found
