"""Shuffling, resuming and sharding windows; the pool; PyTorch's loader; and replay."""

import json
import pickle
import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import polars as pl
import pytest

import rowview as rv
from rowview.errors import DataError, ParameterError
from rowview.temporal import windowed
from tests.temporal.test_windows import arrays, assert_same, plain, shops, windows


def numbered(lengths, **options):
    """Windows whose targets tell them apart, from rows in no order."""
    frame = shops(lengths).with_columns(sales=pl.int_range(pl.len()))
    frame = frame.sample(fraction=1, shuffle=True, seed=0)
    return windows(scale=None, **options).fit_transform(rv.view(frame))


def numbers(batches):
    return [int(n) for batch in batches for n in batch["target"][:, 0, 0]]


def order(view, **options):
    return numbers(view.batches(3, format="numpy", **options))


@pytest.mark.parametrize("pool", [None, 0.5])
def test_a_shuffled_pass_is_seeded_resumable_and_shardable(pool):
    view = numbered([8, 11, 3, 6] * 10, pool=pool)
    whole = order(view, seed=1)
    assert sorted(whole) == order(view) != whole
    assert whole == order(view, seed=1) != order(view, seed=2)
    assert whole != order(view.shuffle(1, epoch=1))
    with view.batches(3, format="numpy", seed=1) as batches:
        first, state = numbers([next(batches)]), json.dumps(batches.state())
    again = numbered([8, 11, 3, 6] * 10, pool=pool)
    assert first + order(again, seed=1, state=json.loads(state)) == whole
    assert [n for rank in range(3) for n in order(view.shuffle(1).shard(rank, 3))] == whole


def test_the_shuffle_is_uniform_over_windows_and_not_over_series():
    view = numbered([6, 14]).select("target")
    firsts = [order(view, seed=seed)[0] for seed in range(300)]
    counts = np.unique(firsts, return_counts=True)[1]
    assert len(counts) == 10
    assert 12 < counts.min() <= counts.max() < 50


@pytest.mark.parametrize("pool", [0.2, 3000])
def test_a_pool_changes_no_window(pool):
    frame = shops([9, 30, 3, 14] * 6).sample(fraction=0.95, shuffle=True, seed=0)
    train, test = rv.view(frame).split(time="day", at=8)
    whole, pooled = (windows(gaps="mask", pool=p) for p in (None, pool))
    with rv.using(batch_rows=100):
        expected, found = (step.fit(train).transform(test, train) for step in (whole, pooled))
        assert_same(arrays(found), arrays(expected))
    assert pooled.skipped_.equals(whole.skipped_)
    for view in (found, expected):
        assert_same(arrays(pickle.loads(pickle.dumps(view))), arrays(expected))


def test_a_pool_bounds_memory_and_loads_each_series_once_a_pass(monkeypatch):
    ids, times = np.divmod(np.arange(400_000), 1000)
    names = [f"x{i}" for i in range(30)]
    data = rv.view(dict.fromkeys([*names, "y"], times * 1.0) | {"id": ids, "t": times})
    step = plain(series="id", observed=names, pool=4_000_000)
    order(step.fit_transform(data.head(9)), seed=0)  # compiles
    loaded, prepare = [], windowed.Panel

    def spy(rows, *others):
        loaded.append(len(rows["series"]))
        return prepare(rows, *others)

    tracemalloc.start()
    with rv.using(threads=1):
        view = step.fit_transform(data).select("id")
        view.count()
        monkeypatch.setattr(windowed, "Panel", spy)
        seen = [len(set(batch["id"])) for batch in view.batches(4096, format="numpy", seed=0)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400_000 * 31 * 4 / 3
    assert 300_000 < sum(loaded) <= 400_000
    assert np.median(seen) >= 12


def test_windows_come_from_sql(tmp_path):
    frame = shops()
    with closing(sqlite3.connect(tmp_path / "shops.db")) as connection:
        frame.to_pandas().to_sql("sales", connection, index=False)
        rows = rv.read_sql("select * from sales order by day desc", connection)
        step = windows().fit(frame)
        assert_same(arrays(step.transform(rows)), arrays(step.transform(rv.view(frame))))


@pytest.mark.parametrize(("pool", "workers"), [(None, 0), (None, 2), (0.1, 2)])
def test_a_data_loader_gives_each_window_once_a_pass(pool, workers):
    torch = pytest.importorskip("torch")
    view = numbered([8, 11, 3, 6] * 10, pool=pool).drop("historical_time")
    options = {"num_workers": workers, "timeout": 120 * workers}
    loader = rv.temporal.data_loader(view, 16, seed=5, **options)
    for epoch in range(2):
        batches = list(loader)
        assert numbers(batches) == order(view.shuffle(5, epoch=epoch))
    assert len(loader) == len(batches) == 7
    assert batches[0]["historical_numeric"].shape == (16, 4, 2)
    assert batches[0]["future_categorical"].dtype == torch.int32
    shards = [rv.temporal.data_loader(view, 16, rank=rank, world_size=2) for rank in range(2)]
    assert numbers(shards[0]) + numbers(shards[1]) == order(view)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_more_workers_than_windows():
    pytest.importorskip("torch")
    loader = rv.temporal.data_loader(numbered([7]), 1, num_workers=8, timeout=120)
    assert numbers(loader) == [4, 5]


def test_workers_that_need_polars_do_not_hang():
    pytest.importorskip("torch")
    view = numbered([8, 8]).with_columns(name=pl.col("shop").str.to_uppercase())
    (batch,) = rv.temporal.data_loader(view, 9, num_workers=1, timeout=240)
    assert batch["name"].tolist() == ["S000"] * 3 + ["S001"] * 3
    with pytest.raises(ParameterError, match="filter the series first"):
        rv.temporal.data_loader(view.filter(pl.col("shop") == "s000"), 2)


def test_replay_draws_its_share_from_the_worst_losses():
    view = numbered([105, 105])
    every, replay = order(view), rv.temporal.Replay(view, share=0.25, worst=0.1)
    with pytest.raises(DataError, match="none yet"):
        replay.report([1.0])

    def one_pass(loss):
        drawn = []
        for batch in replay.batches(20):
            drawn.append(numbers([batch]))
            replay.report(loss(batch["target"][:, 0, 0]))
        return drawn

    one_pass(lambda target: target)
    second = one_pass(lambda target: target)
    assert sorted(n for batch in second for n in batch[:-5]) == every
    assert {n for batch in second for n in batch[-5:]} <= set(every[-20:])
    one_pass(lambda target: -target)
    last = one_pass(lambda target: -target)
    assert {n for batch in last for n in batch[-5:]} <= set(every[:20])
    with pytest.raises(DataError, match="one for each window"):
        replay.report(0.5)
