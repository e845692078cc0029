"""Cutting a plan into chunks that are small beside a shuffle's window.

Nothing here depends on which columns are read or on the size of batches, and so no order does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Literal, TypeAlias

import numpy as np
import pyarrow.compute as pc

from rowview.compute.threads import ordered_map
from rowview.schema import Batch, Schema, Vector
from rowview.views.cache import Cached
from rowview.views.plan import PARTITION_ROWS, Partition, Plan, Task, row_width, runs
from rowview.views.running import counted, map_batches
from rowview.views.schedule import WINDOW_BYTES

Unit: TypeAlias = Literal["rows", "chunks", "samples"]

_FEWEST_CHUNKS = 16  # a partition is cut up unless a window holds this many like it
_CUT_CHUNKS = 64  # and then a window holds this many of its pieces


@dataclass(frozen=True)
class Chunk:
    """Some rows of a partition. Unless they are all of them, they are read from a spilled copy."""

    partition: int
    rows: range


@dataclass(frozen=True)
class Layout:
    """Chunks, with their sizes and the window's in one unit."""

    chunks: list[Chunk]
    sizes: list[int]
    window: int


class Chunks:
    """What all the shuffles of one plan share: its row counts, and a copy of what cannot seek."""

    def __init__(self, source: Plan) -> None:
        self.source = source
        self._spilled = source if isinstance(source, Cached) else Cached(source, on_disk=True)
        self._partitions: list[Partition] | None = None
        self._layouts: dict[tuple[int | None, Unit], Layout] = {}

    def layout(self, window: int | None, unit: Unit) -> Layout:
        if (window, unit) not in self._layouts:
            self._layouts[window, unit] = self._lay_out(window, unit)
        return self._layouts[window, unit]

    def read(self, chunks: Sequence[Chunk], columns: Sequence[str]) -> Iterator[Batch]:
        """The chunks' rows, in order."""
        tasks = chain.from_iterable(self._tasks(chunk, columns) for chunk in chunks)
        return filter(len, ordered_map(lambda task: task(), tasks))

    def _tasks(self, chunk: Chunk, columns: Sequence[str]) -> Iterator[Task]:
        partition = self._counted()[chunk.partition]
        if len(chunk.rows) == partition.rows:
            return self.source.tasks(partition, columns, PARTITION_ROWS)
        return iter([self._spilled.reader(chunk.partition, columns, chunk.rows)])

    def _counted(self) -> list[Partition]:
        if self._partitions is None:
            counts = ordered_map(partial(counted, self.source), self.source.partitions())
            self._partitions = list(counts)
        return self._partitions

    def _lay_out(self, window: int | None, unit: Unit) -> Layout:
        total = sum(partition.rows or 0 for partition in self._counted())
        width = max(row_width(self.source.schema), self.source.source_bytes() // (total + 1))
        default = max(1, WINDOW_BYTES // width)
        if window is None or unit == "rows":
            chunks = self._cut(window or default, total)
            return Layout(chunks, [len(chunk.rows) for chunk in chunks], window or default)
        if unit == "chunks":
            chunks = self._cut(default, None)
            return Layout(chunks, [1] * len(chunks), window)
        names = sequence_columns(self.source.schema)
        samples = sum(map_batches(self.source, names, _samples, title="Counting"))
        chunks = self._cut(window * total // max(samples, 1), total)
        sizes = [sum(map(_samples, self.read([chunk], names))) for chunk in chunks]
        return Layout(chunks, sizes, window)

    def _cut(self, window: int, total: int | None) -> list[Chunk]:
        """Chunks for a window of so many rows. Data that fits in it is left as it is."""
        chunks = []
        for i, partition in enumerate(self._counted()):
            rows = partition.rows or 0
            is_small = rows * _FEWEST_CHUNKS <= window or (total is not None and total <= window)
            size = max(1, rows if is_small else window // _CUT_CHUNKS)
            chunks += [Chunk(i, run) for run in runs(rows, size)]
        return chunks


def sequence_columns(schema: Schema) -> list[str]:
    return [c.name for c in schema if isinstance(c.type, Vector) and c.type.is_variable]


def _samples(batch: Batch) -> int:
    """Each row counts as its longest sequence, and as one at least."""
    longest = np.ones(len(batch), np.int64)
    for name in batch.columns:
        longest = np.maximum(longest, pc.list_value_length(batch.arrow(name)).fill_null(0))
    return int(longest.sum())
