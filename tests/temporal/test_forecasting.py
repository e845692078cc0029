"""Windows for real forecasts, and the way back to a long table."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import rowview as rv
from rowview.errors import DataError, SchemaError
from tests.temporal.test_windows import arrays, assert_same, plain, shops, windows

CALENDAR = pl.DataFrame({"day": [13, 12, 14], "price": [7.0, 6, 8], "event": ["new", "fair", None]})


def test_every_series_gets_one_window_from_a_common_origin():
    frame = shops((12, 10, 12)).remove(pl.col("shop") == "s002", pl.col("day") < 11)
    found = arrays(windows(scale=None).fit(frame).forecast_inputs(frame, CALENDAR))
    assert found["shop"].tolist() == ["s000", "s001", "s002"]
    assert found["future_time"].tolist() == [[12, 13]] * 3
    assert found["future_numeric"][..., 0].tolist() == [[6, 7]] * 3
    assert found["future_categorical"][..., 0].tolist() == [[1, 0]] * 3
    assert found["static_numeric"].tolist() == [[100], [101], [102]]
    assert found["historical_mask"].tolist() == [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 0, 1]]
    assert "target" not in found


def test_inputs_from_an_origin_equal_the_training_window_there():
    frame = shops((12, 12))
    step = windows().fit(frame)
    expected = step.transform(rv.view(frame)).filter(pl.col("future_time").arr.first() == 7)
    expected = arrays(expected.drop("target", "target_mask"))
    assert_same(arrays(step.forecast_inputs(frame, origin=7)), expected)
    unknown = frame.with_columns(pl.when(pl.col("day") < 7).then(pl.col("sales", "visits")))
    assert_same(arrays(step.forecast_inputs(unknown)), expected)
    assert_same(arrays(step.forecast_inputs(frame, frame[::-1], origin=7)), expected)


def test_a_calendar_must_cover_the_horizon_once():
    step = windows().fit(shops())
    for calendar, count in [(None, 0), (CALENDAR[:1], 0), (pl.concat([CALENDAR] * 2), 2)]:
        with pytest.raises(DataError, match=f"shop='s000' at 12, and there are {count}"):
            step.forecast_inputs(shops(), calendar)
    with pytest.raises(SchemaError, match="in the calendar: There is no column 'price'"):
        step.forecast_inputs(shops(), CALENDAR.drop("price"))


def test_forecast_dates_keep_to_the_ends_of_months():
    frame = pl.DataFrame(
        {"t": [date(2023, 10, 31), date(2023, 11, 30), date(2023, 12, 31)], "y": 1}
    )
    step = plain(history=1, horizon=2).fit(frame)
    for origin in (None, "2024-01-31", date(2024, 1, 31)):
        long = step.to_long([[5, 6]], step.forecast_inputs(frame, origin=origin))
        assert long.rows() == [(date(2024, 1, 31), 1, 5), (date(2024, 2, 29), 2, 6)]


@pytest.mark.parametrize("scale", ["series", "global", None])
def test_to_long_undoes_the_scaling(scale):
    frame = shops()
    step = rv.Windows(
        ["sales", "price"], series="shop", time="day", history=4, horizon=2, scale=scale
    )
    view = step.fit_transform(rv.view(frame))
    batch = next(view.batches(5, format="numpy", seed=0))
    for long in (step.to_long("target", view), step.to_long(batch["target"], batch)):
        both = long.join(frame, on=["shop", "day"], suffix="_true")
        assert both.height == long.height >= 10
        for name in ("sales", "price"):
            np.testing.assert_allclose(both[f"{name}_prediction"], both[f"{name}_true"], 1e-5)
            np.testing.assert_allclose(both[name], both[f"{name}_true"], 1e-5)
    with pytest.raises(DataError, match=r"shaped \(11, 2, 2\)"):
        step.to_long(np.zeros((11, 2)), view)


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("form", ["numpy", "torch", "pandas"])
def test_to_long_takes_dated_windows_in_any_form(form, zone):
    pytest.importorskip(form)
    days = pl.datetime_range(date(2024, 3, 7), date(2024, 3, 11), "1d", time_zone=zone, eager=True)
    frame = pl.DataFrame({"id": "a", "t": days if zone else days.dt.date(), "y": range(5)})
    step = plain(series="id", horizon=2)
    view = step.fit_transform(rv.view(frame))
    inputs = view.to_pandas() if form == "pandas" else next(view.batches(2, format=form))
    long = step.to_long([[5, 6], [7, 8]], inputs)
    assert long.select("id", "t", "y").rows() == frame[[2, 3, 3, 4]].rows()
    assert long["prediction"].to_list() == [5, 6, 7, 8]
    with pytest.raises(DataError, match="horizon of 1 steps"):
        plain(series="id").fit(frame).to_long([[5], [7]], inputs)
