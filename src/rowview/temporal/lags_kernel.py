"""Looking back in time within series.

Series i has the places `bounds[i]` to `bounds[i + 1]`, whose `steps` rise but may skip. A value
that is missing is NaN, in the input and in the result.
"""

from typing import Any

import numpy as np

from rowview.compute.kernels import Array, body, kernel

AGGREGATES = ("mean", "sum", "min", "max", "std", "count")
_MEAN, _SUM, _MIN, _MAX, _STD, _COUNT = range(6)

Summary = tuple[float, float, float]
"""How many values; their sum, extreme or mean; and for a deviation, the squares about the mean."""


@kernel
def lag(bounds: Array, steps: Array, values: Array, back: int, out: Array) -> None:
    """out[place] = the value at steps[place] - back."""
    for i in range(len(bounds) - 1):
        earlier = bounds[i]
        for place in range(bounds[i], bounds[i + 1]):
            while steps[earlier] < steps[place] - back:
                earlier += 1
            out[place] = values[earlier] if steps[earlier] == steps[place] - back else np.nan


@kernel
def roll(
    bounds: Array, steps: Array, values: Array, back: int, length: int, how: int, fewest: int,
    out: Array,
) -> None:  # fmt: skip
    """out[place] = AGGREGATES[how] of the values in the `length` steps up to steps[place] - back.

    The window is a queue of two stacks: `older[j]` summarizes its places from j up to `middle`, and
    `newer` the rest. Nothing is ever subtracted, so one huge value cannot spoil later windows.
    """
    size = 1
    while size < min(length, len(steps)):
        size *= 2
    older, ring = np.empty((size, 3)), size - 1
    for i in range(len(bounds) - 1):
        left = middle = right = bounds[i]
        newer = (0.0, 0.0, 0.0)
        for place in range(bounds[i], bounds[i + 1]):
            while steps[right] <= steps[place] - back:
                newer = _merged(how, newer, _single(values[right]))
                right += 1
            while steps[left] <= steps[place] - back - length:
                left += 1
            if left > middle:
                total = (0.0, 0.0, 0.0)
                for j in range(right - 1, left - 1, -1):
                    total = _merged(how, _single(values[j]), total)
                    older[j & ring, 0], older[j & ring, 1], older[j & ring, 2] = total
                middle, newer = right, (0.0, 0.0, 0.0)
            total = newer
            if left < middle:
                j = left & ring
                total = _merged(how, (older[j, 0], older[j, 1], older[j, 2]), newer)
            out[place] = _result(how, total, fewest)


@body
def _single(value: float) -> Summary:
    return (0.0, 0.0, 0.0) if np.isnan(value) else (1.0, value, 0.0)


@body
def _merged(how: int, a: Summary, b: Summary) -> Summary:
    count = a[0] + b[0]
    if how not in (_MIN, _MAX, _STD):
        return count, a[1] + b[1], 0.0
    if not a[0] or not b[0]:
        return a if a[0] else b
    if how != _STD:
        return count, min(a[1], b[1]) if how == _MIN else max(a[1], b[1]), 0.0
    apart, share = b[1] - a[1], b[0] / count
    return count, a[1] + apart * share, a[2] + b[2] + apart * apart * a[0] * share


@body
def _result(how: int, summary: Summary, fewest: int) -> Any:
    count, value, spread = summary
    if how == _COUNT:
        return count
    if count < fewest:
        return np.nan
    if how == _STD:
        return np.sqrt(spread / (count - 1)) if count > 1 else np.nan
    return value / count if how == _MEAN else value
