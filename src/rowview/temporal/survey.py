"""What `Windows` learns, in one pass over the training rows."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.kernels import Array, frozen
from rowview.errors import DataError
from rowview.schema import Batch
from rowview.schema.clock import Clock, choose_clock, plain_clock
from rowview.schema.keys import KeyIndex
from rowview.steps.series import (
    SeriesIndex,
    Timeline,
    describe_series,
    numbers_of,
    raw_values,
    ticks_of,
)
from rowview.temporal import windows_kernel
from rowview.temporal.groups import SeriesGroups
from rowview.temporal.layout import lay_out, no_windows
from rowview.temporal.roles import Roles, Shape
from rowview.views.frames import to_polars
from rowview.views.plan import Plan
from rowview.views.running import stream

_REASONS = ("too short", "gap", "null target")
_ALL_ROWS = np.zeros(0, np.int32)


class Moments(NamedTuple):
    """Arrays of one shape: how many values there are, their mean, and their squares about it."""

    size: Array
    mean: Array
    spread: Array

    @classmethod
    def of(cls, sums: Array) -> "Moments":
        """From the sums of `windows_kernel.accumulate`, which lie along the last axis."""
        count, shift, total, squares = np.moveaxis(sums, -1, 0)
        apart = total / np.maximum(count, 1)
        return cls(count, shift + apart, np.maximum(squares - total * apart, 0))

    def merged(self) -> "Moments":
        """Of all values along the first axis."""
        count = self.size.sum(axis=0)
        mean = (self.size * self.mean).sum(axis=0) / np.maximum(count, 1)
        between = self.size * (self.mean - mean) ** 2
        return Moments(count, mean, (self.spread + between).sum(axis=0))

    def with_zeros(self, total: Array) -> "Moments":
        """With zeros added, to make up this count."""
        none = np.zeros_like(self.mean)
        zeros = total - self.size, none, none
        return Moments(*map(np.stack, zip(self, zeros, strict=True))).merged()

    def scale(self) -> Array:
        """The standard deviation. For a constant it is the constant's size, and for zero, 1."""
        deviation, level = np.sqrt(self.spread / np.maximum(self.size, 1)), np.abs(self.mean)
        return np.where(deviation > 1e-14 * level, deviation, np.where(level > 0, level, 1.0))


class Survey:
    """Reads the rows when it is made.

    Attributes:
        series: The id columns, with a row for each series in the order of ids.
        targets: The moments of the targets, shaped (series, targets).
        moments: The moments of each numeric column. A static one counts once in each series.
        categories: The sorted values of each categorical column.
        skipped: The series that lost windows, and why.
        has_filled_gaps: Whether any step is missing, and is filled in.
    """

    def __init__(
        self, source: Plan, roles: Roles, shape: Shape, step: object, pool: int | float | None
    ) -> None:
        schema = source.schema
        self._roles, self._plain = roles, plain_clock(schema[roles.time].type)
        self._keys = {name: KeyIndex(schema[name].type) for name in sorted(roles.categorical)}
        covariates = roles.numbers([*roles.static, *roles.varying])
        self._sums = {name: np.zeros((1, 4)) for name in covariates if name not in roles.target}
        self._target_sums = np.zeros((len(roles.target), 0, 4))

        index = SeriesIndex(schema, roles.series, roles.static)
        groups = SeriesGroups(index, pool, [source])
        for batch in stream(source, schema.names, title="Reading series"):
            series = index.add(batch)
            self._count(batch, roles.varying)
            missing = self._count_targets(batch, series, len(index))
            ticks = ticks_of(batch, roles.time, self._plain)
            groups.add({"series": series, "ticks": ticks, "missing": missing})
        if not len(index):
            raise DataError("Windows has no rows to learn from.")
        order = groups.finish()
        table = index.table().take(order)
        self._count(table, roles.static)
        self.series = table.select(roles.series)

        for name, sums in [*self._sums.items(), *zip(roles.target, self._target_sums, strict=True)]:
            if not np.isfinite(sums).all():
                raise DataError(f"{name!r} holds an infinity, or a number too large for a float32.")
        self.clock, lengths = self._find_windows(groups, shape, step)
        self.targets = Moments.of(self._target_sums[:, order].swapaxes(0, 1))
        if shape.gaps == "zero":
            self.targets = self.targets.with_zeros(lengths[:, None])
        self.moments = {name: Moments.of(sums[0]) for name, sums in self._sums.items()}
        for name, *moments in zip(roles.target, *self.targets.merged(), strict=True):
            self.moments[name] = Moments(*moments)
        self.categories = {name: keys.values.sort() for name, keys in self._keys.items()}

    def _count(self, batch: Batch, names: Sequence[str]) -> None:
        for name in names:
            if name in self._keys:
                self._keys[name].add(raw_values(batch, name))
            elif name in self._sums:
                values = frozen(numbers_of(batch, name))
                windows_kernel.accumulate(self._sums[name], _ALL_ROWS, values)

    def _count_targets(self, batch: Batch, series: Array, count: int) -> Array:
        if self._target_sums.shape[1] < count:
            self._target_sums = np.pad(self._target_sums, ((0, 0), (0, count), (0, 0)))
        missing = np.empty((len(batch), len(self._roles.target)), bool)
        for slot, name in enumerate(self._roles.target):
            values = frozen(numbers_of(batch, name))
            windows_kernel.accumulate(self._target_sums[slot], series, values)
            missing[:, slot] = np.isnan(values)
        return missing

    def _find_windows(
        self, groups: SeriesGroups, shape: Shape, step: object
    ) -> tuple[Clock, Array]:
        """Set `skipped`. Gives the clock, and the rows that each series has in the grid."""

        def timeline(group: int) -> tuple[Timeline, Array]:
            rows, describe = groups.load(group), partial(describe_series, self.series)
            return Timeline.of(rows["series"], rows["ticks"], self._plain, describe), rows[
                "missing"
            ]

        first = timeline(0)
        others = range(1, len(groups))
        spacings = [first[0].spacings(self._plain)]
        spacings += [timeline(group)[0].spacings(self._plain) for group in others]
        clock = choose_clock(self._plain, step, spacings)
        counts, longest, self.has_filled_gaps = [], 0, False
        for group in range(len(groups)):
            layout = lay_out(*(timeline(group) if group else first), clock, shape)
            counts.append([layout.possible, layout.unbroken, layout.kept, np.diff(layout.bounds)])
            longest = max(longest, layout.longest)
            self.has_filled_gaps |= layout.places is not None
        possible, unbroken, kept, lengths = np.concatenate(counts, axis=1)
        if not kept.any():
            raise no_windows(shape, clock, longest)
        self.skipped = _skipped(self.series, possible, unbroken, kept)
        return clock, lengths


def _skipped(ids: Batch, possible: Array, unbroken: Array, kept: Array) -> pl.DataFrame:
    lost = np.column_stack([np.zeros_like(kept), possible - unbroken, unbroken - kept])
    series, reasons = np.nonzero(np.column_stack([possible == 0, lost[:, 1:] > 0]))
    names = pa.array(_REASONS).take(reasons)
    columns = [*(ids.decoded(name).take(series) for name in ids.columns), names]
    columns += [lost[series, reasons], kept[series]]
    return to_polars(pa.table(columns, [*ids.columns, "reason", "windows_lost", "windows_kept"]))
