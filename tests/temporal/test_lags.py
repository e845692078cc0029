"""Lags, against a plain Python loop, and served one row at a time."""

import statistics
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

import rowview as rv
from rowview.errors import DataError, ParameterError
from tests.temporal.test_windows import VALUES, shops

LOOPS = {"mean": statistics.fmean, "sum": sum, "min": min, "max": max, "std": statistics.stdev}


def lags(**options):
    shape = {"series": "shop", "time": "day", "horizon": 2, "lags": [2, 3], "windows": 4}
    return rv.Lags("sales", **shape | {"aggregates": [*LOOPS, "count"]} | options)


def features(frame):
    return frame.select(pl.selectors.starts_with("sales_")).to_numpy()


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    rows=st.dictionaries(st.tuples(st.integers(0, 1), st.integers(0, 24)), VALUES, min_size=10),
    back=st.integers(1, 4),
    length=st.integers(2, 9),
    fewest=st.integers(1, 2),
)
def test_lags_and_offset_windows_equal_a_plain_loop(rows, back, length, fewest):
    schema = dict.fromkeys(["shop", "day", "sales"], pl.Int64)
    frame = pl.DataFrame([(*key, value) for key, value in rows.items()], schema, orient="row")
    step = lags(horizon=1, lags=back, offset=back, windows=length, min_samples=fewest, step=1)
    expected = []
    for shop, day in rows:
        seen = [rows.get((shop, day - back - i)) for i in range(length)]
        values = [value for value in seen if value is not None]
        enough = {name: len(values) >= max(fewest, 2 * (name == "std")) for name in LOOPS}
        rolled = [loop(values) if enough[name] else None for name, loop in LOOPS.items()]
        expected.append([seen[0], *rolled, len(values)])
    for found in (step.fit_transform(frame), step.transform(frame)):
        np.testing.assert_allclose(features(found), np.array(expected, float), 1e-12, 1e-12)
        assert found.null_count().sum_horizontal().item() >= np.isnan(features(found)).sum()


def test_it_keeps_the_promises():
    rv.testing.check_step(lags(), shops().sample(fraction=1, shuffle=True, seed=0))


def test_one_huge_value_spoils_no_later_window():
    frame = pl.DataFrame({"day": range(9), "sales": [1e30] + [1.0] * 8})
    last = lags(series=None).fit_transform(frame)[-1]
    assert last["sales_sum_4", "sales_std_4"].row(0) == (4, 0)


def test_a_lag_is_measured_in_calendar_months():
    months = [date(2023, 1, 31), date(2023, 2, 28), date(2023, 4, 30), date(2023, 5, 31)]
    step = rv.Lags("y", time="t", horizon=1)
    assert step.fit_transform({"t": months, "y": [1, 2, 4, 5]})["y_lag_1"].to_list() == [
        None,
        1,
        None,
        4,
    ]


@pytest.mark.parametrize("options", [{"lags": [1, 7]}, {"lags": 0}, {"offset": 1}])
def test_what_is_not_known_by_the_horizon_is_refused(options):
    with pytest.raises(ParameterError, match="not yet known when forecasting 2 ahead"):
        lags(**options).fit(shops())


def test_a_duplicate_time_names_its_series():
    with pytest.raises(DataError, match="occurs twice in the series shop='s000'"):
        lags().fit(pl.concat([shops(), shops()[:1]]))


def test_later_rows_look_back_into_training_or_a_context():
    frame = shops((30, 30, 30)).remove(pl.col("shop") == "s002", pl.col("day") < 15)
    whole, day = lags().fit_transform(frame), pl.col("day")
    step = lags().fit(frame.filter(day < 10))
    for start, context in [(10, None), (20, frame.filter(day < 20)), (20, frame)]:
        found = step.transform(frame.filter(day >= start), context=context)
        np.testing.assert_allclose(features(found), features(whole.filter(day >= start)))


def test_a_chain_forecasts_rows_that_have_no_label():
    frame = pl.DataFrame({"t": range(30), "y": [3.0, 1, 4] * 10})
    count = rv.Lags("y", time="t", horizon=3, lags=(), windows=1, aggregates="count")
    model = rv.chain(count, rv.Learner(LinearRegression(), "y_count_1", label="y")).fit(frame)
    future = pl.DataFrame({"t": [30, 31, 32, 33], "y": None})
    assert model.transform(rv.view(future)).to_numpy("y_count_1").tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("start", [0, 20])
def test_feeding_rows_one_at_a_time_equals_transform(start):
    frame = shops((60, 60, 45)).sample(fraction=0.9, seed=0).sort("day")
    frame = frame.with_columns(pl.when(pl.col("day") % 7 > 0).then("sales"))
    step = lags().fit(frame.filter(pl.col("day") < 20, pl.col("shop") != "s002"))
    later = frame.filter(pl.col("day") >= start)
    expected, predictor = features(step.transform(later)), step.predictor(stateful=True)
    served = pl.DataFrame([predictor(row) for row in later.to_dicts()])
    np.testing.assert_allclose(features(served), expected, 1e-12)
    predictor.reset()
    np.testing.assert_allclose(features(pl.DataFrame(predictor(later.to_dicts()))), expected, 1e-12)


def test_a_served_forecast_can_be_followed_by_its_measurement():
    step = rv.Lags("y", time="t", horizon=2, step=10).fit({"t": [0, 10], "y": [5, 6]})
    predictor = step.predictor(stateful=True)
    calls = [(20, None), (30, None), (20, 7), (40, None), (200, 1)]
    assert [predictor({"t": t, "y": y})["y_lag_2"] for t, y in calls] == [5, 6, 5, 7, None]
    with pytest.raises(DataError, match="forgotten"):
        predictor({"t": 40, "y": None})
    with pytest.raises(DataError, match="not whole steps"):
        predictor({"t": 205, "y": 3})
    assert predictor({"t": 220, "y": None}) == {"y_lag_2": 1}
    with pytest.raises(ParameterError, match="stateful=True"):
        step.predictor()


def test_a_column_that_is_known_for_longer_does_not_cut_the_others_past_short():
    prices = [float(t) for t in range(12)]
    frame = pl.DataFrame({"t": range(12), "y": [*range(6), None, 7, *[None] * 4], "price": prices})
    lags = rv.Lags(["y", "price"], time="t", horizon=4, windows=2).fit(frame)
    coming = lags.transform(frame[8:])
    assert coming["y_mean_2"].to_list() == [3.5, 4.5, 5, 7]
    assert coming["price_lag_4"].to_list() == [4, 5, 6, 7]
