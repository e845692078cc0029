import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowview.errors import DataError
from rowview.schema import TEXT, Dense, keys
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.keys import KeyIndex, hash_values

KINDS = [
    (TEXT, st.text("abé\0", max_size=10)),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.integers(-5, 5)),
    (pa.uint8(), st.integers(0, 255)),
    (pa.float64(), st.floats(allow_nan=False)),
    (pa.bool_(), st.booleans()),
    (pa.date32(), st.dates()),
]


@pytest.mark.parametrize(("type", "values"), KINDS, ids=[str(type) for type, _ in KINDS])
@given(data=st.data())
def test_an_index_equals_a_dict(type, values, data):
    first, second, asked = (data.draw(st.lists(values | st.none(), max_size=40)) for _ in range(3))
    index, known = KeyIndex(type), {}
    for part in (first, second):
        expected = [-1 if v is None else known.setdefault(v, len(known)) for v in part]
        assert index.add(to_buffers(pa.array(part, type), type)).tolist() == expected
    index = pickle.loads(pickle.dumps(index))
    assert index.values.to_pylist() == list(known)
    found = index.find(to_buffers(pa.array(asked, type), type))
    assert found.tolist() == [known.get(value, -1) for value in asked]


def test_texts_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(keys, "hash_values", lambda column: np.zeros(len(column), np.uint64))
    words = to_buffers(pa.array(["ab", "ac", "a", "ac"], TEXT), TEXT)
    assert KeyIndex(TEXT).add(words).tolist() == [0, 1, 2, 1]


def test_numbers_match_by_value_and_never_by_wrapping():
    index = KeyIndex.of(pa.array([2, -1, 0]))
    assert index.find(Dense(np.array([2.0, 2.5, np.nan, 1e30]))).tolist() == [0, -1, -1, -1]
    assert index.find(Dense(np.array([2**64 - 1, 2], np.uint64))).tolist() == [-1, 0]
    with pytest.raises(DataError, match="do not fit"):
        index.add(Dense(np.array([0.5])))


def test_a_hash_does_not_depend_on_the_type_of_a_whole_number():
    hashes = {tuple(hash_values(Dense(np.array([-3, 0, 7], dtype)))) for dtype in "bqfd"}
    assert len(hashes) == 1
