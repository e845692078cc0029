"""Finding each number's range."""

import numpy as np

from rowview.compute.kernels import Array, kernel

_FEW = 24


@kernel
def find_bins(values: Array, thresholds: Array) -> Array:
    """The count of ascending `thresholds` at or below each value, or -1 for NaN.

    A few thresholds are counted, and more are bisected. All rows take each step together, so that
    nothing branches on the data.
    """
    keys = np.zeros(len(values), np.int32)
    size = len(thresholds) + 1
    if size <= _FEW:
        for threshold in thresholds:
            for row in range(len(values)):
                keys[row] += threshold <= values[row]
        size = 1
    while size > 1:
        half = size >> 1
        for row in range(len(values)):
            keys[row] += half * (thresholds[np.uint64(keys[row] + half - 1)] <= values[row])
        size -= half
    for row in range(len(values)):
        keys[row] = keys[row] if values[row] == values[row] else -1
    return keys
