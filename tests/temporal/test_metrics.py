"""Forecast metrics, on cases small enough to work out by hand, and rolling-origin folds."""

from datetime import date

import polars as pl
import pytest

import rowview as rv
from rowview.errors import DataError, SchemaError
from tests.temporal.test_windows import plain, shops, windows

HISTORY = pl.DataFrame(
    {"id": [*"aaaabbbb"], "t": [0, 1, 2, 3] * 2, "y": [1, 10, 3, 12, 5, 5, 6, 6]}
)
SCORED = pl.DataFrame(
    {"id": [*"aaab"], "t": [4, 5, 6, 4], "y": [4, 15, 9, 8], "prediction": [5.0, 13, 9, 12]}
)


def measure(scored=SCORED, history=HISTORY, **options):
    options = {"series": "id", "time": "t", "season": 2} | options
    return rv.metrics.forecast(scored, "y", history=history, **options)


def test_the_figures_and_those_of_the_seasonal_naive_forecast():
    # The scales are 2 and 1, and the naive forecasts 3, 12, 3 and 6.
    expected = {"mae": 7 / 4, "wape": 7 / 36, "mase": (1 / 2 + 4) / 2}
    expected |= {"naive_mae": 3, "naive_wape": 12 / 36, "naive_mase": (10 / 3 / 2 + 2) / 2}
    assert measure().figures() == pytest.approx(expected | {"rows": 4, "skipped": 0})
    assert measure(SCORED[::-1], pl.concat([HISTORY, SCORED.drop("prediction")])) == measure()


def test_the_naive_forecast_knows_only_what_its_lead_allows():
    assert measure(lead=1).naive_mae == (1 + 3 + 5 + 2) / 4
    assert measure(lead=3).naive_mae == (3 + 5 + 6 + 3) / 4
    overlapping = pl.concat([SCORED.with_columns(lead=lead) for lead in (1, 3)])
    assert measure(overlapping).naive_mae == (11 + 17) / 8


def test_a_season_is_measured_in_time_and_not_in_rows():
    assert measure(history=HISTORY.remove(id="a", t=2)).naive_mae == (3 + 3 + 8 + 2) / 4


def test_what_cannot_be_measured_is_skipped_or_undefined():
    report = measure(SCORED.with_columns(y=pl.Series([0, None, 0, 0]), id=pl.Series([*"aaac"])))
    assert (report.rows, report.skipped, report.mae, report.wape) == (2, 2, 7, None)
    assert measure(history=HISTORY.with_columns(y=1)).mase is None
    with pytest.raises(DataError, match="No row has"):
        measure(SCORED.with_columns(id=pl.lit("c")))
    with pytest.raises(DataError, match="occurs twice"):
        measure(history=pl.concat([HISTORY, HISTORY]))
    with pytest.raises(DataError, match="whole numbers of steps"):
        measure(SCORED.with_columns(lead=0))
    with pytest.raises(SchemaError, match="the history, id: text"):
        measure(SCORED.with_columns(id=1))


def test_folds_roll_their_origin_and_give_one_window_a_series():
    step, origins = windows(), []
    for train, test in step.folds(rv.view(shops((20, 20))), 3):
        origins.append(train.to_numpy("day").max() + 1)
        times = step.fit(train).transform(test, context=train).to_numpy("future_time")
        assert times.tolist() == [[origins[-1], origins[-1] + 1]] * 2
    assert origins == [14, 16, 18]
    with pytest.raises(DataError, match="leave no training"):
        step.folds(shops(), 6)


def test_folds_follow_the_calendar():
    months = pl.date_range(date(2023, 1, 31), date(2023, 8, 31), "1mo", eager=True)
    folds = plain().folds(pl.DataFrame({"t": months, "y": 1}), 2, size=3)
    assert [(len(train), test["t"].dt.month().to_list()) for train, test in folds] == [
        (2, [3, 4, 5]),
        (5, [6, 7, 8]),
    ]
