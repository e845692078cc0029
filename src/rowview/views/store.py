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
    start: int
    size: int


@dataclass(frozen=True)
class Kept:
    """A receipt for a batch in a `Store`."""

    schema: Schema
    columns: dict[str, pa.Array | _OnDisk]
    row_ids: pa.Array | _OnDisk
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
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, batch: Batch) -> Kept:
        arrays = [pa.array(batch.row_ids), *map(batch.arrow, batch.columns)]
        size = sum(array.nbytes for array in arrays)
        fits = not self.on_disk and _reserve(size)
        row_ids, *columns = map(_compact if fits else self._spill, arrays)
        held = dict(zip(batch.columns, columns, strict=True))
        kept = Kept(batch.schema, held, row_ids, len(batch), size)
        if fits:
            weakref.finalize(kept, _reserve, -size)
        return kept

    def get(self, kept: Kept, columns: Iterable[str] | None = None, rows: slice = _ALL) -> Batch:
        names = kept.columns if columns is None else columns
        arrays = {name: self._fetch(kept.columns[name], rows) for name in names}
        return Batch(kept.schema, arrays, self._fetch(kept.row_ids, rows).to_numpy())

    def _spill(self, array: pa.Array) -> _OnDisk:
        data = serialize(pa.table([array], [""]))
        advice = "Free some space, point TMPDIR at a larger disk, or raise using(memory=)."
        with self._lock, needing_room(f"spilling rows to {tempfile.gettempdir()}", advice):
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="rowview-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        return _OnDisk(start, len(data))

    def _fetch(self, kept: pa.Array | _OnDisk, rows: slice) -> pa.Array:
        if not isinstance(kept, _OnDisk):
            return kept[rows]
        assert self._file is not None
        # Mapped, so that only the wanted rows are read; then copied, so that the map is let go.
        skip = kept.start % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(
            self._file.fileno(), skip + kept.size, access=mmap.ACCESS_READ, offset=kept.start - skip
        )
        column = pa.ipc.open_stream(pa.py_buffer(mapped)[skip:]).read_all()[0]
        return pa.concat_arrays([only_chunk(column)[rows]])


def _reserve(size: int) -> bool:
    """Take bytes from the budget if it has them, or give some back."""
    with _budget_lock:
        fits = size <= 0 or Store.bytes_in_memory + size <= settings().memory
        Store.bytes_in_memory += size * fits
    return fits


def _compact(array: pa.Array) -> pa.Array:
    """The array, or a copy if it is a slice that would keep a much larger parent alive."""
    is_slice = array.get_total_buffer_size() > 2 * array.nbytes + 64
    return pa.concat_arrays([array]) if is_slice else array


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

    def source_bytes(self) -> int:
        return sum(kept.nbytes for kept in self._kept())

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
