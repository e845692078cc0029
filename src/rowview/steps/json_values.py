"""A column of Python values, as JSON gives and takes them, to and from a batch."""

import base64
import datetime as dt
import decimal
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import frozen
from rowview.errors import SchemaError
from rowview.schema import Batch, Column, Dense, Key, Sparse, Text, Type, Vector
from rowview.schema.arrow_types import conform, read_type, storage_type
from rowview.schema.batch import Values
from rowview.schema.types import describe, is_integer, is_null, is_text, is_time, item_of
from rowview.views.store import only_chunk
from rowview.views.tables import to_array

_REFUSED = (pa.ArrowException, TypeError, OverflowError, UnicodeError)


def reader(column: Column) -> Callable[[list[Any]], tuple[Type, Values]]:
    """A function from values to an array and its type: the column's own, if the values fit that."""
    type, stored = column.type, storage_type(column.type)
    item = item_of(type)
    # Arrow would take a number for a time, text for a list of letters, and drop a fraction.
    whole = isinstance(item, Key) or is_integer(item)
    plain: tuple[Any, ...] = (int,) if whole else (str,) if is_text(item) else (int, float)
    if isinstance(type, Vector):
        plain = (dict,) if type.sparse else () if whole else (list, tuple)
    elif is_time(type):
        plain = ()

    is_one_text = is_text(type)

    def read(values: list[Any]) -> tuple[Type, Values]:
        if is_one_text and len(values) == 1 and isinstance(values[0], str):
            with suppress(UnicodeError):  # the usual request, for which Arrow is a detour
                data = np.frombuffer(values[0].encode(), np.uint8)
                return type, Text(frozen(np.array([0, len(data)], np.int64)), data)
        if all(value is None or isinstance(value, plain) for value in values):
            if plain == (dict,):
                for row in values:
                    _require_sparse_row(row, column.name)
            with suppress(*_REFUSED):
                return type, pa.array(values, stored, from_pandas=True)
        return from_array(values, column)

    return read


def from_array(values: Any, column: Column) -> tuple[Type, pa.Array]:
    """Values with a type of their own. JSON has no times, keys or shapes, so those are restored."""
    array = to_array(values, column.name)
    array = only_chunk(array) if isinstance(array, pa.ChunkedArray) else array
    found, wanted = read_type(array.type), column.type
    array = conform(array, found)
    if isinstance(found, Vector) and isinstance(wanted, Vector) and not found.sparse:
        if isinstance(wanted.item, Key) or is_null(found.item):
            found = Vector(wanted.item, wanted.shape)
        elif wanted.is_variable or found.is_variable:
            found = Vector(found.item, wanted.shape)
    elif (
        is_null(found)
        or (is_time(wanted) and is_text(found))
        or (isinstance(wanted, Key) and is_integer(found))
    ):
        found = wanted
    try:
        return found, conform(array, found)
    except _REFUSED as error:
        raise SchemaError(f"{column.name!r} must be {describe(wanted)}: {error}") from None


def write(batch: Batch, name: str, top_k: int | None) -> list[Any]:
    """Each row's value. Scores for more than two classes are keyed by class, best first."""
    column, values = batch.schema[name], batch.columns[name]
    if isinstance(column.type, Vector):
        if column.type.sparse:
            return _sparse_rows(batch.get(name, Sparse))
        if column.list_keys is not None and not isinstance(column.type.item, Key):
            return _by_class(batch.get(name, Dense), column.slot_names or [], top_k)
    if isinstance(values, Dense) and values.values.dtype.kind == "f" and values.valid is None:
        return _plain(values.values.tolist())
    return _plain(batch.arrow(name).to_pylist())


def sample(type: Type) -> Any:
    """Some value of a type."""
    if isinstance(type, Vector):
        if type.sparse:
            return {"indices": [0], "values": [1]}
        value = sample(type.item)
        for size in reversed(type.shape):
            value = [value] * abs(size or 0)
        return value
    if is_text(type):
        return "some text"
    zeros = pa.py_buffer(bytes(32))
    return pa.Array.from_buffers(storage_type(type), 1, [None, zeros])[0].as_py()


def _require_sparse_row(row: dict[Any, Any] | None, name: str) -> None:
    """Arrow would read any other dict as an empty row, and cut the fraction off an index."""
    if row is not None and not (
        row.keys() == {"indices", "values"}
        and isinstance(indices := row["indices"], list | tuple | np.ndarray)
        and len({i for i in indices if isinstance(i, int | np.integer)}) == len(indices)
    ):
        raise SchemaError(
            f'{name!r} must be {{"indices": distinct integers, "values": numbers}}, '
            f"or a dense list, not {row!r:.60}."
        )


def _sparse_rows(sparse: Sparse) -> list[dict[str, list[Any]]]:
    rows = []
    for start, stop in zip(sparse.offsets[:-1], sparse.offsets[1:], strict=True):
        order = start + sparse.indices[start:stop].argsort()
        values = sparse.values[order]
        listed = values.tolist() if np.isfinite(values).all() else _plain(values.tolist())
        rows.append({"indices": sparse.indices[order].tolist(), "values": listed})
    return rows


def _by_class(scores: Dense, names: list[str], top_k: int | None) -> list[dict[str, Any]]:
    best = np.argsort(-scores.values, axis=1, kind="stable")[:, :top_k].tolist()
    rows = zip(best, _plain(scores.values.tolist()), strict=True)
    return [{names[i]: row[i] for i in order} for order, row in rows]


def _plain(value: Any) -> Any:
    match value:
        case float():
            return value if math.isfinite(value) else None
        case str() | int() | None:
            return value
        case list():
            return [_plain(item) for item in value]
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case dt.date() | dt.time():
            return value.isoformat()
        case dt.timedelta():
            return value.total_seconds()
        case bytes():
            return base64.b64encode(value).decode()
        case decimal.Decimal():
            return str(value)
    return value
