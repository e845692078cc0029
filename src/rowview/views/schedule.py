"""The order of a shuffled pass, as plain functions of the seed, the pass and the chunks' sizes.

A *chunk* is a run of rows that is read whole, and a *window* is the chunks whose rows are mixed
together. A trainer that keeps blocks of its own in a `Store` shuffles them like this:

    for chunks, order in mixed_windows([kept.rows for kept in blocks], window, seed, epoch):
        rows = Batch.concat([store.get(blocks[i]) for i in chunks]).take(order)

Randomness is our own hash, so no order changes with the version of NumPy.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rowview.compute.hashing import GOLDEN, mix, salted
from rowview.compute.kernels import Array, kernel

WINDOW_BYTES = 512 << 20
"""What a window holds by default. It is the same on every machine, as the order depends on it."""

_ROUNDS = 6
_FEWEST_BITS = 12  # a Feistel network on fewer is far from uniform


def mixed_windows(
    rows: Sequence[int] | Array, window: int, seed: int, epoch: int = 0
) -> Iterator[tuple[Array, Array]]:
    """For each window of a pass, its chunks and the order in which to take their joined rows."""
    rows = np.asarray(rows, np.int64)
    for i, chunks in enumerate(windows(rows, window, seed, epoch)):
        yield chunks, permutation(int(rows[chunks].sum()), seed, epoch, i)


def windows(sizes: Sequence[int] | Array, window: int, seed: int, epoch: int = 0) -> list[Array]:
    """The chunks of each window, ascending. A window's sizes sum to `window` at most.

    With w windows, every w neighbouring chunks are dealt out at random, one to each. So every
    window samples the whole of the data evenly, which matters most when that is sorted. Where
    chunks are too large for that, each is a window of its own.
    """
    sizes = np.asarray(sizes, np.int64)
    chunks = np.arange(len(sizes))
    count = max(1, -(-int(sizes.sum()) // window))
    while len(sizes):
        count = min(count, len(sizes))
        draws = salted(np.arange(len(sizes) + count, dtype=np.uint64), _key(seed, epoch, -1))
        hands = draws[: len(draws) // count * count].reshape(-1, count)
        dealt = hands.argsort(axis=1).ravel()[chunks]
        if count == len(sizes) or np.bincount(dealt, sizes).max() <= window:
            return np.split(dealt.argsort(kind="stable"), np.bincount(dealt).cumsum()[:-1])
        count += 1 + count // 16
    return []


def permutation(count: int, seed: int, epoch: int = 0, window: int = 0) -> Array:
    """A uniform permutation of `range(count)`, for one window of one pass."""
    order = np.empty(count, np.int32 if count < 2**31 else np.int64)
    _fisher_yates(order, np.uint64(_key(seed, epoch, window)))
    return order


def permuted(places: range, count: int, seed: int, epoch: int = 0) -> Array:
    """What stands at `places` in a permutation of `range(count)` that is never held whole."""
    keys = salted(np.arange(_ROUNDS, dtype=np.uint64), _key(seed, epoch, 0))
    bits = max(_FEWEST_BITS, (count - 1).bit_length())
    return _feistel(places.start, places.stop, count, bits, keys)


def _key(*parts: int) -> int:
    """One word for an ordered tuple, so that seed 1 in pass 0 is not seed 0 in pass 1."""
    key = 0
    for part in parts:
        key = int(salted(np.array([int(part) % 2**64], np.uint64), key)[0])
    return key


@kernel
def _fisher_yates(order: Array, key: np.uint64) -> None:
    """Fill `order`: each i goes to a uniform place j <= i, and what stood there moves to i."""
    for i in range(len(order)):
        draw = np.int64(mix(key + np.uint64(i) * GOLDEN) >> np.uint64(11))
        j = np.int64(draw * 2.0**-53 * (i + 1))
        order[i] = order[j]
        order[j] = i


@kernel
def _feistel(start: int, stop: int, count: int, bits: int, keys: Array) -> Array:
    """A keyed bijection on `bits` bits, applied to each place until it falls below `count`.

    Rounds take turns to set high ^= mix(low + key) and low ^= mix(high + key).
    """
    half = np.uint64(bits // 2)
    lows = (np.uint64(1) << half) - np.uint64(1)
    highs = (np.uint64(1) << (np.uint64(bits) - half)) - np.uint64(1)
    found = np.arange(start, stop)
    pending, left = np.arange(stop - start), stop - start
    while left:  # in sweeps, as a branch on each word would stall the multiplications
        again = 0
        for k in range(left):
            i = pending[k]
            high, low = np.uint64(found[i]) >> half, np.uint64(found[i]) & lows
            for turn in range(0, _ROUNDS, 2):
                high ^= mix(low + keys[turn]) & highs
                low ^= mix(high + keys[turn + 1]) & lows
            found[i] = np.int64(high << half | low)
            pending[again] = i
            again += found[i] >= count
        left = again
    return found
