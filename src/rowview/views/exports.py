"""A plan's rows in other libraries' containers."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import scipy.sparse as sp
from polars.io.plugins import register_io_source

from rowview.compute.kernels import Array
from rowview.compute.threads import ordered_map
from rowview.errors import import_extra
from rowview.schema import Batch, Key, Vector, matrices
from rowview.schema.arrow_types import storage_schema
from rowview.schema.types import is_number, item_of
from rowview.views.frames import to_polars
from rowview.views.plan import Plan, row_count
from rowview.views.relational import Head
from rowview.views.running import collect, map_batches, stream


def to_reader(plan: Plan, title: str | None = None) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(
        storage_schema(plan.schema), record_batches(plan, title)
    )


def record_batches(plan: Plan, title: str | None) -> Iterator[pa.RecordBatch]:
    return map_batches(plan, plan.schema.names, Batch.to_arrow, title=title)


def to_table(plan: Plan) -> pa.Table:
    return pa.Table.from_batches(
        list(record_batches(plan, "Computing")), storage_schema(plan.schema)
    )


def to_lazy(plan: Plan) -> pl.LazyFrame:
    schema = to_polars(storage_schema(plan.schema).empty_table()).schema
    return register_io_source(
        partial(_scan, plan, copy_context()), schema=schema, explain_name="rowview"
    )


def _scan(
    plan: Plan,
    caller: Context,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    rows: int | None,
    _: object,
) -> Iterator[pl.DataFrame]:
    """What Polars asks of a source: the first `rows`, then those of them that pass `predicate`."""
    names = plan.schema.names if columns is None else columns
    frames = map_batches(plan if rows is None else Head(plan, rows), names, _frame)
    context = caller.copy()  # Polars' own threads know nothing of `using`
    while (frame := context.run(next, frames, None)) is not None:
        yield frame if predicate is None else frame.filter(predicate)


def _frame(batch: Batch) -> pl.DataFrame:
    return to_polars(batch.to_arrow()) if batch.columns else pl.DataFrame(height=len(batch))


def to_pandas(plan: Plan) -> Any:
    pandas = import_extra("pandas", "pandas")
    table = to_table(plan)
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count:  # floats would round large ids
            nullable = pandas.api.types.pandas_dtype(str(column.type).title().replace("Ui", "UI"))
            frame[name] = nullable.__from_arrow__(column)
    return frame


def to_numpy(plan: Plan, name: str) -> Array:
    if isinstance(plan.schema[name].type, Vector):
        convert = partial(matrices.to_numpy, name=name)
        if parts := list(map_batches(plan, [name], convert, title="Computing")):
            return np.concatenate(parts)
    # One null changes how a column of scalars is held, so it is converted whole.
    return np.require(matrices.to_numpy(collect(plan, [name], title="Computing"), name), None, "W")


def to_matrix(plan: Plan, names: Sequence[str]) -> matrices.Matrix:
    """Columns side by side: sparse if any of them is."""
    rows, blank = row_count(plan.partitions()), Batch.empty(plan.schema, names)
    convert = partial(matrices.to_matrix, names=names)
    if (
        rows
        and isinstance(like := convert(blank), np.ndarray)
        and _has_one_dtype(like, plan, names)
    ):
        # Memory that is touched for the first time costs more than most steps do, so the matrix is
        # the only large allocation, and the threads share its page faults.
        order: Any = "F" if like.shape[1] == len(names) else "C"
        matrix = np.empty((rows, like.shape[1]), like.dtype, order)
        placed = _with_starts(stream(plan, names, title="Computing"))
        deque(ordered_map(partial(_fill, matrix, names), placed), maxlen=0)
        return matrix
    parts = list(map_batches(plan, names, convert, title="Computing"))
    return matrices.stack_rows(parts or [convert(blank)])


def _has_one_dtype(like: Array, plan: Plan, names: Sequence[str]) -> bool:
    """Whether no null can change the matrix's type, as one among integers would."""
    items = [item_of(plan.schema[name].type) for name in names]
    is_wide = like.dtype == np.float64
    return all(
        isinstance(i, Key) or pa.types.is_floating(i) or (is_wide and is_number(i)) for i in items
    )


def _with_starts(batches: Iterator[Batch]) -> Iterator[tuple[int, Batch]]:
    start = 0
    for batch in batches:
        yield start, batch
        start += len(batch)


def _fill(matrix: Array, names: Sequence[str], placed: tuple[int, Batch]) -> None:
    (start, batch), left = placed, 0
    for name in names:
        block = matrices.to_matrix(batch, [name])
        matrix[start : start + len(batch), left : left + block.shape[1]] = block
        left += block.shape[1]


def to_scipy(plan: Plan, names: Sequence[str]) -> sp.csr_array:
    for name in names:
        matrices.require_numeric(plan.schema[name])
    return sp.csr_array(to_matrix(plan, names))
