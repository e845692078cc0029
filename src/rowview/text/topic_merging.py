"""Making fewer topics out of more."""

import numpy as np

from rowview.compute.kernels import Array

_WORDS = 4096  # at a time


def merge_closest(counts: Array, prior: Array, wanted: int) -> Array:
    """Add topics of `counts` (words, topics) and `prior` into others, and give the `wanted` left.

    The next pair is that with the least squared Hellinger distance times the root of its Ward
    weight. So twins go first, and topics that found next to nothing to explain.
    """
    sizes = counts.sum(axis=0, dtype=np.float64) + 1e-12
    overlap = np.zeros((len(sizes), len(sizes)))
    for start in range(0, len(counts), _WORDS):
        roots = np.sqrt(counts[start : start + _WORDS])
        overlap += roots.T @ roots
    distances = np.maximum(1 - overlap / np.sqrt(np.outer(sizes, sizes)), 0)
    np.fill_diagonal(distances, np.inf)
    costs = distances / np.sqrt(np.add.outer(1 / sizes, 1 / sizes))
    kept = np.ones(len(sizes), bool)
    for _ in range(len(sizes) - wanted):
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        counts[:, a] += counts[:, b]
        prior[a] += prior[b]
        mixed = (sizes[a] * distances[a] + sizes[b] * distances[b]) / (sizes[a] + sizes[b])
        sizes[a] += sizes[b]
        kept[b] = False
        distances[a] = distances[:, a] = mixed
        costs[a] = costs[:, a] = mixed / np.sqrt(1 / sizes[a] + 1 / sizes)
        distances[:, b] = costs[b] = costs[:, b] = np.inf
    return np.flatnonzero(kept)
