"""What getters hand out: a batch's column as Python values, converted without loss or wrap-around.

Each function here checks a request against the schema, and gives a `Reader` that serves it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, repeat
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from numpy.typing import NDArray

from rowview.compute.kernels import Array, frozen
from rowview.errors import DataError, SchemaError
from rowview.schema import Batch, Column, Key, Sparse, Type, Vector
from rowview.schema.buffers import offsets_of
from rowview.schema.casting import cast
from rowview.schema.matrices import Matrix, to_csr, to_matrix
from rowview.schema.patterns import FAMILIES, matches
from rowview.schema.roles import weights_of
from rowview.schema.types import is_null, is_number, is_text
from rowview.views.frames import to_polars

Reader: TypeAlias = Callable[[Batch], list[Any]]
Item = TypeVar("Item", bound=np.generic, covariant=True)

_NUMBERS: dict[type, pa.DataType] = {
    wanted: pa.from_numpy_dtype(wanted)
    for wanted in (
        *(int, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
        *(float, np.float32, np.float64),
    )
}


@dataclass(slots=True, eq=False)
class VectorValue(Generic[Item]):
    """One row of a vector column, flat: `values` at the ascending `indices`, zero elsewhere."""

    size: int
    indices: NDArray[np.int32]
    values: NDArray[Item]

    def dense(self) -> NDArray[Item]:
        dense = np.zeros(self.size, self.values.dtype)
        dense[self.indices] = self.values
        return dense


def scalars(column: Column, wanted: type, missing: object = None) -> Reader:
    """Reads a column as `wanted`, with `missing` for a null."""
    decode = isinstance(column.type, Key) and wanted is str and column.list_keys is not None
    held = column.list_keys().type if decode and column.list_keys else column.type
    if isinstance(held, Vector):
        raise SchemaError(f"Cannot get one value from {column}. Use vector_getter.")
    _require_convertible(column, held, wanted)

    def read(batch: Batch) -> list[Any]:
        array = batch.decoded(column.name) if decode else batch.arrow(column.name)
        if wanted in _NUMBERS and not (wanted in (int, float) and matches(held, wanted)):
            array = _converted(array, column.name, wanted)
        values = python_values(array)
        if issubclass(wanted, np.generic):
            return [missing if value is None else wanted(value) for value in values]
        if missing is not None and array.null_count:
            return [missing if value is None else value for value in values]
        return values

    return read


def vectors(column: Column, item: type) -> Reader:
    """Reads a vector column as a `VectorValue` of `item`s a row."""
    if not isinstance(column.type, Vector):
        raise SchemaError(f"Cannot get a vector from {column}. Use getter.")
    _require_convertible(column, column.type.item, item)
    return partial(_sparse_vectors if column.type.sparse else _dense_vectors, column, item)


def features(names: Sequence[str]) -> Reader:
    """Reads numeric columns, side by side, as one vector of float64."""
    return lambda batch: _matrix_rows(to_matrix(batch, names).astype(np.float64))


def labels(name: str) -> Reader:
    """Reads booleans as 0 and 1, and keys and numbers as floats. A missing label is NaN."""
    return lambda batch: python_values(_converted(batch.arrow(name), name, float).fill_null(np.nan))


def weights(name: str) -> Reader:
    return lambda batch: list(weights_of(batch, name).tolist())


def python_values(array: pa.Array) -> list[Any]:
    """An array as a list, with None for a null."""
    type = array.type
    is_plain = pa.types.is_integer(type) or pa.types.is_floating(type) or type == pa.bool_()
    if is_plain and not array.null_count:
        return array.to_numpy(zero_copy_only=False).tolist()
    return to_polars(pa.record_batch([array], ["values"])).to_series().to_list()


def _require_convertible(column: Column, held: Type, wanted: type) -> None:
    if not isinstance(wanted, type) or wanted not in (*_NUMBERS, *FAMILIES, object):
        raise SchemaError(f"Cannot get {wanted!r} from {column}. Ask for a type such as float.")
    if wanted not in _NUMBERS:
        suits = matches(held, wanted)
    elif pa.types.is_floating(_NUMBERS[wanted]):
        suits = is_number(held) or is_text(held)
    else:
        is_whole = getattr(held, "scale", None) == 0  # as databases give their integers
        suits = is_whole or any(matches(held, each) for each in (int, bool, str, Key))
    if not (suits or is_null(held)):
        raise SchemaError(f"Cannot get {wanted.__name__} from {column}.")


def _converted(array: pa.Array, name: str, wanted: type) -> pa.Array:
    return cast(array, _NUMBERS[wanted], f"Column {name!r}")


def _items(array: pa.Array, column: Column, wanted: type) -> Array:
    """Vectors' items, flat. A missing float is NaN, and a missing key is -1."""
    assert isinstance(column.type, Vector)
    held = column.type.item
    if isinstance(held, Key):
        array = array.fill_null(-1)
    if wanted in _NUMBERS and array.type != _NUMBERS[wanted]:
        array = _converted(array, column.name, wanted)
    if array.null_count and (matches(array.type, int) or wanted is bool):
        raise DataError(f"Column {column.name!r} has missing items. Get them as floats, with NaN.")
    return frozen(array.to_numpy(zero_copy_only=False))


def _dense_vectors(column: Column, item: type, batch: Batch) -> list[VectorValue[Any]]:
    """A null row is empty if the length varies, and otherwise all missing."""
    assert isinstance(column.type, Vector)
    items, ends = batch.arrow(column.name), np.arange(len(batch) + 1)
    for _ in column.type.shape:
        if isinstance(items, pa.FixedSizeListArray):
            size, flat = items.type.list_size, items.flatten()
            if items.null_count:
                present = np.repeat(items.is_valid().to_numpy(zero_copy_only=False), size)
                flat = flat.take(pa.array(np.cumsum(present) - 1, mask=~present))
            items, ends = flat, ends * size
        else:
            items, ends = items.flatten(), offsets_of(items.value_lengths().fill_null(0))[ends]
    values = _items(items, column, item)
    slots = frozen(np.arange(np.diff(ends).max(initial=0), dtype=np.int32))
    return [VectorValue(b - a, slots[: b - a], values[a:b]) for a, b in pairwise(ends.tolist())]


def _sparse_vectors(column: Column, item: type, batch: Batch) -> list[VectorValue[Any]]:
    rows = _canonical(to_csr(batch.get(column.name, Sparse)))
    rows.data = _items(pa.array(rows.data), column, item)
    return _csr_rows(rows)


def _matrix_rows(matrix: Matrix) -> list[VectorValue[Any]]:
    if not isinstance(matrix, np.ndarray):
        return _csr_rows(_canonical(matrix))
    slots = frozen(np.arange(matrix.shape[1], dtype=np.int32))
    return list(map(VectorValue, repeat(len(slots)), repeat(slots), frozen(matrix)))


def _canonical(matrix: sp.csr_array) -> sp.csr_array:
    """A copy in which each row's indices ascend strictly."""
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix


def _csr_rows(matrix: sp.csr_array) -> list[VectorValue[Any]]:
    size, slots, values = matrix.shape[1], matrix.indices.astype(np.int32), frozen(matrix.data)
    return [VectorValue(size, slots[a:b], values[a:b]) for a, b in pairwise(matrix.indptr.tolist())]
