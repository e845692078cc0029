"""Finding each number's range."""

import numpy as np

from rowview.compute.kernels import Array, kernel


@kernel
def find_bins(values: Array, thresholds: Array) -> Array:
    """The count of ascending `thresholds` at or below each value, or -1 for NaN."""
    keys = np.empty(len(values), np.int32)
    for row in range(len(values)):
        low, size = 0, len(thresholds) + 1
        while size > 1:  # without a branch on the data, which would be mispredicted half the time
            half = size >> 1
            low += half * (thresholds[low + half - 1] <= values[row])
            size -= half
        keys[row] = low if values[row] == values[row] else -1
    return keys
