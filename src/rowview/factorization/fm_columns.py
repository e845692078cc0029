"""The three ways in which a factorization machine reads a column, as `size` slots from 0."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rowview.compute.hashing import salted
from rowview.compute.kernels import Array, frozen
from rowview.factorization.fm_encoding_kernel import standardize
from rowview.schema import Batch, Buffers, Dense, Key, Ragged, Type, Vector
from rowview.schema.keys import KeyIndex, hash_values
from rowview.schema.matrices import as_sparse, to_numpy
from rowview.schema.types import is_text, is_time, item_of

NOTHING = frozen(np.zeros(0))


class Items(NamedTuple):
    """Row r holds `slots[offsets[r] : offsets[r + 1]]`. See `fm_encoding_kernel.place`."""

    offsets: Array
    slots: Array
    values: Array = NOTHING
    peaks: Array = NOTHING
    to_unit: bool = False


@dataclass(frozen=True)
class Categories:
    """Categories, or lists of them. Slot 0 is null, and the values of `index` follow.

    With no index, values are hashed into `2 ** hash_bits` slots that all such readers share.
    """

    name: str
    fields: Array
    index: KeyIndex | None
    hash_bits: int
    min_frequency: int

    @property
    def size(self) -> int:
        return 0 if self.index is None else len(self.index) + 1

    def is_sound(self, type: Type) -> bool:
        if self.index is None:
            return len(self.fields) == 1 and self.hash_bits > 0
        item = item_of(type)
        return len(self.fields) == 1 and is_text(self.index.type) == is_text(item)

    def kinds(self, type: Type) -> list[str]:
        kind = "categories" if isinstance(type, Vector) else "category"
        return [f"hashed {kind}" if self.index is None else kind]

    def read(self, batch: Batch) -> Items:
        offsets, values, is_list = self.values(batch)
        if self.index is None:
            hashes = hash_values(values)
            if values.valid is not None:
                hashes = np.where(values.valid.ravel(), hashes, np.uint64(2**63))
            slots = salted(hashes, int(self.fields[0])) >> np.uint64(64 - self.hash_bits)
            return Items(offsets, slots.astype(np.int32), to_unit=is_list)
        slots = self.index.find(values).ravel()
        slots += slots >= 0
        if values.valid is not None:
            slots[~values.valid.ravel()] = 0
        return Items(offsets, slots, to_unit=is_list)

    def values(self, batch: Batch) -> tuple[Array, Any, bool]:
        """Each row's offsets, all values with every null marked, and whether rows are lists."""
        type = batch.schema[self.name].type
        values: Buffers = batch[self.name]
        offsets = _one_each(len(batch))
        while isinstance(values, Ragged):
            offsets, values = values.offsets[offsets], values.items
        if isinstance(values, Dense):
            array = values.values
            if array.ndim > 1:
                offsets = offsets * int(np.prod(array.shape[1:]))
            if isinstance(item_of(type), Key):
                values = Dense(array, array >= 0)
            elif array.dtype.kind in "fmM":
                values = Dense(array, ~np.isnan(array))
        return offsets, values, isinstance(type, Vector)


@dataclass(frozen=True)
class Numbers:
    """A number, a time or a dense vector. See `standardize` for the slots and `scaling`."""

    name: str
    fields: Array
    scaling: Array | None = None

    @property
    def size(self) -> int:
        return len(self.fields)

    def is_sound(self, type: Type) -> bool:
        width = type.size if isinstance(type, Vector) else 1
        return self.scaling is not None and self.scaling.shape == (width, 4) == (self.size / 2, 4)

    def kinds(self, type: Type) -> list[str]:
        assert self.scaling is not None
        _, firsts, slots = np.unique(self.fields, return_index=True, return_counts=True)
        is_log = self.scaling[firsts // 2, 0] > 0
        return np.where(slots > 2, "dense vector", np.where(is_log, "log", "number")).tolist()

    def read(self, batch: Batch) -> Items:
        assert self.scaling is not None
        numbers = self.numbers(batch)
        slots, values = standardize(frozen(numbers), frozen(self.scaling))
        return Items(np.arange(0, numbers.size + 1, numbers.shape[1]), slots, values)

    def numbers(self, batch: Batch) -> Array:
        if is_time(batch.schema[self.name].type):
            times = batch.get(self.name, Dense).values
            numbers = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        else:
            numbers = to_numpy(batch, self.name)
        return np.ascontiguousarray(numbers, np.float64).reshape(len(batch), self.size // 2)


@dataclass(frozen=True)
class SparseVectors:
    """Sparse vectors. `peaks` is each slot's largest magnitude in the fit that first saw it."""

    name: str
    fields: Array
    peaks: Array

    @property
    def size(self) -> int:
        return len(self.peaks)

    def is_sound(self, type: Type) -> bool:
        size = type.size if isinstance(type, Vector) else None
        return self.peaks.shape == (size,) and len(self.fields) in (1, size)

    def kinds(self, type: Type) -> list[str]:
        return ["sparse vector"] * len(np.unique(self.fields))

    def read(self, batch: Batch) -> Items:
        rows = as_sparse(batch[self.name])
        values = rows.values.astype(np.float64, copy=False)
        return Items(rows.offsets, rows.indices, values, self.peaks, to_unit=True)


Reader: TypeAlias = Categories | Numbers | SparseVectors


@functools.lru_cache(maxsize=4)
def _one_each(rows: int) -> Array:
    """The offsets of rows with one item each, which all the columns of a batch share."""
    return frozen(np.arange(rows + 1))
