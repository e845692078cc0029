"""Sources over data that Python already holds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.schema import Batch
from rowview.schema.arrow_types import read_schema, storage_type
from rowview.views.plan import BATCH_BYTES, PARTITION_BYTES, Partition, Task, runs
from rowview.views.running import collect
from rowview.views.source import Source, cuts


class Table(Source):
    """An Arrow table, sliced without copying."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self.schema = table, read_schema(table.schema)
        self._wholes: dict[str, pa.Array] = {}

    def partitions(self) -> Sequence[Partition]:
        return self._partitions

    @cached_property
    def _partitions(self) -> list[Partition]:
        rows = self.table.num_rows
        parts = max(1, round(self.table.nbytes / PARTITION_BYTES))
        slices = cuts([], rows, PARTITION_BYTES, max(1, -(-rows // parts)))
        return [Partition(None, stop - start, first_id=start) for start, stop in slices]

    def read(self, partition: Partition, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        rows = self.table.select(columns).slice(partition.first_id, partition.rows)
        pieces = rows.to_batches()
        # A frame that was built by appending may be thousands of tiny chunks.
        return iter(rows.combine_chunks().to_batches() if len(pieces) > 16 else pieces)

    def addressable(self) -> int:
        return int(self.table.num_rows)

    def source_bytes(self) -> int:
        return int(self.table.nbytes)

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        if partition.place is None:
            yield from super().tasks(partition, columns, max_rows)
            return
        whole = {name: self._whole(name) for name in columns}
        size = sum(array.nbytes for array in whole.values())
        limit = min(max_rows, BATCH_BYTES * self.table.num_rows // (size + 1) + 1)
        for run in runs(len(partition.place), limit):
            yield partial(self._take, whole, partition.place[run.start : run.stop])

    def _whole(self, name: str) -> pa.Array:
        """A column as one array in our own layout, which most columns already are."""
        if name not in self._wholes:
            column = self.table[name]
            if column.num_chunks == 1 and column.type == storage_type(self.schema[name].type):
                self._wholes[name] = column.chunk(0)
            else:
                self._wholes[name] = collect(self, [name]).arrow(name)
        return self._wholes[name]

    def _take(self, whole: Mapping[str, pa.Array], positions: Array) -> Batch:
        rows = pa.array(positions)
        taken = {name: array.take(rows) for name, array in whole.items()}
        return Batch(self.schema, taken, positions.astype(np.uint64))

    def __str__(self) -> str:
        return f"a table of {self.table.num_rows:,} rows"


class Query(Source):
    """One run of a Polars LazyFrame. Another run may give another order, so it is read once."""

    home = "process"

    def __init__(self, query: pl.LazyFrame) -> None:
        self.query = query
        self.schema = read_schema(query.collect_schema().to_arrow())

    def partitions(self) -> Sequence[Partition]:
        return [Partition(None, sequential=True)]

    def read(self, partition: Partition, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for frame in self.query.collect_batches():
            yield from from_polars(frame).to_batches()

    def __str__(self) -> str:
        return "a Polars query"


def from_polars(frame: pl.DataFrame) -> pa.Table:
    """A frame's own memory, as Arrow."""
    return frame.to_arrow(compat_level=pl.CompatLevel.newest())


def to_polars(table: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    # Through the stream protocol, because `from_arrow` would rename a column called "".
    return pl.DataFrame(_Stream(table))


class _Stream:
    def __init__(self, table: pa.Table | pa.RecordBatch) -> None:
        self.__arrow_c_stream__ = table.__arrow_c_stream__
