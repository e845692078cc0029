import copy
import gc
import os
import pickle

import numpy as np
import polars as pl
import psutil
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import DataError
from rowview.schema import Dense
from rowview.views.formulas import Computed, Formula
from rowview.views.running import collect
from rowview.views.store import Store
from tests.support import Spy

FRAME = pl.DataFrame({"n": range(1000)}).with_columns(text=pl.col("n").cast(str))


def watched(rows):
    """The view, and a count of the values of each column that have been computed."""
    counts = dict.fromkeys(rows.schema.names, 0)

    def formula(column):
        def compute(batch):
            counts[column.name] += len(batch)
            return batch.columns

        return Formula([column.name], [column], compute)

    return rv.View(Computed(rows.plan, [*map(formula, rows.schema)], "watch")), counts


@pytest.fixture(autouse=True)
def small_batches_on_one_thread():
    with rv.using(threads=1, batch_rows=64):
        yield


@pytest.mark.parametrize("memory", [1, 10**6])
def test_each_column_is_computed_once_when_first_wanted(memory):
    rows, counts = watched(rv.view(FRAME))
    cached = rows.filter(pl.col("n") % 3 > 0).cache()
    expected = FRAME.filter(pl.col("n") % 3 > 0)
    with rv.using(memory=memory):
        assert cached.to_numpy("n").tolist() == expected["n"].to_list()
        assert counts["text"] == 0
        with rv.using(batch_rows=90):
            assert cached.to_polars().equals(expected)
        before = dict(counts)
        assert cached.to_polars().equals(expected)
        assert cached.shuffle(0, 200).to_polars().sort("n").equals(expected)
    assert counts == before
    assert counts["text"] == 1000


def test_a_pass_that_stops_early_reads_little_and_leaves_the_cache_whole():
    rows, counts = watched(rv.view(FRAME))
    cached = rows.cache()
    assert cached.head(3).to_polars().equals(FRAME.head(3))
    assert counts["n"] < 300
    assert cached.to_polars().equals(FRAME)


@pytest.mark.skipif(os.name != "posix", reason="counts file descriptors")
def test_it_spills_past_the_budget_and_cleans_up():
    def held():
        gc.collect()
        return np.array([Store.bytes_in_memory, psutil.Process().num_fds()])

    matrix = sp.random_array((1000, 40), density=0.2, rng=0, format="csr")
    cached, before = rv.view(matrix).cache(), held()
    with rv.using(memory=int(before[0]) + 30_000):
        for _ in range(2):
            assert (cached.to_scipy("features") != matrix).nnz == 0
    size, files = held() - before
    assert 15_000 < size <= 30_000
    assert files == 1
    del cached
    assert (held() == before).all()


def test_shuffles_read_a_sequential_file_once_between_them(tmp_path):
    FRAME.write_csv(tmp_path / "rows.csv")
    rows, counts = watched(rv.read(tmp_path / "rows.csv"))
    for epoch in range(2):
        rows.shuffle(0, 200, epoch=epoch).to_numpy("n")
    assert counts == {"n": 1000, "text": 0}


@pytest.fixture
def files(tmp_path):
    for i, part in enumerate(FRAME.iter_slices(20)):
        part.write_parquet(tmp_path / f"{i:02}.parquet")
    return watched(rv.read(tmp_path / "*.parquet"))


@pytest.mark.parametrize(("window", "unit"), [(400, "rows"), (20, "chunks")])
def test_a_shuffle_reads_each_chunk_once_and_one_window_ahead(files, window, unit):
    rows, counts = files
    with rv.using(batch_rows=10):
        for given, _ in enumerate(rows.shuffle(0, window, unit=unit).rows("n")):
            assert counts["n"] - given <= 400
    assert counts["n"] == 1000


def test_resuming_and_sharding_read_only_the_windows_that_they_need(files):
    rows, counts = files
    mixed = rows.shuffle(0, 5, unit="chunks")
    assert len(mixed.shard(1, 4).to_numpy("n")) == 250
    assert counts["n"] == 300
    with mixed.batches(950, "text") as batches:
        next(batches)
    assert len(next(mixed.batches(950, "n", state=batches.state()))) == 50
    assert counts["n"] == 400


def test_to_lazy_computes_only_what_the_query_uses():
    rows, counts = watched(rv.view(FRAME))
    lazy, even = rows.to_lazy(), pl.col("n") % 2 == 0
    assert lazy.collect_schema() == FRAME.schema
    assert lazy.select(pl.col("n").sum()).collect().item() == 499_500
    assert counts == {"n": 1000, "text": 0}
    for query in (
        lambda f: f,
        lambda f: f.filter(even).select("text").head(7),
        lambda f: f.head(7).filter(even),
        lambda f: f.filter(pl.col("n") < 0),
        lambda f: f.select(pl.len()),
        lambda f: f.join(f, "n").sort("n"),
    ):
        assert query(lazy).collect().equals(query(FRAME))
    assert rv.view(lazy).with_columns(even).to_lazy().collect().equals(FRAME.with_columns(even))


def test_to_lazy_reports_a_failure():
    with pytest.raises(DataError, match="cannot compute"):
        rv.view({"s": ["a"]}).with_columns(pl.col("s").cast(int)).to_lazy().collect()


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("count", [0, 5])
def test_a_store_keeps_columns_that_have_no_row_ids(on_disk, count):
    rows, store = rv.view({"n": np.arange(count)}), Store(on_disk=on_disk)
    kept = store.put(rv.Batch(rows.schema, {"n": Dense(np.arange(count))}, np.empty(0, np.uint64)))
    assert kept.nbytes == 8 * count
    assert store.get(kept)["n"].values.tolist() == list(range(count))


@pytest.mark.parametrize("memory", [1, 10**6])
def test_a_pickled_query_keeps_its_rows_and_their_sides(memory):
    with rv.using(memory=memory):
        _, test = rv.view(FRAME.lazy().select(pl.all().shuffle())).split()
        assert list(pickle.loads(pickle.dumps(test)).rows()) == list(test.rows())
    assert copy.deepcopy(test) is test


def test_a_fork_spills_to_a_file_of_its_own(monkeypatch):
    store, batch = Store(on_disk=True), collect(rv.view(FRAME).plan, ["n"])
    parents = store.put(batch)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    childs = store.put(batch)
    assert childs.place.file is not parents.place.file
    assert store.get(parents).arrow("n") == store.get(childs).arrow("n") == batch.arrow("n")


def test_a_lazy_frame_keeps_the_settings_that_it_was_made_under():
    sizes = []
    assert len(Spy("n", sizes).transform(rv.view(FRAME)).to_lazy().collect()) == 1000
    assert max(sizes) == 64
