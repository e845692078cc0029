"""rowview's own hashes. They decide splits and slots, so their values must never change."""

from typing import Any

import numpy as np

from rowview.compute.kernels import Array, body, kernel

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@body
def mix(word: Any) -> Any:
    """SplitMix64's finalizer, a bijection on uint64: one word in a kernel, or a NumPy array."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@body
def combine(state: Any, word: Any) -> Any:
    """A hash of an ordered pair of words. As `combine(seed, position)` it is a random stream."""
    return mix(mix(state + GOLDEN) ^ word)


@body
def hash_bytes(data: Array, start: int, stop: int) -> Any:
    """The hash of `data[start:stop]`, taken eight bytes at a time."""
    state = np.uint64(stop - start) * GOLDEN
    for first in range(start, stop, 8):
        word = np.uint64(0)
        for i in range(min(8, stop - first)):
            word |= np.uint64(data[first + i]) << np.uint64(8 * i)
        state = mix(state ^ word)
    return state


@kernel
def hash_spans(offsets: Array, data: Array) -> Array:
    """One hash for each span `data[offsets[i] : offsets[i + 1]]`."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for i in range(len(hashes)):
        hashes[i] = hash_bytes(data, offsets[i], offsets[i + 1])
    return hashes


def salted(words: Array, salt: int) -> Array:
    """`combine` over an array of uint64, with any Python integer as the state."""
    return combine(np.array([salt % 2**64], np.uint64), words)
