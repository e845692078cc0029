"""A profile of every column, from one pass whose memory does not grow with the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.hashing import salted
from rowview.compute.kernels import Array, frozen
from rowview.compute.moments import merge_moments, moments_of
from rowview.schema import TEXT, Batch, Column, Key, Type, Vector
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.keys import hash_values
from rowview.schema.types import describe, is_category, is_number, is_text, is_time, item_of
from rowview.views.display_cells import python_values
from rowview.views.frames import to_polars
from rowview.views.plan import Plan
from rowview.views.running import fold

EXACT_DISTINCT = 1 << 14
"""Up to this many values are counted exactly. Beyond it the standard error is 0.8%."""

_TALLY_BYTES = 1 << 20

_PROFILE = pl.Schema(
    dict.fromkeys(["column", "type"], pl.String())
    | dict.fromkeys(["count", "missing", "distinct"], pl.Int64())
    | {"top": pl.String()}
    | dict.fromkeys(["mean", "std", "min", "max", "length"], pl.Float64())
    | dict.fromkeys(["earliest", "latest"], pl.String())
)


@dataclass
class _Summary:
    """Some rows of one column. A part is None where it does not apply to the column's type.

    Attributes:
        hashes: The least hashes of the values, sorted. How densely they lie tells how many there
            are in all.
        tally: Each value and its count, unless there are too many.
        times: The earliest and the latest, or nothing.
    """

    count: int = 0
    missing: int = 0
    items: int | None = None
    moments: Array | None = None
    hashes: Array | None = None
    tally: pa.Table | None = None
    times: list[pa.Scalar] = field(default_factory=list)


def profile(plan: Plan) -> pl.DataFrame:
    summarize = partial(_summarize_batch, plan.schema.names)
    summaries = fold(plan, plan.schema.names, summarize, _merge_batches, title="Describing")
    return pl.DataFrame(list(map(_row, plan.schema, summaries)), _PROFILE)


def _summarize_batch(names: Sequence[str], batch: Batch) -> list[_Summary]:
    return [_summarize(batch.arrow(name), batch.schema[name].type) for name in names]


def _summarize(array: pa.Array, type: Type) -> _Summary:
    array = array.storage.flatten()[1] if isinstance(type, Vector) and type.sparse else array
    values = array.drop_null()
    if pa.types.is_floating(values.type):
        values = values.filter(pc.invert(pc.is_nan(values)))
    found = _Summary(len(values), len(array) - len(values))
    if isinstance(type, Vector):
        for _ in type.shape:
            values = values.flatten()
        found.items = len(values)
    elif is_text(type):
        found.items = pc.sum(pc.utf8_length(values), min_count=0).as_py()
    if is_number(item_of(type)):
        floats = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        found.moments = moments_of(frozen(floats), 1)
    if is_time(type) and len(values):
        found.times = list(pc.min_max(values).values())
    if is_text(type) or isinstance(type, Key) or pa.types.is_boolean(array.type):
        values, counts = pc.value_counts(values).flatten()
        found.tally = _if_small(pa.table({"value": values, "count": counts}))
    if is_category(type):
        if pa.types.is_decimal(values.type):  # which may be too long for any number
            values, type = values.cast(TEXT), TEXT
        found.hashes = _least(salted(hash_values(to_buffers(values, type)), 0))
    return found


def _merge_batches(batches: list[list[_Summary]]) -> list[_Summary]:
    return [_merge(parts) for parts in zip(*batches, strict=True)]


def _merge(parts: Sequence[_Summary]) -> _Summary:
    def of_all(name: str) -> list[Any]:
        values = [getattr(part, name) for part in parts]
        return [] if any(value is None for value in values) else values

    found = _Summary(sum(of_all("count")), sum(of_all("missing")))
    if items := of_all("items"):
        found.items = sum(items)
    if moments := of_all("moments"):
        found.moments = merge_moments(moments)
    if hashes := of_all("hashes"):
        found.hashes = _least(np.concatenate(hashes))
    if tallies := of_all("tally"):
        by_value = pa.concat_tables(tallies).group_by("value", use_threads=False)
        sums = by_value.aggregate([("count", "sum")])
        found.tally = _if_small(pa.table({"value": sums["value"], "count": sums["count_sum"]}))
    times = sorted((time for part in parts for time in part.times), key=lambda time: time.value)
    found.times = times[:1] + times[-1:]
    return found


def _least(hashes: Array) -> Array:
    """One more than `EXACT_DISTINCT` at most, which shows that there were more."""
    ordered = np.sort(hashes)
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_new][: EXACT_DISTINCT + 1].copy()


def _if_small(tally: pa.Table) -> pa.Table | None:
    return tally if len(tally) <= EXACT_DISTINCT and tally.nbytes <= _TALLY_BYTES else None


def _row(column: Column, found: _Summary) -> dict[str, Any]:
    row: dict[str, Any] = {"column": column.name, "type": describe(column.type)}
    row |= {"count": found.count, "missing": found.missing}
    if found.hashes is not None:
        row["distinct"] = min(_distinct(found.hashes), found.count)
    if found.tally:
        top = found.tally.sort_by([("count", "descending"), ("value", "ascending")])["value"][:1]
        row["top"] = _text(top if column.list_keys is None else column.list_keys().take(top))
    if found.moments is not None:
        count, mean, spread, low, high = found.moments[:, 0].tolist()
        if count:
            row |= {"mean": mean, "min": low, "max": high}
        if count > 1:
            row["std"] = (spread / (count - 1)) ** 0.5
    if found.items is not None and found.count:
        row["length"] = found.items / found.count
    for name, time in zip(("earliest", "latest"), found.times, strict=False):
        row[name] = str(python_values(pa.repeat(time, 1))[0])
    return row


def _distinct(hashes: Array) -> int:
    if len(hashes) <= EXACT_DISTINCT:
        return len(hashes)
    return max(len(hashes), round(EXACT_DISTINCT * 2**64 / int(hashes[-1])))


def _text(one: pa.Array | pa.ChunkedArray) -> str:
    return str(to_polars(pa.table([one], ["x"])).item())
