"""A run of rows: what views stream and steps read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.schema.arrow_arrays import to_arrow, to_buffers
from rowview.schema.arrow_types import storage_type
from rowview.schema.buffers import Buffers, Dense, Ragged, Sparse, Text
from rowview.schema.on_gpu import OnGpu, is_dense_on_gpu
from rowview.schema.schema import Schema
from rowview.schema.types import Key

Values: TypeAlias = Buffers | OnGpu | pa.Array
B = TypeVar("B", Dense, Text, Ragged, Sparse)


class Batch:
    """Named columns of equal length, with a uint64 id for each row.

    A column stays in the form it came in, buffers from a step or an Arrow array from a source,
    until someone asks for the other. So a column that is only passed along costs nothing.
    One in a GPU's memory likewise stays there until it is asked for here.
    `schema` gives the types, and may describe more columns than the batch holds.
    """

    __slots__ = ("columns", "row_ids", "schema")

    def __init__(self, schema: Schema, columns: Mapping[str, Values], row_ids: Array) -> None:
        self.schema, self.columns, self.row_ids = schema, columns, row_ids

    def __len__(self) -> int:
        return len(self.row_ids)

    def __getitem__(self, name: str) -> Buffers:
        column = self.columns[name]
        if isinstance(column, pa.Array):
            return to_buffers(column, self.schema[name].type)
        return column.to_host() if isinstance(column, OnGpu) else column

    def on_gpu(self, name: str) -> Any:
        """A column's buffers as CuPy arrays. They are copied only if they are not there yet."""
        column = self.columns[name]
        return (column if isinstance(column, OnGpu) else OnGpu.of(self[name])).buffers

    def get(self, name: str, layout: type[B]) -> B:
        """A column whose layout the caller knows from its type."""
        buffers = self[name]
        assert isinstance(buffers, layout)
        return buffers

    def arrow(self, name: str) -> pa.Array:
        column = self.columns[name]
        if isinstance(column, pa.Array):
            return column
        return to_arrow(self[name], self.schema[name].type)

    def decoded(self, name: str) -> pa.Array:
        """Like `arrow`, but a key column gives the values that its keys stand for."""
        column, array = self.schema[name], self.arrow(name)
        if isinstance(column.type, Key) and column.list_keys is not None:
            return column.list_keys().take(array)
        return array

    def to_arrow(self) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays([*map(self.arrow, self.columns)], list(self.columns))

    def select(self, names: Iterable[str]) -> "Batch":
        return Batch(self.schema, {name: self.columns[name] for name in names}, self.row_ids)

    def slice(self, start: int, stop: int) -> "Batch":
        if start == 0 and stop >= len(self):
            return self
        rows = slice(start, stop)
        columns = {
            name: column[rows] if isinstance(column, Dense) else self._movable(name)[rows]
            for name, column in self.columns.items()
        }
        return Batch(self.schema, columns, self.row_ids[rows])

    def take(self, positions: Array) -> "Batch":
        rows = pa.array(positions)
        columns = {name: self._movable(name).take(rows) for name in self.columns}
        return Batch(self.schema, columns, self.row_ids[positions])

    def filter(self, keep: Array) -> "Batch":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    @staticmethod
    def empty(schema: Schema, names: Iterable[str]) -> "Batch":
        columns = {name: pa.nulls(0, storage_type(schema[name].type)) for name in names}
        return Batch(schema, columns, np.empty(0, np.uint64))

    @staticmethod
    def concat(batches: Sequence["Batch"]) -> "Batch":
        first = batches[0]
        if len(batches) == 1:
            return first
        columns = {name: _joined(batches, name) for name in first.columns}
        return Batch(first.schema, columns, np.concatenate([batch.row_ids for batch in batches]))

    def _movable(self, name: str) -> Any:
        """A column in a form that can be sliced, and has `take`."""
        column = self.columns[name]
        return column if is_dense_on_gpu(column) else self.arrow(name)


def _joined(batches: Sequence[Batch], name: str) -> Values:
    columns = (batch.columns[name] for batch in batches)
    whole = [each.values for each in columns if isinstance(each, Dense) and each.valid is None]
    if len(whole) == len(batches):
        return Dense(np.concatenate(whole))
    if all(is_dense_on_gpu(batch.columns[name]) for batch in batches):
        return OnGpu.concat([batch.on_gpu(name) for batch in batches])
    return pa.concat_arrays([batch.arrow(name) for batch in batches])
