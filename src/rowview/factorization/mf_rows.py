"""A sparse matrix as compressed rows, built by counting, in memory or in a mapped file."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rowview.compute.kernels import Array, frozen
from rowview.compute.settings import settings
from rowview.factorization import mf_pairs_kernel as kernels
from rowview.schema.buffers import offsets_of
from rowview.views.store import Store

NO_VALUES = np.zeros(0, np.float32)
_SPAN = 1 << 19

Pieces: TypeAlias = Callable[[], Iterable[tuple[Array, Array]]]
"""Lists, each time it is called, arrays of row numbers and of a 4-byte value for each."""


@dataclass(frozen=True)
class Rows:
    """Row r holds the int32 `columns[offsets[r] : offsets[r + 1]]`, and any float32 `values`."""

    offsets: Array
    columns: Array
    values: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> Array:
        return np.diff(self.offsets)

    def slice(self, start: int, stop: int) -> "Rows":
        span = slice(self.offsets[start], self.offsets[stop])
        offsets = self.offsets[start : stop + 1] - span.start
        return Rows(offsets, self.columns[span], self.values[span])

    def pieces(self) -> Iterator[tuple[Array, Array, Array]]:
        """The entries' rows, columns and values, a bounded number at a time."""
        for start, stop in spans(self.offsets, _SPAN):
            part = self.slice(start, stop)
            yield (
                np.arange(start, stop, dtype=np.int32).repeat(part.sizes),
                part.columns,
                part.values,
            )

    def column_sizes(self, width: int) -> Array:
        sizes = np.zeros(width)
        for _, columns, _ in self.pieces():
            kernels.tally(frozen(columns), frozen(NO_VALUES), sizes)
        return sizes.astype(np.int64)

    def positive_sizes(self) -> Array:
        """The number of values above zero in each row."""
        sizes = np.zeros(len(self))
        for rows, _, values in self.pieces():
            kernels.tally(frozen(rows), frozen(np.sign(values)), sizes)
        return sizes

    def with_values(self) -> "Rows":
        """With a 1 for each entry, if there are no values."""
        if len(self.values):
            return self

        def ones() -> Iterator[tuple[Array, Array]]:
            return ((rows, np.ones(len(rows), np.float32)) for rows, _, _ in self.pieces())

        values = grouped(ones, self.offsets, np.float32, self.columns.nbytes)
        return Rows(self.offsets, self.columns, values)

    def check(self, height: int, width: int, has_values: bool) -> None:
        """Raise ValueError unless a kernel can safely take this for a matrix of that shape."""
        count = len(self.columns)
        arrays = self.offsets, self.columns, self.values
        expected = [((height + 1,), "<i8"), ((count,), "<i4"), ((count * has_values,), "<f4")]
        if (
            [(array.shape, array.dtype.str) for array in arrays] != expected
            or (self.offsets[0], self.offsets[-1]) != (0, count)
            or (self.offsets[1:] < self.offsets[:-1]).any()
            or self.columns.view(np.uint32).max(initial=0) >= width
        ):
            raise ValueError("the seen pairs do not match the ids")

    def transposed(self, width: int) -> "Rows":
        def swapped() -> Iterator[tuple[Array, Array, Array]]:
            return ((columns, rows, values) for rows, columns, values in self.pieces())

        return self._of(swapped, self.column_sizes(width))

    def merged(self, width: int, *, add: bool) -> "Rows":
        """With each pair once, its values added or the last one kept. This uses up `self`."""
        sizes, places, end = np.empty(len(self), np.int64), np.full(width, -1), 0
        for start, stop in spans(self.offsets, _SPAN):
            offsets, part = frozen(self.offsets[start : stop + 1]), sizes[start:stop]
            end = kernels.merge_repeats(offsets, self.columns, self.values, add, end, places, part)
        return Rows(offsets_of(sizes), self.columns[:end], self.values[:end])

    def updated(self, newer: "Rows", width: int) -> "Rows":
        """The pairs of both, with the value that `newer` gives if it has one. It may be taller."""
        sizes = newer.sizes
        sizes[: len(self)] += self.sizes
        both = self._of(lambda: itertools.chain(self.pieces(), newer.pieces()), sizes)
        return both.merged(width, add=False)

    def _of(
        self, pieces: Callable[[], Iterable[tuple[Array, Array, Array]]], sizes: Array
    ) -> "Rows":
        offsets = offsets_of(sizes)
        held = self.columns.nbytes + self.values.nbytes
        columns = grouped(lambda: ((r, c) for r, c, _ in pieces()), offsets, np.int32, held)
        if not len(self.values):
            return Rows(offsets, columns, NO_VALUES)
        held += columns.nbytes
        values = grouped(lambda: ((r, v) for r, _, v in pieces()), offsets, np.float32, held)
        return Rows(offsets, columns, values)


def spans(offsets: Array, size: int) -> list[tuple[int, int]]:
    """Runs of rows that hold about `size` entries each, or one long row."""
    cuts = np.searchsorted(offsets, np.arange(size, offsets[-1], size))
    return list(itertools.pairwise(sorted({0, *cuts.tolist(), len(offsets) - 1})))


def grouped(pieces: Pieces, offsets: Array, dtype: Any, held: int = 0) -> Array:
    """The values in order of their rows, whose sizes `offsets` gives.

    If they do not fit in the budget beside `held` bytes, they are sorted a run of rows at a time
    into a temporary file, which is then mapped.
    """

    def part(start: int, stop: int) -> Array:
        ends = offsets[start:stop] - offsets[start]
        out = np.empty(offsets[stop] - offsets[start], np.int32)
        for rows, values in pieces():
            kernels.scatter(frozen(rows), frozen(values.view(np.int32)), start, ends, out)
        return out.view(dtype)

    total = int(offsets[-1])
    if not total or 4 * total + held + Store.bytes_in_memory <= settings().memory:
        return part(0, len(offsets) - 1)
    with tempfile.TemporaryFile(prefix="rowview-") as file:
        for span in spans(offsets, max(total // 16, _SPAN)):
            file.write(part(*span).data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+"))
