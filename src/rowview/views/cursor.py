"""Walking a view row by row. The cursor holds all position; the view has none."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.errors import RowviewError, SchemaError
from rowview.schema import Batch, Key, Schema, Sparse, Type, Vector
from rowview.schema.matrices import to_csr, to_numpy
from rowview.schema.types import is_integer, is_number, is_text

T = TypeVar("T")

_HOLDS: dict[type, Callable[[Type], bool]] = {
    bool: lambda type: isinstance(type, pa.DataType) and pa.types.is_boolean(type),
    int: lambda type: isinstance(type, Key) or is_integer(type),
    float: is_number,
    str: is_text,
    object: lambda type: not isinstance(type, Vector),
    date: lambda type: isinstance(type, pa.DataType) and pa.types.is_date(type),
    datetime: lambda type: isinstance(type, pa.TimestampType),
}


@dataclass(frozen=True, slots=True)
class VectorValue:
    """One row of a vector column: `values` at the ascending `indices`, and zero elsewhere."""

    size: int
    indices: Array
    values: Array

    def dense(self) -> Array:
        dense = np.zeros(self.size, self.values.dtype)
        dense[self.indices] = self.values
        return dense


class Cursor:
    """Hands out the values of one row at a time, from batches computed ahead of it."""

    __slots__ = ("_batch", "_batches", "_before", "_filled", "_row", "_rows", "schema")

    def __init__(self, schema: Schema, batches: Generator[Batch, None, None]) -> None:
        self.schema, self._batches = schema, batches
        self._batch: Batch | None = None
        self._filled: list[tuple[list[Any], Callable[[Batch], Sequence[Any]]]] = []
        self._row = self._rows = self._before = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop reading ahead. The cursor is then past its last row."""
        self._batches.close()
        self._enter(None)

    def move_next(self) -> bool:
        """Go to the next row. False means that there is none."""
        self._row += 1
        return self._row < self._rows or self._enter(next(self._batches, None))

    @property
    def position(self) -> int:
        """The count of rows before this one; -1 before the first row and after the last."""
        return -1 if self._batch is None else self._before + self._row

    @property
    def row_id(self) -> int:
        if self._batch is None:
            raise _no_row()
        return int(self._batch.row_ids[self._row])

    def getter(self, column: str, type: type[T]) -> Callable[[], T | None]:
        """A function that gives the current row's value of a scalar column, or None for a null."""
        found = self.schema[column]
        if type not in _HOLDS or not _HOLDS[type](found.type):
            raise SchemaError(f"Cannot get a {type.__name__} from {found}.")
        return self._reader(partial(_scalars, column, type))

    def vector_getter(self, column: str, item: type = float) -> Callable[[], VectorValue]:
        """A function that gives the current row's value of a vector column."""
        found = self.schema[column]
        if (
            not isinstance(found.type, Vector)
            or item not in _HOLDS
            or not _HOLDS[item](found.type.item)
        ):
            raise SchemaError(f"Cannot get a vector of {item.__name__} from {found}.")
        return self._reader(partial(_vectors, column))

    def _reader(self, convert: Callable[[Batch], Sequence[Any]]) -> Callable[[], Any]:
        values = [] if self._batch is None else list(convert(self._batch))
        self._filled.append((values, convert))

        def get() -> Any:
            try:
                return values[self._row]
            except IndexError:
                raise _no_row() from None

        return get

    def _enter(self, batch: Batch | None) -> bool:
        self._before += self._rows
        self._batch, self._row, self._rows = batch, 0, 0 if batch is None else len(batch)
        for values, convert in self._filled:
            values[:] = () if batch is None else convert(batch)
        return batch is not None


def _no_row() -> RowviewError:
    return RowviewError("The cursor is not on a row. Read values only after move_next() is true.")


def _scalars(name: str, type: type, batch: Batch) -> list[Any]:
    array = batch.arrow(name)
    return (array.cast(pa.float64()) if type is float else array).to_pylist()


def _vectors(name: str, batch: Batch) -> list[VectorValue]:
    if isinstance(sparse := batch[name], Sparse):
        rows = to_csr(sparse).sorted_indices()
        parts = (np.split(part, rows.indptr[1:-1]) for part in (rows.indices, rows.data))
        return [VectorValue(sparse.size, *row) for row in zip(*parts, strict=True)]
    dense = [np.array([] if row is None else row).ravel() for row in to_numpy(batch, name)]
    return [VectorValue(len(row), np.arange(len(row)), row) for row in dense]
