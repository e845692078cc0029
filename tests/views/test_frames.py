import datetime as dt
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from polars.testing import assert_frame_equal

import rowview as rv
from rowview.errors import DataError, ParameterError, SchemaError
from rowview.views.plan import BATCH_BYTES
from rowview.views.running import fold, rebatch, stream

COLUMNS = {"id": [0, 1, 2], "": ["a", None, "c"], "tokens": [["x"], [], ["y", "z"]]}


@pytest.mark.parametrize(
    "make", [dict, pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table, pa.record_batch]
)
def test_every_kind_of_table_gives_the_same_view(make):
    rows = rv.view(make(COLUMNS))
    assert repr(rows.schema) == "Schema(id: int64, : text, tokens: vector<text, *>)"
    assert rows.to_arrow().to_pydict() == COLUMNS
    assert rows.to_polars().to_dict(as_series=False) == COLUMNS
    assert pa.table(rows).to_pydict() == pa.table(rows).to_pydict() == COLUMNS
    assert list(rows.rows(["", "id"])) == [("a", 0), (None, 1), ("c", 2)]


def test_columns_of_any_type_pass_through():
    frame = pl.DataFrame(
        {
            "when": [dt.datetime(2020, 1, 1, tzinfo=dt.UTC), None],
            "clock": [dt.time(3), None],
            "money": [decimal.Decimal("1.10"), None],
            "bytes": [b"\xff", None],
            "nested": [{"a": ["x"]}, None],
            "lists": [[[1], []], None],
            "nothing": [None, None],
        }
    )
    with rv.using(batch_rows=1):
        assert_frame_equal(rv.view(frame).filter(pl.lit(True)).to_polars(), frame)


def test_categoricals_are_read_as_their_values():
    for frame in (
        pl.DataFrame({"c": pl.Series(["b", None, "a"], dtype=pl.Categorical)}),
        pd.DataFrame({"c": pd.Categorical(["b", None, "a"])}),
    ):
        assert rv.view(frame).to_arrow()["c"].to_pylist() == ["b", None, "a"]


def test_memory_is_shared_on_the_way_in_and_never_on_the_way_out():
    dense = np.arange(12.0).reshape(3, 2, 2)
    sparse = sp.random_array((3, 9), density=0.5, format="csr", rng=0)
    rows = rv.view({"dense": dense, "sparse": sparse, "x": pl.Series(dense[:, 0, 0].copy())})
    (batch,) = stream(rows.plan, rows.schema.names)
    assert np.shares_memory(batch["dense"].values, dense)
    assert np.shares_memory(batch["sparse"].values, sparse.data)
    for _ in range(2):
        x, matrix, cube = rows.to_numpy("x"), rows.to_scipy("sparse"), rows.to_numpy("dense")
        assert x.tolist() == [0, 4, 8]
        assert matrix.sum() == sparse.sum() > 0
        assert cube.tolist() == np.arange(12.0).reshape(3, 2, 2).tolist()
        x[:] = matrix.data[:] = cube[:] = 0


def test_sparse_vectors_survive_polars():
    matrix = sp.random_array((5, 1000), density=0.01, format="csr", rng=0)
    frame = rv.view({"v": matrix, "i": range(5)}).to_polars().sort("i", descending=True)
    assert (rv.view(frame).to_scipy("v") != matrix[::-1]).nnz == 0


def test_repeated_sparse_entries_are_summed_in_a_copy():
    matrix = sp.csr_array(([1.0, 2.0], [1, 1], [0, 2]), (1, 2))
    assert rv.view(matrix).to_scipy("features").data.tolist() == [3]
    assert matrix.data.tolist() == [1, 2]


def test_large_ids_beside_nulls_are_not_rounded():
    rows = rv.view({"id": [2**60 + 1, None], "small": [1, None]})
    assert rows.to_numpy("id")[0] == rows.to_pandas()["id"][0] == 2**60 + 1
    np.testing.assert_equal(rows.to_numpy("small"), [1, np.nan])


def test_a_lazy_frame_runs_once_and_not_before_rows_are_pulled():
    runs = []
    query = pl.LazyFrame({"x": range(100)}).map_batches(lambda f: runs.append(1) or f.reverse())
    rows = rv.view(query).filter(pl.col("x") >= 0)
    assert not runs
    with rv.using(memory=1, batch_rows=30):
        assert rows.to_numpy("x").tolist() == rows.to_numpy("x").tolist() == list(range(100))[::-1]
    assert len(runs) == 1


def test_batches_are_bounded_in_bytes_wherever_the_long_rows_are():
    rows = rv.view(pl.DataFrame({"text": ["a"] * 50_000 + ["b" * 100_000] * 100}))
    sizes = [batch.arrow("text").nbytes for batch in stream(rows.plan, ["text"])]
    assert max(sizes) < BATCH_BYTES + 100_100


def test_a_fold_merges_in_order_and_rebatching_is_exact():
    plan = rv.view({"x": range(300)}).plan
    with rv.using(batch_rows=1, threads=3):
        found = fold(plan, ["x"], lambda batch: batch["x"].values, np.concatenate)
    assert found.tolist() == list(range(300))
    batches = list(rebatch(stream(plan, ["x"], max_rows=70), 128))
    assert [len(batch) for batch in batches] == [128, 128, 44]
    assert np.concatenate([batch.row_ids for batch in batches]).tolist() == list(range(300))


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ("reviews.csv", ParameterError, "rowview.read"),
        (None, ParameterError, "NoneType"),
        ({"a": [1], "b": [1, 2]}, DataError, "'b' has 2 rows"),
        ({"a": [1, "x"]}, SchemaError, "'a' must hold values of one type"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), SchemaError, "Two columns are named 'a'"),
    ],
)
def test_bad_data_gets_a_clear_error(data, error, message):
    with pytest.raises(error, match=message):
        rv.view(data)


@pytest.mark.parametrize("nest", [pl.concat_list, pl.concat_arr, pl.struct])
@pytest.mark.parametrize("type", [pl.Categorical, pl.Enum(["x"])])
def test_categoricals_inside_lists_and_structs_are_read_as_text(nest, type):
    frame = pl.DataFrame({"a": ["x", None]})
    found = rv.view(frame.cast(type).select(nest("a"))).to_polars()
    assert found.equals(frame.select(nest("a")))


@pytest.mark.parametrize("make", [pd.array, pd.Index, pd.Series])
def test_nullable_pandas_integers_stay_exact(make):
    ids = [2**53 + 1, None]
    assert rv.view({"id": make(ids, dtype="Int64")}).to_arrow().equals(pa.table({"id": ids}))


def test_sparse_pandas_columns_are_read():
    dummies = pd.get_dummies(pd.Series(["a", "b"]), sparse=True)
    assert list(rv.view(dummies).rows()) == [(True, False), (False, True)]


@pytest.mark.parametrize("make", [list, pd.Series])
@pytest.mark.parametrize("first", [dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.UTC)])
def test_times_of_two_kinds_are_refused(make, first):
    assert rv.view({"t": make([first, None, pd.NaT])}).count() == 3
    with pytest.raises(SchemaError, match="mixes"):
        rv.view({"t": make([first, dt.datetime(2024, 1, 2, 23, 30)])})


def test_whole_decimals_of_any_length_leave_exactly():
    values = [decimal.Decimal(10**30), decimal.Decimal(10**30 + 1), None]
    rows = rv.view({"id": values})
    assert rows.to_numpy("id").tolist() == values
    assert rows.describe()["distinct"].item() == 2
