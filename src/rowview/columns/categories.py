"""What the steps over categories share: counting them, and mapping items to keys."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.schema import Batch, Buffers, Dense, Key, Ragged, Type, Vector
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.keys import KeyIndex
from rowview.schema.types import is_category, item_of
from rowview.views.running import fold
from rowview.views.view import View

Counts = tuple[pa.Array, Array]
"""Distinct values, and how often each occurs."""


def holds_categories(type: Type) -> bool:
    """True for a category, or a flat list of them."""
    if isinstance(type, Vector):
        return len(type.shape) == 1 and not type.sparse and is_category(type.item)
    return is_category(type)


def as_keys(type: Type, count: int | None) -> Type:
    """`type` with keys for its items."""
    return replace(type, item=Key(count)) if isinstance(type, Vector) else Key(count)


def map_items(column: Buffers, function: Callable[[Buffers], Array]) -> Dense | Ragged:
    """A column of the same layout, whose items are `function` of the old ones."""
    if isinstance(column, Ragged):
        return Ragged(column.offsets, Dense(function(column.items)), column.valid)
    return Dense(function(column))


def count_categories(rows: View, names: Sequence[str]) -> dict[str, Counts]:
    """Each column's values, without nulls and NaN, in ascending order, from one pass."""
    merged = fold(rows.plan, names, partial(_count, names), _merge, title="Counting categories")
    ordered = {}
    for name, (values, counts) in zip(names, merged, strict=True):
        order = pc.sort_indices(values)
        ordered[name] = values.take(order), counts[order.to_numpy()]
    return ordered


def commonest(counts: Counts, least: int, most: int | None) -> pa.Array:
    """The values seen `least` times or more, up to `most` of them. Ties go to the lower value."""
    values, times = counts
    kept = np.flatnonzero(times >= least)
    if most is not None:
        kept = np.sort(kept[np.argsort(-times[kept], kind="stable")[:most]])
    return values.take(kept)


def _count(names: Sequence[str], batch: Batch) -> list[Counts]:
    found = []
    for name in names:
        column, index = batch[name], KeyIndex(item_of(batch.schema[name].type))
        keys = index.add(column.items if isinstance(column, Ragged) else column)
        found.append((index.values, np.bincount(keys.ravel() + 1, minlength=1)[1:]))
    return found


def _merge(parts: list[list[Counts]]) -> list[Counts]:
    merged = []
    for column in zip(*parts, strict=True):
        values = pa.concat_arrays([values for values, _ in column])
        index = KeyIndex(values.type)
        keys = index.add(to_buffers(values, values.type))
        times = np.bincount(keys, np.concatenate([times for _, times in column]))
        merged.append((index.values, times.astype(np.int64)))
    return merged
