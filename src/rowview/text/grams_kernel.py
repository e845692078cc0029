"""From numbered words to weighted rows.

A gram's *shape* is where its words lie, counted from the first: (0, 1) is a bigram and (0, 2) skips
a word. The numbers of the grams of one length are (tokens, shapes), flat, by their first token.
"""

import math
from typing import Any

import numpy as np
from numpy import uint64 as u64

from rowview.compute.hashing import GOLDEN
from rowview.compute.kernels import Array, body, kernel

ONE = u64(1)
COUNT, PRESENCE, LOG_COUNT = 0, 1, 2
NO_NORM, L1, L2 = 0, 1, 2


@body
def extend_run(
    words: Array, start: Any, stop: Any, prefixes: Array, width: Any, shapes: Array, keys: Array
) -> None:
    step = u64(len(shapes))
    for shape in range(step):
        prefix, reach = u64(shapes[shape, 0]), u64(shapes[shape, 1])
        inside = max(start + reach, stop) - reach
        for i in range(start, inside):
            key = np.int64(prefixes[i * width + prefix]) << 32 | words[i + reach]
            keys[i * step + shape] = max(key, -1)
        for i in range(inside, stop):
            keys[i * step + shape] = -1


@kernel
def extend(
    words: Array, runs: Array, prefixes: Array, width: int, shapes: Array, keys: Array
) -> None:
    """The keys of the grams one word longer than `prefixes`, which has `width` shapes.

    With (p, reach) = shapes[s], keys[i, s] = (prefixes[i, p], words[i + reach]), or -1 if either is
    missing or the two lie in different runs. `runs` are offsets into `words`.
    """
    for run in range(len(runs) - 1):
        extend_run(words, u64(runs[run]), u64(runs[run + 1]), prefixes, u64(width), shapes, keys)


@body
def count_grams(
    numbers: Array, start: Any, stop: Any, base: int, mask: int, seen: Array, shift: Any,
    indices: Array, counts: Array, first: Any, n: Any,
) -> Any:  # fmt: skip
    """Add `numbers[start:stop]` to the row `indices[first:n]`, and return its new end.

    `seen` is a hash table of positions in `indices`. Those before `first` were left by earlier rows
    and count as empty, so it is never cleared.
    """
    for i in range(start, stop):
        if numbers[i] < 0:
            continue
        index = (numbers[i] & mask) + base
        at = u64(index) * GOLDEN >> shift
        indices[n], counts[n] = index, 0
        while True:
            position = u64(seen[at])
            position = position - ONE if position > first else n
            if indices[position] == index:
                break
            at = (at + ONE) & (u64(0xFFFFFFFFFFFFFFFF) >> shift)
        seen[at] = position + ONE
        counts[position] += 1
        n += u64(position == n)
    return n


@body
def count_row(
    numbers: Array, tokens: int, start: int, stop: int, blocks: Array, bases: Array, mask: int,
    seen: Array, bits: int, indices: Array, counts: Array, first: Any,
) -> Any:  # fmt: skip
    """Count the tokens from `start` to `stop` into `indices[first:]`, and return the row's end."""
    n = first
    for block in range(len(blocks)):
        before, width = tokens * blocks[block, 0], blocks[block, 1]
        n = count_grams(
            numbers, u64(before + start * width), u64(before + stop * width), bases[block],
            mask, seen, u64(64 - bits), indices, counts, first, n,
        )  # fmt: skip
    return n


@kernel
def count_rows(
    numbers: Array, rows: Array, blocks: Array, bases: Array, mask: int, seen: Array,
    offsets: Array, indices: Array, counts: Array,
) -> None:  # fmt: skip
    """Each row's distinct indices, `(number & mask) + base`, in order of sight, with their counts.

    `rows` are offsets of tokens. `numbers` holds one block for each length of gram, and `blocks[b]`
    is the number of shapes before block b, then the number in it. `seen` starts as zeros, and is a
    power of two longer than any row has grams. The rows are written from `offsets[0]` on.
    """
    n, tokens, shapes = u64(offsets[0]), rows[-1], 0
    for block in range(len(blocks)):
        shapes += blocks[block, 1]
    for row in range(len(rows) - 1):
        start, stop, bits = rows[row], rows[row + 1], 1
        while 1 << bits < min(8 * shapes * (stop - start), len(seen)):
            bits += 1
        n = count_row(
            numbers, tokens, start, stop, blocks, bases, mask, seen, bits, indices, counts, n
        )
        offsets[row + 1] = n


@kernel
def add_at(totals: Array, indices: Array, amounts: Array) -> None:
    """totals[indices[i]] += amounts[i], or 1 if there are no amounts."""
    for i in range(len(indices)):
        totals[u64(indices[i])] += amounts[i] if len(amounts) else 1


@body
def weigh_row(
    indices: Array, counts: Array, start: Any, stop: Any, slots: Array, idf: Array, tf: int,
    norm: int, values: Array, first: Any,
) -> Any:  # fmt: skip
    n, total = first, np.float64(0)
    for i in range(start, stop):
        slot = slots[u64(indices[i])] if len(slots) else indices[i]
        value = np.float32(1 if tf == PRESENCE else counts[i])
        if tf == LOG_COUNT and value > 1:
            value = np.float32(1 + math.log(value))
        if len(idf):
            value *= idf[u64(max(slot, 0))]
        value = value if slot >= 0 else np.float32(0)
        indices[n], values[n] = slot, value
        total += np.float64(value) * (value if norm == L2 else 1.0)
        n += u64(value != 0)
    if norm != NO_NORM and n > first:
        scale = 1 / (math.sqrt(total) if norm == L2 else total)
        for i in range(first, n):
            values[i] *= scale
    return n


@kernel
def weigh_rows(
    offsets: Array, indices: Array, counts: Array, slots: Array, idf: Array, tf: int, norm: int,
    values: Array,
) -> None:  # fmt: skip
    """Turn counted rows into weighted ones, in place; `values` may share memory with `counts`.

    slot = slots[index], value = tf(count) * idf[slot] / (the row's norm). An empty `slots` or `idf`
    is left out. Entries whose slot is -1 or whose value is zero are dropped.
    """
    start, n = u64(0), u64(0)
    for row in range(1, len(offsets)):
        stop = u64(offsets[row])
        n = weigh_row(indices, counts, start, stop, slots, idf, tf, norm, values, n)
        offsets[row], start = n, stop
