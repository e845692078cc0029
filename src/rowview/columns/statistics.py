"""Statistics of each slot of numeric columns. Nulls and NaN are left out; infinity is refused."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from rowview.compute.kernels import Array, frozen
from rowview.compute.moments import COUNT, HIGH, LOW, MEAN, SPREAD, merge_moments, moments_of
from rowview.compute.settings import settings
from rowview.compute.threads import ordered_map
from rowview.errors import DataError
from rowview.schema import Batch, Dense, Sparse, Type, Vector
from rowview.schema.types import is_numeric, width
from rowview.views.plan import Plan, row_count
from rowview.views.running import fold, map_batches
from rowview.views.sorting import Sorter
from rowview.views.store import Stored


def is_dense_numeric(type: Type) -> bool:
    return is_numeric(type) and not (isinstance(type, Vector) and type.sparse)


def as_floats(column: Dense) -> Array:
    """The values as (rows, slots) floats, with NaN for null. Only float32 stays narrow."""
    values = column.values
    if values.dtype.kind != "f":
        values = values.astype(np.float64)
        if column.valid is not None:
            values[~column.valid] = np.nan
    return values.reshape(len(values), math.prod(values.shape[1:]))


def moments(plan: Plan, names: Sequence[str]) -> dict[str, Array]:
    """For each column, a (5, slots) array whose rows `compute.moments` names."""
    found = fold(plan, names, partial(_moments, names), _merge, title="Measuring columns")
    for name, each in zip(names, found, strict=True):
        if not np.isfinite(each[[MEAN, SPREAD]]).all():
            raise _not_finite(name)
    return dict(zip(names, found, strict=True))


def quantiles(plan: Plan, names: Sequence[str], shares: Array) -> dict[str, Array]:
    """For each dense column, (shares, slots) exact quantiles; NaN for a slot with no values.

    Between two values they interpolate linearly, as NumPy does.
    """
    slots = [(name, i) for name in names for i in range(width(plan.schema[name].type) or 0)]
    rows = row_count(plan.partitions())
    if rows is None or 8 * rows * len(slots) > settings().memory:
        plan = Stored(plan, names)
        rows = row_count(plan.partitions()) or 0
    at_once = max(1, settings().memory // (8 * rows + 1))
    found: list[Array] = []
    for start in range(0, len(slots), at_once):
        group = slots[start : start + at_once]
        sorters = [Sorter() for _ in group]
        columns = [name for name, _ in group]
        for runs in map_batches(plan, columns, partial(_values, group), title="Measuring columns"):
            for sorter, run in zip(sorters, runs, strict=True):
                sorter.add(run)
        found += ordered_map(partial(_select, shares), sorters)
    table = np.reshape(found, (len(slots), len(shares))).T
    return {name: table[:, [column == name for column, _ in slots]] for name in names}


def _moments(names: Sequence[str], batch: Batch) -> list[Array]:
    columns = (batch[name] for name in names)
    return [
        _sparse_moments(column) if isinstance(column, Sparse) else _dense_moments(column)
        for column in columns
        if isinstance(column, Dense | Sparse)
    ]


def _dense_moments(column: Dense) -> Array:
    values = as_floats(column).astype(np.float64, copy=False)
    return (
        moments_of(frozen(values.ravel()), values.shape[1]) if values.shape[1] else np.zeros((5, 0))
    )


def _sparse_moments(column: Sparse) -> Array:
    """What is not stored counts as zero."""
    absent = np.isnan(column.values)
    slots, values = column.indices[~absent], column.values[~absent].astype(np.float64)
    per_slot = partial(np.bincount, minlength=column.size)
    found = np.zeros((5, column.size))
    found[COUNT] = len(column) - per_slot(column.indices[absent])
    zeros = found[COUNT] - per_slot(slots)
    with np.errstate(invalid="ignore"):
        found[MEAN] = per_slot(slots, values) / np.maximum(found[COUNT], 1)
        found[SPREAD] = (
            per_slot(slots, (values - found[MEAN, slots]) ** 2) + zeros * found[MEAN] ** 2
        )
    np.minimum.at(found[LOW], slots, values)
    np.maximum.at(found[HIGH], slots, values)
    return found


def _merge(parts: list[list[Array]]) -> list[Array]:
    return [merge_moments(column) for column in zip(*parts, strict=True)]


def _values(slots: Sequence[tuple[str, int]], batch: Batch) -> list[Array]:
    columns = {name: as_floats(batch.get(name, Dense)) for name in batch.columns}
    runs = []
    for name, slot in slots:
        values = columns[name][:, slot].astype(np.float64, copy=False)
        if not (finite := np.isfinite(values)).all():
            if np.isinf(values).any():
                raise _not_finite(name)
            values = values[finite]
        runs.append(values)
    return runs


def _select(shares: Array, sorter: Sorter) -> Array:
    if not len(sorter):
        return np.full(len(shares), np.nan)
    places = shares * (len(sorter) - 1)
    ranks = np.stack([np.floor(places), np.ceil(places)]).astype(np.int64)
    found, start = np.empty(ranks.shape), 0
    for run in sorter.ranges():
        here = (ranks >= start) & (ranks < start + len(run))
        found[here] = run[ranks[here] - start]
        start += len(run)
    return found[0] + (found[1] - found[0]) * (places - ranks[0])


def _not_finite(name: str) -> DataError:
    return DataError(f"Column {name!r} holds an infinity, or numbers too large to measure.")
