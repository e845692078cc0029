"""The leaves of a plan: where Arrow data enters, is numbered, and is cut into batches."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.once import Once
from rowview.errors import DataError
from rowview.schema import Batch, OnGpu
from rowview.schema.arrow_types import conform
from rowview.schema.types import describe
from rowview.views.plan import BATCH_BYTES, Partition, Plan, Task
from rowview.views.store import only_chunk

_OFFSETS = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}


@dataclass(frozen=True)
class Pending:
    """Rows that are counted but not yet decoded, so that the thread pool can decode them.

    `decode` gives the columns for a slice of the rows. All of them weigh about one batch.
    """

    rows: int
    decode: Callable[[slice], Mapping[str, pa.Array]]

    @classmethod
    def whole(cls, rows: int, load: Callable[[], pa.Table]) -> Self:
        """Rows that can only be decoded all at once."""

        def columns() -> dict[str, pa.Array]:
            table = load()
            return {name: only_chunk(table[name]) for name in table.column_names}

        loaded = Once(columns)
        return cls(rows, lambda part: _sliced(loaded(), part))


Piece: TypeAlias = pa.RecordBatch | Pending


class Source(Plan):
    """A plan that reads Arrow data from outside."""

    @abstractmethod
    def read(self, partition: Partition, columns: Sequence[str]) -> Iterator[Piece]:
        """A partition's rows in pieces that fit in memory, with at least `columns`."""

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        first_id = partition.first_id
        if not columns and partition.rows is not None:
            pieces: Iterator[Piece] = iter([Pending(partition.rows, lambda _: {})])
        else:
            pieces = self.read(partition, columns)
        for piece in pieces:
            arrays = []
            if not isinstance(piece, Pending):
                arrays = piece.select(columns).columns
                piece = Pending(
                    len(piece), partial(_sliced, dict(zip(columns, arrays, strict=True)))
                )
            for start, stop in cuts(arrays, piece.rows, BATCH_BYTES, max_rows):
                yield partial(self._batch, piece, columns, slice(start, stop), first_id)
            first_id += piece.rows

    def _batch(self, piece: Pending, names: Sequence[str], rows: slice, first_id: int) -> Batch:
        arrays, columns = piece.decode(rows), {}
        for name in names:
            array, type = arrays[name], self.schema[name].type
            try:
                columns[name] = array if isinstance(array, OnGpu) else conform(array, type)
            except pa.ArrowException as error:
                raise DataError(
                    f"Column {name!r} of {self} is not all {describe(type)}: {error}"
                ) from None
        row_ids = np.arange(first_id + rows.start, first_id + rows.stop, dtype=np.uint64)
        return Batch(self.schema, columns, row_ids)


def _sliced(arrays: Mapping[str, pa.Array], rows: slice) -> dict[str, pa.Array]:
    start, count = rows.start, rows.stop - rows.start
    return {name: array.slice(start, count) for name, array in arrays.items()}


def cuts(
    arrays: Sequence[pa.Array], rows: int, max_bytes: int, max_rows: int
) -> Iterator[tuple[int, int]]:
    """Ranges of rows of about equal weight, within both limits as nearly as whole rows allow."""
    weights = sum(_weights(array, max_bytes // 4) for array in arrays)
    if isinstance(weights, int):
        parts = -(-weights * rows // max_bytes) or 1
        inner = np.arange(1, parts) * rows // parts
    else:
        ends = np.cumsum(weights, dtype=np.int64)
        total = int(ends[-1]) if rows else 0
        parts = -(-total // max_bytes) or 1
        inner = np.searchsorted(ends, np.arange(1, parts) * total // parts, "right")
    for first, last in pairwise([0, *inner.tolist(), rows]):
        for start in range(first, last, max_rows):
            yield start, min(start + max_rows, last)


def _weights(array: pa.Array, little: int) -> int | Array:
    """Like `row_bytes`, but text that is little in all is not worth weighing row by row."""
    if len(array) and array.type in _OFFSETS:
        offsets = _offsets(array)
        if (total := int(offsets[-1] - offsets[0])) <= little:
            return total // len(array) + 8
    return row_bytes(array)


def _offsets(text: pa.Array) -> Array:
    offsets = np.frombuffer(text.buffers()[1], _OFFSETS[text.type], text.offset + len(text) + 1)
    return offsets[text.offset :]


def row_bytes(array: pa.Array) -> int | Array:
    """About how many bytes each row takes once it is decoded: one number if they are all alike."""
    type = array.type
    if not len(array):
        return 0
    if isinstance(array, pa.ExtensionArray):
        return row_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(map(row_bytes, array.flatten()))
    if isinstance(array, pa.DictionaryArray):
        sizes = row_bytes(array.dictionary)
        return sizes if isinstance(sizes, int) else sizes[array.indices.fill_null(0).to_numpy()]
    if pa.types.is_string_view(type) or pa.types.is_binary_view(type):
        views = np.frombuffer(array.buffers()[1], np.int32, 4 * (array.offset + len(array)))
        return views[4 * array.offset :: 4] + 8
    if type in _OFFSETS:
        return np.diff(_offsets(array)) + 8
    if isinstance(array, pa.FixedSizeListArray):
        return type.list_size * int(np.mean(row_bytes(array.flatten())))
    if isinstance(array, pa.ListArray | pa.LargeListArray) and not isinstance(array, pa.MapArray):
        lengths = np.diff(array.offsets.to_numpy(zero_copy_only=False)).astype(np.int64)
        return lengths * int(np.mean(row_bytes(array.flatten()))) + 8
    return max(1, type.bit_width // 8) if pa.types.is_primitive(type) and type != pa.null() else 16
