"""A long table as series: which series each row belongs to, and which step of it the row is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array, frozen
from rowview.errors import DataError, SchemaError
from rowview.schema import Batch, Buffers, Dense, Key, Schema
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.arrow_types import storage_type
from rowview.schema.clock import Clock, Spacings, spacings
from rowview.schema.keys import KeyIndex
from rowview.schema.matrices import to_numpy
from rowview.schema.types import is_category, is_integer, is_time
from rowview.steps import series_kernel
from rowview.views.plan import Plan
from rowview.views.running import stream

_PROBE = 256


def check_series_columns(schema: Schema, series: Sequence[str], time: str) -> None:
    if not (is_time(schema[time].type) or is_integer(schema[time].type)):
        raise SchemaError(f"A time is an integer, a date or a timestamp, not {schema[time]}.")
    for column in schema.select(series):
        if not is_category(column.type):
            raise SchemaError(f"A series id is text, a number or a date, not {column}.")


def raw_values(batch: Batch, name: str) -> Buffers:
    """A column as a `KeyIndex` takes it, with missing keys as nulls."""
    is_key = isinstance(batch.schema[name].type, Key)
    return to_buffers(batch.arrow(name), pa.int32()) if is_key else batch[name]


class SeriesIndex:
    """Numbers series from 0 in order of first sight, and holds what is constant in each.

    With no id columns, every row belongs to series 0.
    """

    def __init__(self, schema: Schema, ids: Sequence[str], static: Sequence[str] = ()) -> None:
        self.ids = list(ids)
        self.schema = schema.select(dict.fromkeys([*ids, *static]))
        self._values = {column.name: KeyIndex(column.type) for column in self.schema}
        self._pairs = [KeyIndex(pa.int64()) for _ in ids[1:]]
        self._held = {name: np.zeros(0, np.int32) for name in self._values}
        self._count = 0

    @classmethod
    def of(cls, ids: Batch) -> "SeriesIndex":
        """The index that numbers each series by its row in a batch of distinct ids."""
        index = cls(ids.schema, list(ids.columns))
        index.add(ids)
        return index

    def __len__(self) -> int:
        return self._count

    def find(self, batch: Batch) -> Array:
        """The int32 number of each row's series, or -1."""
        return _by_runs(self._find, batch.select(self.ids))

    def _find(self, batch: Batch) -> Array:
        keys = [self._values[name].find(raw_values(batch, name)) for name in self.ids]
        return self._combine(keys, KeyIndex.find, len(batch))

    def add(self, batch: Batch) -> Array:
        """Like `find`, but new series get the next numbers. Static columns may be left out."""
        return _by_runs(self._add, batch.select(n for n in self._values if n in batch.columns))

    def _add(self, batch: Batch) -> Array:
        keys = {name: self._values[name].add(raw_values(batch, name)) for name in batch.columns}
        for name in self.ids:
            if keys[name].min(initial=0) < 0:
                raise DataError(f"Some rows have no {name!r}, and so belong to no series.")
        series = self._combine([keys[name] for name in self.ids], KeyIndex.add, len(batch))
        self._count = max(self._count, int(series.max(initial=-1)) + 1)
        for name, held in self._held.items():
            if len(held) < self._count:
                self._held[name] = np.pad(held, (0, 2 * self._count), constant_values=-1)
        for name in keys:
            if (row := series_kernel.hold(self._held[name], series, keys[name])) >= 0:
                both = self._values[name].values.take(
                    [self._held[name][series[row]], keys[name][row]]
                )
                raise DataError(
                    f"The static column {name!r} varies in {self.describe(series[row])}: it is "
                    f"{both[0]} and {both[1]}. List it as known or observed."
                )
        return series

    def table(self) -> Batch:
        """One row for each series, with its ids and its static columns."""
        held = {name: keys[: self._count] for name, keys in self._held.items()}
        columns = {
            name: self._values[name].values.take(pa.array(keys, mask=keys < 0))
            for name, keys in held.items()
        }
        for name, column in columns.items():
            columns[name] = column.cast(storage_type(self.schema[name].type))
        return Batch(self.schema, columns, np.arange(self._count, dtype=np.uint64))

    def sorted(self) -> Array:
        """The series' numbers in the order of their ids."""
        if not self.ids:
            return np.arange(self._count)
        ids = self.table().select(self.ids).to_arrow()
        order = pc.sort_indices(ids, [(place, "ascending") for place in range(len(self.ids))])
        return order.to_numpy().astype(np.int64)

    def describe(self, series: int) -> str:
        return describe_series(self.table().select(self.ids), series)

    def _combine(
        self, keys: list[Array], number: Callable[[KeyIndex, Buffers], Array], rows: int
    ) -> Array:
        series = keys[0] if keys else np.zeros(rows, np.int32)
        for pairs, more in zip(self._pairs, keys[1:], strict=True):
            series = number(pairs, Dense(series.astype(np.int64) << 32 | more))
        return series


