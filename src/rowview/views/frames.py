"""Sources over data that Python already holds."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import polars as pl
import pyarrow as pa

from rowview.schema.arrow_types import read_schema
from rowview.views.plan import PARTITION_BYTES, Partition
from rowview.views.source import Source, cuts


class Table(Source):
    """An Arrow table, sliced without copying."""

    def __init__(self, table: pa.Table) -> None:
        self.table, self.schema = table, read_schema(table.schema)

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

    def __str__(self) -> str:
        return f"a table of {self.table.num_rows:,} rows"


class Query(Source):
    """One run of a Polars LazyFrame. Another run may give another order, so it is read once."""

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
