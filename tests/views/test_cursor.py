import datetime as dt
import json
import math
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import chain
from math import nan

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import ColumnNotFoundError, DataError, ParameterError, RowviewError, SchemaError
from rowview.schema import TEXT, Dense
from rowview.views.formulas import Computed, Formula

MATRIX = np.array([[0, 1.0, 0], [0, 0, 0], [2, 0, 3]])
ROWS = rv.view(
    {"n": [1, None, 3], "s": list("abc"), "dense": MATRIX, "sparse": sp.csr_array(MATRIX)}
)


def test_getters_follow_the_cursor_across_batches():
    with rv.using(batch_rows=2), ROWS.cursor(["n", "s"]) as cursor:
        number, text = cursor.getter("n", float), cursor.getter("s", str)
        assert cursor.position == -1
        found = [
            (cursor.position, cursor.row_id, number(), text())
            for _ in iter(cursor.move_next, False)
        ]
        assert found == [(0, 0, 1.0, "a"), (1, 1, None, "b"), (2, 2, 3.0, "c")]
        assert (cursor.move_next(), cursor.position) == (False, -1)
        with pytest.raises(RowviewError, match="not on a row"):
            number()


@pytest.mark.parametrize("column", ["dense", "sparse"])
def test_vectors_stay_valid_after_the_cursor_moves(column):
    with rv.using(batch_rows=2), ROWS.cursor() as cursor:
        vector = cursor.vector_getter(column, float)
        values = [vector() for _ in iter(cursor.move_next, False)]
    np.testing.assert_equal([value.dense() for value in values], MATRIX)


def test_a_wrong_column_or_type_fails_when_the_getter_is_made():
    with ROWS.cursor(["s"]) as cursor:
        with pytest.raises(ColumnNotFoundError):
            cursor.getter("n", int)
        with pytest.raises(SchemaError, match="s: text"):
            cursor.vector_getter("s", float)


def read(values, type, **options):
    with rv.view({"x": values}).cursor() as cursor:
        get = cursor.getter("x", type, **options)
        return [get() for _ in iter(cursor.move_next, False)]


def read_vectors(values, item):
    with rv.view({"x": values}).cursor() as cursor:
        get = cursor.vector_getter("x", item)
        return [get() for _ in iter(cursor.move_next, False)]


@pytest.mark.parametrize(
    ("values", "type", "expected"),
    [
        (pa.array([-128, None], pa.int8()), np.int64, [np.int64(-128), None]),
        ([127, 0], np.int8, [np.int8(127), np.int8(0)]),
        (pa.array([2**64 - 1], pa.uint64()), int, [2**64 - 1]),
        ([2**53 + 1], float, [2.0**53]),
        ([True, False], int, [1, 0]),
        ([True, None], bool, [True, None]),
        ([Decimal("1.5")], float, [1.5]),
        ([Decimal(7)], int, [7]),
        ([math.inf, 0.5], np.float32, [np.float32("inf"), np.float32(0.5)]),
        (["9007199254740993", " +2 ", "", None], int, [2**53 + 1, 2, None, None]),
        (["1e3", "-inf"], float, [1000.0, -math.inf]),
        ([b"a"], bytes, [b"a"]),
        ([dt.date(2024, 2, 29)], dt.date, [dt.date(2024, 2, 29)]),
        ([dt.datetime(2024, 2, 29, 1)], object, [dt.datetime(2024, 2, 29, 1)]),
        ([None], float, [None]),
    ],
)
def test_getters_convert(values, type, expected):
    assert repr(read(values, type)) == repr(expected)


def test_a_null_can_be_given_a_value():
    assert read([1, None], float, missing=-1.0) == [1.0, -1.0]


