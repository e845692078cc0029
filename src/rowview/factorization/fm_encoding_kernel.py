"""Loops that turn a batch's columns into rows of entries."""

import math

import numpy as np

from rowview.compute.kernels import Array, body, kernel

ENTRY = np.dtype([("slot", np.int32), ("field", np.int32), ("value", np.float32)])

_BEND = 5.0
_LARGEST = 1e6


@kernel
def standardize(numbers: Array, scaling: Array) -> tuple[Array, Array]:
    """A slot and a value for each of the (rows, width) `numbers`, flat.

    `scaling[j]` is column j's knee, centre, spread and gain. With a knee, x becomes
    sign(x) log(1 + |x| / knee). Then z = (x - centre) / spread, which past ±5 grows only by the
    logarithm of the excess. Slot 2j gets gain z, or slot 2j + 1 gets gain if x is not finite.
    """
    rows, width = numbers.shape
    slots, values = np.empty(rows * width, np.int32), np.empty(rows * width)
    for r in range(rows):
        for j in range(width):
            x, knee, centre, spread = numbers[r, j], scaling[j, 0], scaling[j, 1], scaling[j, 2]
            slot, z = 2 * j + 1, 1.0
            if math.isfinite(x):
                if knee:
                    x = math.copysign(math.log1p(abs(x) / knee), x)
                slot, z = 2 * j, (x - centre) / spread
                if abs(z) > _BEND:
                    z = math.copysign(_BEND + math.log1p(min(abs(z), _LARGEST) - _BEND), z)
            slots[r * width + j], values[r * width + j] = slot, scaling[j, 3] * z
    return slots, values


@body
def _value(slot: int, i: int, values: Array, peaks: Array) -> float:
    """Item i's value, or 0 if it is to be left out."""
    value = values[i] if len(values) else 1.0
    if slot < 0 or not math.isfinite(value):
        return 0.0
    if len(peaks):
        value = value / max(peaks[slot], 1.0) if peaks[slot] else 0.0
    return min(max(value, -_LARGEST), _LARGEST)


@kernel
def place(
    offsets: Array, slots: Array, values: Array, peaks: Array, fields: Array, first_slot: int,
    scale: float, to_unit: bool, entries: Array, ends: Array,
) -> None:  # fmt: skip
    """Append one column's items to each row r, at `entries[ends[r]]`, and move `ends` on.

    Empty `values` are all 1. A value is divided by its slot's peak, if that is above 1. `fields`
    has each slot's field, or one for all. `to_unit` shrinks a row's items to a length of at most 1.
    """
    for r in range(len(ends)):
        squares = 0.0
        for i in range(offsets[r], offsets[r + 1] if to_unit else 0):
            squares += _value(slots[i], i, values, peaks) ** 2
        factor = scale / math.sqrt(squares) if squares > 1 else scale
        end = ends[r]
        for i in range(offsets[r], offsets[r + 1]):
            value = _value(slots[i], i, values, peaks)
            if value:
                entry = entries[end]
                entry["slot"], entry["value"] = first_slot + slots[i], factor * value
                entry["field"] = fields[slots[i] if len(fields) > 1 else 0]
                end += 1
        ends[r] = end


@kernel
def close_gaps(offsets: Array, ends: Array, entries: Array) -> None:
    """Move the rows `entries[offsets[r] : ends[r]]` together, and correct `offsets`."""
    end = 0
    for r in range(len(ends)):
        start, offsets[r] = offsets[r], end
        for e in range(ends[r] - start if start != end else 0):
            entries[end + e] = entries[start + e]
        end += ends[r] - start
    offsets[len(ends)] = end


@kernel
def count_slots(entries: Array, counts: Array) -> None:
    for entry in entries:
        counts[entry["slot"]] += 1
