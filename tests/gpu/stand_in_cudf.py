"""Arrow standing in for the part of cuDF and pylibcudf that rowview calls. The layouts are alike.

It checks rowview's handling of offsets, slices and nulls. It cannot check that cuDF behaves so.
"""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.gpu.stand_in_cupy import unwrap


class Column:
    def __init__(self, kind, size, data, mask, null_count, offset, children):
        offsets, *items = (child.array for child in children)
        assert (offsets.type, len(offsets)) == (pa.int32(), size + 1)
        if kind == "list":
            self.array = pa.ListArray.from_arrays(offsets, *items)
        else:
            self.array = pa.StringArray.from_buffers(size, offsets.buffers()[1], pa.py_buffer(data))

    @classmethod
    def of(cls, array):
        column = object.__new__(cls)
        column.array = array
        return column

    @classmethod
    def from_cuda_array_interface(cls, values):
        return cls.of(pa.array(unwrap(values)))

    def data(self):
        buffer = self.array.buffers()[-1]
        if self.array.type == pa.bool_():  # cuDF gives each a byte
            flags = self.array.fill_null(True).to_pylist()
            buffer = self._bytes = pa.py_buffer(bytes(self.offset()) + bytes(flags))
        return SimpleNamespace(ptr=buffer.address, size=buffer.size)

    def child(self, _):
        dtype = np.int64 if self.array.type == pa.large_string() else np.int32
        return Column.of(pa.array(np.frombuffer(self.array.buffers()[1], dtype)))

    def with_mask(self, valid, null_count):
        return Column.of(self.array.take(pa.array(np.arange(len(valid)), mask=~valid)))

    def type(self):
        return SimpleNamespace(id=lambda: self.array.type)

    def size(self):
        return len(self.array)

    def offset(self):
        return self.array.offset

    def null_count(self):
        return self.array.null_count


class ListDtype:
    def __init__(self, type):
        self.to_arrow = lambda: type


StructDtype = ListDtype


class Series:
    name = None

    def __init__(self, array):
        self.array = array
        self.dtype = ListDtype(array.type) if pa.types.is_nested(array.type) else None

    @classmethod
    def from_arrow(cls, array):
        assert "large_list" not in str(array.type)
        assert "fixed_size_list" not in str(array.type)
        return cls(array)

    @classmethod
    def from_pylibcudf(cls, column):
        return cls(column.array)

    def to_pylibcudf(self):
        return Column.of(self.array), {}

    def to_arrow(self):
        is_blank = self.dtype and self.array.null_count == len(self.array)
        return pa.nulls(len(self.array)) if is_blank else self.array

    def to_frame(self, name):
        return DataFrame({name: self})


class DataFrame:
    def __init__(self, columns):
        self.columns, self._arrays = list(columns), [each.array for each in columns.values()]

    @classmethod
    def from_arrow(cls, table):
        columns = zip(table.column_names, table.combine_chunks().columns, strict=True)
        return cls({n: Series(c.chunk(0) if len(c) else c.combine_chunks()) for n, c in columns})

    def to_arrow(self, preserve_index=None):
        return pa.table({name: self[name].to_arrow() for name in self.columns})

    def to_struct(self):
        return Series(pa.StructArray.from_arrays(self._arrays, self.columns))

    def copy(self, deep):
        return self[self.columns]

    def memory_usage(self, index):
        return np.array([array.nbytes for array in self._arrays])

    @property
    def iloc(self):
        return self

    def __len__(self):
        return len(self._arrays[0])

    def __getitem__(self, key):
        if isinstance(key, slice):
            return DataFrame({name: Series(self[name].array[key]) for name in self.columns})
        if isinstance(key, list):
            return DataFrame({name: self[name] for name in key})
        return Series(self._arrays[self.columns.index(key)])


def concat(frames, ignore_index):
    return DataFrame.from_arrow(pa.concat_tables([pa.table(f._arrays, f.columns) for f in frames]))


def read_parquet(path, columns, row_groups, use_pandas_metadata):
    return DataFrame.from_arrow(pq.ParquetFile(path).read_row_groups(*row_groups, columns))


pylibcudf = SimpleNamespace(
    Column=Column,
    DataType=str,
    TypeId=SimpleNamespace(LIST="list", STRING="string", INT64=pa.int64()),
    gpumemoryview=unwrap,
    unary=SimpleNamespace(is_valid=lambda column: Column.of(column.array.is_valid())),
    transform=SimpleNamespace(bools_to_mask=lambda flags: (np.array(flags.array.to_pylist()), 0)),
)
