import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import DataError, ParameterError, SchemaError
from tests.support import Spy

DATA = {
    "city": ["Oslo", "Lima", None, "Oslo", "Bern", "Lima"],
    "id": [0, 2**60 + 1, 0, None, 7, 7],
    "x": [1.0, None, 3.0, 8.0, 2.0, 5.0],
    "tags": [["a", "b", "a"], [], None, ["b"], ["c", None], ["a"]],
    "dense": np.arange(12, dtype=np.float32).reshape(6, 2),
    "sparse": sp.eye_array(6, 3, format="csr", dtype=np.float32),
}
ROWS = rv.view(DATA)
CITIES = pl.DataFrame({"city": ["Lima", "Oslo"], "country": ["PE", "NO"], "metres": [154, 23]})


def column(step, name, rows=ROWS):
    return step.fit_transform(rows).select(name).to_arrow()[0].to_pylist()


def test_they_keep_the_promises_in_a_new_process():
    model = rv.chain(
        rv.Lookup("city", rv.view(CITIES)),
        rv.Impute("metres", strategy="median", add_indicator=True),
        rv.Bin("x", output="range"),
        rv.ToKey(["id", "tags"]),
        rv.FromKey("id", output="raw"),
        rv.Hash("city", hash_bits=4),
        rv.OneHot(["city", "tags", "country", "range"]),
        rv.Scale(["metres", "dense", "sparse"]),
        rv.Cast("metres"),
        rv.Concat(
            ["metres", "metres_missing", "dense", "sparse", "city", "tags", "country", "range"]
        ),
    )
    rv.testing.check_step(model, ROWS)


