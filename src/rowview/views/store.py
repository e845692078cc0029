"""Keeping batches for later: in memory within the budget, and on disk past it."""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa

from rowview.compute.files import needing_room
from rowview.compute.once import Once
from rowview.compute.settings import settings
from rowview.schema import Batch, Schema
from rowview.views.plan import Partition, Plan, Task, ready
from rowview.views.running import map_batches

_ALL = slice(None)
_budget_lock = threading.RLock()  # the garbage collector may give bytes back while it is held


@dataclass(frozen=True)
class _OnDisk:
    file: IO[bytes]
    start: int
    size: int


@dataclass(frozen=True)
class Kept:
    """A receipt for a batch in a `Store`."""

    schema: Schema
    columns: Sequence[str]
    place: pa.RecordBatch | _OnDisk
    rows: int
    nbytes: int


class Store:
    """Holds batches for as long as their receipts live. Any thread may put and get.

    All stores share `settings().memory`. What does not fit, and with `on_disk` everything, goes to
    a temporary file that has no name, so that not even a killed process leaves it behind.
    """

    bytes_in_memory = 0
    """In all stores together."""

    def __init__(self, *, on_disk: bool = False) -> None:
        self.on_disk = on_disk
        self._files: dict[int, IO[bytes]] = {}
        self._lock = threading.Lock()

    def put(self, batch: Batch) -> Kept:
        rows = packed(batch)
        size = rows.nbytes
        fits = not self.on_disk and _reserve(size)
        place = _compact(rows) if fits else self._spill(rows)
        kept = Kept(batch.schema, list(batch.columns), place, len(batch), size)
        if fits:
            weakref.finalize(kept, _reserve, -size)
        return kept

    def get(self, kept: Kept, columns: Iterable[str] | None = None, rows: slice = _ALL) -> Batch:
        """A batch again, or some of its columns and rows."""
        held = _mapped(kept.place) if isinstance(kept.place, _OnDisk) else kept.place
        numbers = {name: i for i, name in enumerate(kept.columns, 1)}
        names = list(kept.columns if columns is None else columns)
        wanted = held.select([0, *(numbers[name] for name in names)])[rows]
        # Only what is wanted is read from the map. It is copied, so that the map can be let go.
        return unpacked(wanted if held is kept.place else pa.concat_batches([wanted]), kept.schema)

    def _spill(self, rows: pa.RecordBatch) -> _OnDisk:
        data = serialize(rows)
        advice = "Free some space, point TMPDIR at a larger disk, or raise using(memory=)."
        with self._lock, needing_room(f"spilling rows to {tempfile.gettempdir()}", advice):
            # A fork shares its parent's files, and the two would write over each other.
            if (file := self._files.get(os.getpid())) is None:
                file = self._files[os.getpid()] = tempfile.TemporaryFile(prefix="rowview-")  # noqa: SIM115
                weakref.finalize(self, file.close)
            start = file.seek(0, os.SEEK_END)
            file.write(data)
            file.flush()
        return _OnDisk(file, start, len(data))


def _mapped(place: _OnDisk) -> pa.RecordBatch:
    skip = place.start % mmap.ALLOCATIONGRANULARITY
    size, offset = skip + place.size, place.start - skip
    mapped = mmap.mmap(place.file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
    return pa.ipc.open_stream(pa.py_buffer(mapped)[skip:]).read_next_batch()


def _reserve(size: int) -> bool:
    """Take bytes from the budget if it has them, or give some back."""
    with _budget_lock:
        fits = size <= 0 or Store.bytes_in_memory + size <= settings().memory
        Store.bytes_in_memory += size * fits
    return fits


def _compact(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The rows, with a copy of each column that would keep a much larger parent alive."""
    columns = [
        pa.concat_arrays([array])
        if array.get_total_buffer_size() > 2 * array.nbytes + 64
        else array
        for array in rows.columns
    ]
    return pa.record_batch(columns, schema=rows.schema)


def packed(batch: Batch) -> pa.RecordBatch:
    """A batch in Arrow, after its row ids. A trainer may leave those empty, to save their room."""
    arrays = [*map(batch.arrow, batch.columns)]
    row_ids = pa.nulls(len(arrays[0])) if arrays and not len(batch) else pa.array(batch.row_ids)
    return pa.RecordBatch.from_arrays([row_ids, *arrays], ["", *batch.columns])


def unpacked(rows: pa.RecordBatch, schema: Schema) -> Batch:
    row_ids, *arrays = rows.columns
    ids = np.empty(0, np.uint64) if pa.types.is_null(row_ids.type) else row_ids.to_numpy()
    return Batch(schema, dict(zip(rows.schema.names[1:], arrays, strict=True)), ids)


class Stored(Plan):
    """Some columns of a plan, computed in one pass when first needed. Each batch is a partition."""

    home = "process"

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

    def __getstate__(self) -> tuple[Schema, list[pa.RecordBatch]]:
        """The rows themselves, as another run of the source could give others, or other ids."""
        return self.schema, [packed(self._store.get(kept)) for kept in self._kept()]

    def __setstate__(self, state: tuple[Schema, list[pa.RecordBatch]]) -> None:
        self.schema, batches = state
        self._store = Store()
        kept = [self._store.put(unpacked(rows, self.schema)) for rows in batches]
        self._kept = Once(kept.copy)

    def source_bytes(self) -> int:
        return sum(kept.nbytes for kept in self._kept())

    def __str__(self) -> str:
        return "keep the rows"


def serialize(table: pa.Table | pa.RecordBatch) -> pa.Buffer:
    """A table as an Arrow stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.getvalue()


def only_chunk(column: pa.ChunkedArray) -> pa.Array:
    """A column as one array, which is copied only if it is in several pieces."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
