"""Windows, against a plain Python loop and on the inputs that other libraries got wrong."""

import tracemalloc
from datetime import date, datetime, timedelta
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rowview as rv
from rowview.errors import DataError, ModelFileError, ParameterError, SchemaError


def shops(lengths=(12, 9), seed=0):
    rng = np.random.default_rng(seed)
    rows = sum(lengths)
    return pl.DataFrame(
        {
            "shop": np.repeat([f"s{i:03}" for i in range(len(lengths))], lengths),
            "day": np.concatenate([np.arange(n) for n in lengths]),
            "sales": rng.normal(50, 10, rows),
            "price": rng.normal(3, 1, rows),
            "visits": rng.integers(0, 99, rows),
            "event": rng.choice(["fair", "none", "sale"], rows),
            "sky": rng.integers(0, 4, rows),
            "area": np.repeat(100.0 + np.arange(len(lengths)), lengths),
        }
    )


def windows(**options):
    roles = {"static": ["area", "shop"], "known": ["price", "event"], "observed": ["visits", "sky"]}
    shape = {"series": "shop", "time": "day", "history": 4, "horizon": 2, "categorical": "sky"}
    return rv.Windows("sales", **roles | shape | options)


def plain(**options):
    return rv.Windows("y", **{"time": "t", "history": 2, "horizon": 1, "scale": None} | options)


def arrays(view):
    return {name: view.to_numpy(name) for name in view.schema.names}


def assert_same(left, right):
    assert left.keys() == right.keys()
    for name in left:
        np.testing.assert_array_equal(left[name], right[name], err_msg=name)


def by_loop(rows, history, horizon, stride, min_history, gaps, split):
    """Each window of rows {(id, t): (y, x)}, with None for the mean that a fit would learn."""
    for id in sorted({id for id, t in rows if t >= split}):
        times = sorted(t for other, t in rows if other == id)
        steps, y, x, trusted = {}, None, None, False
        for t in range(times[0], times[-1] + 1):
            new_y, new_x = rows.get((id, t), (None, None))
            new_y = 0 if new_y is None and gaps == "zero" else new_y
            y, x = (y if new_y is None else new_y), (x if new_x is None else new_x)
            trusted = new_y is not None or (trusted and gaps == "forward")
            if (id, t) in rows or gaps != "skip":
                steps[t] = (y, trusted, x, new_x is not None, (id, t) in rows or gaps != "mask")
        first = max(times[0] + min_history, min(t for t in times if t >= split))
        for origin in range(first, times[-1] - horizon + 2, stride):
            if not all(t in steps for t in range(origin - min_history, origin + horizon)):
                continue
            ahead = [steps[t] for t in range(origin, origin + horizon)]
            past = []
            while len(past) < history and origin - len(past) - 1 in steps:
                past.insert(0, steps[origin - len(past) - 1])
            if (any if gaps == "mask" else all)(step[1] for step in ahead):
                yield (
                    id,
                    origin,
                    [(0, False, 0, False, False)] * (history - len(past)) + past + ahead,
                )


VALUES = st.one_of(st.none(), st.integers(-9, 9), st.integers(1, 99), st.integers(100, 999))


@pytest.mark.filterwarnings("ignore:Windows. a missing step")
@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    rows=st.dictionaries(
        st.tuples(st.integers(0, 2), st.integers(0, 11)), st.tuples(VALUES, VALUES), min_size=14
    ),
    history=st.integers(1, 3),
    horizon=st.integers(1, 3),
    stride=st.integers(1, 3),
    short=st.integers(0, 3),
    gaps=st.sampled_from(["skip", "zero", "forward", "mask"]),
    split=st.sampled_from([0, 0, 5]),
    pool=st.sampled_from([None, None, 0.5]),
)
def test_windows_equal_a_plain_loop(rows, history, horizon, stride, short, gaps, split, pool):
    schema = dict.fromkeys(["id", "t", "y", "x"], pl.Int64)
    frame = pl.DataFrame([(i, 7 * t + i, *v) for (i, t), v in rows.items()], schema, orient="row")
    shape = {"history": history, "horizon": horizon, "stride": stride, "gaps": gaps}
    shape["min_history"] = max(0, history - short)
    step = plain(series="id", known="x", step=7, pool=pool, **shape)
    expected = list(by_loop(rows, split=split, **shape))
    if not any(by_loop(rows, split=0, **shape)):
        with pytest.raises(DataError, match="No series"):
            step.fit(frame)
        return
    data = rv.view(frame)
    view = step.fit(data).transform(data.filter(pl.col("t") >= 7 * split), data if split else None)
    if not expected:
        with pytest.raises(DataError, match="No series"):
            view.count()
        return

    found = arrays(view)
    assert found["id"].tolist() == [id for id, _, _ in expected]
    times = [[7 * t + i for t in range(at - history, at + horizon)] for i, at, _ in expected]
    assert np.hstack([found["historical_time"], found["future_time"]]).tolist() == times
    steps = np.array([steps for _, _, steps in expected], float)
    means = [frame["y"].mean() or 0, 0, frame["x"].mean() or 0, 0, 0]
    steps = np.where(np.isnan(steps), means, steps)
    pairs = [("historical_target", "target"), ("historical_numeric", "future_numeric")]
    for i, (past, ahead) in enumerate(pairs):
        for j, suffix in enumerate(["", "_mask"]):
            both = np.hstack([found[past + suffix], found[ahead + suffix]])[..., 0]
            np.testing.assert_allclose(both, steps[..., 2 * i + j], 1e-6, 1e-6)
    np.testing.assert_array_equal(found["historical_mask"], steps[:, :history, 4])


