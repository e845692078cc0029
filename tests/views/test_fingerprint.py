import os

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import DataError


def state_of(rows):
    return rows.cursor(seed=0).state()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([1, 2, 3], [1, 3, 2]),
        ([1, 0], [1, None]),
        (["a", "b"], ["a", "c"]),
        (np.eye(2), np.ones((2, 2))),
        (sp.csr_array(np.eye(2)), sp.csr_array(np.eye(2)[::-1])),
        (pa.array([["a"], ["b"], []]), pa.array([["a", "b"], [], []])),
    ],
)
def test_a_state_refuses_other_values(before, after):
    state = state_of(rv.view({"x": before}))
    with rv.using(batch_rows=1):
        assert rv.view({"x": before}).cursor(seed=0, state=state).move_next()
    with pytest.raises(DataError, match="other data"):
        rv.view({"x": after}).cursor(seed=0, state=state)


def test_a_state_refuses_a_file_that_has_changed(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("n\n1\n2\n")
    os.utime(path, (0, 0))
    state = state_of(rv.read(path))
    assert state == state_of(rv.read(path))
    path.write_text("n\n1\n3\n")
    with pytest.raises(DataError, match="other data"):
        rv.read(path).cursor(seed=0, state=state)


def test_a_state_tells_views_of_the_same_data_apart():
    rows = rv.view(pl.DataFrame({"n": range(9), "s": [{"a": 1}] * 9}))
    views = [
        *rows.split(0.2),
        rows.split(0.3)[0],
        rows.split(0.2, seed=1)[0],
        *(rows.filter(pl.col("n") > n) for n in (1, 2)),
        *(rows.shard(rank, 2) for rank in (0, 1)),
        *(rows.shuffle(epoch=epoch) for epoch in (0, 1)),
    ]
    assert len({state_of(view)["view"] for view in views}) == len(views)
