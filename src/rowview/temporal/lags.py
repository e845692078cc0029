"""The step that gives each row its series' past, for tabular models."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.threads import ordered_map
from rowview.errors import DataError, ParameterError, SchemaError, require_count
from rowview.schema import Batch, Column, Schema
from rowview.schema.arrow_arrays import to_arrow
from rowview.schema.batch import Values
from rowview.schema.clock import choose_clock, plain_clock
from rowview.schema.types import is_number
from rowview.steps.parameters import bad_parameter, require_integer
from rowview.steps.series import SeriesIndex, Timeline, read_series
from rowview.steps.training import Training
from rowview.temporal import lags_kernel
from rowview.temporal.base import Names, TimeStep, listed
from rowview.temporal.features import Feature, Memory, Past, nullable
from rowview.temporal.lags_kernel import AGGREGATES
from rowview.views.formulas import Computed, recalled
from rowview.views.plan import Plan
from rowview.views.view import View

_MOST_STEPS = 2**31 - 1


class Lags(TimeStep):
    """Adds earlier values of each row's series, and rolling aggregates of them.

    Distances are steps of time and not rows, so a missing step gives a null and never a value from
    the wrong time. A fit keeps the end of each series, for later rows to look back into.

    Args:
        columns: The numeric columns to look back at.
        series: The columns that tell series apart. None means that there is one series.
        time: A column of integers, dates or timestamps.
        horizon: How many steps ahead forecasts are made. Nothing more recent may be used.
        lags: Steps back, each giving a column like `sales_lag_7`. By default, the horizon.
        windows: Lengths in steps, each giving a column like `sales_mean_28` for each aggregate.
        aggregates: Any of "mean", "sum", "min", "max", "std" and "count".
        offset: The steps back at which windows end. By default, the horizon.
        min_samples: The fewest values that give an aggregate other than a count.
        step: The distance between times, such as 7, "1h" or "1mo". It is inferred by default.
    """

    def __init__(
        self,
        columns: Names,
        *,
        series: Names | None = None,
        time: str,
        horizon: int,
        lags: int | Sequence[int] | None = None,
        windows: int | Sequence[int] = (),
        aggregates: Names = "mean",
        offset: int | None = None,
        min_samples: int = 1,
        step: int | str | timedelta | None = None,
    ) -> None:
        self.columns, self.series, self.time, self.horizon = columns, series, time, horizon
        self.lags, self.windows, self.aggregates = lags, windows, aggregates
        self.offset, self.min_samples, self.step = offset, min_samples, step

    def input_names(self) -> Sequence[str]:
        return list(dict.fromkeys([*listed(self.series), self.time, *listed(self.columns)]))

    def check_parameters(self) -> None:
        require_integer(self, "horizon", 1, _MOST_STEPS)
        require_integer(self, "offset", 0, _MOST_STEPS, optional=True)
        require_integer(self, "min_samples", 1, _MOST_STEPS)
        if not set(listed(self.aggregates)) <= set(AGGREGATES):
            raise bad_parameter(self, "aggregates", f"some of {AGGREGATES}")
        if not (features := self._features()):
            raise ParameterError("Lags needs a column, and a lag or a window.")
        for feature in features:
            if feature.back < self.horizon:
                raise ParameterError(
                    f"Lags: {feature.name} looks {feature.back} steps back, which is not yet known "
                    f"when forecasting {self.horizon} ahead. Use {self.horizon} steps or more."
                )
            if feature.reach > _MOST_STEPS or feature.length < feature.fewest:
                raise ParameterError(f"Lags: {feature.name} could never have a value.")

    def adds(self, inputs: Schema) -> Sequence[Column]:
        self.check_times(inputs)
        for column in inputs.select(listed(self.columns)):
            if not is_number(column.type):
                raise SchemaError(f"It looks back at numbers, not {column}.")
        features = self._fitted_features() if hasattr(self, "features_") else self._features()
        return [Column(feature.name, pa.float64()) for feature in features]

    def learn(self, data: Training) -> Batch | None:
        self.features_: list[tuple[Any, ...]] = [tuple(feature) for feature in self._features()]
        plain = plain_clock(data.inputs[self.time].type)
        index, names = SeriesIndex(data.inputs, listed(self.series)), listed(self.columns)
        ids, series, ticks, *columns = read_series(data.view.plan, index, self.time, plain, names)
        if not len(ids):
            raise DataError("Lags has no rows to learn from.")
        timeline = Timeline.of(series, ticks, plain, index.describe)
        self.clock_ = tuple(choose_clock(plain, self.step, [timeline.spacings(plain)]))
        _, steps = timeline.steps(self.clock)
        values = dict(zip(names, map(timeline.arranged, columns), strict=True))

        reach = max(feature.reach for feature in self._features())
        # Each column has its own end, as a price may be known for longer than the sales.
        ends = (
            lags_kernel.ends(timeline.bounds, steps, ~np.isnan(c), reach) for c in values.values()
        )
        tail = np.flatnonzero(reduce(np.logical_or, ends))
        owners = np.searchsorted(timeline.bounds, tail, "right") - 1
        self.series_ = dict(index.table().columns)
        self.tail_ = owners.astype(np.int32), timeline.ticks[tail], _rows(values, tail)
        return self._outputs(timeline, steps, values, ids) if data.keep else None

    def check_state(self) -> None:
        super().check_state()
        (series, ticks, values), index = self.tail_, self._index()
        arrays = [series, ticks, *values.values()]
        kinds: list[Any] = [np.int32, np.int64, *[np.float64] * len(values)]
        if [(a.shape, a.dtype) for a in arrays] != [((len(series),), kind) for kind in kinds]:
            raise ValueError("the ends of the series do not pair up")
        if len(series) and not 0 <= series.min() <= series.max() < len(index):
            raise ValueError("the ends of the series do not match their ids")
        if self._fitted_features() != self._features() or set(values) != set(listed(self.columns)):
            raise ValueError("the features do not match the parameters")

    def extend(self, rows: View, outputs: Batch | None) -> View:
        return (
            self.over(rows, None) if outputs is None else self._with(rows, partial(_same, outputs))
        )

    def over(self, rows: View, context: View | None) -> View:
        earlier = None if context is None else context.plan
        return self._with(rows, partial(self._compute, rows.plan, earlier))

    def serving(self, stateful: bool) -> Callable[[Batch], Mapping[str, Values]]:
        if not stateful:
            raise ParameterError("Lags must remember earlier rows. Use predictor(stateful=True).")
        features, past = self._fitted_features(), Past(*self.tail_)
        return Memory(features, self._index(), self.time, self.clock, past)

    def _with(self, rows: View, outputs: Callable[[], Batch]) -> View:
        formula = recalled(self.adds(rows.schema), outputs)
        title = f"Lags: {', '.join(column.name for column in formula.adds)}"
        return View(Computed(rows.plan, [formula], title))

    def _compute(self, source: Plan, context: Plan | None) -> Batch:
        index, past = self._index(), Past(*self.tail_)
        names, clock = list(past.values), self.clock
        ids, *own = read_series(source, index, self.time, clock, names)
        if context is None:
            earlier = [past.series, past.ticks, *past.values.values()]
        else:
            _, *earlier = read_series(context, index, self.time, clock, names)
        since = np.full(len(index), np.iinfo(np.int64).max)
        np.minimum.at(since, own[0], own[1])
        is_past = (earlier[1] < since[earlier[0]]) & (since < np.iinfo(np.int64).max)[earlier[0]]
        if is_past.any():
            own = [np.concatenate([a[is_past], b]) for a, b in zip(earlier, own, strict=True)]
        series, ticks, *columns = own
        timeline = Timeline.of(series, ticks, clock, index.describe)
        values = dict(zip(names, map(timeline.arranged, columns), strict=True))
        return self._outputs(timeline, timeline.steps(clock)[1], values, ids)

    def _outputs(
        self, timeline: Timeline, steps: Array, values: Mapping[str, Array], ids: Array
    ) -> Batch:
        """The features of the last rows that the timeline was made of, which have these ids."""
        places: Array | slice = slice(len(steps) - len(ids), None)
        if timeline.order is not None:
            inverse = np.empty(len(steps), np.int64)
            inverse[timeline.order] = np.arange(len(steps))
            places = inverse[places]

        def compute(feature: Feature) -> tuple[str, pa.Array]:
            found = feature.compute(timeline.bounds, steps, values[feature.column])
            return feature.name, to_arrow(nullable(found[places]), pa.float64())

        columns = dict(ordered_map(compute, self._fitted_features()))
        return Batch(Schema(Column(name, pa.float64()) for name in columns), columns, ids)

    def _index(self) -> SeriesIndex:
        """A new index, which starts with the training series."""
        return self.index_of(self.series_)

    def _fitted_features(self) -> list[Feature]:
        return [Feature(*feature) for feature in self.features_]

    def _features(self) -> list[Feature]:
        lags = _counts("A lag", self.horizon if self.lags is None else self.lags, 0)
        back = int(self.horizon if self.offset is None else self.offset)
        features = []
        for column in listed(self.columns):
            features += [Feature(column, lag) for lag in lags]
            features += [
                Feature(column, back, aggregate, length, int(self.min_samples))
                for length in _counts("A window", self.windows, 1)
                for aggregate in listed(self.aggregates)
            ]
        return list(dict.fromkeys(features))


def _counts(what: str, counts: int | Iterable[int], least: int) -> list[int]:
    listed = counts if isinstance(counts, Iterable) and not isinstance(counts, str) else [counts]
    return [require_count(what, count, least) for count in listed]


def _rows(values: Mapping[str, Array], places: Array) -> dict[str, Array]:
    return {name: column[places] for name, column in values.items()}


def _same(batch: Batch) -> Batch:
    return batch
