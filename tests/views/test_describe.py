import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.views.describe import EXACT_DISTINCT


def described(data):
    """For each column, the figures that apply to it."""
    rows = rv.view(data).describe().drop("type").to_dicts()
    return {row.pop("column"): {k: v for k, v in row.items() if v is not None} for row in rows}


@pytest.mark.parametrize("batch_rows", [1, 3, 100])
def test_each_type_gets_the_figures_that_suit_it(batch_rows):
    data = {
        "x": np.array([1, np.nan, 3, 5]),
        "word": ["né", None, "abcde", "né"],
        "flag": [True, False, True, None],
        "day": [date(2024, 3, 1), date(2023, 1, 2), None, date(2024, 3, 1)],
        "at": [None, None, None, datetime(2024, 1, 1, 12, tzinfo=UTC)],
        "price": [Decimal("1.5"), None, None, None],
        "tokens": [["a", "b"], [], None, ["c"]],
        "sparse": sp.csr_array([[0, 2.0], [0, 0], [4, 6], [0, 0]]),
        "nothing": [None] * 4,
        "struct": [{"a": 1}] * 4,
    }
    with rv.using(batch_rows=batch_rows):
        found = described(data)
    three = {"count": 3, "missing": 1}
    assert found["x"] == three | {"distinct": 3, "mean": 3, "std": 2, "min": 1, "max": 5}
    assert found["word"] == three | {"distinct": 2, "top": "né", "length": 3}
    assert (found["flag"]["top"], found["flag"]["mean"]) == ("True", pytest.approx(2 / 3))
    assert found["day"] == three | {"distinct": 2, "earliest": "2023-01-02", "latest": "2024-03-01"}
    assert found["at"]["earliest"] == found["at"]["latest"] == "2024-01-01 12:00:00+00:00"
    assert found["price"]["mean"] == 1.5
    assert found["tokens"] == three | {"length": 1}
    stored = {"mean": 4, "std": 2, "min": 2, "max": 6, "length": 0.75}
    assert found["sparse"] == {"count": 4, "missing": 0} | stored
    assert found["nothing"] == {"count": 0, "missing": 4}
    assert found["struct"] == {"count": 4, "missing": 0}


def test_keys_are_described_by_their_values():
    keys = rv.ToKey("city").fit_transform(rv.view({"city": ["Oslo", "Rome", "Rome", None]}))
    assert described(keys)["city"] == {"count": 3, "missing": 1, "distinct": 2, "top": "Rome"}


def test_moments_agree_with_numpy_far_from_zero():
    values = 1e9 + np.random.default_rng(0).normal(size=(50_000, 2))
    with rv.using(batch_rows=1000):
        found = described({"x": values[:, 0], "both": values, "odd": np.full(50_000, np.inf)})
    assert found["x"]["std"] == pytest.approx(values[:, 0].std(ddof=1), rel=1e-6)
    assert found["both"]["mean"] == pytest.approx(values.mean(), abs=1e-4)
    assert found["odd"]["max"] == np.inf


def test_distinct_values_are_counted_exactly_and_then_estimated():
    ids = np.arange(300_000)
    found = described({"few": ids % EXACT_DISTINCT, "many": (ids % 100_000).astype(str)})
    assert found["few"]["distinct"] == EXACT_DISTINCT
    assert found["many"]["distinct"] == pytest.approx(100_000, rel=0.03)
    assert "top" not in found["many"]


def test_no_rows():
    empty = pa.table({"x": pa.array([], pa.int8()), "t": pa.array([], pa.string())})
    assert list(described(empty).values()) == [{"count": 0, "missing": 0, "distinct": 0}] * 2


def test_one_pass_in_memory_that_does_not_follow_the_rows():
    seen = []

    def watched(series):
        seen.append(len(series))
        return series

    rows = rv.view({"x": np.arange(8_000_000)})
    rows = rows.with_columns(pl.col("x").map_batches(watched, pl.Int64, is_elementwise=True))
    rows.head().describe()
    seen.clear()
    tracemalloc.start()
    with rv.using(threads=1):
        found = rows.describe()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(seen) == found["count"].item() == 8_000_000
    assert peak < 16 << 20
