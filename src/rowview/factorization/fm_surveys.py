"""What a column's reader learns from the training rows.

A survey takes batches through `add`, and then gives a new `reader`. That may have more slots at its
end than the old one, but no slot changes its meaning or its scaling.
"""

import copy
from dataclasses import replace

import numpy as np

from rowview.compute.hashing import salted
from rowview.compute.kernels import Array
from rowview.factorization.fm_columns import Categories, Numbers, Reader, SparseVectors
from rowview.schema import Batch
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.keys import KeyIndex

_SAMPLE_ROWS = 10_000
_SAMPLE_SALT = 0x5CA1E << 32
_HEAVY_KURTOSIS = 10.0


class Survey:
    """For a reader with nothing to learn."""

    def __init__(self, old: Reader) -> None:
        self._old = old

    def add(self, batch: Batch) -> None:
        pass

    def reader(self) -> Reader:
        return self._old


def survey_for(old: Reader) -> Survey:
    match old:
        case Categories(index=KeyIndex() as index):
            return _Values(old, index)
        case Numbers(scaling=scaling) if scaling is None or np.isinf(scaling[:, 2]).any():
            return _Sample(old)
        case SparseVectors():
            return _Peaks(old)
    return Survey(old)


class _Values(Survey):
    _old: Categories

    def __init__(self, old: Categories, index: KeyIndex) -> None:
        self._old, self._index = old, copy.deepcopy(index)
        self._seen, self._counts = KeyIndex(index.type), np.zeros(0, np.int64)

    def add(self, batch: Batch) -> None:
        _, values, _ = self._old.values(batch)
        if self._old.min_frequency == 1:
            self._index.add(values)
            return
        keys = self._seen.add(values).ravel()
        if len(self._seen) > len(self._counts):
            self._counts = np.pad(self._counts, (0, len(self._seen)))
        np.add.at(self._counts, keys[keys >= 0], 1)

    def reader(self) -> Reader:
        if len(self._seen):
            is_frequent = self._counts[: len(self._seen)] >= self._old.min_frequency
            frequent = self._seen.values.filter(is_frequent)
            self._index.add(to_buffers(frequent, frequent.type))
        return replace(self._old, index=self._index)


class _Sample(Survey):
    """Keeps the rows whose ids hash lowest, which are the same however rows are batched."""

    _old: Numbers

    def __init__(self, old: Numbers) -> None:
        self._old, self._highest = old, np.uint64(2**64 - 1)
        self._draws: list[Array] = []
        self._rows: list[Array] = []

    def add(self, batch: Batch) -> None:
        draws = salted(batch.row_ids, _SAMPLE_SALT)
        chosen = draws <= self._highest
        self._draws.append(draws[chosen])
        self._rows.append(self._old.numbers(batch)[chosen])
        if sum(map(len, self._draws)) > 2 * _SAMPLE_ROWS:
            self._thin()

    def reader(self) -> Reader:
        scaling = np.array([_scaling(column[np.isfinite(column)]) for column in self._thin().T])
        # Every field gets a mean square of 1 at most, however many numbers it holds.
        fields = self._old.fields[::2]
        scaling[:, 3] = np.maximum(np.bincount(fields, scaling[:, 3]), 1)[fields] ** -0.5
        if (old := self._old.scaling) is not None:  # only what had no numbers before is scaled now
            scaling[:, 3] = old[:, 3]
            scaling = np.where(np.isinf(old[:, 2:3]), scaling, old)
        return replace(self._old, scaling=scaling)

    def _thin(self) -> Array:
        draws = np.concatenate(self._draws)
        lowest = np.argsort(draws)[:_SAMPLE_ROWS]
        self._draws, self._rows = [draws[lowest]], [np.concatenate(self._rows)[lowest]]
        self._highest = draws[lowest[-1]]
        return self._rows[0]


class _Peaks(Survey):
    _old: SparseVectors

    def __init__(self, old: SparseVectors) -> None:
        self._old, self._largest = old, np.zeros(old.size)

    def add(self, batch: Batch) -> None:
        items = self._old.read(batch)
        np.maximum.at(self._largest, items.slots, np.abs(items.values))

    def reader(self) -> Reader:
        peaks = self._old.peaks
        return replace(self._old, peaks=np.where(peaks > 0, peaks, self._largest))


def _scaling(numbers: Array) -> tuple[float, float, float, float]:
    """The knee, centre and spread for a sample of one column, and its mean square after them."""
    if not len(numbers):  # an endless spread makes any number 0, until a later fit sees some
        return 0.0, 0.0, np.inf, 0.0
    if ((numbers == 0) | (numbers == 1)).all():  # an indicator's zeros need no entries
        return 0.0, 0.0, 1.0, numbers.mean()
    largest = np.abs(numbers).max()
    knee, unit, numbers = 0.0, largest, numbers / largest  # so that no power overflows
    if (kurtosis := _kurtosis(numbers)) > _HEAVY_KURTOSIS:
        small = np.quantile(np.abs(numbers[numbers != 0]), 0.1)
        logs = np.sign(numbers) * np.log1p(np.abs(numbers) / small)
        if _kurtosis(logs) < kurtosis / 2:
            knee, unit, numbers = small * largest, 1.0, logs
    core = numbers.clip(*np.quantile(numbers, [0.01, 0.99]))
    core = core if np.ptp(core) else numbers
    if not np.ptp(core):
        return 0, largest * numbers[0], largest, 0
    return knee, unit * core.mean(), unit * core.std(), 1


def _kurtosis(numbers: Array) -> float:
    squares = np.square(numbers - numbers.mean())
    return float(np.square(squares / squares.mean()).mean()) if squares.any() else 0.0