def test_it_keeps_the_promises():
    rv.testing.check_step(windows(min_history=1), shops().sample(fraction=1, shuffle=True, seed=0))


def test_columns_are_typed_named_and_counted():
    frame = shops()
    step = windows(scale=None).fit(frame)
    view = step.transform(rv.view(frame))
    schema, batch = view.schema, next(view.batches(3, format="numpy"))
    assert view.count() == (12 - 5) + (9 - 5)
    assert schema["historical_numeric"].slot_names == ["visits", "price"]
    assert schema["historical_categorical"].slot_names == ["sky", "event"]
    assert schema["historical_categorical"].key_counts == (5, 4)
    assert schema["future_categorical"].type == rv.Vector(rv.Key(4), (2, 1))
    assert step.categories_["event"].to_pylist() == ["fair", "none", "sale"]
    assert batch["historical_numeric"].dtype == np.float32
    np.testing.assert_allclose(batch["historical_numeric"][1], frame["visits", "price"][1:5], 1e-6)
    np.testing.assert_allclose(batch["future_numeric"][1], frame.select("price")[5:7], 1e-6)
    keys = frame["event"].replace_strict({"fair": 1, "none": 2, "sale": 3})
    assert batch["future_categorical"][2, :, 0].tolist() == keys[6:8].to_list()
    assert batch["historical_categorical"][2, :, 0].tolist() == (frame["sky"][2:6] + 1).to_list()
    assert view.to_numpy("static_numeric")[[0, -1]].tolist() == [[100], [101]]
    assert view.to_numpy("static_categorical")[[0, -1]].tolist() == [[1], [2]]


def test_roles_that_are_empty_still_export(tmp_path):
    frame = pl.DataFrame({"t": range(5), "y": range(5)})
    view = plain().fit_transform(rv.view(frame))
    assert next(view.batches(2, format="numpy"))["future_numeric"].shape == (2, 1, 0)
    assert plain().fit_transform(frame).height == len(view.to_pandas()) == 3
    view.write(tmp_path / "windows.parquet")
    back = rv.read(tmp_path / "windows.parquet").to_arrow()
    assert back["future_numeric"].to_pylist() == [[]] * 3
    assert back["target"].to_pylist() == [[[2]], [[3]], [[4]]]
    view.write(tmp_path / "windows.arrow")
    assert rv.read(tmp_path / "windows.arrow").to_arrow() == view.to_arrow()


def test_several_targets_and_a_composite_id():
    frame = pl.DataFrame(
        {"a": [*"xxxyyyxxx"], "b": [2] * 6 + [1] * 3, "t": [0, 1, 2] * 3, "y": range(9)}
    ).with_columns(z=-pl.col("y"))
    step = rv.Windows(["y", "z"], series=["a", "b"], time="t", history=2, horizon=1, scale=None)
    assert step.fit_transform(frame)["a", "b", "target"].rows() == [
        ("x", 1, [[8, -8]]),
        ("x", 2, [[2, -2]]),
        ("y", 2, [[5, -5]]),
    ]


def test_row_order_changes_nothing():
    frame = shops((30, 5, 17))
    step = windows().fit(frame)
    expected = arrays(step.transform(rv.view(frame)))
    for other in (frame.sample(fraction=1, shuffle=True, seed=1), frame.sort("day"), frame[::-1]):
        assert_same(arrays(step.transform(rv.view(other))), expected)


