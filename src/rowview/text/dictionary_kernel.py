"""Numbering words and grams exactly, through int64 *keys*.

A word of up to seven bytes is its own key: the bytes, with their count in the top byte. A longer
word's key is a hash, and its bytes settle whether it matches. A gram's key is the number of the
gram one word shorter, then the number of its last word, in 32 bits each. -1 stands for nothing.

`table` is uint32 with linear probing, a power of two long and at most half full. An entry is zero,
or holds a number plus one in the bits that index the table and part of the key's hash in the rest,
so that `known[number]`, the key itself, is fetched only for what is nearly sure to match.

Text is padded with eight bytes, because it is read eight at a time.
"""

from typing import Any

import numpy as np
from numpy import uint64 as u64

from rowview.compute.hashing import GOLDEN, combine, mix
from rowview.compute.kernels import Array, body, kernel
from rowview.compute.lanes import prefetch

PADDING = 8
LONG = 8 << 56
ONE = u64(1)
AHEAD = u64(24)


@body
def eight_bytes(data: Array, at: Any) -> Any:
    """`data[at : at + 8]` as a little-endian number. The compiler makes it one load."""
    word = u64(0)
    for i in range(8):
        word |= u64(data[at + u64(i)]) << u64(8 * i)
    return word


@body
def word_key(data: Array, start: Any, size: Any) -> Any:
    if size < 8:
        word = eight_bytes(data, start) & ((ONE << u64(8) * size) - ONE)
        return np.int64(word | size << u64(56)) if size else -1
    state, last = size * GOLDEN, start + size - u64(8)
    while True:  # the last eight bytes may overlap those before them
        state = mix(state ^ eight_bytes(data, start))
        start += u64(8)
        if start >= last:
            return np.int64(mix(state ^ eight_bytes(data, last)) >> u64(8)) | LONG


@kernel
def word_keys(data: Array, spans: Array, keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = word_key(data, u64(spans[i, 0]), u64(spans[i, 1] - spans[i, 0]))


@body
def same_long_word(data: Array, start: Any, stop: Any, text: Array, at: Any, end: Any) -> bool:
    if stop - start != end - at:
        return False
    differ = eight_bytes(data, stop - u64(8)) ^ eight_bytes(text, end - u64(8))
    while True:
        differ |= eight_bytes(data, start) ^ eight_bytes(text, at)
        start, at = start + u64(8), at + u64(8)
        if start + u64(8) >= stop:
            return bool(differ == 0)


@body
def place(key: int, mask: Any) -> tuple[Any, Any]:
    """Where a key's search starts, and the bits of its hash that its entry holds."""
    product = u64(key) * GOLDEN
    product = (product ^ product >> u64(32)) * GOLDEN
    return product >> u64(32) & mask, product & (u64(0xFFFFFFFF) ^ mask)


@body
def find_word(
    key: int, table: Array, known: Array, data: Array, start: Any, stop: Any, text: Array,
    ends: Array,
) -> tuple[Any, Any]:  # fmt: skip
    """Like `find_gram`, for the word `data[start:stop]`."""
    mask = u64(len(table) - 1)
    at, tag = place(key, mask)
    while table[at]:
        k = (table[at] ^ tag) - ONE
        if k < mask and known[k] == key:  # noqa: SIM102
            if key < LONG or same_long_word(
                data, start, stop, text, u64(ends[k]), u64(ends[k + ONE])
            ):
                break
        at = (at + ONE) & mask
    return at, tag


@body
def find_gram(key: int, table: Array, known: Array) -> tuple[Any, Any]:
    """Where a key's entry is or would go, and the bits of its hash that the entry holds."""
    mask = u64(len(table) - 1)
    at, tag = place(key, mask)
    while table[at]:
        k = (table[at] ^ tag) - ONE
        if k < mask and known[k] == key:
            break
        at = (at + ONE) & mask
    return at, tag


@body
def number_at(table: Array, at: Any) -> Any:
    """The number in an entry, or -1 if it is empty."""
    return np.int64(table[at] & u64(len(table) - 1)) - 1


@kernel
def number_words(
    keys: Array, numbers: Array, done: int, table: Array, known: Array, count: int, add: bool,
    data: Array, spans: Array, text: Array, ends: Array,
) -> tuple[int, int]:  # fmt: skip
    """Like `number_grams`. Word k is `text[ends[k] : ends[k + 1]]`."""
    mask, last = u64(len(table) - 1), u64(len(keys) - 1)
    for i in range(u64(done), u64(len(keys))):
        prefetch(table, place(keys[min(i + AHEAD, last)], mask)[0])
        key, start, stop = keys[i], u64(spans[i, 0]), u64(spans[i, 1])
        at, tag = find_word(key, table, known, data, start, stop, text, ends)
        if add and table[at] == 0 and key >= 0:
            end = u64(ends[count])
            if count == len(known) or end + stop - start + u64(PADDING) > u64(len(text)):
                return np.int64(i), count  # type: ignore[return-value]
            for j in range(stop - start):
                text[end + j] = data[start + j]
            known[count], ends[count + 1] = key, end + stop - start
            count += 1
            table[at] = tag | u64(count)
        numbers[i] = number_at(table, at)
    return len(keys), count


@kernel
def number_grams(
    keys: Array, numbers: Array, done: int, table: Array, known: Array, count: int, add: bool
) -> tuple[int, int]:
    """Fill `numbers` from `done`, with -1 for an unknown key unless told to `add` it.

    Returns the position at which `known` ran out of room, or the end, and the new count.
    """
    mask, last = u64(len(table) - 1), u64(len(keys) - 1)
    for i in range(u64(done), u64(len(keys))):
        prefetch(table, place(keys[min(i + AHEAD, last)], mask)[0])
        key = keys[i]
        at, tag = find_gram(key, table, known)
        if add and table[at] == 0 and key >= 0:
            if count == len(known):
                return np.int64(i), count  # type: ignore[return-value]
            known[u64(count)] = key
            count += 1
            table[at] = tag | u64(count)
        numbers[i] = number_at(table, at)
    return len(keys), count


@kernel
def fill_table(known: Array, table: Array) -> None:
    """Enter keys, each under its position, in an empty table."""
    mask, last = u64(len(table) - 1), u64(len(known) - 1)
    for i in range(u64(len(known))):
        prefetch(table, place(known[min(i + AHEAD, last)], mask)[0])
        at, tag = place(known[i], mask)
        while table[at]:
            at = (at + ONE) & mask
        table[at] = tag | (i + ONE)


@body
def digest_of(key: int, length: int) -> Any:
    """31 bits of a key's hash, or -1. This decides hashed slots, so it must not change."""
    return np.int64(combine(u64(length), u64(key)) >> u64(33)) | key >> 63


@kernel
def digest(keys: Array, length: int, numbers: Array) -> None:
    for i in range(len(keys)):
        numbers[i] = digest_of(keys[i], length)


@kernel
def renumber(keys: Array, prefixes: Array, words: Array, out: Array) -> None:
    """The keys of the same grams, once their prefixes and last words have new numbers."""
    for i in range(len(keys)):
        prefix, word = prefixes[u64(keys[i] >> 32)], words[u64(keys[i] & 0xFFFFFFFF)]
        out[i] = np.int64(prefix) << 32 | word
