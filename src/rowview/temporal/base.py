"""What the steps over time series share."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.errors import DataError, require_count
from rowview.schema import Batch, Schema, Type
from rowview.schema.arrow_types import storage_type
from rowview.schema.clock import KINDS, Clock, choose_clock, given_clocks, plain_clock
from rowview.schema.schema import as_names
from rowview.schema.types import is_category
from rowview.steps import eager
from rowview.steps.series import SeriesIndex, Timeline, check_series_columns, read_series
from rowview.steps.step import SeriesStep
from rowview.views.view import View

Names: TypeAlias = str | Sequence[str]


def listed(names: Names | None) -> list[str]:
    return [] if names is None else as_names(names)


class TimeStep(SeriesStep):
    """A step that reads series at regular times, and can look back into earlier rows."""

    wants = "numbers, text or times"
    series: Names | None
    time: str
    horizon: int
    step: int | str | timedelta | None
    clock_: tuple[Any, ...]

    def transform(self, X: Any, context: Any = None) -> Any:
        """For a view, a lazy view. For other data, a frame.

        Args:
            context: Earlier rows of the same series, such as the training part, for `X` to look
                back into. In each series, only those before its first row in `X` are used.
        """
        if context is None:
            return super().transform(X)
        self.require_fitted()
        rows, earlier = (self.checked(self.view_of(data)) for data in (X, context))
        result = copy.copy(self).over(rows, earlier)
        return result if isinstance(X, View) else eager.convert(self, result, X)

    def folds(self, data: Any, n_splits: int = 3, size: int | None = None) -> list[tuple[Any, Any]]:
        """Rolling-origin pairs of a training and a test part, earliest first. It needs no fit.

        The test parts are the last `n_splits` periods of `size` steps, by default the horizon. Each
        training part is all that comes before its test part. They are views if `data` is one, and
        otherwise Polars frames.
        """
        self.check_parameters()
        n_splits = require_count("n_splits", n_splits, 1)
        size = require_count("size", self.horizon if size is None else size, 1)
        rows = self.view_of(data)
        self.check_times(rows.schema)
        plain = plain_clock(rows.schema[self.time].type)
        index = SeriesIndex(rows.schema, listed(self.series))
        _, series, ticks = read_series(rows.plan, index, self.time, plain)
        if not len(ticks):
            raise DataError("There are no rows to split.")
        timeline = Timeline.of(series, ticks, plain, index.describe)
        clock = choose_clock(plain, self.step, [timeline.spacings(plain)])
        last = clock.read(ticks.max(keepdims=True))
        ends = clock.ticks(last - np.arange(n_splits, -1, -1) * size * clock.size)
        if not (ticks <= ends[0]).any():
            raise DataError(f"{n_splits} folds of {size} steps of {clock.step} leave no training.")
        times = pl.selectors.by_name(self.time)
        pairs = [
            (rows.filter(times <= start), rows.filter(times > start, times <= stop))
            for start, stop in pairwise(clock.times(ends).to_pylist())
        ]
        return pairs if rows is data else [(a.to_polars(), b.to_polars()) for a, b in pairs]

    @abstractmethod
    def over(self, rows: View, context: View | None) -> View:
        """The result for rows, and for a context, whose schemas have been checked."""

    def extend(self, rows: View, outputs: Batch | None) -> View:
        return self.over(rows, None)

    def suits(self, type: Type) -> bool:
        return is_category(type)

    @property
    def clock(self) -> Clock:
        return Clock(*self.clock_)

    @property
    def step_(self) -> int | str:
        return self.clock.step

    def checked(self, rows: View) -> View:
        self.schema_after(rows.schema, frozenset())
        return self._with_nulls_typed(rows)

    def check_times(self, inputs: Schema) -> None:
        check_series_columns(inputs, listed(self.series), self.time)
        if self.step is not None:
            given_clocks(plain_clock(inputs[self.time].type), self.step)

    def check_state(self) -> None:
        type, kind, size = self.clock
        is_valid = kind in KINDS and isinstance(size, int) and 0 < size < 2**63
        if not is_valid or type != plain_clock(self.inputs_[self.time].type).type:
            raise ValueError("the step does not suit the times")

    def index_of(self, columns: Mapping[str, pa.Array]) -> SeriesIndex:
        """A new index of saved id columns, with a row for each series. None make one series."""
        rows = max(map(len, columns.values()), default=1)
        wanted = [
            (c.name, storage_type(c.type), rows)
            for c in self.inputs_.select(dict.fromkeys(listed(self.series)))
        ]
        if [(name, ids.type, len(ids)) for name, ids in columns.items()] != wanted:
            raise ValueError("the saved ids do not match the id columns")
        index = SeriesIndex.of(Batch(self.inputs_, columns, np.zeros(rows, np.uint64)))
        if len(index) != rows:
            raise ValueError("a series is saved twice")
        return index