def test_long_runs_of_one_series_are_numbered_like_scattered_rows():
    frame = shops((700, 3, 900)).with_columns(pl.when(pl.col("day") > 1).then("area"))
    step = windows().fit(frame)
    scattered = frame.sample(fraction=1, shuffle=True, seed=0)
    assert_same(*(arrays(step.transform(rv.view(rows))) for rows in (frame, scattered)))
    with pytest.raises(DataError, match="'area' varies in the series shop='s002'"):
        step.fit(frame.with_columns(pl.col("area") + (pl.col("day") == 800)))


def test_an_exact_length_series_gives_one_window():
    frame = pl.DataFrame({"t": range(480), "y": range(480)})
    assert plain(history=384, horizon=96).fit_transform(rv.view(frame)).count() == 1


def test_no_usable_series_is_an_error_with_both_lengths():
    with pytest.raises(DataError, match=r"needs 22 consecutive steps.*longest run has 12"):
        windows(history=20).fit(shops())
    with pytest.raises(DataError, match="context="):
        windows().fit(shops()).transform(shops((3, 3)))


def test_one_long_series_takes_under_twice_its_float32_size():
    rows, names = 1_089_214, [f"x{i}" for i in range(13)]
    values = np.arange(rows, dtype=np.float32)
    data = rv.view(dict.fromkeys([*names, "y"], values) | {"t": np.arange(rows)})
    step = plain(history=168, horizon=24, observed=names)
    next(step.fit_transform(data.head(200)).batches(8, format="numpy", seed=0))  # compiles
    tracemalloc.start()
    with rv.using(threads=2), step.fit_transform(data).batches(256, format="numpy", seed=0) as some:
        batch = next(some)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * rows * 14 * 4
    np.testing.assert_array_equal(batch["historical_numeric"][..., 12], batch["historical_time"])


@pytest.mark.parametrize(
    ("start", "end", "every", "zone", "step"),
    [
        (date(2023, 1, 1), date(2023, 1, 20), "1d", None, "1d"),
        (date(2023, 1, 2), date(2023, 4, 3), "1w", None, "1w"),
        (date(2023, 1, 15), date(2024, 5, 15), "1mo", None, "1mo"),
        (date(2023, 1, 28), date(2024, 5, 28), "1mo", None, "1mo"),
        (date(2023, 1, 31), date(2024, 5, 31), "1mo", None, "1mo"),
        (date(1965, 3, 31), date(1972, 3, 31), "1q", None, "3mo"),
        (date(2001, 1, 1), date(2012, 1, 1), "1y", None, "12mo"),
        (datetime(2023, 3, 11), datetime(2023, 3, 13), "15m", "America/New_York", "15m"),
        (datetime(2023, 11, 4), datetime(2023, 11, 6), "1h", "America/New_York", "1h"),
        (datetime(2023, 3, 1), datetime(2023, 3, 20), "6h", "America/New_York", "6h"),
        (datetime(2023, 3, 1), datetime(2023, 3, 20), "24h", "America/New_York", "1d"),
        (datetime(2023, 3, 1, 3), datetime(2023, 11, 20), "1d", "America/New_York", "1d"),
        (datetime(2023, 1, 1), datetime(2024, 1, 1), "1mo", "Europe/Paris", "1mo"),
    ],
)
def test_the_step_follows_the_calendar(start, end, every, zone, step):
    if zone:
        times = pl.datetime_range(start, end, every, time_zone=zone, eager=True)
    else:
        times = pl.date_range(start, end, every, eager=True)
    frame = pl.DataFrame({"t": times, "y": range(len(times))})
    for given_step in (None, step):
        fitted = plain(step=given_step).fit(frame)
        assert fitted.step_ == step
        assert fitted.transform(frame)["future_time"].explode().to_list() == times[2:].to_list()
    found = fitted.transform(rv.view(frame)).to_numpy("future_time")
    np.testing.assert_array_equal(found, times[2:].to_numpy()[:, None], strict=True)
    assert fitted.transform(frame.remove(pl.col("y") == 5)).height == len(times) - 5


