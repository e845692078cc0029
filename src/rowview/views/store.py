"""Keeping batches for later: in memory within the budget, and on disk past it."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

import pyarrow as pa

from rowview.compute.once import Once
from rowview.compute.settings import settings
from rowview.schema import Batch, Schema
from rowview.views.plan import Partition, Plan, Task, ready
from rowview.views.running import map_batches

_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()
_budget_lock = threading.Lock()


@dataclass(frozen=True)
class _OnDisk:
    start: int
    size: int


@dataclass(frozen=True)
class Kept:
    """A receipt for a batch in a `Store`."""

    schema: Schema
    columns: dict[str, pa.Array | _OnDisk]
    row_ids: pa.Array | _OnDisk
    rows: int


class Store:
    """Holds batches for as long as it lives. Any thread may put and get.

    All stores share `settings().memory`. What does not fit goes to a temporary file that has no
    name, so that not even a killed process leaves it behind.
    """

    def __init__(self) -> None:
        self.bytes_in_memory = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        with _budget_lock:
            _open_stores.add(self)

    def put(self, batch: Batch) -> Kept:
        columns = {name: self._keep(batch.arrow(name)) for name in batch.columns}
        return Kept(batch.schema, columns, self._keep(pa.array(batch.row_ids)), len(batch))

    def get(self, kept: Kept, columns: Iterable[str] | None = None) -> Batch:
        names = kept.columns if columns is None else columns
        arrays = {name: self._fetch(kept.columns[name]) for name in names}
        return Batch(kept.schema, arrays, self._fetch(kept.row_ids).to_numpy())

    def _keep(self, array: pa.Array) -> pa.Array | _OnDisk:
        size = array.nbytes
        with _budget_lock:
            fits = size + sum(store.bytes_in_memory for store in _open_stores) <= settings().memory
            self.bytes_in_memory += size * fits
        if not fits:
            return self._spill(array)
        # A slice would keep all of its parent alive.
        return pa.concat_arrays([array]) if array.get_total_buffer_size() > 2 * size + 64 else array

    def _spill(self, array: pa.Array) -> _OnDisk:
        data = serialize(pa.table([array], [""]))
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="rowview-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        return _OnDisk(start, len(data))

    def _fetch(self, kept: pa.Array | _OnDisk) -> pa.Array:
        if not isinstance(kept, _OnDisk):
            return kept
        assert self._file is not None
        with self._lock:
            self._file.seek(kept.start)
            data = self._file.read(kept.size)
        return only_chunk(pa.ipc.open_stream(data).read_all()[0])


class Stored(Plan):
    """Some columns of a plan, computed in one pass when first needed. Each batch is a partition."""

    def __init__(self, source: Plan, columns: Sequence[str]) -> None:
        self.inputs, self.schema = (source,), source.schema.select(columns)
        self._store = Store()
        self._kept = Once(self._fill)

    def _fill(self) -> list[Kept]:
        self._store = Store()  # an interrupted pass leaves nothing behind
        return list(
            map_batches(self.inputs[0], self.schema.names, self._store.put, title="Reading")
        )

    def partitions(self) -> Sequence[Partition]:
        return [Partition(i, kept.rows) for i, kept in enumerate(self._kept())]

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        kept = self._kept()[partition.place]
        if kept.rows <= max_rows:
            yield partial(self._store.get, kept, columns)
        else:
            batch = self._store.get(kept, columns)
            yield from (ready(batch.slice(i, i + max_rows)) for i in range(0, kept.rows, max_rows))

    def __str__(self) -> str:
        return "keep the rows"


def serialize(table: pa.Table) -> pa.Buffer:
    """A table as an Arrow stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def only_chunk(column: pa.ChunkedArray) -> pa.Array:
    """A column as one array, which is copied only if it is in several pieces."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
