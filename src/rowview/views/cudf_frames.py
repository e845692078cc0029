"""cuDF's frames as batches, and back. Every call to cuDF is in this module.

Numbers and text, and on the way out vectors of numbers, never leave the GPU's memory. Other types
cross the host as Arrow.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.settings import require_gpu
from rowview.errors import import_extra
from rowview.schema import TEXT, Batch, Dense, Key, OnGpu, Sparse, Text
from rowview.schema.arrow_types import read_schema
from rowview.schema.types import item_of
from rowview.views.plan import Partition, Plan, runs
from rowview.views.running import map_batches
from rowview.views.source import Pending, Source

cudf: Any = import_extra("cudf", "cudf")

import cupy as cp  # noqa: E402
import pylibcudf as plc  # noqa: E402

_PARTITION_BYTES = 64 << 20
_PLAIN = (pa.bool_(), pa.float32(), pa.float64())


class CudfTable(Source):
    """A cuDF frame, sliced without copying. Its index is left out."""

    home = "process"
    has_gpu_form = True

    def __init__(self, data: Any, names: Sequence[str]) -> None:
        if isinstance(data, cudf.Series):
            data = data.to_frame(names[0] if len(names) == 1 else data.name or "value")
        self._frame = data.copy(deep=False)
        self._frame.columns = [str(name) for name in data.columns]
        self.schema = read_schema(_types(self._frame))

    def starts_on_gpu(self) -> bool:
        return True

    def source_bytes(self) -> int:
        return int(self._frame.memory_usage(index=False).sum())

    def partitions(self) -> Sequence[Partition]:
        rows = len(self._frame)
        size = rows * _PARTITION_BYTES // (self.source_bytes() + 1) + 1
        return [Partition(run, len(run), run.start) for run in runs(rows, size)]

    def read(self, partition: Partition, columns: Sequence[str]) -> Iterator[Pending]:
        run = partition.place
        yield _pending(self._frame[list(columns)].iloc[run.start : run.stop], self)

    def __str__(self) -> str:
        return f"a cuDF frame of {len(self._frame):,} rows"


def read_row_groups(
    path: Path, groups: range, columns: Sequence[str], source: Plan
) -> Iterator[Pending]:
    """Part of a Parquet file, decoded by the GPU."""
    options = {"row_groups": [list(groups)], "use_pandas_metadata": False}
    yield _pending(cudf.read_parquet(str(path), columns=list(columns), **options), source)


def to_cudf(plan: Plan) -> Any:
    require_gpu()
    frames = list(map_batches(plan, plan.schema.names, _frame, title="Computing"))
    frames = frames or [_frame(Batch.empty(plan.schema, plan.schema.names))]
    return cudf.concat(frames, ignore_index=True)


def _pending(frame: Any, source: Plan) -> Pending:
    return Pending(len(frame), partial(_columns, frame, source))


def _columns(frame: Any, source: Plan, rows: slice) -> dict[str, Any]:
    frame, columns = frame.iloc[rows], {}
    for field in _types(frame):
        name, type = field.name, source.schema[field.name].type
        is_plain = pa.types.is_integer(field.type) or field.type in _PLAIN
        if type == TEXT and field.type in (pa.string(), TEXT):
            columns[name] = OnGpu(_text(frame[name].to_pylibcudf()[0]))
        elif is_plain and type == field.type:
            columns[name] = OnGpu(
                _numbers(frame[name].to_pylibcudf()[0], field.type.to_pandas_dtype())
            )
        else:
            columns[name] = _as_arrow(frame[[name]])[0].combine_chunks()
    return columns


def _types(frame: Any) -> pa.Schema:
    fields = []
    for field in _as_arrow(frame.iloc[:0]).schema:
        dtype = frame[field.name].dtype
        is_nested = isinstance(dtype, (cudf.ListDtype, cudf.StructDtype))  # null, when empty
        fields.append(field.with_type(dtype.to_arrow()) if is_nested else field)
    return pa.schema(fields)


def _as_arrow(frame: Any) -> pa.Table:
    return frame.to_arrow(preserve_index=False)


def _numbers(column: plc.Column, dtype: Any) -> Dense:
    values, valid = _items(column, dtype, column.offset(), column.size()), _valid(column)
    if valid is not None:
        values = cp.where(valid, values, dtype(np.nan if np.dtype(dtype).kind == "f" else 0))
    return Dense(values, valid)


def _text(column: plc.Column) -> Text:
    ends = column.child(0)
    dtype = np.int64 if ends.type().id() == plc.TypeId.INT64 else np.int32
    offsets = _items(ends, dtype, column.offset(), column.size() + 1).astype(np.int64)
    first, last = int(offsets[0]), int(offsets[-1])
    return Text(offsets - first, _items(column, np.uint8, first, last - first), _valid(column))


def _valid(column: plc.Column) -> Any:
    if not column.null_count():
        return None
    return _items(plc.unary.is_valid(column), np.bool_, 0, column.size())


def _items(column: plc.Column, dtype: Any, start: int, count: int) -> Any:
    """Part of a column's own memory, as an array that keeps the column alive."""
    if not count or (data := column.data()) is None:
        return cp.zeros(count, dtype)
    memory = cp.cuda.UnownedMemory(data.ptr, data.size, column)
    first = cp.cuda.MemoryPointer(memory, start * np.dtype(dtype).itemsize)
    return cp.ndarray((count,), dtype, first)


