"""The pass that fits `NGrams`. Threads count batches, and their counts are merged in order."""

import dataclasses
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial, reduce
from typing import TypeVar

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
from rowview.views.plan import Plan
from rowview.views.running import map_batches
from rowview.views.spreading import map_parts

T = TypeVar("T")

GRAMS_IN_TALLY = 1 << 20

# Enough that the allocator maps pages for it, which cost nothing until they are written.
_ROOM = 1 << 24


class Survey:
    """Reads the training rows and, if they are to be transformed next, holds on to their counts."""

    def __init__(self, data: Training, reader: Reader) -> None:
        self._data, self._reader = data, reader
        self._held = _Held() if data.keep else None
        self._bases = np.zeros(1, np.int64)

    def again(self) -> "Survey":
        """Another pass, which holds nothing."""
        return Survey(dataclasses.replace(self._data, keep=False), self._reader)

    def tally(self, occurrences: bool) -> Tally:
        """Find every gram."""
        with closing(self._of_parts(partial(Survey._tally, occurrences=occurrences))) as parts:
            total = next(parts)
            for part in parts:
                total.merge(part)
        total.dictionary.rest()
        self._bases = total.dictionary.bases
        return total

    def frequencies(self, numbering: Dictionary | Hashing, size: int) -> tuple[int, Array]:
        """Count the rows, and the rows that hold each index of a given numbering."""
        parts = self._of_parts(partial(Survey._frequencies, numbering=numbering, size=size))
        return reduce(lambda sums, part: (sums[0] + part[0], sums[1] + part[1]), parts)

    def _of_parts(self, count: Callable[["Survey", Plan], T]) -> Generator[T, None, None]:
        return map_parts(self._data.view.plan, partial(count, self), title="NGrams")

    def _tally(self, plan: Plan, occurrences: bool) -> Tally:
        counter = self._reader.counter
        total = Tally(counter.longest, occurrences)
        with closing(
            self._pieces(plan, lambda tokens: Tally.of(tokens, counter, occurrences))
        ) as pieces:
            for tally, counts in pieces:
                self._hold(counts, total.merge(tally))
                del tally, counts  # or they would be held while the next batch is awaited
        return total

    def _frequencies(
        self, plan: Plan, numbering: Dictionary | Hashing, size: int
    ) -> tuple[int, Array]:
        rows, rows_with, counter = 0, np.zeros(size, np.int64), self._reader.counter
        with closing(self._pieces(plan, lambda tokens: counter.count(tokens, numbering))) as pieces:
            for counts in pieces:
                rows += len(counts)
                add_at(rows_with, counts.indices, ONES)
                self._hold(counts, [])
        return rows, rows_with

    def weighted(self, weights: Weights, slots: Array) -> tuple[Sparse, Array] | None:
        """The rows that were read and their ids, if they were held. `slots` is by index."""
        if self._held is None or not self._held.pieces:
            return None
        rows = self._held.weigh(weights, slots, self._bases)
        return rows, np.concatenate(self._held.row_ids)

    def _pieces(self, plan: Plan, count: Callable[[Tokens], T]) -> Generator[T, None, None]:
        def count_batch(batch: Batch) -> tuple[Array, list[T]]:
            pieces = self._reader.counter.pieces(self._reader.read(batch), GRAMS_IN_TALLY)
            return batch.row_ids, [*map(count, pieces)]

        columns = self._reader.columns
        with closing(map_batches(plan, columns, count_batch, title="NGrams")) as batches:
            for row_ids, pieces in batches:
                if self._held:
                    self._held.row_ids.append(row_ids)
                while pieces:
                    yield pieces.pop(0)

    def _hold(self, counts: Sparse, numbers: list[Array]) -> None:
        if self._held and self._held.add(counts, numbers) > settings().memory:
            self._held = None


class _Held:
    """Counts, end to end in the two arrays that will become the result."""

    def __init__(self) -> None:
        self.row_ids: list[Array] = []
        self.pieces: list[tuple[slice, Array, list[Array]]] = []
        self._indices, self._values = np.empty(_ROOM, np.int32), np.empty(_ROOM, np.float32)
        self._end = self._nbytes = 0

    def add(self, counts: Sparse, numbers: list[Array]) -> int:
        """Take counts by their own tally's indices, and its `numbers`. Returns the bytes held."""
        place = slice(self._end, self._end + len(counts.indices))
        self._end = place.stop
        self._resize(max(self._end, len(self._indices)))
        self._indices[place], self._values.view(np.int32)[place] = counts.indices, counts.values
        self.pieces.append((place, counts.offsets, numbers))
        self._nbytes += 8 * len(counts.indices) + 16 * len(counts) + 4 * sum(map(len, numbers))
        return self._nbytes

    def weigh(self, weights: Weights, slots: Array, bases: Array) -> Sparse:
        by_length = np.split(slots, bases[1:-1])

        def weigh_piece(piece: tuple[slice, Array, list[Array]]) -> tuple[int, Array]:
            place, offsets, numbers = piece
            own = np.concatenate([*map(np.take, by_length, numbers)]) if numbers else slots
            counts = Sparse(offsets, self._indices[place], self._values[place].view(np.int32), 0)
            return place.start, weights.apply(counts, own).offsets

        end, offsets = 0, [np.zeros(1, np.int64)]
        for start, own in ordered_map(weigh_piece, self.pieces):
            if start > end:  # close the gap that pruned grams left
                for array in (self._indices, self._values):
                    array[end : end + own[-1]] = array[start : start + own[-1]]
            offsets.append(own[1:] + end)
            end += own[-1]
        self._resize(end)
        return Sparse(np.concatenate(offsets), self._indices, self._values, weights.size)

    def _resize(self, size: int) -> None:
        # The allocator remaps a large array's pages, so no second copy is ever in memory.
        self._indices.resize(size, refcheck=False)
        self._values.resize(size, refcheck=False)