def _by_runs(number: Callable[[Batch], Array], batch: Batch) -> Array:
    """`number` of each row. Where rows come series by series, it sees one row of each run."""

    def firsts(rows: Batch) -> Array:
        changes = np.zeros(len(rows), bool)
        for column in map(rows.arrow, rows.columns):
            differs = pc.not_equal(column[1:], column[:-1]).fill_null(True)
            changes[1:] |= differs.to_numpy(zero_copy_only=False)
        return np.append(0, np.flatnonzero(changes))

    if len(batch) < 4 * _PROBE or len(firsts(batch.slice(0, _PROBE))) > _PROBE // 4:
        return number(batch)
    starts = firsts(batch)
    return np.repeat(number(batch.take(starts)), np.diff(starts, append=len(batch)))


def describe_series(ids: Batch, row: int) -> str:
    """How a message names the series in one row of id columns."""
    parts = [f"{name}={ids.decoded(name)[int(row)].as_py()!r}" for name in ids.columns]
    return f"the series {', '.join(parts)}".rstrip()


def ticks_of(batch: Batch, time: str, clock: Clock) -> Array:
    times = batch.arrow(time)
    if times.null_count:
        raise DataError(f"Some rows have no {time!r}. Filter them out.")
    return clock.ticks_of(times)


def numbers_of(batch: Batch, name: str) -> Array:
    """A column as float64, with NaN for nulls."""
    if is_integer(batch.schema[name].type):
        return batch.arrow(name).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return to_numpy(batch, name).astype(np.float64, copy=False)


def read_series(
    plan: Plan, index: SeriesIndex, time: str, clock: Clock, numbers: Sequence[str] = ()
) -> list[Array]:
    """Whole columns: each row's id, its series' number, its ticks, and then each of `numbers`."""

    def read(batch: Batch) -> list[Array]:
        values = (numbers_of(batch, name) for name in numbers)
        return [batch.row_ids, index.add(batch), ticks_of(batch, time, clock), *values]

    names = [*index.ids, time, *numbers]
    parts = [*map(read, stream(plan, names, title="Reading series"))]
    parts = parts or [read(Batch.empty(plan.schema, names))]
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    for name, values in zip(numbers, columns[3:], strict=True):
        if np.isinf(values).any():
            raise DataError(f"{name!r} holds an infinity.")
    return columns


@dataclass(frozen=True)
class Timeline:
    """Rows of whole series, in order of series and then of time.

    Attributes:
        order: The row that comes at each place, or None if the rows came in order.
        series: The number of each series that has rows.
        bounds: The places of `series[i]` are `bounds[i]` to `bounds[i + 1]`.
        ticks: The time at each place.
        describe: Names a series in a message, given its number.
    """

    order: Array | None
    series: Array
    bounds: Array
    ticks: Array
    describe: Callable[[int], str]

    @classmethod
    def of(
        cls, series: Array, ticks: Array, clock: Clock, describe: Callable[[int], str]
    ) -> "Timeline":
        """Sort rows by series and time. A time that a series has twice is an error."""
        low, high = (int(series.min()), int(series.max())) if len(series) else (0, -1)
        counts = series_kernel.count(frozen(series), low, high - low + 1)
        present = np.flatnonzero(counts)
        bounds = np.append(0, np.cumsum(counts[present]))
        first_fault = partial(series_kernel.first_not_rising, bounds)
        order, ordered = None, ticks
        if (series[1:] < series[:-1]).any():
            order = series_kernel.by_series(frozen(series), low, counts, np.zeros(0, np.int64))
            ordered = ticks[order]
        if first_fault(frozen(ordered)) >= 0:
            del order, ordered
            order = series_kernel.by_series(frozen(series), low, counts, np.argsort(ticks))
            ordered = ticks[order]
            if (place := first_fault(frozen(ordered))) >= 0:
                raise DataError(
                    f"The time {clock.show(ordered[place])} occurs twice in "
                    f"{describe(series[order[place]])}. Aggregate such rows, or name every "
                    "column of the id in series=."
                )
        return cls(order, present + low, bounds, ordered, describe)

    def arranged(self, values: Array) -> Array:
        """A value for each row, as a value for each place."""
        return values if self.order is None else values[self.order]

    def spacings(self, plain: Clock) -> Spacings:
        return spacings(plain, self.ticks, self.bounds)

    def steps(self, clock: Clock) -> tuple[Array, Array]:
        """The first reading of each series, and how many steps after that each place is."""
        readings = frozen(clock.read(self.ticks))
        steps = np.empty(len(readings), np.int64)
        if (place := series_kernel.count_steps(self.bounds, readings, clock.size, steps)) >= 0:
            series = self.series[np.searchsorted(self.bounds, place, "right") - 1]
            raise DataError(
                f"In {self.describe(series)}, {clock.show(self.ticks[place])} is not a whole "
                f"number of steps of {clock.step} after {clock.show(self.ticks[place - 1])}. "
                + clock.advice
            )
        return readings[self.bounds[:-1]], steps
