import numpy as np
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import ParameterError, SchemaError

CUBE = np.arange(100 * 6, dtype=np.float32).reshape(100, 2, 3)
SPARSE = sp.random_array((100, 50), density=0.1, rng=0, format="csr")
ROWS = rv.view({"n": np.arange(100), "cube": CUBE, "sparse": SPARSE, "text": ["a"] * 100})


@pytest.mark.parametrize("format", ["arrow", "polars", "numpy"])
@pytest.mark.parametrize(("size", "batch_rows"), [(7, 3), (7, 30), (10, 20), (200, 30), (1, 100)])
def test_sizes_are_exact(format, size, batch_rows):
    with rv.using(batch_rows=batch_rows):
        found = [np.asarray(batch["n"]).tolist() for batch in ROWS.batches(size, format=format)]
    assert found == [list(range(i, min(i + size, 100))) for i in range(0, 100, size)]


def test_arrays_keep_their_shape_and_cannot_change_the_source():
    _, batch = ROWS.batches(60, format="numpy")
    np.testing.assert_equal(batch["cube"], CUBE[60:])
    np.testing.assert_equal(batch["sparse"].toarray(), SPARSE[60:].toarray())
    assert not batch["cube"].flags.writeable


def test_tensors_have_memory_of_their_own():
    pytest.importorskip("torch")
    _, batch = ROWS.batches(60, format="torch")
    np.testing.assert_equal(batch["text"], ROWS.to_numpy("text")[60:])
    np.testing.assert_equal(batch["sparse"].to_dense().numpy(), SPARSE[60:].toarray())
    np.testing.assert_equal(batch["cube"].numpy(), CUBE[60:])
    batch["cube"].zero_()
    assert ROWS.to_numpy("cube")[99, 1, 2] == 599


def test_bad_arguments_fail_before_any_row_is_read():
    with pytest.raises(SchemaError, match="ragged: vector"):
        rv.view({"ragged": [[1], [2, 3]]}).batches(5, format="torch")
    with pytest.raises(ParameterError, match="size"):
        ROWS.batches(0)
    with pytest.raises(ParameterError, match="format"):
        ROWS.batches(5, format="jax")
    with pytest.raises(ParameterError, match="state"):
        ROWS.batches(5, state=3)
