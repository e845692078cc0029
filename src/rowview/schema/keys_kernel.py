"""The hash table behind `KeyIndex`.

`table` is (slots, 2) uint64 with linear probing, at most half full: a value's word, then its key
plus one, or zero for an empty slot. For text the word is a hash, and key k's own bytes,
`known[ends[k] : ends[k + 1]]`, settle whether it matches.
"""

import numpy as np

from rowview.compute.hashing import mix
from rowview.compute.kernels import Array, body, kernel


def empty_table(slots: int) -> Array:
    return np.zeros((slots, 2), np.uint64)


@body
def same_bytes(left: Array, i: int, right: Array, j: int, size: int) -> bool:
    for step in range(size):  # noqa: SIM110
        if left[np.uint64(i + step)] != right[np.uint64(j + step)]:
            return False
    return True


@kernel
def probe(
    words: Array, offsets: Array, data: Array, skip: Array, keys: Array, start: int,
    table: Array, ends: Array, known: Array, count: int, add: bool,
) -> tuple[int, int]:  # fmt: skip
    """Fill `keys` from `start`. Returns the row where it ran out of room, and the new count."""
    mask = np.uint64(len(table) - 1)
    is_text = len(offsets) > 0
    for row in range(start, len(words)):
        if len(skip) and skip[row]:
            continue
        word = words[row]
        first, size = (offsets[row], offsets[row + 1] - offsets[row]) if is_text else (0, 0)
        slot = mix(word) & mask
        while True:
            key = np.int64(table[slot, 1]) - 1
            if key < 0:
                break
            if table[slot, 0] == word:
                if not is_text:
                    break
                if ends[key + 1] - ends[key] == size and same_bytes(
                    data, first, known, ends[key], size
                ):
                    break
            slot = (slot + np.uint64(1)) & mask
        if key < 0 and add:
            if 2 * count >= len(table):
                return row, count
            if is_text:
                if count + 2 > len(ends) or ends[count] + size > len(known):
                    return row, count
                for step in range(size):
                    known[ends[count] + step] = data[first + step]
                ends[count + 1] = ends[count] + size
            key = np.int64(count)
            count += 1
            table[slot, 0], table[slot, 1] = word, count
        keys[row] = key
    return len(words), count


@kernel
def rehash(old: Array, table: Array) -> Array:
    mask = np.uint64(len(table) - 1)
    for entry in range(len(old)):
        if old[entry, 1]:
            slot = mix(old[entry, 0]) & mask
            while table[slot, 1]:
                slot = (slot + np.uint64(1)) & mask
            table[slot, 0], table[slot, 1] = old[entry, 0], old[entry, 1]
    return table
