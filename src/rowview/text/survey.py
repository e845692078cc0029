"""The pass that fits `NGrams`. Threads count batches, and their counts are merged in order."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from rowview.compute.kernels import Array
from rowview.compute.settings import settings
from rowview.compute.threads import ordered_map
from rowview.schema import Batch, Sparse
from rowview.steps.training import Training
from rowview.text.dictionary import Dictionary, Hashing
from rowview.text.grams import Weights
from rowview.text.grams_kernel import add_at
from rowview.text.reader import Reader
from rowview.text.tally import ONES, Tally
from rowview.text.tokens import Tokens
from rowview.views.running import map_batches


class Survey:
    """Reads the training rows and, if they are to be transformed next, holds on to their counts."""

    def __init__(self, data: Training, reader: Reader) -> None:
        self._data, self._reader = data, reader
        # The weighted rows take as much again as the counts that they are made from.
        self._room = settings().memory // 2 if data.keep else -1
        self._row_ids: list[Array] = []
        self._held: deque[tuple[Sparse, list[Array] | None]] = deque()
        self._bases = np.zeros(1, np.int64)

    def again(self) -> "Survey":
        """Another pass, which holds nothing."""
        return Survey(dataclasses.replace(self._data, keep=False), self._reader)

    def tally(self, occurrences: bool) -> Tally:
        """Find every gram."""
        counter = self._reader.counter
        total = Tally(counter.longest, occurrences)
        with closing(self._pieces(lambda tokens: Tally.of(tokens, counter, occurrences))) as pieces:
            for tally, counts in pieces:
                self._hold(counts, total.merge(tally))
        self._bases = total.dictionary.bases
        return total

    def frequencies(self, numbering: Dictionary | Hashing, size: int) -> tuple[int, Array]:
        """Count the rows, and the rows that hold each index of a given numbering."""
        rows, rows_with, counter = 0, np.zeros(size, np.int64), self._reader.counter
        with closing(self._pieces(lambda tokens: counter.count(tokens, numbering))) as pieces:
            for counts in pieces:
                rows += len(counts)
                add_at(rows_with, counts.indices, ONES)
                self._hold(counts, None)
        return rows, rows_with

    def weighted(self, weights: Weights, slots: Array) -> tuple[Sparse, Array] | None:
        """The rows that were read and their ids, if they were held. `slots` is by index."""
        if not self._held:
            return None
        room = sum(len(counts.indices) for counts, _ in self._held)
        indices, values = np.empty(room, np.int32), np.empty(room, np.float32)
        by_length = np.split(slots, self._bases[1:-1])

        def placed() -> Iterator[tuple[int, Sparse, list[Array] | None]]:
            start = 0
            while self._held:
                counts, numbers = self._held.popleft()
                yield start, counts, numbers
                start += len(counts.indices)

        def weigh(piece: tuple[int, Sparse, list[Array] | None]) -> tuple[int, Array]:
            start, counts, numbers = piece
            own = slots if numbers is None else np.concatenate([*map(np.take, by_length, numbers)])
            weights.write(counts, own, indices[start:], values[start:])
            return start, counts.offsets

        end, offsets = 0, [np.zeros(1, np.int64)]
        for start, own in ordered_map(weigh, placed()):
            if start > end:  # close the gap that pruned grams left
                for array in (indices, values):
                    array[end : end + own[-1]] = array[start : start + own[-1]]
            offsets.append(own[1:] + end)
            end += own[-1]
        for array in (indices, values):
            array.resize(end, refcheck=False)
        rows = Sparse(np.concatenate(offsets), indices, values, weights.size)
        return rows, np.concatenate(self._row_ids)

    def _pieces(self, count: Callable[[Tokens], Any]) -> Any:
        def count_batch(batch: Batch) -> tuple[Array, list[Any]]:
            return batch.row_ids, [*map(count, self._reader.read(batch))]

        plan, columns = self._data.view.plan, self._reader.columns
        with closing(map_batches(plan, columns, count_batch, title="NGrams")) as batches:
            for row_ids, pieces in batches:
                if self._room >= 0:
                    self._row_ids.append(row_ids)
                yield from pieces

    def _hold(self, counts: Sparse, numbers: list[Array] | None) -> None:
        self._room -= 8 * len(counts.indices) + 16 * len(counts) + 4 * sum(map(len, numbers or ()))
        if self._room >= 0:
            self._held.append((counts, numbers))
        else:
            self._held.clear()
            self._row_ids.clear()
