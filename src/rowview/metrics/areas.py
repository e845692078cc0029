"""The exact areas under the ROC and precision-recall curves, for more scores than memory holds.

Counts are (n, 3) arrays: minus a score, so that the best sorts first, then the weight of the
positive and of the negative rows with that score.
"""

import numpy as np

from rowview.compute.kernels import Array
from rowview.views.sorting import Sorter, sort

_STEPS = 500


def tally(scores: Array, is_positive: Array, weights: Array) -> Array:
    positive = weights * is_positive
    return _merge_ties(sort(np.column_stack([-scores, positive, weights - positive])))


def areas(tallies: Sorter) -> tuple[float | None, float | None, Array]:
    """The AUC, in which a tie counts half, the average precision, and an outline of the ROC curve.

    The outline is (n, 3): a score, and the negative and the positive weight at or above it.
    """
    outline = [np.array([[np.inf, 0, 0]])]
    positives = negatives = ordered_pairs = precision_sum = 0.0
    for counts in tallies.ranges():
        rank, positive, negative = _merge_ties(counts).T
        hits, misses = positives + np.cumsum(positive), negatives + np.cumsum(negative)
        kept = np.union1d(_crossings(hits), _crossings(misses))
        outline.append(np.column_stack([-rank[kept], misses[kept], hits[kept]]))
        ordered_pairs += float((negative * (hits - positive / 2)).sum())
        found = positive > 0
        precision_sum += float((positive[found] * hits[found] / (hits + misses)[found]).sum())
        positives, negatives = positives + float(positive.sum()), negatives + float(negative.sum())
    auc = ordered_pairs / (positives * negatives) if positives and negatives else None
    return auc, precision_sum / positives if positives else None, np.concatenate(outline)


def _crossings(totals: Array) -> Array:
    """The last position, and those on both sides of where a running total passes each step."""
    if len(totals) <= _STEPS:
        return np.arange(len(totals))
    after = np.searchsorted(totals, np.linspace(0, totals[-1], _STEPS + 1))
    return np.concatenate([after, np.maximum(after - 1, 0), [len(totals) - 1]])


def _merge_ties(counts: Array) -> Array:
    is_new = np.ones(len(counts), bool)
    is_new[1:] = counts[1:, 0] != counts[:-1, 0]
    if is_new.all():
        return counts
    starts = np.flatnonzero(is_new)
    return np.column_stack([counts[starts, 0], np.add.reduceat(counts[:, 1:], starts)])
