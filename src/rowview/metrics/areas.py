"""The exact areas under the ROC and precision-recall curves, for more scores than memory holds.

Counts are (n, 3) arrays: a score, then the weight of the positive and of the negative rows with it.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.settings import settings
from rowview.schema import Batch, Column, Dense, Schema, Vector
from rowview.views.store import Kept, Store

_SCHEMA = Schema([Column("counts", Vector(pa.float64(), (3,)))])
_BYTES_TO_SORT_A_SCORE = 128
_SAMPLE_EVERY = 64


def tally(counts: Array) -> Array:
    """The same weights, with one row for each distinct score, in ascending order."""
    counts = counts.take(np.argsort(counts[:, 0]), axis=0)
    is_new = np.ones(len(counts), bool)
    is_new[1:] = counts[1:, 0] != counts[:-1, 0]
    if is_new.all():
        return counts
    starts = np.flatnonzero(is_new)
    return np.column_stack([counts[starts, 0], np.add.reduceat(counts[:, 1:], starts)])


class Tally:
    """Gathers the tallies of batches, and gives them back merged, a range of scores at a time."""

    def __init__(self) -> None:
        self._store = Store()
        self._parts: list[Kept] = []
        self._samples: list[Array] = []

    def add(self, counts: Array) -> None:
        self._parts.append(self._put(counts))
        self._samples.append(counts[len(self._parts) % _SAMPLE_EVERY :: _SAMPLE_EVERY, 0].copy())

    def descending(self) -> Iterator[Array]:
        needed = _BYTES_TO_SORT_A_SCORE * sum(part.rows for part in self._parts)
        sample = np.sort(np.concatenate(self._samples))
        count = min(needed // settings().memory, len(sample)) + 1
        ranges = [self._parts]
        if count > 1:
            edges = sample[np.arange(1, count) * len(sample) // count]
            ranges = [[] for _ in range(count)]
            for counts in map(self._get, self._parts):
                pieces = np.split(counts, np.searchsorted(counts[:, 0], edges))
                for kept, piece in zip(ranges, pieces, strict=True):
                    kept.extend([self._put(piece)] if len(piece) else [])
        for kept in filter(None, reversed(ranges)):
            yield tally(np.concatenate([self._get(piece) for piece in kept]))[::-1]

    def _put(self, counts: Array) -> Kept:
        return self._store.put(
            Batch(_SCHEMA, {"counts": Dense(counts)}, np.zeros(len(counts), np.uint64))
        )

    def _get(self, kept: Kept) -> Array:
        return self._store.get(kept).get("counts", Dense).values


def areas(tallies: Tally) -> tuple[float | None, float | None]:
    """The AUC, in which a tie counts half, and the average precision."""
    positives = negatives = ordered_pairs = precision_sum = 0.0
    for counts in tallies.descending():
        _, positive, negative = counts.T
        hits, misses = positives + np.cumsum(positive), negatives + np.cumsum(negative)
        ordered_pairs += float((negative * (hits - positive / 2)).sum())
        found = positive > 0
        precision_sum += float((positive[found] * hits[found] / (hits + misses)[found]).sum())
        positives, negatives = positives + float(positive.sum()), negatives + float(negative.sum())
    auc = ordered_pairs / (positives * negatives) if positives and negatives else None
    return auc, precision_sum / positives if positives else None
