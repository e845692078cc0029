"""Metrics for forecasts, beside those of the seasonal naive forecast."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from rowview.errors import DataError, SchemaError, require_count
from rowview.metrics.report import Report
from rowview.schema.clock import choose_clock, plain_clock
from rowview.schema.schema import as_names
from rowview.schema.types import can_stand_for, is_number
from rowview.steps.series import SeriesIndex, Timeline, check_series_columns, read_series
from rowview.views.opening import view
from rowview.views.view import View


@dataclass(frozen=True, repr=False, kw_only=True)
class ForecastReport(Report):
    """Absolute errors of a forecast, and of the seasonal naive forecast on the same rows.

    Attributes:
        mae: The mean absolute error.
        wape: The sum of absolute errors over the sum of absolute labels.
        mase: The mean over series of their MAE, each divided by the mean absolute change across one
            season in its history. Series whose history never changes are left out.
    """

    mae: float
    wape: float | None
    mase: float | None
    naive_mae: float
    naive_wape: float | None
    naive_mase: float | None


def forecast(
    data: Any,
    label: str = "label",
    *,
    history: Any,
    time: str,
    series: Any = None,
    season: int = 1,
    prediction: str = "prediction",
    lead: str | int | None = None,
    step: int | str | timedelta | None = None,
) -> ForecastReport:
    """Measure forecasts, given a long table of their series, times, labels and predictions.

    The naive forecast is the latest value at the same point of the season that was known when the
    forecast was made, or failing that the latest of all. A row with neither is skipped.

    Args:
        history: The series before the forecasts, with the same series, time and label columns.
        season: The steps in a season, such as 24 for a day of hours.
        lead: How many steps ahead each forecast was made: a column, or one number. By default it
            is the column "lead" if there is one, and else each series is forecast all at once.
        step: The distance between times. It is inferred by default.
    """
    rows, past = view(data), view(history)
    ids = [] if series is None else as_names(series)
    season = require_count("season", season, 1)
    lead = "lead" if lead is None and "lead" in rows.schema else lead
    numbers = {"label": label, "prediction": prediction}
    numbers |= {"lead": lead} if isinstance(lead, str) else {}
    _check(rows, past, ids, time, label, list(numbers.values()))

    index, plain = SeriesIndex(past.schema, ids), plain_clock(past.schema[time].type)

    def read(source: View, names: dict[str, str]) -> pl.DataFrame:
        _, *columns = read_series(source.plan, index, time, plain, list(names.values()))
        return pl.DataFrame(columns, ["series", "tick", *names], orient="col").fill_nan(None)

    def timeline(frame: pl.DataFrame) -> Timeline:
        series, ticks = (frame[name].to_numpy() for name in ("series", "tick"))
        return Timeline.of(series, ticks, plain, index.describe)

    known, scored = read(past, {"label": label}), read(rows, numbers)
    timeline(known)  # refuses a time that occurs twice
    known = pl.concat([known, scored.select(known.columns)])
    known = known.group_by("series", "tick").agg(pl.col("label").first(ignore_nulls=True))
    order = timeline(known := known.sort("series", "tick"))
    _, steps = order.steps(choose_clock(plain, step, [order.spacings(plain)]))
    known = known.with_columns(step=steps)
    scored = scored.join(known.drop("label"), ["series", "tick"], maintain_order="left")

    ahead = pl.col("lead") if isinstance(lead, str) else pl.col("step") - _first_step() + 1
    if not isinstance(lead, str | None):
        ahead = pl.lit(require_count("lead", lead, 1))
    if not scored.select(((ahead >= 1) & (ahead % 1 == 0)).fill_null(False).all()).item():
        raise DataError(f"{lead!r} must hold whole numbers of steps, from 1 on.")
    scored = scored.with_columns(latest=pl.col("step") - ahead.cast(pl.Int64), first=_first_step())
    return _report(scored, known.drop_nulls("label"), season)


def _first_step() -> pl.Expr:
    return pl.col("step").min().over("series")


def _check(
    rows: View, past: View, ids: list[str], time: str, label: str, numbers: list[str]
) -> None:
    check_series_columns(past.schema, ids, time)
    for column in [past.schema[label], *(rows.schema[name] for name in numbers)]:
        if not is_number(column.type):
            raise SchemaError(f"Forecast metrics need numbers, not {column}.")
    for name in [*ids, time]:
        if not can_stand_for(rows.schema[name].type, past.schema[name].type):
            raise SchemaError(
                f"The data has {rows.schema[name]}; the history, {past.schema[name]}."
            )


def _report(scored: pl.DataFrame, known: pl.DataFrame, season: int) -> ForecastReport:
    """`scored` has the `latest` step known to each forecast, and the `first` step of its series."""
    phase = (pl.col("step") % season).alias("phase")
    found = scored.drop_nulls(["label", "prediction"]).with_columns(phase)
    found = found.sort("series", "latest", maintain_order=True)
    for name, by in {"seasonal": ["series", "phase"], "last": ["series"]}.items():
        values = known.with_columns(phase).select(*by, latest="step", **{name: "label"})
        found = found.join_asof(values, on="latest", by=by, check_sortedness=False)
    found = found.with_columns(naive=pl.coalesce("seasonal", "last")).drop_nulls("naive")
    if found.is_empty():
        raise DataError("No row has a label, a prediction and an earlier value in its series.")

    before = known.join(scored.select("series", "first").unique(), "series", maintain_order="left")
    earlier = known.select("series", step=pl.col("step") + season, earlier="label")
    pairs = before.filter(pl.col("step") < pl.col("first"))
    pairs = pairs.join(earlier, ["series", "step"], maintain_order="left")
    count = int(known["series"].to_numpy().max()) + 1

    def mean_by_series(frame: pl.DataFrame, other: str) -> Any:
        series, errors = frame["series"].to_numpy(), (frame["label"] - frame[other]).abs()
        with np.errstate(invalid="ignore"):
            return np.bincount(series, errors.to_numpy(), count) / np.bincount(series, None, count)

    scales, size = mean_by_series(pairs, "earlier"), float(found["label"].abs().sum())
    figures: dict[str, Any] = {}
    for prefix, column in {"": "prediction", "naive_": "naive"}.items():
        total = float((found["label"] - found[column]).abs().sum())
        errors = mean_by_series(found, column)
        scaled = (errors / np.where(scales > 0, scales, 1))[(scales > 0) & (errors >= 0)]
        figures[f"{prefix}mae"] = total / len(found)
        figures[f"{prefix}wape"] = total / size if size else None
        figures[f"{prefix}mase"] = float(scaled.mean()) if len(scaled) else None
    return ForecastReport(rows=len(found), skipped=len(scored) - len(found), **figures)
