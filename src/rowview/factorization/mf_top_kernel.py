"""The best k items for each of a tile of queries, without storing their scores.

Items come in panels of `PANEL`, longest vector first, each panel stored as (rank, PANEL). A query
is done once its length times the next item's cannot beat its k-th score, which for implicit
feedback is after a small share of the items. Each query's best so far are a heap, worst on top.
"""

import numpy as np

from rowview.compute.kernels import Array, body, fast_kernel
from rowview.compute.lanes import WIDTH, any_above, load, splat, store

PANEL = 64 if WIDTH == 16 else 16
"""Four queries' sums for a panel take half of the processor's vector registers."""
TILE = 64
"""Queries in a call: one for each bit of a mask."""


@body
def is_worse(score: np.float32, place: int, other_score: np.float32, other_place: int) -> bool:
    return bool(score < other_score or (score == other_score and place > other_place))


@body
def replace_worst(
    scores: Array, places: Array, query: int, size: int, score: np.float32, place: int
) -> None:
    """Put an item in the place of the top of a heap of `size`, and let it sink."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and is_worse(
            scores[query, child + 1], places[query, child + 1],
            scores[query, child], places[query, child],
        ):  # fmt: skip
            child += 1
        if not is_worse(scores[query, child], places[query, child], score, place):
            break
        scores[query, at], places[query, at] = scores[query, child], places[query, child]
        at = child
    scores[query, at], places[query, at] = score, place


@fast_kernel
def hide(keys: Array, offsets: Array, columns: Array, place_of: Array, hidden: Array) -> None:
    """Set bit i of `hidden` at the place of each item in the row `keys[i]`, unless that is -1."""
    for query, key in enumerate(keys):
        if key >= 0:
            for i in range(offsets[key], offsets[key + 1]):
                place = place_of[columns[i]]
                if place >= 0:
                    hidden[place] |= np.uint64(1) << np.uint64(query)


@fast_kernel
def best(
    queries: Array, reaches: Array, panels: Array, lengths: Array, hidden: Array,
    scores: Array, places: Array,
) -> None:  # fmt: skip
    """Fill each row of `scores` and `places`, which come as -inf and -1, best first.

    `reaches` and `lengths` are the queries' and the items' norms, rounded up.
    """
    (count, rank), k = queries.shape, scores.shape[1]
    active, products = np.arange(count), np.empty(4 * PANEL, np.float32)
    for first in range(0, len(lengths), PANEL):
        left = 0
        for query in active[:count]:
            if reaches[query] * lengths[first] > scores[query, 0]:
                active[left] = query
                left += 1
        count = left
        if not count:
            break
        for group in range(0, count, 4):
            last = count - 1
            w, x = active[group], active[min(group + 1, last)]
            y, z = active[min(group + 2, last)], active[min(group + 3, last)]
            a = b = c = d = splat(0, PANEL)
            for j in range(rank):
                items = load(panels, first * rank + j * PANEL, PANEL)
                a += splat(queries[np.uint64(w), j], PANEL) * items
                b += splat(queries[np.uint64(x), j], PANEL) * items
                c += splat(queries[np.uint64(y), j], PANEL) * items
                d += splat(queries[np.uint64(z), j], PANEL) * items
            store(products, 0, a)
            store(products, PANEL, b)
            store(products, 2 * PANEL, c)
            store(products, 3 * PANEL, d)
            for i in range(min(4, count - group)):
                query = active[group + i]
                if any_above(load(products, i * PANEL, PANEL), splat(scores[query, 0], PANEL)):
                    for place in range(first, min(first + PANEL, len(lengths))):
                        score = products[i * PANEL + place - first]
                        if score > scores[query, 0] and not hidden[place] >> np.uint64(query) & 1:
                            replace_worst(scores, places, query, k, score, place)
    for query in range(len(queries)):
        for size in range(k - 1, 0, -1):
            score, place = scores[query, size], places[query, size]
            scores[query, size], places[query, size] = scores[query, 0], places[query, 0]
            replace_worst(scores, places, query, size, score, place)
