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
def ends(bounds: Array, steps: Array, measured: Array, reach: int) -> Array:
    """Which places lie within the `reach` steps that end at their series' last measured one."""
    kept = np.zeros(len(steps), np.bool_)
    for i in range(len(bounds) - 1):
        last = -1
        for place in range(bounds[i + 1] - 1, bounds[i] - 1, -1):
            if measured[place] or last >= 0:
                last = max(last, steps[place])
                if steps[place] <= last - reach:
                    break
                kept[place] = True
    return kept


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
    older = np.empty((size, 3))
    for i in range(len(bounds) - 1):
        start, stop = bounds[i], bounds[i + 1]
        # Each way of merging gets a loop of its own.
        if how == _STD:
            _roll(start, stop, steps, values, back, length, _STD, how, fewest, older, out)
        elif how in (_MIN, _MAX):
            _roll(start, stop, steps, values, back, length, _MAX, how, fewest, older, out)
        else:
            _roll(start, stop, steps, values, back, length, _SUM, how, fewest, older, out)


@body
def _roll(
    start: int, stop: int, steps: Array, values: Array, back: int, length: int, merge: int,
    how: int, fewest: int, older: Array, out: Array,
) -> None:  # fmt: skip
    """One series of `roll`. A minimum is the maximum of the values with their signs changed."""
    ring, sign = len(older) - 1, -1.0 if how == _MIN else 1.0
    newer = none = (0.0, -np.inf if merge == _MAX else 0.0, 0.0)
    left = middle = right = start
    for place in range(start, stop):
        end = steps[np.uint64(place)] - back
        while steps[np.uint64(right)] <= end:
            newer = _merged(merge, newer, _single(sign * values[np.uint64(right)], none))
            right += 1
        while steps[np.uint64(left)] <= end - length:
            left += 1
        if left > middle:
            total = none
            for j in range(right - 1, left - 1, -1):
                total = _merged(merge, _single(sign * values[np.uint64(j)], none), total)
                at = np.uint64(j & ring)
                older[at, 0], older[at, 1], older[at, 2] = total
            middle, newer = right, none
        total = newer
        if left < middle:
            at = np.uint64(left & ring)
            total = _merged(merge, (older[at, 0], older[at, 1], older[at, 2]), newer)
        out[np.uint64(place)] = sign * _result(how, total, fewest)


@body
def _single(value: float, none: Summary) -> Summary:
    return none if np.isnan(value) else (1.0, value, 0.0)


@body
def _merged(merge: int, a: Summary, b: Summary) -> Summary:
    count = a[0] + b[0]
    if merge == _SUM:
        return count, a[1] + b[1], 0.0
    if merge == _MAX:
        return count, a[1] if a[1] > b[1] else b[1], 0.0
    apart, share = b[1] - a[1], b[0] / max(count, 1.0)
    return count, a[1] + apart * share, a[2] + b[2] + apart * (apart * a[0] * share)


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
