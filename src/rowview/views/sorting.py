"""Sorting more numbers than memory holds."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.settings import settings
from rowview.schema import Batch, Column, Dense, Schema, Vector
from rowview.views.store import Kept, Store

_COPIES_TO_SORT = 4
_SAMPLE_EVERY = 64


class Sorter:
    """Takes runs of float64 without NaN, and gives them back sorted, a range of values at a time.

    A run is (n,), or (n, k) to sort rows by their first number. Equal values share a range.
    """

    def __init__(self) -> None:
        self._store = Store()
        self._held: list[Array] = []
        self._stored: list[Kept] = []
        self._samples: list[Array] = []
        self._rows = self._bytes = 0

    def __len__(self) -> int:
        return self._rows

    def add(self, run: Array) -> None:
        self._rows += len(run)
        self._bytes += run.nbytes
        self._held.append(run)
        if self._ranges_needed() > 1:
            for held in self._held:
                self._samples.append(
                    _keys(held)[len(self._stored) % _SAMPLE_EVERY :: _SAMPLE_EVERY].copy()
                )
                self._stored.append(self._put(held))
            self._held.clear()

    def ranges(self) -> Iterator[Array]:
        if not self._stored:
            yield from [sort(np.concatenate(self._held))] if self._held else []
            return
        sample = np.sort(np.concatenate(self._samples))
        count = min(self._ranges_needed(), len(sample) + 1)
        edges = sample[np.arange(1, count) * len(sample) // count]
        ranges: list[list[Kept]] = [[] for _ in range(count)]
        for run in (sort(self._get(kept)) for kept in self._stored):
            for kept, piece in zip(
                ranges, np.split(run, np.searchsorted(_keys(run), edges)), strict=True
            ):
                kept.extend([self._put(piece)] if len(piece) else [])
        for kept in filter(None, ranges):
            yield sort(np.concatenate([self._get(piece) for piece in kept]))

    def _ranges_needed(self) -> int:
        return _COPIES_TO_SORT * self._bytes // settings().memory + 1

    def _put(self, run: Array) -> Kept:
        type = pa.float64() if run.ndim == 1 else Vector(pa.float64(), run.shape[1:])
        no_ids = np.zeros(len(run), np.uint64)
        return self._store.put(Batch(Schema([Column("run", type)]), {"run": Dense(run)}, no_ids))

    def _get(self, kept: Kept) -> Array:
        return self._store.get(kept).get("run", Dense).values


def sort(run: Array) -> Array:
    return np.sort(run) if run.ndim == 1 else run.take(np.argsort(run[:, 0]), axis=0)


def _keys(run: Array) -> Array:
    return run if run.ndim == 1 else run[:, 0]