def _frame(batch: Batch) -> Any:
    return cudf.DataFrame({name: _series(batch, name) for name in batch.columns})


def _series(batch: Batch, name: str) -> Any:
    values, type = batch.columns[name], batch.schema[name].type
    match values.buffers if isinstance(values, OnGpu) else None:
        case Dense(items, valid):
            if isinstance(item_of(type), Key):
                valid = items >= 0
            column = _with_nulls(_flat(items), valid)
            for axis in range(items.ndim - 1, 0, -1):
                count = math.prod(items.shape[:axis])
                column = _lists(cp.arange(count + 1) * items.shape[axis], column)
            return cudf.Series.from_pylibcudf(column)
        case Text(offsets, data, valid):
            ends, kind = [_flat(offsets.astype(np.int32))], plc.DataType(plc.TypeId.STRING)
            column = plc.Column(kind, len(batch), plc.gpumemoryview(data), None, 0, 0, ends)
            return cudf.Series.from_pylibcudf(_with_nulls(column, valid))
        case Sparse(offsets, indices, weights):
            parts = {"indices": indices, "values": weights}
            lists = {part: _lists(offsets, _flat(items)) for part, items in parts.items()}
            fields = {part: cudf.Series.from_pylibcudf(each) for part, each in lists.items()}
            return cudf.DataFrame(fields).to_struct()
    array = batch.arrow(name)
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    return cudf.Series.from_arrow(array.cast(_with_plain_lists(array.type)))


def _flat(array: Any) -> plc.Column:
    return plc.Column.from_cuda_array_interface(array.ravel())


def _lists(offsets: Any, items: plc.Column) -> plc.Column:
    children = [_flat(offsets.astype(np.int32)), items]
    return plc.Column(plc.DataType(plc.TypeId.LIST), len(offsets) - 1, None, None, 0, 0, children)


def _with_nulls(column: plc.Column, valid: Any) -> plc.Column:
    if valid is None or valid.all():
        return column
    return column.with_mask(*plc.transform.bools_to_mask(_flat(valid)))


def _with_plain_lists(type: pa.DataType) -> pa.DataType:
    """cuDF has only one kind of list."""
    if pa.types.is_struct(type):
        return pa.struct([(field.name, _with_plain_lists(field.type)) for field in type])
    if pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type):
        return pa.list_(_with_plain_lists(type.value_type))
    return type
