"""A plan's rows in other libraries' containers."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from rowview.compute.kernels import Array
from rowview.errors import import_extra
from rowview.schema import Batch, Vector, matrices
from rowview.schema.arrow_types import storage_schema
from rowview.views.plan import Plan
from rowview.views.running import collect, map_batches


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
    convert = partial(matrices.to_matrix, names=names)
    parts = list(map_batches(plan, names, convert, title="Computing"))
    return matrices.stack_rows(parts or [convert(Batch.empty(plan.schema, names))])


def to_scipy(plan: Plan, names: Sequence[str]) -> sp.csr_array:
    for name in names:
        matrices.require_numeric(plan.schema[name])
    return sp.csr_array(to_matrix(plan, names))
