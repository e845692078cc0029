"""Arrow arrays as buffers and back, without a copy wherever the layouts agree."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.errors import DataError, SchemaError
from rowview.schema.arrow_types import SparseType, read_type, storage_type
from rowview.schema.buffers import Buffers, Dense, Ragged, Sparse, Text, offsets_of
from rowview.schema.types import (
    TEXT,
    Key,
    Type,
    Vector,
    describe,
    is_null,
    is_number,
    is_text,
    item_of,
)


def to_buffers(array: pa.Array, type: Type) -> Buffers:
    """Open an array that is in `type`'s storage, checking every index that it holds."""
    if isinstance(type, Vector):
        if type.sparse:
            return _sparse(array, type.size or 0)
        return (
            _ragged(array, type) if type.is_variable or is_text(type.item) else _dense(array, type)
        )
    if is_text(type):
        return _text(array)
    return _scalars(array, type)


def to_arrow(buffers: Buffers, type: Type) -> pa.Array:
    """The array, in `type`'s storage, that holds these buffers."""
    stored = storage_type(type)
    match buffers:
        case Text(offsets, data, valid):
            bitmap = None if valid is None else pa.array(valid).buffers()[1]
            parts = [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)]
            return pa.Array.from_buffers(TEXT, len(buffers), parts)
        case Sparse(offsets, indices, values):
            lists = [pa.LargeListArray.from_arrays(offsets, part) for part in (indices, values)]
            struct = pa.StructArray.from_arrays(lists, fields=list(stored.storage_type))
            return pa.ExtensionArray.from_storage(stored, struct)
        case Ragged(offsets, items, valid):
            assert isinstance(type, Vector)
            mask = None if valid is None else pa.array(~valid)
            inner = to_arrow(items, inner_type(type))
            return pa.LargeListArray.from_arrays(offsets, inner, mask=mask).cast(stored)
        case Dense(values, valid):
            item = item_of(type)
            flat, nulls = values.ravel(), None if valid is None else ~valid.ravel()
            if isinstance(item, Key) and flat.min(initial=0) < 0:
                nulls = flat < 0
            array = pa.array(flat, storage_type(item), mask=nulls)
            for axis in range(values.ndim - 1, 0, -1):
                lists = pa.list_(array.type, values.shape[axis])
                count = math.prod(values.shape[:axis])
                array = pa.Array.from_buffers(lists, count, [None], children=[array])
            return array


def with_items(array: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Scalars, or dense vectors of the same shape, whose items are `function` of the old ones."""
    if isinstance(array, pa.LargeListArray):
        items = with_items(array.flatten(), function)
        return pa.LargeListArray.from_arrays(_offsets(array), items, mask=array.is_null())
    if isinstance(array, pa.FixedSizeListArray):
        size = array.type.list_size
        items = with_items(array.values.slice(array.offset * size, len(array) * size), function)
        return pa.FixedSizeListArray.from_arrays(items, size, mask=array.is_null())
    return function(array)


def _valid(array: pa.Array) -> Array | None:
    return array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None


def _scalars(array: pa.Array, type: Type) -> Dense:
    valid = _valid(array)
    if isinstance(type, Key):
        ends = pc.min_max(array).as_py()
        if ends["min"] is not None and not 0 <= ends["min"] <= ends["max"] < (type.count or 0):
            raise DataError(f"A column of {type} holds keys from {ends['min']} to {ends['max']}.")
        array = array if valid is None else array.fill_null(-1)
    elif (
        pa.types.is_decimal(type) and getattr(type, "scale", None) == 0
    ):  # ids, which floats would merge
        try:
            array = array.cast(pa.int64()).fill_null(0)
        except pa.ArrowInvalid:
            raise DataError(
                f"A column of {type} holds numbers beyond 64 bits. Cast it to text or to float."
            ) from None
    elif pa.types.is_decimal(type) or pa.types.is_float16(type) or is_null(type):
        array = array.cast(pa.float64())
    elif pa.types.is_integer(type) or pa.types.is_boolean(type):
        array = array if valid is None else array.fill_null(pa.scalar(0).cast(type))
    elif pa.types.is_time(type) or not (is_number(type) or pa.types.is_temporal(type)):
        raise SchemaError(f"Steps cannot read values of type {describe(type)}. Cast them first.")
    return Dense(array.to_numpy(zero_copy_only=False), valid)


def _text(array: pa.Array) -> Text:
    if array.type != TEXT:  # such as a key's values; other layouts would be read out of bounds
        array = array.cast(TEXT)
    valid = _valid(array)
    if valid is not None:
        array = array.fill_null("")  # Arrow lets a null row cover bytes
    if not len(array):
        return Text(np.zeros(1, np.int64), np.empty(0, np.uint8))
    _, ends, data = array.buffers()
    offsets = _read_only(ends, np.int64)[array.offset : array.offset + len(array) + 1]
    text = _read_only(data, np.uint8)[offsets[0] : offsets[-1]]
    if offsets[0]:
        offsets = offsets - offsets[0]
        offsets.flags.writeable = False
    return Text(offsets, text, valid)


def _read_only(buffer: pa.Buffer | None, dtype: Any) -> Array:
    size = 0 if buffer is None else buffer.size // np.dtype(dtype).itemsize
    return np.frombuffer(memoryview(buffer or b"").toreadonly(), dtype, size)


def _offsets(lists: pa.Array) -> Array:
    offsets = offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy())
    offsets.flags.writeable = False
    return offsets


def inner_type(type: Vector) -> Type:
    """The type of what lies along a vector's first dimension."""
    if len(type.shape) > 1:
        return Vector(type.item, type.shape[1:])
    return read_type(type.item) if isinstance(type.item, SparseType) else type.item


def _ragged(array: pa.Array, type: Vector) -> Ragged:
    return Ragged(_offsets(array), to_buffers(array.flatten(), inner_type(type)), _valid(array))


def _dense(array: pa.Array, type: Vector) -> Dense:
    rows, size = len(array), array.type.list_size
    items = array.flatten()
    if (valid := _valid(array)) is not None:  # a null row becomes a row of nulls
        present = np.repeat(valid, size)
        items = items.take(pa.array(np.cumsum(present) - 1, mask=~present))
    inner = to_buffers(items, inner_type(type))
    assert isinstance(inner, Dense)
    shape = (rows, size, *inner.values.shape[1:])
    return Dense(
        inner.values.reshape(shape), None if inner.valid is None else inner.valid.reshape(shape)
    )


def _sparse(array: pa.Array, size: int) -> Sparse:
    slots, weights = array.storage.flatten()
    offsets, indices, values = _offsets(slots), slots.flatten(), weights.flatten()
    if indices.null_count or values.null_count or not np.array_equal(offsets, _offsets(weights)):
        raise DataError("A sparse vector's indices and values do not pair up.")
    sparse = Sparse(offsets, indices.to_numpy(), values.to_numpy(zero_copy_only=False), size)
    if len(indices) and sparse.indices.view(np.uint32).max() >= size:
        raise DataError(f"A sparse vector of {size} slots holds an index outside them.")
    return sparse
