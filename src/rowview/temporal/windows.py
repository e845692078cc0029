"""The step that cuts series into windows."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from rowview.errors import ParameterError, SchemaError
from rowview.schema import Column, Key, Schema
from rowview.schema.keys import KeyIndex
from rowview.schema.types import is_number, is_text
from rowview.steps.parameters import bad_parameter, require_choice, require_integer
from rowview.steps.step import derived
from rowview.steps.training import Training
from rowview.temporal.base import Names, TimeStep, listed
from rowview.temporal.encoding import Encoder
from rowview.temporal.forecasting import horizon_rows, long_table
from rowview.temporal.roles import Roles, Shape, window_schema
from rowview.temporal.survey import Survey
from rowview.temporal.windowed import Windowed
from rowview.views.opening import view
from rowview.views.view import View


class Windows(TimeStep):
    """Turns a long table of series, in any row order, into a view with a row for each window.

    Args:
        target: The column or columns to forecast.
        series: The columns that tell series apart. None means that there is one series.
        time: A column of integers, dates or timestamps.
        history: The steps that a window looks back.
        horizon: The steps that it forecasts.
        static: Columns that are constant in each series.
        known: Columns that are known in advance, such as holidays.
        observed: Columns that are known only once their time has passed.
        categorical: Those of the three that hold categories as numbers. Text always does.
        gaps: What missing steps and null targets mean. "skip" leaves out the windows that cross
            the first or have the second in their horizon. "zero" and "forward" fill the target
            with 0 or its last value, and "mask" marks it as unknown.
        step: The distance between times, such as 7, "1h" or "1mo". It is inferred by default.
        stride: The steps from one window to the next.
        min_history: The fewest steps of history. Less than `history` is padded on the left.
        scale: "series" standardizes targets in each series, and "global" over them all. Both
            standardize other numbers globally. None leaves all as they are.
        pool: The most series data to hold at once, in bytes or as a share. The rest waits on disk.
            By default it is the memory that `using` allows.

    Attributes:
        step_: The step that was given or inferred.
        categories_: For each categorical column, the values of its keys from 1 on. Key 0 stands
            for a value that is missing or new.
        skipped_: A frame of the training series that lost windows, with a row for each reason.
    """

    def __init__(
        self,
        target: Names,
        *,
        series: Names | None = None,
        time: str,
        history: int,
        horizon: int,
        static: Names = (),
        known: Names = (),
        observed: Names = (),
        categorical: Names = (),
        gaps: str = "skip",
        step: int | str | timedelta | None = None,
        stride: int = 1,
        min_history: int | None = None,
        scale: str | None = "series",
        pool: int | float | None = None,
    ) -> None:
        self.target, self.series, self.time = target, series, time
        self.history, self.horizon = history, horizon
        self.static, self.known, self.observed = static, known, observed
        self.categorical, self.gaps, self.step, self.stride = categorical, gaps, step, stride
        self.min_history, self.scale, self.pool = min_history, scale, pool

    def forecast_inputs(self, history: Any, future: Any = None, origin: Any = None) -> View:
        """One window for each series of `history`, padded as needed, and without a `target`.

        Args:
            future: The known columns over the horizon, by time and by any of the id columns. By
                default they come from rows of `history` that have no target yet.
            origin: The first time to forecast. Rows from then on are no part of the history. By
                default it is the step after the latest target.
        """
        self.require_fitted()
        past = self.checked(view(history)).select(self.inputs_.names)
        calendar = past if future is None else view(future)
        with self._named_in_errors(", in the calendar"):
            for name in (self.time, *self._encoder.roles.known, *self._encoder.roles.series):
                if name in calendar.schema or name not in self._encoder.roles.series:
                    self._as_fitted(calendar.schema[name], self.inputs_[name])
        ahead = horizon_rows(past, calendar, origin, self._encoder, self.horizon)
        gaps = "mask" if self.gaps == "skip" else self.gaps
        shape = replace(self._shape(), min_history=0, gaps=gaps, first_only=True)
        return self._windows(ahead, past, shape).drop("target", "target_mask")

    def to_long(self, predictions: Any, inputs: Any) -> pl.DataFrame:
        """Forecasts as a frame of series, time, `lead` and `prediction`, in the target's units.

        Args:
            predictions: An array or a tensor shaped (windows, horizon, targets), where one target
                needs no last axis; or the name of such a column of `inputs`.
            inputs: The windows, or one batch of them. If they hold targets, so does the result.
        """
        self.require_fitted()
        return long_table(predictions, inputs, self._encoder, self.horizon)

    def input_names(self) -> Sequence[str]:
        roles = (self.series, self.time, self.target, self.static, self.observed, self.known)
        return list(dict.fromkeys(name for role in roles for name in listed(role)))

    def check_parameters(self) -> None:
        for name in ("history", "horizon", "stride"):
            require_integer(self, name, 1, 2**31 - 1)
        require_integer(self, "min_history", 0, self.history, optional=True)
        require_choice(self, "gaps", "skip", "zero", "forward", "mask")
        require_choice(self, "scale", "series", "global", None)
        is_share = isinstance(self.pool, float) and 0 < self.pool <= 1
        if not (
            self.pool is None or is_share or (isinstance(self.pool, Integral) and self.pool > 1)
        ):
            raise bad_parameter(self, "pool", "a whole number of bytes, or a share from 0 to 1.0")
        target, static, observed, known = (
            listed(role) for role in (self.target, self.static, self.observed, self.known)
        )
        if not target:
            raise bad_parameter(self, "target", "one column or more")
        for names in ([*static, *observed, *known], [*target, *static, *known]):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ParameterError(f"Windows: {twice[0]!r} has two roles. Give it one.")
        for name in listed(self.categorical):
            if name in target or name not in (*static, *observed, *known):
                raise ParameterError(
                    f"Windows: the categorical {name!r} must also be static, known or observed, "
                    "and cannot be a target."
                )

    def adds(self, inputs: Schema) -> Sequence[Column]:
        self.check_times(inputs)
        roles = self._encoder.roles if self.is_fitted else self._roles(inputs)
        for column in inputs.select(roles.target):
            if not is_number(column.type):
                raise SchemaError(f"A target must be a number, not {column}.")
        for column in inputs.select(roles.numbers([*roles.static, *roles.varying])):
            if not is_number(column.type):
                raise SchemaError(f"{column} is no number. Convert it, or list it as categorical.")
        times = Schema([Column(self.time, self.clock.type)] if self.is_fitted else [])
        categories = self.categories_ if self.is_fitted else None
        return list(window_schema(inputs.with_columns(times), roles, self._shape(), categories))

    def output_schema(self, schema: Schema, inputs: Schema) -> Schema:
        return Schema(self.adds(inputs))

    def learn(self, data: Training) -> None:
        roles, source = self._roles(data.inputs), data.view.select(data.inputs.names).plan
        survey = Survey(source, roles, self._shape(), self.step, self.pool)
        if roles.known and self.gaps in ("zero", "forward") and survey.has_filled_gaps:
            warnings.warn(
                f"Windows: a missing step has no {list(roles.known)}, which shows a model that "
                f"gaps={self.gaps!r} made up its target. Join the series to a full calendar, so "
                "that such steps are rows with their known columns and a null target.",
                stacklevel=1,
            )
        self.clock_, self.skipped_ = tuple(survey.clock), survey.skipped
        self.categories_ = survey.categories
        self.means_ = {name: float(each.mean) for name, each in survey.moments.items()}
        scales = {name: float(each.scale()) for name, each in survey.moments.items()}
        self.scales_ = scales if self.scale else None

        shared = [(self.means_[n], scales[n]) if self.scale else (0, 1) for n in roles.target]
        offsets, divisors = np.array(shared, np.float64).T[:, None]
        self.series_ = None
        if self.scale == "series" and roles.series:
            own = survey.targets
            self.series_ = {name: survey.series.arrow(name) for name in roles.series}
            offsets = np.vstack([np.where(own.size > 0, own.mean, offsets), offsets])
            divisors = np.vstack([np.where(own.size > 0, own.scale(), divisors), divisors])
        self.target_offsets_, self.target_scales_ = offsets, divisors

    def check_state(self) -> None:
        super().check_state()
        series = self._encoder.series
        size = (1 + (0 if series is None else len(series)), len(listed(self.target)))
        if not self.target_offsets_.shape == self.target_scales_.shape == size:
            raise ValueError("the targets' scales do not match the series")

    def over(self, rows: View, context: View | None) -> View:
        return self._windows(rows, context, self._shape())

    def _windows(self, rows: View, context: View | None, shape: Shape) -> View:
        source = rows.select(self.inputs_.names).plan
        schema = Schema(self.adds(source.schema))
        earlier = None if context is None else context.plan
        return View(Windowed(source, earlier, schema, self._encoder, shape, self.pool))

    def _shape(self) -> Shape:
        fewest = self.history if self.min_history is None else self.min_history
        return Shape(int(self.history), int(self.horizon), int(self.stride), int(fewest), self.gaps)

    def _roles(self, inputs: Schema) -> Roles:
        static, observed, known = map(listed, (self.static, self.observed, self.known))
        covariates = inputs.select(dict.fromkeys([*static, *observed, *known]))
        always = {c.name for c in covariates if is_text(c.type) or isinstance(c.type, Key)}
        categorical = frozenset(always.union(listed(self.categorical)))
        ids, target = listed(self.series), listed(self.target)
        return Roles(ids, self.time, target, static, observed, known, categorical)

    @derived
    def _encoder(self) -> Encoder:
        return Encoder(
            self._roles(self.inputs_),
            self.clock,
            {name: KeyIndex.of(values) for name, values in self.categories_.items()},
            self.means_,
            self.scales_,
            None if self.series_ is None else self.index_of(self.series_),
            self.target_offsets_,
            self.target_scales_,
        )
