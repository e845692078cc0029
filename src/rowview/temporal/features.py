"""One lag or rolling aggregate, and a memory of recent rows that serves several of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rowview.compute.kernels import Array, frozen
from rowview.errors import DataError
from rowview.schema import Batch, Dense
from rowview.schema.buffers import recycled
from rowview.schema.clock import Clock
from rowview.steps.series import SeriesIndex, numbers_of, ticks_of
from rowview.temporal import lags_kernel


class Feature(NamedTuple):
    """The value of `column` some steps `back`, or an aggregate of `length` steps that end there."""

    column: str
    back: int
    aggregate: str | None = None
    length: int = 1
    fewest: int = 1

    @property
    def name(self) -> str:
        if self.aggregate is None:
            return f"{self.column}_lag_{self.back}"
        return f"{self.column}_{self.aggregate}_{self.length}"

    @property
    def reach(self) -> int:
        return self.back + self.length - 1

    def compute(self, bounds: Array, steps: Array, values: Array) -> Array:
        arrays, out = (frozen(bounds), frozen(steps), frozen(values)), recycled(len(steps), float)
        if self.aggregate is None:
            lags_kernel.lag(*arrays, self.back, out)
        else:
            how = lags_kernel.AGGREGATES.index(self.aggregate)
            lags_kernel.roll(*arrays, self.back, self.length, how, self.fewest, out)
        return out


def nullable(values: Array) -> Dense:
    return Dense(values, ~np.isnan(values))


class Past(NamedTuple):
    """Earlier rows: the number of each one's series, its ticks, and its values by column."""

    series: Array
    ticks: Array
    values: Mapping[str, Array]


@dataclass
class _Recent:
    """Rising readings, their values shaped (columns, readings), and the latest one dropped."""

    readings: Array
    values: Array
    forgotten: float = -np.inf


@dataclass
class Memory:
    """Gives the features of each batch, and remembers its rows for later ones.

    A series starts from its rows in `past`, which is sorted by series and time. A time may come
    again, as when a forecast is followed by the measurement.
    """

    features: Sequence[Feature]
    index: SeriesIndex
    time: str
    clock: Clock
    past: Past
    _recent: dict[int, _Recent] = field(default_factory=dict)

    def __call__(self, batch: Batch) -> Mapping[str, Dense]:
        series, ticks = self.index.add(batch), ticks_of(batch, self.time, self.clock)
        values = np.array([numbers_of(batch, name) for name in self.past.values])
        if np.isinf(values).any():
            raise DataError(f"One of {list(self.past.values)} holds an infinity.")
        readings, changed = self.clock.read(ticks), {}
        found = np.empty((len(self.features), len(batch)))
        for number in dict.fromkeys(series.tolist()):
            rows = np.flatnonzero(series == number)
            recent = self._recent.get(number) or self._from_past(number, ticks[rows].min())
            recent = self._with_rows(number, recent, readings[rows], values[:, rows])
            found[:, rows] = self._compute(recent)[:, recent.readings.searchsorted(readings[rows])]
            changed[number] = self._trimmed(recent)
        self._recent |= changed  # a call that fails leaves no trace
        return {each.name: nullable(row) for each, row in zip(self.features, found, strict=True)}

    @property
    def _reach(self) -> int:
        return max(feature.reach for feature in self.features) * self.clock.size

    def _from_past(self, number: int, before: int) -> _Recent:
        start, stop = self.past.series.searchsorted(np.array([number, number + 1], np.int32))
        rows = slice(start, start + self.past.ticks[start:stop].searchsorted(before))
        values = np.array([column[rows] for column in self.past.values.values()])
        return _Recent(self.clock.read(self.past.ticks[rows]), values)

    def _with_rows(self, number: int, old: _Recent, readings: Array, values: Array) -> _Recent:
        every = np.union1d(old.readings, readings)
        if ((every - every[0]) % self.clock.size).any():
            raise DataError(
                f"The times of {self.index.describe(number)} are not whole steps of "
                f"{self.clock.step} apart."
            )
        if readings.min() - self._reach <= old.forgotten:
            raise DataError(
                f"A row of {self.index.describe(number)} is so much older than its latest that its "
                "past has been forgotten. Send rows in order of time, or call reset()."
            )
        merged = np.full((len(values), len(every)), np.nan)
        merged[:, every.searchsorted(old.readings)] = old.values
        columns, rows = np.nonzero(~np.isnan(values))
        merged[columns, every.searchsorted(readings)[rows]] = values[columns, rows]
        return _Recent(every, merged, old.forgotten)

    def _compute(self, recent: _Recent) -> Array:
        steps = (recent.readings - recent.readings[0]) // self.clock.size
        bounds = np.array([0, len(steps)])
        values = dict(zip(self.past.values, recent.values, strict=True))
        return np.array([f.compute(bounds, steps, values[f.column]) for f in self.features])

    def _trimmed(self, recent: _Recent) -> _Recent:
        """Keep twice the reach before the last measurement, so that rows may come late."""
        measured = recent.readings[~np.isnan(recent.values).all(axis=0)]
        first = recent.readings.searchsorted(measured[-1] - 2 * self._reach) if len(measured) else 0
        forgotten = int(recent.readings[first - 1]) if first else recent.forgotten
        return _Recent(recent.readings[first:], recent.values[:, first:], forgotten)
