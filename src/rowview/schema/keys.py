"""Raw ids and labels as keys: the one place where values are numbered, and hashed."""

from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.hashing import combine, hash_spans
from rowview.compute.kernels import Array, frozen
from rowview.errors import DataError
from rowview.schema import keys_kernel
from rowview.schema.arrow_arrays import to_arrow, to_buffers
from rowview.schema.arrow_types import conform, read_type, storage_type
from rowview.schema.buffers import Buffers, Dense, Text
from rowview.schema.schema import Column
from rowview.schema.types import Key, Type, describe, is_text, item_of

_NO_TEXT = Text(frozen(np.zeros(0, np.int64)), frozen(np.zeros(0, np.uint8)))
_EXACT_FLOATS = 2**53


class KeyIndex:
    """Numbers distinct values from 0 in order of first sight, and finds them again exactly.

    Nulls, NaN, missing keys and unknown values get -1. Numbers match by value whatever their
    width, so 2.0 finds 2. `find` may be called from many threads; `add` from one.
    """

    def __init__(self, type: Type) -> None:
        self.type = storage_type(type)
        self._of_keys = isinstance(type, Key)
        self._count = 0
        self._table = keys_kernel.empty_table(16)
        self._offsets = np.zeros(1, np.int64)
        self._data = np.zeros(0, np.uint8)
        empty = to_buffers(pa.array([], self.type), self.type)
        self._dtype = _widest(empty.values.dtype) if isinstance(empty, Dense) else None

    @classmethod
    def of(cls, values: pa.Array) -> "KeyIndex":
        """The index that gives each of `values` its position."""
        index = cls(read_type(values.type))
        index.add(to_buffers(values.cast(index.type), index.type))
        if len(index) != len(values):
            raise DataError("The values of a key must be distinct, and not null.")
        return index

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyIndex.of, (self.values,)

    @property
    def values(self) -> pa.Array:
        """The value of each key."""
        if self._dtype is None:
            offsets = self._offsets[: self._count + 1]
            return to_arrow(Text(offsets, self._data[: offsets[-1]]), self.type)
        words, keys = self._table[self._table[:, 1] > 0].T
        ordered = np.empty(self._count, np.uint64)
        ordered[keys - 1] = words
        values = pa.array(ordered.view(self._dtype))
        if pa.types.is_decimal(self.type) and pa.types.is_integer(values.type):
            values = values.cast(pa.decimal128(38))  # Arrow wants room for any int64
        try:
            return values.cast(self.type)
        except pa.ArrowInvalid:  # values of a wider type were added
            return values

    def find(self, column: Buffers) -> Array:
        """The int32 key of each value."""
        words, text, valid = self._words(column, exact=False)
        keys = np.empty(len(words), np.int32)
        self._probe(words, text, keys, 0, False)
        return _masked(keys, valid, column)

    def add(self, column: Buffers) -> Array:
        """Like `find`, but values not seen before get the next keys."""
        words, text, valid = self._words(column, exact=True)
        keys = np.empty(len(words), np.int32)
        skip = None if valid is None else ~valid
        done = 0
        while (done := self._probe(words, text, keys, done, True, skip)) < len(words):
            self._grow(
                int(text.offsets[done + 1] - text.offsets[done]) if text is not _NO_TEXT else 0
            )
        return _masked(keys, valid, column)

    def _probe(
        self,
        words: Array,
        text: Text,
        keys: Array,
        start: int,
        add: bool,
        skip: Array | None = None,
    ) -> int:
        skip = _NO_TEXT.data if skip is None else frozen(skip.view(np.uint8))
        done, count = keys_kernel.probe(
            frozen(words), frozen(text.offsets), frozen(text.data), skip, keys, start,
            self._table, self._offsets, self._data, self._count, add,
        )  # fmt: skip
        if add:
            self._count = count
        return done

    def _grow(self, text_bytes: int) -> None:
        if 2 * self._count >= len(self._table):
            if self._count >= 2**30:
                raise DataError("A column has more than 2^30 distinct values. Hash it instead.")
            self._table = keys_kernel.rehash(self._table, keys_kernel.empty_table(4 * self._count))
        if is_text(self.type):
            self._offsets = _at_least(self._offsets, self._count + 2)
            self._data = _at_least(self._data, self._offsets[self._count] + text_bytes)

    def _words(self, column: Buffers, exact: bool) -> tuple[Array, Text, Array | None]:
        """Each value as one uint64 (for text, its hash), and which values are there at all."""
        if isinstance(column, Text):
            return hash_values(column), column, column.valid
        assert isinstance(column, Dense)
        values = column.values.ravel()
        valid = values >= 0 if self._of_keys else present(column)
        if self._dtype is None:  # only a column of nulls can stand for text without being text
            return np.zeros(len(values), np.uint64), _NO_TEXT, np.zeros(len(values), bool)
        with np.errstate(invalid="ignore"):
            own = values.astype(self._dtype, copy=False)
        if _widest(values.dtype) != self._dtype:
            with np.errstate(invalid="ignore"):  # back again, as == compares integers as floats
                fits = (own == values) & (own.astype(values.dtype) == values)
            if exact and not (fits if valid is None else fits | ~valid).all():
                raise DataError(
                    f"New values do not fit the type {describe(self.type)} of old ones."
                )
            valid = fits if valid is None else fits & valid
        return _bits(own), _NO_TEXT, valid


def hash_values(column: Buffers) -> Array:
    """A uint64 for each value, the same in every version. Mix it before using some of its bits.

    A whole number has one hash whatever its type, and an instant has one whatever its unit.
    """
    if isinstance(column, Text):
        return hash_spans(frozen(column.offsets), frozen(column.data))
    assert isinstance(column, Dense)
    values = column.values.ravel()
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[us]").view(np.uint64)
    values = values.astype(_widest(values.dtype), copy=False)
    if values.dtype.kind != "f":
        return _bits(values)
    whole = (np.abs(values) <= _EXACT_FLOATS) & (values == np.floor(values))
    integers = np.where(whole, values, 0).astype(np.int64)
    return np.where(whole, _bits(integers), _bits(np.where(np.isnan(values), np.nan, values)))


def key_digest(column: Column) -> int | None:
    """A hash of the values that a column's keys stand for, in order, if it has keys and knows."""
    if column.list_keys is None or not isinstance(item_of(column.type), Key):
        return None
    values = column.list_keys()
    type = read_type(values.type)
    hashes = hash_values(to_buffers(conform(values, type), type))
    return int(combine(np.arange(len(hashes), dtype=np.uint64), hashes).sum())


def _widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind in "mM" or dtype == np.uint64:
        return dtype
    return np.dtype(np.float64 if dtype.kind == "f" else np.int64)


def _bits(values: Array) -> Array:
    if values.dtype.kind == "f":
        values = values + 0.0  # -0.0 becomes 0.0
    return np.ascontiguousarray(values).view(np.uint64)


def present(column: Dense | Text) -> Array | None:
    """Which values are neither null nor NaN, flat; None if nothing can be."""
    if isinstance(column, Dense) and column.values.dtype.kind in "fmM":
        return ~np.isnan(column.values.ravel())
    return None if column.valid is None else column.valid.ravel()


def _masked(keys: Array, valid: Array | None, column: Buffers) -> Array:
    if valid is not None:
        keys[~valid] = -1
    return keys.reshape(column.values.shape) if isinstance(column, Dense) else keys


def _at_least(array: Array, size: int) -> Array:
    return array if len(array) >= size else np.pad(array, (0, 2 * size - len(array)))