@pytest.mark.parametrize(
    ("good", "bad", "type"),
    [
        (1, 128, np.int8),
        (1, -1, np.uint64),
        (1.0, 1e39, np.float32),
        ("1", "1e999", float),
        ("1", "0xFF", np.int8),
        ("1", "1.5", int),
        ("1", "one", float),
    ],
)
def test_a_bad_value_fails_on_its_own_row(good, bad, type):
    with rv.view({"x": [good] * 30 + [bad, good]}).cursor() as cursor:
        get = cursor.getter("x", type)
        while cursor.move_next():
            if cursor.position != 30:
                assert get() == 1
                continue
            with pytest.raises(DataError, match=f"position 30: Column 'x' .* {type.__name__}"):
                get()


@pytest.mark.parametrize(
    ("values", "type"), [([1.0], int), ([1], str), ([1], bool), ([1], "int"), (MATRIX, object)]
)
def test_a_conversion_that_could_lose_meaning_is_refused(values, type):
    with pytest.raises(SchemaError, match="Cannot get"):
        rv.view({"x": values}).cursor().getter("x", type)


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_dense_and_sparse_vectors_convert_alike(container):
    matrix = np.array([[0, 300, 0], [0, 0, 0], [2, 0, 3]])
    for item in (float, np.float32, int, np.uint16):
        found = np.array([value.dense() for value in read_vectors(container(matrix), item)])
        np.testing.assert_array_equal(found, matrix.astype(item), strict=True)
    with pytest.raises(DataError, match=r"cannot be uint8.* 300"):
        read_vectors(container(matrix), np.uint8)


def test_vectors_may_be_ragged_null_or_of_text():
    found = read_vectors(pa.array([["1", "2"], None, ["3"]]), np.int16)
    assert [value.values.tolist() for value in found] == [[1, 2], [], [3]]
    assert read_vectors(pa.array([["a", None]]), str)[0].dense().tolist() == ["a", None]
    holed = pa.array([None, [1, None]], pa.list_(pa.int64(), 2))
    np.testing.assert_equal([v.values for v in read_vectors(holed, float)], [[nan, nan], [1, nan]])
    with pytest.raises(DataError, match="missing items"):
        read_vectors(holed, int)


def with_keys(rows):
    column = rv.Column("key", rv.Key(2), list_keys=lambda: pa.array(["no", "yes"], TEXT))
    keys = Formula([], [column], lambda batch: {"key": Dense(np.array([1, -1, 0], np.int32))})
    return rv.View(Computed(rows.plan, [keys], "keys"))


def test_a_key_gives_its_number_or_its_text():
    with with_keys(ROWS).cursor() as cursor:
        number, text = cursor.getter("key", int), cursor.getter("key", str)
        found = [(number(), text()) for _ in iter(cursor.move_next, False)]
    assert found == [(1, "yes"), (None, None), (0, "no")]


@pytest.mark.parametrize(("label", "last"), [("key", 0), ("flag", 0), ("n", 3)])
def test_roles_give_labels_as_floats(label, last):
    rows = with_keys(ROWS.with_columns(flag=pl.col("n") < 2, w=2))
    with rows.cursor(rv.Roles(["w", "sparse"], label, weight="w", group="s")) as cursor:
        x, y = cursor.features_getter(), cursor.label_getter()
        weight, group = cursor.weight_getter(), cursor.group_getter()
        found = [(x().dense(), y(), weight(), group()) for _ in iter(cursor.move_next, False)]
    features = np.c_[[2, 2, 2], MATRIX]
    np.testing.assert_equal(found, list(zip(features, [1, nan, last], [2] * 3, "abc", strict=True)))


def test_roles_may_be_absent_but_not_unsuitable():
    cursor = ROWS.cursor(rv.Roles("dense"))
    assert (cursor.weight_getter(), cursor.group_getter()) == (None, None)
    with pytest.raises(SchemaError, match="No column is the label"):
        cursor.label_getter()
    with pytest.raises(SchemaError, match="s: text cannot be the label"):
        ROWS.cursor(rv.Roles(label="s"))


def ids(cursor):
    return [cursor.row_id for _ in iter(cursor.move_next, False)]


