import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import DataError, ParameterError, SchemaError
from rowview.views.plan import PARTITION_BYTES
from rowview.views.running import collect

ROWS = rv.view(
    {
        "id": [0, None, 2**60 + 1],
        "a.b": ["é", "", None],
        "dense": np.arange(12, dtype=np.float32).reshape(3, 2, 2),
        "sparse": sp.eye_array(3, 1000, format="csr"),
        "tokens": [["a"], [], None],
    }
)


@pytest.mark.parametrize("name", ["rows.parquet", "rows.arrow", "ROWS [1].FEATHER"])
@pytest.mark.parametrize("rows", [ROWS, ROWS.head(0)], ids=["some", "none"])
def test_a_file_gives_back_what_was_written(tmp_path, name, rows):
    rows.write(tmp_path / name)
    back = rv.read(tmp_path / name)
    assert back.schema == rows.schema
    assert back.to_arrow().to_pylist() == rows.to_arrow().to_pylist()
    assert list(back.rows(["tokens", "a.b"])) == list(rows.rows(["tokens", "a.b"]))
    assert back.count() == rows.count()


def test_files_that_polars_wrote_are_read(tmp_path):
    frame = pl.DataFrame({"c": pl.Series(["b", "a"], dtype=pl.Categorical), "s": ["x", None]})
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ipc(tmp_path / "b.arrow", compression="zstd")
    frame.write_ipc_stream(tmp_path / "c.arrow")
    for path in tmp_path.iterdir():
        assert list(rv.read(path).rows()) == [("b", "x"), ("a", None)]


def test_a_glob_reads_in_order_with_ids_from_the_file_and_the_position(tmp_path):
    rv.view({"x": [3.5], "y": ["c"]}).write(tmp_path / "2.parquet")
    rv.view({"y": ["a", "b"], "x": [1, 2]}).write(tmp_path / "1.parquet")
    rows = rv.read(tmp_path / "*.parquet")
    assert list(rows.rows()) == [("a", 1), ("b", 2), ("c", 3.5)]
    assert collect(rows.plan, ["x"]).row_ids.tolist() == [0, 1, 1 << 40]
    rv.view({"x": [1]}).write(tmp_path / "3.parquet")
    with pytest.raises(SchemaError, match=r"3.parquet has the columns \['y'\]"):
        rv.read(tmp_path / "*.parquet")


def test_one_row_group_of_repeated_text_is_read_in_bounded_pieces(tmp_path):
    pq.write_table(pa.table({"text": ["word " * 2000] * 5000}), tmp_path / "a.parquet")
    plan = rv.read(tmp_path / "a.parquet").plan
    (partition,) = plan.partitions()
    assert max(piece.nbytes for piece in plan.read(partition, ["text"])) < 1.1 * PARTITION_BYTES


@pytest.mark.parametrize("name", ["rows.parquet", "rows.arrow"])
def test_a_view_may_replace_the_file_that_it_reads(tmp_path, name):
    rv.view({"x": range(1000)}).write(path := tmp_path / name)
    path.chmod(0o600)
    old = rv.read(path)
    with rv.using(batch_rows=10):
        old.filter(pl.col("x") > 989).write(path)
    assert rv.read(path).to_numpy("x").tolist() == list(range(990, 1000))
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(DataError, match="has changed"):
        old.to_arrow()


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, failure):
    rv.view({"x": range(100)}).write(path := tmp_path / "rows.parquet")
    before, convert = path.read_bytes(), rv.Batch.to_arrow

    def fail_late(batch):
        if batch.row_ids[0] > 50:
            raise failure
        return convert(batch)

    monkeypatch.setattr(rv.Batch, "to_arrow", fail_late)
    with rv.using(batch_rows=10), pytest.raises(failure):
        rv.read(path).write(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_bad_paths_and_files_get_clear_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="No file matches"):
        rv.read(tmp_path / "*.parquet")
    with pytest.raises(FileNotFoundError, match="no folder"):
        ROWS.write(tmp_path / "absent" / "rows.parquet")
    with pytest.raises(ParameterError, match="one of: parquet"):
        ROWS.write(tmp_path / "rows.xyz")
    for name in ("bad.parquet", "bad.arrow"):
        (tmp_path / name).write_text("not what it says")
        with pytest.raises(DataError, match=name):
            rv.read(tmp_path / name)


@pytest.mark.parametrize("chunk", [1000, 100_000, 10**6])
@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_any_layout_gives_the_same_rows_and_ids(tmp_path, name, chunk):
    table = pa.table({"n": np.arange(500_000), "text": pa.array(np.arange(500_000)).cast("string")})
    if name == "a.parquet":
        pq.write_table(table, tmp_path / name, row_group_size=chunk)
    else:
        with pa.ipc.new_file(tmp_path / name, table.schema) as writer:
            writer.write_table(table, chunk)
    plan = pickle.loads(pickle.dumps(rv.read(tmp_path / name).plan))
    assert (len(plan.partitions()) > 1) == (chunk < len(table))
    for threads in (1, 2):
        with rv.using(threads=threads):
            rows = collect(plan, ["text", "n"])
        assert np.array_equal(rows.row_ids, table["n"])
        assert rows.arrow("text").cast("int64") == rows.arrow("n") == table["n"].chunk(0)


def test_pieces_grow_past_the_first_few_rows(tmp_path):
    pq.write_table(pa.table({"text": [f"{i:1000}" for i in range(20_000)]}), tmp_path / "a.parquet")
    plan = rv.read(tmp_path / "a.parquet").plan
    assert len(list(plan.read(plan.partitions()[0], ["text"]))) == 4
