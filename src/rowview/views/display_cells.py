"""Values as short texts: keys by what they stand for, and vectors by their named slots."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.schema import Batch, Column, Key, Sparse, Vector
from rowview.schema.arrow_arrays import with_items
from rowview.schema.types import is_number
from rowview.views.frames import to_polars

_ITEMS = 4
_TEXT_WIDTH = 60
_ITEM_WIDTH = 24
_DAYS = (-719_162, 2_932_896)  # from 1970 to the ends of the years 1 to 9999
_TICKS_A_DAY = {None: 1, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def cells(batch: Batch, name: str) -> list[str]:
    """A text for each row of a column."""
    column = batch.schema[name]
    type, array = column.type, batch.decoded(name)
    if not isinstance(type, Vector):
        return [_scalar(value, _TEXT_WIDTH) for value in python_values(array)]
    if type.sparse:
        rows = batch.get(name, Sparse)
        spans = map(slice, rows.offsets, rows.offsets[1:])
        return [_top_slots(column, rows.indices[span], rows.values[span]) for span in spans]
    if isinstance(type.item, Key) and column.list_keys is not None:
        array = with_items(array, column.list_keys().take)
    elif is_number(type.item) and len(type.shape) == 1 and column.slot_names:
        return [_named(column, row.values) if row.is_valid else "null" for row in array]
    return [_nested(row, _ITEMS) for row in array]


def printable(text: str, width: int | None = None) -> str:
    """One line that cannot drive a terminal, cut to `width` characters."""
    if width is not None and len(text) > width:
        text = text[: width - 1] + "…"
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else repr(c)[1:-1] for c in text)


def python_values(array: pa.Array) -> list[Any]:
    """Polars would panic at a date that Python cannot hold, such as a database's "infinity"."""
    if not pa.types.is_temporal(array.type):
        return array.to_pylist()
    series = to_polars(pa.table([array], ["x"])).to_series()  # Arrow needs pandas for nanoseconds
    if series.dtype not in (pl.Date, pl.Datetime):
        return series.to_list()
    ticks_a_day = _TICKS_A_DAY[getattr(series.dtype, "time_unit", None)]
    days = series.to_physical() // ticks_a_day
    # In a zone's own time, the first and the last day may spill over too.
    margin = getattr(series.dtype, "time_zone", None) is not None
    found = []
    for row, day in enumerate(days):
        if day is not None and not _DAYS[0] + margin <= day <= _DAYS[1] - margin:
            found.append(np.datetime64(day, "D"))
        else:
            found.append(series[row])
    return found


def _scalar(value: object, width: int) -> str:
    if value is None:
        return "null"
    if isinstance(value, str):
        return f'"{printable(value, width)}"'
    if isinstance(value, float):  # an amount keeps its cents, and an id its digits
        return f"{value:.6g}" if abs(value) < 1e4 else f"{round(value, 2):.15g}"
    return printable(str(value), width)


def _item(value: object) -> str:
    is_small = isinstance(value, float) and abs(value) < 100
    return f"{value:.3g}" if is_small else _scalar(value, _ITEM_WIDTH)


def _nested(row: pa.Scalar, limit: int) -> str:
    if not row.is_valid:
        return "null"
    first = row.values[:limit]
    if isinstance(first, pa.FixedSizeListArray | pa.LargeListArray):
        return f"[{_some((_nested(inner, 2) for inner in first), len(row))}]"
    return f"[{_some(map(_item, python_values(first)), len(row))}]"


def _named(column: Column, items: pa.Array) -> str:
    return _top_slots(column, np.arange(len(items)), items.to_numpy(zero_copy_only=False))


def _top_slots(column: Column, slots: Array, values: Array) -> str:
    """The slots of greatest magnitude, or all in their own order if they are few."""
    by = slots if len(slots) <= _ITEMS else -np.abs(values.astype(np.float64))
    top = np.argsort(by, kind="stable")[:_ITEMS]
    names = column.slot_names
    pairs = (
        f"{_slot_name(names[slot]) if names else slot}: {_item(value)}"
        for slot, value in zip(slots[top].tolist(), values[top].tolist(), strict=True)
    )
    return f"{{{_some(pairs, len(slots))}}}"


def _slot_name(name: str) -> str:
    """In quotes only if it could be taken for several, as a topic's "2: cat, dog" could."""
    return _item(name) if ", " in name or ": " in name else printable(name, _ITEM_WIDTH)


def _some(texts: Iterable[str], total: int) -> str:
    shown = list(texts)
    return ", ".join(shown + [f"… {total - len(shown):,} more"] * (total > len(shown)))
