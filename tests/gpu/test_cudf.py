from datetime import datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rowview as rv
from rowview.schema import OnGpu
from rowview.views.running import stream

cudf = pytest.importorskip("cudf")
pytestmark = pytest.mark.gpu

TABLE = pa.table(
    {
        "text": ["red fox", None, "", "né", "red hen", "fox"],
        "count": [1, None, 2**60, 4, 5, None],
        "share": pa.array([0.5, 1.5, None, 2.5, 3.5, 4.5], pa.float32()),
        "flag": [True, False, None, True, False, True],
        "when": [datetime(2024, 1, day) for day in range(1, 7)],
        "list": [[1], [], None, [2, 3], [4], [5]],
    }
)


@pytest.fixture(params=["frame", "file"])
def rows(request, tmp_path):
    if request.param == "frame":
        return rv.view(cudf.DataFrame.from_arrow(TABLE))
    pq.write_table(TABLE, tmp_path / "rows.parquet", row_group_size=5)
    return rv.read(tmp_path / "rows.parquet", device="cuda")


def test_numbers_and_text_stay_on_the_gpu(rows):
    batch = next(stream(rows.plan, rows.schema.names))
    there = [name for name, column in batch.columns.items() if isinstance(column, OnGpu)]
    assert there == ["text", "count", "share", "flag"]


@pytest.mark.parametrize("batch_rows", [1, 4, 100])
def test_values_survive_both_ways(rows, batch_rows):
    with rv.using(batch_rows=batch_rows):
        assert rows.to_arrow().to_pylist() == TABLE.to_pylist()
        assert rows.to_cudf().to_arrow().to_pylist() == TABLE.to_pylist()
        np.testing.assert_array_equal(rows.to_numpy("share"), rv.view(TABLE).to_numpy("share"))
        assert rows.count() == 6


def test_rows_from_the_host_and_no_rows_become_frames():
    rows = rv.view({"vector": np.eye(2, dtype=np.float32), "name": ["a", "b"]})
    assert rows.to_cudf().to_arrow().to_pylist() == rows.to_arrow().to_pylist()
    assert rows.head(0).to_cudf().to_arrow().shape == (0, 2)


def test_a_step_follows_its_rows_to_the_gpu_and_others_do_not(rows):
    model = rv.chain(rv.NGrams("text"), rv.Scale("share")).fit(rows)
    result = model.transform(rows.filter(pl.col("share") > 1))
    places = [line.split()[-1] for line in result.explain().splitlines()]
    assert (places[:3], places[-1]) == (["[CPU]", "[GPU]", "[CPU]"], "[GPU]")
    assert isinstance(next(stream(result.plan, ["ngrams"])).columns["ngrams"], OnGpu)
    host = rv.view(TABLE)
    expected = rv.chain(rv.NGrams("text"), rv.Scale("share")).fit(host)
    expected = expected.transform(host.filter(pl.col("share") > 1)).select("ngrams", "share")
    found = result.select("ngrams", "share").to_cudf().to_arrow()
    assert found.to_pylist() == expected.to_arrow().to_pylist()


def test_windows_follow_their_rows_and_become_nested_lists():
    table = pa.table({"time": range(9), "y": np.arange(9.0), "kind": list("abcabcabc")})
    step = rv.Windows("y", time="time", history=3, horizon=2, observed="kind")
    windows = step.fit_transform(rv.view(cudf.DataFrame.from_arrow(table)))
    assert isinstance(next(stream(windows.plan, ["target"])).columns["target"], OnGpu)
    expected = step.fit_transform(rv.view(table)).to_arrow()
    assert windows.to_cudf().to_arrow().to_pylist() == expected.to_pylist()


def test_a_series_is_a_column_or_a_label():
    frame = cudf.DataFrame.from_arrow(TABLE)
    assert rv.NGrams().fit_transform(frame["text"]).sum() == 6
    labels = cudf.Series.from_arrow(pa.array([0, 1, 0, 1, 0, 1]))
    assert rv.NGrams("text").fit(frame, labels).n_slots_ == 4