def test_a_day_that_has_no_midnight_is_still_a_day():
    days = pl.datetime_range(datetime(2018, 11, 1), datetime(2018, 11, 8), eager=True)
    days = days.scatter(3, datetime(2018, 11, 4, 1)).dt.replace_time_zone("America/Sao_Paulo")
    found = plain().fit_transform(pl.DataFrame({"t": days, "y": range(8)}))
    assert found["future_time"].explode().to_list() == days[2:].to_list()


def test_a_daily_step_learnt_in_winter_holds_in_summer():
    days = pl.datetime_range(date(2023, 1, 1), date(2023, 5, 1), time_zone="CET", eager=True)
    frame = pl.DataFrame({"t": days, "y": range(len(days))})
    assert plain().fit(frame[:30]).transform(frame).height == len(days) - 2


def test_a_stray_time_is_an_error_and_not_a_finer_step():
    times = [datetime(2024, 1, 1) + timedelta(hours=i) for i in [*range(99), 50.5]]
    with pytest.raises(DataError, match=r"id='a', 2024-01-03 02:30:00 is not a whole .* of 1h"):
        plain(series="id", gaps="zero").fit(pl.DataFrame({"id": "a", "t": times, "y": 1}))


def test_skipped_lists_each_loss_and_its_reason():
    frame = shops((12, 12, 12, 3)).remove(shop="s001", day=6)
    is_lost = (pl.col("shop") == "s002") & (pl.col("day") == 5)
    frame = frame.with_columns(sales=pl.when(~is_lost).then("sales"))
    assert windows().fit(frame).skipped_.rows() == [
        ("s001", "gap", 6, 1),
        ("s002", "null target", 2, 5),
        ("s003", "too short", 0, 0),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("day").replace(3, 2), "time 2 occurs twice in the series shop='s001'"),
        (pl.col("area") + pl.col("day"), "'area' varies in the series shop='s001'"),
        (pl.col("day").replace(3, None), "no 'day'"),
        (pl.col("shop").replace("s001", None), "no 'shop'"),
        (pl.col("price") / 0, "'price' holds an infinity"),
    ],
)
def test_bad_data_is_named(change, message):
    good = shops()
    bad = pl.concat([good[:12], good[12:].with_columns(change)])
    with pytest.raises(DataError, match=message):
        windows().fit(bad)
    with pytest.raises(DataError, match=message):
        windows().fit(good).transform(bad)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"known": ["sales"]}, ParameterError, "two roles"),
        ({"known": ["visits"]}, ParameterError, "two roles"),
        ({"categorical": ["day"]}, ParameterError, "must also be"),
        ({"min_history": 5}, ParameterError, "at most 4"),
        ({"gaps": "drop"}, ParameterError, "gaps must be"),
        ({"step": "1d"}, ParameterError, "positive integer"),
        ({"pool": 1e9}, ParameterError, "whole number of bytes"),
        ({"time": "price"}, SchemaError, "A time is"),
    ],
)
def test_bad_arguments_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        windows(**options).fit(shops())


def test_scaling_is_per_series_or_global_and_learnt_in_fit():
    train = shops((40, 40)).with_columns(pl.col("sales") * (1 + 99 * (pl.col("shop") == "s001")))
    later = shops((8, 8, 8), seed=1)
    sales, price = later["sales"].to_numpy().reshape(3, 8), later["price"].to_numpy().reshape(3, 8)
    seen = [train["sales"][:40], train["sales"][40:], train["sales"]]  # a new series takes the last
    for scale, sources in {"series": seen, "global": seen[2:] * 3}.items():
        found = arrays(windows(history=6, scale=scale).fit(train).transform(rv.view(later)))
        expected = [(y[6:] - s.mean()) / s.std(ddof=0) for y, s in zip(sales, sources, strict=True)]
        np.testing.assert_allclose(found["target"][..., 0], expected, 1e-5)
        expected = (price[:, 6:] - train["price"].mean()) / train["price"].std(ddof=0)
        np.testing.assert_allclose(found["future_numeric"][..., 0], expected, 1e-5)
        assert found["static_categorical"].tolist() == [[1], [2], [0]]


def test_filled_zeros_count_in_the_scale_and_large_numbers_keep_their_detail():
    frame = pl.DataFrame({"t": [0, 3], "y": [4.0, 4], "x": [1e12, 1e12 + 2]})
    step = plain(history=3, gaps="zero", step=1, scale="series", observed=["x", "y"])
    found = arrays(step.fit_transform(rv.view(frame)))
    assert found["historical_target"].ravel().tolist() == [1, -1, -1]
    assert found["historical_numeric"][0].tolist() == [[-1, 1], [-1, -1], [-1, -1]]


