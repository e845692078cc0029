import datetime as dt

import numpy as np
import polars as pl
import pytest

import rowview as rv
from rowview.errors import DataError, ParameterError
from rowview.views.running import stream

FRAME = pl.DataFrame({"i": np.arange(5000)}).with_columns(
    rare=pl.col("i") < 50, user=(pl.col("i") % 500).cast(pl.String), day=pl.col("i") // 300
)


def parts(rows, **options):
    return [part.to_numpy("i").tolist() for part in rows.split(**options)]


@pytest.mark.parametrize("options", [{}, {"stratify": "rare"}, {"group": "user"}, {"time": "day"}])
def test_a_split_depends_on_nothing_but_the_seed_and_the_rows(options, tmp_path):
    train, test = parts(rv.view(FRAME), **options)
    assert sorted(train + test) == list(range(5000))
    assert 800 < len(test) < 1200
    FRAME.write_parquet(tmp_path / "rows.parquet", row_group_size=333)
    with rv.using(batch_rows=97, threads=3):
        for same in (rv.read(tmp_path / "rows.parquet"), rv.view(FRAME.lazy())):
            assert parts(same, **options) == [train, test]


def test_a_row_keeps_its_side_under_a_filter_and_changes_with_the_seed():
    _, test = parts(rv.view(FRAME))
    assert parts(rv.view(FRAME).filter(pl.col("i") % 2 == 0))[1] == [i for i in test if i % 2 == 0]
    assert len(set(test) & set(parts(rv.view(FRAME), seed=1)[1])) < 300


@pytest.mark.parametrize("options", [{}, {"group": "user"}])
def test_a_part_can_be_split_again_with_the_same_seed(options):
    train, _ = rv.view(FRAME).split(**options)
    assert 600 < train.split(**options)[1].count() < 1000


def test_each_class_gives_exactly_its_share():
    test = rv.view(FRAME).split(0.2, stratify="rare")[1].to_polars()
    assert (test["rare"].sum(), len(test)) == (10, 1000)


def test_groups_and_timestamps_stay_whole():
    train, test = (part.to_polars() for part in rv.view(FRAME).split(group="user"))
    assert not set(train["user"]) & set(test["user"])
    train, test = (part.to_polars() for part in rv.view(FRAME).split(time="day"))
    assert train["day"].max() < test["day"].min()


@pytest.mark.parametrize("at", ["2024-01-03", dt.date(2024, 1, 3), np.datetime64("2024-01-03")])
@pytest.mark.parametrize("type", [pl.Date, pl.Datetime("ns"), pl.Datetime("ms", "Asia/Tokyo")])
def test_a_cut_is_read_in_the_zone_of_the_column(at, type):
    days = pl.Series([f"2024-01-0{day}" for day in (4, 1, 3, 2)]).str.strptime(type, "%Y-%m-%d")
    assert parts(rv.view({"i": range(4), "t": days}), time="t", at=at) == [[1, 3], [0, 2]]


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_row_without_a_time_is_not_lost_silently(missing):
    with pytest.raises(DataError, match="no time"):
        rv.view({"t": np.array([1.0, missing, 3.0])}).split(time="t", at=2)[0].count()


@pytest.mark.parametrize(
    "options",
    [
        {"test": 20},
        {"seed": None},
        {"at": 3},
        {"group": "user", "time": "day"},
        {"time": "day", "at": "x"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ParameterError):
        rv.view(FRAME).split(**options)


def test_a_table_of_several_partitions_gives_each_row_once():
    rows = rv.view({"i": np.arange(3_000_000)})
    assert len(rows.plan.partitions()) == 3
    for parts in (rows.split(), rows.filter(pl.col("i") >= 0).cache().split()):
        found = np.concatenate([part.to_numpy("i") for part in parts])
        np.testing.assert_equal(np.bincount(found), 1)


def test_a_shuffled_part_has_the_same_rows_whether_or_not_a_column_is_read():
    train, _ = rv.view(FRAME.lazy()).split()
    found = [batch.row_ids for batch in stream(train.shuffle().plan, [])]
    assert np.concatenate(found).tolist() == train.shuffle().to_numpy("i").tolist()