@pytest.mark.parametrize(
    "step",
    [
        rv.ToKey(["city", "id", "x", "tags"]),
        rv.chain(rv.ToKey(["city", "tags", "dense"]), rv.FromKey(["city", "tags", "dense"])),
        rv.OneHot(["city", "tags", "dense"], max_categories=2),
        rv.Hash(["city", "id", "x", "tags"]),
        rv.Concat(["x", "dense", "id"]),
        rv.Cast(["id", "dense", "sparse"], to=float),
        rv.Impute(["x", "dense"]),
        rv.Impute(["city", "id"], strategy="most_frequent"),
        rv.Scale(["x", "dense"], method="robust"),
        rv.Bin("x"),
        rv.Lookup("city", CITIES),
        rv.Map("x", pl.Series.sqrt, format="polars"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_each_keeps_the_promises(step):
    rv.testing.check_step(step, ROWS, custom={"sqrt": pl.Series.sqrt})


def test_keys_are_sorted_and_give_back_their_values():
    keyed = rv.ToKey(["city", "id", "tags"]).fit_transform(ROWS)
    assert keyed.schema["city"].key_values == ["Bern", "Lima", "Oslo"]
    assert keyed.to_numpy("city").tolist() == [2, 1, -1, 2, 0, 1]
    for name in ("city", "id", "tags"):
        assert column(rv.FromKey(), name, keyed) == DATA[name]


def test_rare_and_unseen_categories_are_missing():
    assert column(rv.ToKey("city", min_frequency=2), "city") == [1, 0, None, 1, None, 0]
    assert column(rv.ToKey("city", max_categories=1), "city") == [None, 0, None, None, None, 0]
    assert rv.ToKey().fit([dt.date(2020, 1, 1)]).transform([dt.date(2021, 1, 1)]).tolist() == [[-1]]
    with pytest.raises(SchemaError, match="'id' as int64, but here that is text"):
        rv.ToKey("id").fit(ROWS).transform({"id": ["7"]})


def test_keys_that_stand_for_other_values_are_refused(tmp_path):
    ours, same, other = (rv.ToKey().fit_transform(rv.view(list(v))) for v in ("ab", "ba", "ac"))
    rv.OneHot().fit(ours).save(tmp_path / "m.rv")
    step = rv.load(tmp_path / "m.rv")
    assert step.transform(same).to_scipy("value").indices.tolist() == [1, 0]
    with pytest.raises(SchemaError, match="stand for other values"):
        step.transform(other)


def test_a_list_gives_counts():
    counts = rv.OneHot("tags").fit_transform(ROWS).to_scipy("tags").toarray()
    assert counts.tolist() == [[2, 1, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_hashes_spread_evenly_and_ignore_the_type_of_a_number():
    keys = rv.Hash(hash_bits=4).transform(np.arange(16_000) * 16).ravel()
    assert np.abs(np.bincount(keys) - 1000).max() < 120
    assert rv.Hash(hash_bits=4).transform([16.0, None]).ravel().tolist() == [keys[1], -1]
    with pytest.raises(SchemaError, match="no values"):
        rv.chain(rv.Hash("city"), rv.FromKey("city")).fit(ROWS)


def test_concat_mixes_layouts_and_keeps_names():
    model = rv.chain(rv.Impute("x"), rv.OneHot("city"), rv.Concat(["x", "city", "dense"]))
    result = model.fit_transform(ROWS)
    assert result.schema["features"].slot_names == [
        "x",
        "city_Bern",
        "city_Lima",
        "city_Oslo",
        "dense_0",
        "dense_1",
    ]
    assert result.to_scipy("features").toarray()[:2].tolist() == [
        [1, 0, 0, 1, 0, 1],
        [3.8, 0, 1, 0, 2, 3],
    ]
    assert column(rv.Concat(["x", "dense"]), "features")[1] == [None, 2, 3]
    with pytest.raises(DataError, match="Impute"):
        column(rv.Concat(["x", "sparse"]), "features")


@pytest.mark.parametrize(
    ("values", "to", "expected"),
    [
        ([" 7", "", None], int, [7, None, None]),
        (np.array([2.0, np.nan]), "int8", [2, None]),
        ([2**24 + 1], np.float32, [2**24]),
        ([[1], None], str, [["1"], None]),
        (["2020-01-02"], pa.date32(), [dt.date(2020, 1, 2)]),
        ([2, None], rv.Key(3), [2, None]),
    ],
)
def test_a_cast_keeps_values(values, to, expected):
    assert column(rv.Cast("v", to=to), "v", rv.view({"v": values})) == expected


@pytest.mark.parametrize(
    ("value", "to"),
    [(300, "int8"), (-1, "uint64"), (1.5, int), ("7x", float), (1e300, "float32"), (3, rv.Key(3))],
)
def test_a_cast_never_wraps_or_truncates(value, to):
    with pytest.raises(DataError, match="Column 'v' cannot be"):
        rv.Cast("v", to=to).transform([value])


def test_bins_are_named_and_never_empty():
    binned = rv.Bin("v", n_bins=4).fit_transform(rv.view({"v": [0, 0, 0, 0, 0, 1, 1, 1, None]}))
    assert binned.schema["v"].key_values == ["[-inf, 1)", "[1, inf)"]
    assert binned.to_numpy("v").tolist() == [0] * 5 + [1] * 3 + [-1]


def test_sparse_rows_are_scaled_as_the_dense_ones_of_training_were():
    step = rv.Scale().fit(DATA["dense"])
    np.testing.assert_equal(
        step.transform(sp.csr_array(DATA["dense"])), step.transform(DATA["dense"])
    )


def test_a_lookup_keeps_every_row_and_is_saved_with_the_model(tmp_path):
    CITIES.write_parquet(tmp_path / "cities.parquet")
    rv.Lookup("city", rv.read(tmp_path / "cities.parquet"), values="country").fit(ROWS).save(
        tmp_path / "m.rv"
    )
    (tmp_path / "cities.parquet").unlink()
    assert column(rv.load(tmp_path / "m.rv"), "country") == ["NO", "PE", None, "NO", None, "PE"]


def test_one_result_computes_only_its_own_input():
    log = []
    scaled = rv.Scale(["seen", "dense"]).fit_transform(Spy("x", log).transform(ROWS))
    log.clear()
    scaled.to_numpy("dense")
    assert not log


def test_a_map_takes_several_columns_and_cannot_change_them():
    assert column(rv.Map(["x", "id"], np.fmin, output="least"), "least", ROWS.head(1)) == [0]
    with pytest.raises(ValueError, match="read-only"):
        rv.Map("dense", lambda x: np.negative(x, out=x), type=ROWS.schema["dense"].type).transform(
            DATA
        )


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (rv.Scale(["x", "id"], output="y"), ParameterError, "a name for each"),
        (rv.Scale("inf"), DataError, "infinity"),
        (rv.Bin("inf"), DataError, "infinity"),
        (rv.Scale("sparse", method="robust"), SchemaError, "dense ones"),
        (rv.Impute("blank"), DataError, "fill_value"),
        (rv.Impute("id", strategy="constant", fill_value=0.5), DataError, "fill_value for 'id'"),
        (rv.Cast("x", to="number"), ParameterError, "a type of numbers"),
        (rv.Cast("x", to=pa.date32()), SchemaError, "cannot be date32"),
        (
            rv.Lookup("city", pl.concat([CITIES] * 2)),
            DataError,
            "several rows for {'city': 'Lima'}",
        ),
        (rv.Lookup("city", {"city": [1]}), SchemaError, "the table has city: int64"),
        (rv.Map("x", lambda x: x[:1]), DataError, "gave 1 rows for 6"),
        (rv.Map("x", lambda x: [None] * len(x)), SchemaError, "give its type="),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_input_gets_a_clear_error(step, error, message):
    with pytest.raises(error, match=message):
        step.fit_transform(DATA | {"inf": [np.inf] * 6, "blank": np.full(6, np.nan)})


@pytest.mark.parametrize(("value", "to"), [("0xFF", "int8"), ("1e999", float), (2, bool)])
def test_cast_never_bends_a_value(value, to):
    with pytest.raises(DataError, match=f"holds '?{value}"):
        column(rv.Cast(to=to), "v", rv.view({"v": [value]}))


def test_cast_reads_signs_and_gives_the_nearest_float():
    assert column(rv.Cast(to="int8"), "v", rv.view({"v": ["+5", " -7 ", ""]})) == [5, -7, None]
    assert column(rv.Cast(to=float), "v", rv.view({"v": [Decimal("123456.7")]})) == [123456.7]


def test_whole_decimals_are_exact_ids():
    ids = [Decimal(2**53 + 1), None, Decimal(2**53)]
    keys = rv.ToKey().fit_transform(rv.view({"id": ids}))
    assert list(keys.rows()) == [(1,), (None,), (0,)]
    assert rv.FromKey().transform(keys).to_arrow().equals(pa.table({"id": ids}))


def test_a_missing_key_is_no_value():
    keys = rv.ToKey(min_frequency=2).fit_transform(rv.view({"v": list("aabcd")}))
    assert column(rv.Impute(strategy="most_frequent"), "v", keys) == [0] * 5
    assert keys.join(keys, "v").count() == 4


def test_an_integer_does_not_match_the_float_that_it_rounds_to():
    lookup = rv.Lookup("id", {"id": [2.0**53], "found": [1]})
    assert column(lookup, "found", rv.view({"id": [2**53 + 1, 2**53]})) == [None, 1]


@pytest.mark.parametrize("batch_rows", [1, 9])
@pytest.mark.parametrize(
    ("values", "function", "expected"),
    [
        ([1, None], lambda x: x * 2, [2, None]),
        ([2**60 + 1, None], lambda x: pd.array(x, "Int64"), [2**60 + 1, None]),
        (["007", "123"], lambda x: np.array([s[:2] for s in x]), ["00", "12"]),
        (["a", None], lambda x: pd.Series(x).str.upper(), ["A", None]),
        (["a b", "c"], lambda x: [s.split() for s in x], [["a", "b"], ["c"]]),
        (["a bc", "d"], lambda x: [[*map(len, s.split())] for s in x], [[1, 2], [1]]),
    ],
)
def test_map_keeps_what_its_function_gives(values, function, expected, batch_rows):
    with rv.using(batch_rows=batch_rows):
        assert column(rv.Map("v", function), "v", rv.view({"v": values})) == expected


def test_map_does_not_parse_text_that_it_took_for_numbers():
    codes = rv.Map("v", lambda x: np.array([{"a": "007"}[s] for s in x]))
    with pytest.raises(DataError, match=r"Set type=\. Some rows give text"):
        column(codes, "v", rv.view({"v": ["a"]}))


def test_a_null_beside_a_nan_does_not_change_it():
    rows = rv.view({"a": np.array([np.nan, 1]), "b": [1, None]})
    np.testing.assert_equal(column(rv.Concat(), "features", rows), [[np.nan, 1], [1, None]])


def test_lists_of_numbers_may_happen_to_be_equally_long():
    step = rv.OneHot("ids", sparse_output=False).fit({"ids": [[1, 2], [3]]})
    assert step.transform({"ids": [[3, 3], [1, 9]]}).tolist() == [[0, 0, 2], [1, 0, 0]]
    assert step.transform({"ids": [None]}).tolist() == [[0, 0, 0]]