@pytest.mark.parametrize("gaps", ["skip", "zero", "forward", "mask"])
@pytest.mark.filterwarnings("ignore:Windows. a missing step")
def test_changing_the_future_changes_no_input(gaps):
    frame = shops((40, 40)).remove(pl.col("day") == 11)
    frame = frame.with_columns(pl.when(pl.col("day") % 3 > 0).then(pl.col("visits", "price")))

    def inputs(frame):
        train, test = rv.view(frame).split(time="day", at=20)
        found = arrays(windows(gaps=gaps).fit(train).transform(test, context=train))
        return found.pop("target"), found

    _, before = inputs(frame)
    for origin in (20, 25, 38):
        other = shops((40, 40), seed=9).remove(pl.col("day") == 11).select("sales", "visits", "sky")
        is_past = pl.col("day") < origin
        changed = [pl.when(is_past).then(c.name).otherwise(c * 100).alias(c.name) for c in other]
        target, after = inputs(frame.with_columns(changed))
        rows = before["future_time"][:, 0] <= origin
        assert rows.any()
        assert target[before["future_time"][:, 0] == origin].min() > 10
        assert_same({n: v[rows] for n, v in after.items()}, {n: v[rows] for n, v in before.items()})


def test_parts_reach_back_but_their_horizons_never_overlap():
    earlier, test = rv.view(shops((30,))).split(time="day", at=24)
    train, validation = earlier.split(time="day", at=18)
    step = windows().fit(train)
    parts = [(train, None), (validation, train), (test, earlier)]
    covered = [np.unique(step.transform(*part).to_numpy("future_time")).tolist() for part in parts]
    assert covered == [[*range(4, 18)], [*range(18, 24)], [*range(24, 30)]]


@pytest.mark.parametrize(
    "step", [partial(plain, scale="series"), partial(rv.Lags, "y", time="t", horizon=1)]
)
@pytest.mark.parametrize("b", [[0], [0, 0, 0], ["0", "1"], [0, 0], None])
def test_a_model_whose_ids_are_damaged_is_refused(tmp_path, step, b):
    frame = pl.DataFrame({"a": 0, "b": [0, 1] * 3, "t": [0, 0, 1, 1, 2, 2], "y": 1})
    step = step(series=["a", "b"]).fit(frame)
    step.series_ = {"a": step.series_["a"]} | ({"b": pa.array(b)} if b else {})
    step.save(tmp_path / "model.rv")
    with pytest.raises(ModelFileError, match="saved"):
        rv.load(tmp_path / "model.rv")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("gaps", ["zero", "forward"])
def test_known_columns_that_give_away_a_filled_target_are_pointed_out(gaps):
    frame = pl.DataFrame({"t": range(5), "y": [1, 2, 3, None, 5], "price": 2})
    step = plain(known="price", gaps=gaps)
    assert step.fit_transform(rv.view(frame)).to_numpy("future_numeric_mask").all()
    with pytest.warns(UserWarning, match="full calendar"):
        step.fit(frame.drop_nulls())


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_business_days_step_over_weekends(zone):
    every = pl.datetime_range(
        datetime(2024, 3, 6, 16), date(2024, 3, 20), "1d", time_zone=zone, eager=True
    )
    every = every if zone else every.dt.date()
    days = every.filter(every.dt.weekday() < 6)
    frame = pl.DataFrame({"t": days, "y": range(10)})
    step = plain(step="1bd", horizon=2).fit(frame[:8])
    assert step.step_ == "1bd"
    assert step.transform(frame)["future_time"].to_list() == [
        days[i : i + 2].to_list() for i in range(2, 9)
    ]
    assert step.to_long([[0, 0]], step.forecast_inputs(frame[:8]))["t"].equals(days[8:])
    lags = rv.Lags("y", time="t", horizon=1, step="1bd")
    assert lags.fit_transform(frame)["y_lag_1"].to_list() == [None, *range(9)]
    with pytest.raises(DataError, match=r"2024-03-09.* is not a whole number of steps of 1bd"):
        step.fit(pl.DataFrame({"t": every, "y": 1}))


def test_months_from_the_28th_go_on_through_february():
    months = pl.date_range(date(2022, 10, 28), date(2023, 3, 28), "1mo", eager=True)
    frame = pl.DataFrame({"t": months, "y": range(6)})
    assert plain().fit(frame[:4]).transform(frame)["future_time"].arr.first().equals(months[2:])
