import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import rowview as rv
from rowview.errors import ColumnNotFoundError, DataError, ParameterError, SchemaError
from rowview.views.running import collect
from tests.support import Spy

FRAME = pl.DataFrame({"x": [3, None, 1, 4, 1, 5, 9], "y": np.arange(7.0), "g": list("ababccc")})
x, y = pl.col("x"), pl.col("y")


def ids(rows):
    return collect(rows.plan, []).row_ids.tolist()


@pytest.mark.parametrize("batch_rows", [1, 3, 100])
@pytest.mark.parametrize(
    "query",
    [
        lambda f: f.select("g", "x").rename({"g": "x", "x": "g"}),
        lambda f: f.drop("y").head(4),
        lambda f: f.head(0),
        lambda f: f.filter(x > 1, y < 6),
        lambda f: f.filter(x > 100).with_columns(z=x - x.mean()),
        lambda f: f.filter(x > x.mean()).head(2),
        lambda f: f.filter(y > 1).with_columns(z=y.cum_sum().over("g")).filter(y != 3),
        lambda f: f.with_columns(x=y, y=x),
        lambda f: f.with_columns(x - x.mean(), (x * 2).alias("double"), one=1, n=pl.len()),
        lambda f: f.with_columns(pl.col("x", "y") * 2, last=pl.nth(1) + y),
        lambda f: f.with_columns(sum=pl.sum_horizontal(pl.selectors.numeric())).select("sum"),
        lambda f: f.with_columns(s=pl.struct(pl.all())),
    ],
)
def test_a_view_gives_what_polars_does_at_any_batch_size(query, batch_rows):
    with rv.using(batch_rows=batch_rows):
        rows = query(rv.view(FRAME))
        assert_frame_equal(rows.to_polars(), query(FRAME))
        assert rows.count() == len(query(FRAME))


def test_only_the_steps_that_a_column_needs_are_run():
    log = []
    rows = Spy("x", log).transform(rv.view(FRAME)).with_columns(a=pl.col("seen"), b=y * 2)
    rows = rows.with_columns(pl.col("x", "y") + 1).filter(y > 0)
    rows.select("b", "x").to_polars()
    rows.count()
    assert not log
    rows.to_numpy("a")
    assert log == [7]


def test_head_stops_reading():
    log = []
    with rv.using(batch_rows=10, threads=2):
        assert (
            Spy("x", log).transform(rv.view({"x": range(10_000)})).head(15).to_arrow().num_rows
            == 15
        )
    assert sum(log) <= 50


keys = st.lists(
    st.tuples(st.sampled_from([0, 1, 2, None]), st.sampled_from(["a", "", None])), max_size=12
)


@given(
    keys,
    keys,
    st.sampled_from(["inner", "left", "semi", "anti"]),
    st.sampled_from([["a"], ["a", "b"]]),
)
def test_a_join_gives_what_polars_does(left, right, how, on):
    left, right = (
        pl.DataFrame(rows, {"a": pl.Int64, "b": pl.String}, orient="row").with_row_index("i")
        for rows in (left, right)
    )
    with rv.using(batch_rows=3):
        joined = rv.view(left).join(rv.view(right), on, how)
        assert_frame_equal(
            joined.to_polars(), left.join(right, on, how, maintain_order="left_right")
        )
        twice = ids(joined.join(rv.view(right), on, suffix="_again"))
    assert len(set(twice)) == len(twice)


def test_concat_matches_columns_by_name_and_gives_new_ids():
    first = rv.view({"a": np.array([1, 2], np.int8), "b": [None, None]})
    both = rv.concat(first, rv.view({"b": ["x"], "a": [1000]}), first)
    assert list(both.rows()) == [(1, None), (2, None), (1000, "x"), (1, None), (2, None)]
    assert len(set(ids(both))) == 5


def test_concat_never_rounds():
    with pytest.raises(DataError, match="'a' of view 1"):
        rv.concat([rv.view({"a": [2**60 + 1]}), rv.view({"a": [0.5]})]).to_arrow()


def test_explain_shows_each_node():
    lines = rv.view(FRAME).select("x").head(2).explain().splitlines()
    assert lines == ["head 2", "  select x", "    a table of 7 rows"]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda v: v.select("X"), ColumnNotFoundError, "Did you mean 'x'"),
        (lambda v: v.drop("z"), ColumnNotFoundError, "'z'"),
        (lambda v: v.filter(pl.col("gg") > 1), ColumnNotFoundError, "Did you mean 'g'"),
        (lambda v: v.filter(x + 1), SchemaError, "true or false"),
        (lambda v: v.filter("x > 1"), ParameterError, "pl.col"),
        (lambda v: v.with_columns(z="x"), ParameterError, "pl.lit"),
        (lambda v: v.rename({"x": "y"}), SchemaError, "Two columns"),
        (lambda v: v.head(-1), ParameterError, "count of rows"),
        (lambda v: v.join(rv.view({"x": ["3"]}), "x"), SchemaError, "x: int64 to x: text"),
        (lambda v: v.join(FRAME, "x"), ParameterError, "rowview.view"),
        (lambda v: rv.concat(v, v.drop("g")), SchemaError, r"\['g'\]"),
        (lambda v: rv.concat(v, v.with_columns(g=x)), SchemaError, "int64 in view 2, but text"),
    ],
)
def test_a_mistake_fails_when_the_view_is_built(build, error, message):
    with pytest.raises(error, match=message):
        build(rv.view(FRAME))