@pytest.mark.parametrize("stop", [0, 3, 12])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_shuffle_resumes_where_it_stopped(stop, lazy):
    def rows():
        frame = pl.DataFrame({"n": range(12)})
        return rv.view(frame.lazy() if lazy else frame)

    with rv.using(batch_rows=3), rows().cursor(seed=7) as cursor:
        first = [cursor.row_id for _ in range(stop) if cursor.move_next()]
    resumed = rows().cursor(seed=7, state=json.loads(json.dumps(cursor.state())))
    assert first + ids(resumed) == ids(rows().cursor(seed=7))
    assert resumed.state()["rows"] == 12


def test_row_ids_survive_filters_splits_and_shuffles(tmp_path):
    pl.DataFrame({"n": range(500)}).write_csv(tmp_path / "rows.csv")
    for rows in (rv.read(tmp_path / "rows.csv"), rv.view({"n": range(500)})):
        mixed = rows.filter(pl.col("n") % 3 > 0).split()[0].shuffle(1, 100).cache().shard(1, 2)
        assert ids(mixed.cursor()) == mixed.to_numpy("n").tolist()


@pytest.mark.parametrize(("count", "n"), [(2, 8), (0, 2), (1000, 3)])
@pytest.mark.parametrize("seed", [None, 4])
def test_a_set_of_cursors_gives_each_row_once_and_merges_back(count, n, seed):
    def drain(cursor):
        return [(cursor.serial_position, cursor.row_id) for _ in iter(cursor.move_next, False)]

    rows = rv.view({"n": np.arange(count)})
    serial = ids(rows.cursor(seed=seed))
    with ThreadPoolExecutor(n) as pool:
        in_threads = list(pool.map(drain, rows.cursors(n, seed=seed)))
    with rv.using(batch_rows=30, memory=500):  # those that wait their turn spill to disk
        in_turn = list(map(drain, rows.cursors(n, seed=seed)))
        assert ids(rv.Cursor.merge(rows.cursors(n, seed=seed))) == serial
    for hands in (in_threads, in_turn):
        assert sorted(chain(*hands)) == list(enumerate(serial))
        assert max(map(len, hands)) - min(map(len, hands)) <= 1


def test_a_failure_reaches_every_cursor_of_a_set():
    first, second = ROWS.with_columns(pl.col("s").cast(int)).cursors(2)
    with pytest.raises(DataError):
        first.move_next()
    with pytest.raises(RowviewError, match="Another cursor failed"):
        second.move_next()


def test_closing_one_cursor_leaves_the_others_their_rows():
    first, second, third = ROWS.cursors(3)
    second.close()
    assert (ids(first), ids(second), ids(third)) == ([0], [], [2])
    with pytest.raises(ParameterError, match="has been moved"):
        rv.Cursor.merge([first, third])


def test_rows_are_those_of_polars():
    frame = pl.DataFrame({"n": range(20_000)}).with_columns(
        holes=pl.when(pl.col("n") % 2 == 0).then("n"),
        text=pl.col("n").cast(str),
        flag=pl.col("n") > 5,
        when=pl.col("n").cast(pl.Datetime("us", "Asia/Tokyo")),
        pair=pl.concat_list("n", "n"),
    )
    assert list(rv.view(frame).rows()) == frame.rows()
    assert list(ROWS.rows([])) == [(), (), ()]


def test_an_interrupted_pass_does_not_seem_complete():
    def interrupt(batch):
        if batch.row_ids[0] == 1:
            raise KeyboardInterrupt
        return batch.columns

    rows = rv.View(Computed(ROWS.plan, [Formula(["n"], [ROWS.schema["n"]], interrupt)], "stop"))
    with rv.using(batch_rows=1):
        cursor, batches = rows.cursor(), rows.batches(1)
        for reader, move in [(cursor, cursor.move_next), (batches, batches.__next__)]:
            move()
            with pytest.raises(KeyboardInterrupt):
                move()
            with pytest.raises(RowviewError, match="stopped at KeyboardInterrupt"):
                move()
            assert reader.state()["rows"] == 1
