"""One window of a time series, in the target's own units."""

import copy
from typing import Any

import numpy as np
import polars as pl

from rowview.errors import ParameterError, require_count
from rowview.plot.canvas import Axes, axes, literal, pyplot, step_with
from rowview.schema.schema import as_names
from rowview.steps.estimator import Estimator
from rowview.views.opening import view
from rowview.views.passes import Rest
from rowview.views.view import View

_PAST = {
    "historical_time": "future_time",
    "historical_target": "target",
    "historical_target_mask": "target_mask",
}


def window(
    model: Estimator,
    windows: Any,
    index: int = 0,
    *,
    prediction: Any = None,
    target: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A window's history, what came in its horizon if that is known, and any forecast.

    Args:
        model: The `Windows` that made them, alone or in a chain.
        windows: What its `transform` or `forecast_inputs` gave.
        index: Which of them to draw, counting from 0.
        prediction: As `Windows.to_long` takes it: a column's name, or an array for all the windows.
        target: Which of several targets to draw. By default the first.
    """
    step, index = step_with(model, "to_long", "a Windows"), require_count("index", index)
    targets = as_names(step.target)
    target = targets[0] if target is None else target
    if target not in targets:
        raise ParameterError(f"target must be one of {targets}, not {target!r}.")
    one = View(Rest(view(windows).plan, index)).head(1).cache()
    if not one.count():
        raise ParameterError(f"There is no window {index:,}: there are {view(windows).count():,}.")

    # Under the horizon's names, the history is unscaled as the horizon is.
    series = [] if step.series is None else as_names(step.series)
    backwards = copy.copy(step).set_params(horizon=step.history)
    past = backwards.to_long("target", one.select(series, _PAST).rename(_PAST))
    values: Any = np.zeros((1, step.horizon, len(targets)))
    if prediction is not None:
        values = prediction if isinstance(prediction, str) else prediction[index : index + 1]
    ahead = step.to_long(values, one)

    ax = axes(ax, 8, 3.2)
    ax.plot(_times(past[step.time]), past[target], marker=".", ms=3, label="history")
    times = _times(ahead[step.time])
    if "target" in one.schema:
        ax.plot(times, ahead[target], marker=".", ms=3, label="horizon")
    if prediction is not None:
        forecast = ahead["prediction" if len(targets) == 1 else f"{target}_prediction"]
        ax.plot(times, forecast, marker=".", ms=3, linestyle="--", label="forecast")
    ax.axvspan(times[0], times[-1], color="gray", alpha=0.12, linewidth=0)
    if ahead[step.time].dtype.is_temporal():
        dates = pyplot().matplotlib.dates
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    title = ", ".join(literal(f"{name} {ahead[name][0]}", 60) for name in series)
    ax.set(title=title, xlabel=literal(step.time), ylabel=literal(target))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _times(times: pl.Series) -> Any:
    """As the clock of the column's own zone reads them. matplotlib would show UTC."""
    return (times.dt.replace_time_zone(None) if times.dtype == pl.Datetime else times).to_numpy()
