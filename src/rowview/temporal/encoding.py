"""Raw columns as scaled float32 and keys, by what a fit has learnt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rowview.compute.hashing import combine
from rowview.compute.kernels import Array
from rowview.errors import DataError
from rowview.schema import Batch
from rowview.schema.clock import Clock
from rowview.schema.keys import KeyIndex, hash_values
from rowview.steps.series import SeriesIndex, numbers_of, raw_values, ticks_of
from rowview.temporal.groups import Rows
from rowview.temporal.roles import Roles


@dataclass(frozen=True)
class Encoder:
    """Any thread may use it.

    Attributes:
        means: The training mean of each numeric column.
        scales: What each is divided by once its mean is taken off, or None to leave them alone.
        series: The series that have a scale of their own for the targets.
        target_offsets: What is taken off the targets, shaped (series + 1, targets). The last row
            serves every other series, so that the number -1 finds it.
        target_scales: What they are then divided by, likewise.
    """

    roles: Roles
    clock: Clock
    categories: Mapping[str, KeyIndex]
    means: Mapping[str, float]
    scales: Mapping[str, float] | None
    series: SeriesIndex | None
    target_offsets: Array
    target_scales: Array

    def rows(self, batch: Batch) -> Rows:
        """What varies over time. A missing number is NaN."""
        roles = self.roles
        offsets, scales = self.target_scaling(batch)
        target = np.empty((len(batch), len(roles.target)), np.float32)
        for slot, name in enumerate(roles.target):
            _scale(numbers_of(batch, name), offsets[:, slot], scales[:, slot], target[:, slot])
        return {
            "ticks": ticks_of(batch, roles.time, self.clock),
            "target": _finite(target, roles.target),
            "numeric": self.numbers(batch, roles.numbers(roles.varying)),
            "categorical": self.keys(batch, roles.categories(roles.varying)),
        }

    def numbers(self, batch: Batch, names: Sequence[str]) -> Array:
        table = np.empty((len(batch), len(names)), np.float32)
        for slot, name in enumerate(names):
            _scale(numbers_of(batch, name), *self._scaling(name), table[:, slot])
        return _finite(table, names)

    def keys(self, batch: Batch, names: Sequence[str]) -> Array:
        """Key 0 is a category that is missing, or that training did not have."""
        table = np.empty((len(batch), len(names)), np.int32)
        for slot, name in enumerate(names):
            table[:, slot] = self.categories[name].find(raw_values(batch, name)) + 1
        return table

    def target_scaling(self, batch: Batch) -> tuple[Array, Array]:
        """The offsets and scales for rows that hold series ids, each shaped (rows, targets)."""
        found = np.full(len(batch), -1) if self.series is None else self.series.find(batch)
        return self.target_offsets.take(found, axis=0), self.target_scales.take(found, axis=0)

    def scaled(self, values: Mapping[str, float], names: Sequence[str]) -> Array:
        """One value for each of some columns, on the scale of covariates."""
        scalings = map(self._scaling, names)
        pairs = zip(names, scalings, strict=True)
        return np.array([(values[n] - offset) / scale for n, (offset, scale) in pairs], np.float32)

    def _scaling(self, name: str) -> tuple[float, float]:
        return (0.0, 1.0) if self.scales is None else (self.means[name], self.scales[name])


@dataclass(frozen=True)
class Catalog:
    """What is constant in each series, by its number.

    Attributes:
        ids: The id columns, with a hash of them as each row's id.
        static: The static columns of a window.
        since: The first tick that a horizon may cover, if earlier rows are only context.
    """

    ids: Batch
    static: Mapping[str, Array]
    since: Array | None

    @classmethod
    def of(cls, table: Batch, encoder: Encoder, since: Array | None) -> "Catalog":
        """From a row of raw ids and static columns for each series."""
        roles = encoder.roles
        hashes = np.zeros(len(table), np.uint64)
        for name in roles.series:
            hashes = combine(hashes, hash_values(table[name]))
        names = roles.numbers(roles.static)
        numbers = encoder.numbers(table, names)
        real = ~np.isnan(numbers)
        static = {
            "static_numeric": np.where(real, numbers, encoder.scaled(encoder.means, names)),
            "static_numeric_mask": real,
            "static_categorical": encoder.keys(table, roles.categories(roles.static)),
        }
        return cls(Batch(table.schema, table.select(roles.series).columns, hashes), static, since)


def _scale(values: Array, offset: Array | float, scale: Array | float, out: Array) -> None:
    with np.errstate(over="ignore"):
        out[:] = (values - offset) / scale


def _finite(table: Array, names: Sequence[str]) -> Array:
    if np.isinf(table).any():
        name = names[np.argwhere(np.isinf(table))[0, 1]]
        raise DataError(f"{name!r} holds an infinity, or a number too large for a float32.")
    return table
