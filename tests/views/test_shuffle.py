import json
import pickle
from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import rowview as rv
from rowview.errors import DataError, ParameterError
from rowview.schema import Dense
from rowview.views.plan import RandomAccess

ROWS = 6000
FRAME = pl.DataFrame({"n": np.arange(ROWS), "label": np.arange(ROWS) * 4 // ROWS}).with_columns(
    text=pl.format("row {}", "n")
)


@pytest.fixture(params=["memory", "csv", "one row group", "many files", "lazy", "cached csv"])
def ordered(request, tmp_path):
    if request.param in ("memory", "lazy"):
        return rv.view(FRAME if request.param == "memory" else FRAME.lazy())
    if request.param == "many files":
        for i, part in enumerate(FRAME.iter_slices(60)):
            part.write_parquet(tmp_path / f"{i:03}.parquet")
        return rv.read(tmp_path / "*.parquet")
    if request.param == "one row group":
        FRAME.write_parquet(tmp_path / "rows.parquet")
        return rv.read(tmp_path / "rows.parquet")
    FRAME.write_csv(tmp_path / "rows.csv")
    rows = rv.read(tmp_path / "rows.csv")
    return rows.cache() if request.param == "cached csv" else rows


def numbers(view):
    return view.to_numpy("n").tolist()


@pytest.mark.parametrize("window", [None, 1000])
def test_every_row_comes_once_and_whole(ordered, window):
    found = ordered.shuffle(1, window).to_polars()
    assert found["n"].to_list() != list(range(ROWS))
    assert found.sort("n").equals(FRAME)


def test_the_order_depends_on_neither_columns_nor_batches_nor_threads(ordered):
    expected = ordered.shuffle(1, 1000).to_polars()["n"].to_list()
    with rv.using(batch_rows=97, threads=1):
        assert numbers(ordered.shuffle(1, 1000)) == expected


def test_seeds_and_epochs_each_have_an_order(ordered):
    orders = {tuple(numbers(ordered.shuffle(s, epoch=e))) for s in (0, 1) for e in (0, 1)}
    assert len(orders) == 4


@pytest.mark.parametrize("window", [None, 1000])
def test_rows_sorted_by_label_are_well_mixed(ordered, window, request):
    labels = ordered.shuffle(3, window).to_numpy("label").reshape(-1, 200)
    counts = np.stack([(labels == label).sum(axis=1) for label in range(4)])
    # A uniform permutation gives 87 +- 13, and sorted rows 18,000. A window of 14 whole files
    # holds three or four of each label, which adds about 120.
    limit = 270 if request.node.callspec.id == "many files-1000" else 150
    assert ((counts - 50) ** 2 / 50).sum() < limit


@pytest.mark.parametrize("window", [None, 1000])
def test_shards_are_disjoint_complete_and_even(ordered, window):
    rows = ordered.filter(pl.col("n") % 7 > 0).shuffle(5, window)
    shards = [numbers(rows.shard(rank, 4)) for rank in range(4)]
    assert [n for shard in shards for n in shard] == numbers(rows)
    assert sorted(map(len, shards)) == [1285, 1285, 1286, 1286]


@pytest.mark.parametrize("window", [None, 1000])
def test_batches_resume_in_the_middle_of_a_pass(ordered, window):
    rows = ordered.split(0.2)[0].shuffle(2, window).filter(pl.col("n") % 3 > 0)
    with rows.batches(700, format="numpy") as batches:
        first = [next(batches)["n"] for _ in range(2)]
        state = json.loads(json.dumps(batches.state()))
    rest = [batch["n"] for batch in rows.batches(700, format="numpy", state=state)]
    assert np.concatenate(first + rest).tolist() == numbers(rows)
    with pytest.raises(DataError, match="another view, seed"):
        ordered.batches(700, seed=3, state=state)


@pytest.mark.parametrize("lazy", [False, True])
def test_small_data_gets_a_uniform_permutation(lazy):
    frame = pl.DataFrame({"n": [0, 1, 2]})
    rows = rv.view(frame.lazy() if lazy else frame)
    counts = Counter(tuple(numbers(rows.shuffle(seed))) for seed in range(600))
    assert len(counts) == 6
    assert sum((count - 100) ** 2 / 100 for count in counts.values()) < 20


def test_no_rows_shuffle_to_no_rows(ordered):
    assert numbers(ordered.filter(pl.col("n") < 0).shuffle(0, 10).shard(1, 2)) == []
    assert numbers(rv.view(FRAME.clear()).shuffle()) == []


def test_a_shuffled_view_pickles(tmp_path):
    FRAME.write_parquet(tmp_path / "rows.parquet")
    rows = rv.read(tmp_path / "rows.parquet").cache().shuffle(1, 1000).shard(1, 2)
    assert numbers(rows) == numbers(pickle.loads(pickle.dumps(rows)))


@pytest.mark.parametrize("options", [{"seed": 0.5}, {"window": 0}, {"unit": "MB"}, {"epoch": -1}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        rv.view(FRAME).shuffle(**options)


def test_a_window_in_samples_counts_each_sequence_as_its_length():
    lengths = np.arange(ROWS) // 300
    frame = FRAME.select("n", steps=pl.int_ranges(pl.Series(lengths)))
    rows = rv.view(frame.lazy()).shuffle(0, 10_000, unit="samples")
    found = rows.to_numpy("n")
    assert sorted(found) == list(range(ROWS))
    ends = np.cumsum([partition.rows for partition in rows.plan.partitions()])
    samples = [window.sum() for window in np.split(np.maximum(lengths[found], 1), ends[:-1])]
    assert 7000 < min(samples) <= max(samples) <= 10_000


class Squares(RandomAccess):
    schema = rv.Schema([rv.Column("n", pa.int64())])

    def addressable(self):
        return 10**9

    def take(self, positions, columns):
        values = {name: Dense(positions**2) for name in columns}
        return rv.Batch(self.schema, values, positions.astype(np.uint64))

    def __str__(self):
        return "squares"


def test_a_plan_with_random_access_is_shuffled_whole_and_never_read_through():
    rows = rv.View(Squares()).rename({"n": "square"}).shuffle(0, 10).shard(2, 3)
    roots = np.sqrt(next(rows.batches(5000, format="numpy"))["square"])
    assert np.histogram(roots, 5, (0, 10**9))[0].min() > 900


def test_more_shards_than_rows():
    rows = rv.view(FRAME.head(2).lazy()).shuffle()
    assert sorted(n for rank in range(8) for n in numbers(rows.shard(rank, 8))) == [0, 1]


@pytest.mark.parametrize("window", [None, 70_000])
def test_windows_of_many_batches_keep_rows_of_every_type_whole(window):
    frame = pl.DataFrame({"n": np.arange(100_000)}).with_columns(
        pl.when(pl.col("n") % 3 > 0).then(pl.format("row {}", "n")).alias(""),
        wide=pl.concat_arr([pl.col("n")] * 30),
        nested=pl.struct(kind=(pl.col("n") % 5).cast(str).cast(pl.Categorical), flag=True),
    )
    found = rv.view(frame.lazy()).shuffle(0, window).to_polars()
    assert abs(np.corrcoef(found["n"], frame["n"])[0, 1]) < 0.05
    assert found.sort("n").equals(rv.view(frame).to_polars())
