import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

from rowview.errors import ColumnNotFoundError, DataError
from rowview.schema import Column, Key, Schema, Sparse, Vector
from rowview.schema.arrow_arrays import to_arrow, to_buffers
from rowview.schema.arrow_types import conform, read_type

ARRAYS = [
    pa.array([0, 2**62 + 1, None, -4]),
    pa.array([0, 1.5, None, 3], pa.float32()),
    pa.array([True, False, None, True]),
    pa.array([None, dt.date(2020, 1, 2), None, dt.date(1900, 1, 1)]),
    pa.array([None, dt.datetime(2020, 1, 2, tzinfo=dt.UTC), None]),
    pa.array(["skipped", "é", None, ""], pa.string_view()),
    pa.array(["a", "b", None, "b"]).dictionary_encode(),
    pa.array([[9], [1, None], None, []]),
    pa.array([["z"], ["a", None], None, []]),
    pa.array([["y", "z"], ["a", "b"], None], pa.list_(pa.string(), 2)),
    pa.array([[[0, 0]], [[1, 2]], [[3, None]]], pa.list_(pa.list_(pa.int8(), 2), 1)),
    pa.array([[], [[1, 2], [3, 4]], None], pa.list_(pa.list_(pa.float64(), 2))),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.type))
@pytest.mark.parametrize("start", [0, 1, 4])
def test_buffers_hold_what_a_slice_of_an_array_does(array, start):
    type = read_type(array.type)
    back = to_arrow(to_buffers(conform(array, type)[start:], type), type)
    back.validate(full=True)
    assert back.to_pylist() == array[start:].to_pylist()


def test_bytes_under_a_null_are_not_text():
    parts = [pa.array([True, False]).buffers()[1], pa.py_buffer(np.array([0, 1, 4]))]
    array = pa.Array.from_buffers(pa.large_string(), 2, [*parts, pa.py_buffer(b"abcd")])
    assert to_buffers(array, array.type).data.tobytes() == b"a"


def test_a_null_vector_is_a_row_of_nulls():
    array = pa.array([None, [1.0, 2.0]], pa.list_(pa.float64(), 2))
    np.testing.assert_equal(to_buffers(array, read_type(array.type)).values, [[np.nan] * 2, [1, 2]])


@pytest.mark.parametrize("index", [-1, 3])
def test_indices_out_of_range_never_reach_a_kernel(index):
    type = Vector(pa.float64(), 3, sparse=True)
    array = to_arrow(Sparse(np.array([0, 1]), np.array([index], np.int32), np.ones(1), 3), type)
    with pytest.raises(DataError, match="outside"):
        to_buffers(array, type)
    with pytest.raises(DataError, match="holds keys"):
        to_buffers(pa.array([index], pa.int32()), Key(3))


def test_annotations_are_built_once_and_only_on_request():
    calls = []
    column = Column("v", Vector(pa.float32(), 1), lambda: calls.append(1) or ["a"])
    schema = Schema([column]).with_columns([Column("w", Key(2))])
    assert not calls
    assert schema["v"].slot_names == schema["v"].slot_names == ["a"]
    assert calls == [1]


def test_a_missing_column_names_the_closest():
    schema = Schema(Column(name, pa.int8()) for name in ["Text", "label", "source"])
    with pytest.raises(
        ColumnNotFoundError, match=r"^There is no column 'txet'. Did you mean 'Text'\?"
    ):
        schema["txet"]


@pytest.mark.parametrize("start", [0, 100])
def test_conforming_a_slice_of_lists_converts_only_its_own_items(start):
    lists = pa.array([[str(i)] for i in range(1000)], pa.large_list(pa.string_view()))
    found = conform(lists[start : start + 2], read_type(lists.type))
    assert found.values.to_pylist() == [str(start), str(start + 1)]


def test_a_list_of_sparse_vectors_opens_as_ragged_sparse_rows():
    steps = Sparse(np.array([0, 1, 3]), np.array([4, 0, 2], np.int32), np.array([1.0, 2, 3]), 5)
    lists = pa.LargeListArray.from_arrays([0, 0, 2], to_arrow(steps, Vector(pa.float64(), 5, True)))
    opened = to_buffers(lists, read_type(lists.type))
    assert (opened.offsets.tolist(), opened.items.indices.tolist()) == ([0, 0, 2], [4, 0, 2])
    assert to_arrow(opened, read_type(lists.type)).equals(lists)


@pytest.mark.parametrize("type", [pa.string(), pa.string_view()])
def test_any_of_arrows_strings_opens_as_text(type):
    text = to_buffers(pa.array(["x", "yz"], type), pa.large_string())
    assert (text.offsets.tolist(), text.data.tobytes()) == ([0, 1, 3], b"xyz")
