"""The classes of a class-factored softmax."""

import numpy as np

from rowview.compute.kernels import Array


def classes_by_count(counts: Array, classes: int) -> Array:
    """Each word's class. From the most frequent on, each class takes an equal share of Σ √count.

    A word opens at most one new class, so a few very frequent words get a class each.
    """
    order = np.argsort(-counts, kind="stable")
    roots = np.sqrt(counts[order])
    found, current = np.empty(len(counts), np.int64), 0
    for word, share in zip(order, np.minimum(np.cumsum(roots / roots.sum()), 1), strict=True):
        current += share > (current + 1) / classes
        found[word] = current
    return found
