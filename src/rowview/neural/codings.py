"""How a column's values become what a network reads, and the pass over the rows that decides it.

A row holds one item, or a sequence of them. An item is a token, numbers or a sparse vector.
"""

from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.compute.settings import require_memory
from rowview.errors import DataError
from rowview.schema import Batch, Buffers, Dense, Key, Ragged, Sparse, Type, Vector
from rowview.schema.arrow_arrays import inner_type
from rowview.schema.keys import KeyIndex
from rowview.schema.matrices import as_sparse, to_csr
from rowview.schema.types import is_integer, is_numeric, is_text, width
from rowview.views.running import fold
from rowview.views.store import only_chunk
from rowview.views.view import View

# Past this, a sum of float32 products could overflow.
_LARGEST = 1e30


def is_sequence(type: Type) -> bool:
    return isinstance(type, Vector) and type.is_variable


def item_type(type: Type) -> Type:
    """The type of one step of a sequence. Any other type is its own item."""
    return inner_type(type) if isinstance(type, Vector) and type.is_variable else type


def is_tokens(type: Type) -> bool:
    """True for text, keys and vectors of keys, and for sequences of those or of integers."""
    item = item_type(type)
    item = item.item if isinstance(item, Vector) and isinstance(item.item, Key) else item
    return is_text(item) or isinstance(item, Key) or (is_sequence(type) and is_integer(item))


def is_readable(type: Type) -> bool:
    return is_tokens(type) or (is_numeric(item_type(type)) and width(item_type(type)) != 0)


def items_of(column: Buffers) -> Buffers:
    return column.items if isinstance(column, Ragged) else column


@dataclass
class Tokens:
    """Values numbered from the most frequent. Any other, or a null, gets the number after them."""

    values: pa.Array
    counts: Array
    """How often training saw each value, and then all the others together."""
    slots: int = 1
    """The tokens in an item, which are embedded side by side."""

    @classmethod
    def learn(cls, rows: View, name: str, min_frequency: int = 1) -> Self:
        seen = fold(rows.plan, [name], partial(_count, name), _add_counts, title="Counting tokens")
        seen = seen.sort_by([("counts", "descending"), ("values", "ascending")])
        values, counts = only_chunk(seen["values"]), seen["counts"].to_numpy()
        is_null = values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        kept = (counts >= min_frequency) & ~is_null
        slots = width(item_type(rows.schema[name].type)) or 1
        return cls(values.filter(kept), np.append(counts[kept], counts[~kept].sum()), slots)

    @property
    def unknown(self) -> int:
        return len(self.values)

    def encode(self, items: Buffers, name: str) -> Dense:
        keys = self._index.find(items)
        return Dense(np.where(keys < 0, self.unknown, keys).astype(np.int64))

    def decode(self, ids: Array) -> pa.Array:
        """The values of ids, and null for those that have none."""
        return self.values.take(pa.array(ids, mask=ids >= self.unknown))

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex.of(self.values)


@dataclass
class Numbers:
    """x becomes (x - mean) * factor. The factor is 0 for a slot that never varied."""

    mean: Array
    factor: Array

    @classmethod
    def learn(cls, rows: View, name: str, standardize: bool = True) -> Self:
        if not standardize:
            slots = width(item_type(rows.schema[name].type)) or 0
            return cls(np.zeros(slots), np.ones(slots))
        count, mean, squares = fold(rows.plan, [name], partial(_moments, name), _add_moments)
        deviation = np.sqrt(squares / np.maximum(count, 1))
        # Rounding gives a constant a deviation of its own.
        return cls(mean, _inverse(np.where(deviation > 1e-12 * np.abs(mean), deviation, 0)))

    def encode(self, items: Buffers, name: str, missing: float = 0.0) -> Dense:
        values = as_matrix(items)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = values - self.mean.astype(values.dtype)
            scaled *= self.factor.astype(values.dtype)
            scaled = scaled.astype(np.float32, copy=False)
        if not -_LARGEST < scaled.min(initial=0) <= scaled.max(initial=0) < _LARGEST:
            _require_finite(values, name)
            _require_finite(scaled, name, _LARGEST)
            scaled[np.isnan(scaled)] = missing
        return Dense(scaled)

    def decode(self, scaled: Array) -> Array:
        return scaled * _inverse(self.factor) + self.mean


@dataclass
class SparseNumbers:
    """x becomes x * factor, so that zeros stay zeros. The factor is 0 for a slot never seen."""

    factor: Array

    @classmethod
    def learn(cls, rows: View, name: str, standardize: bool = True) -> Self:
        largest = fold(rows.plan, [name], partial(_largest, name), np.maximum.reduce)
        # One scale for all slots keeps a weighting such as TF-IDF as it was meant.
        scale = largest.max(initial=0) if standardize else 1.0
        return cls(_inverse((largest > 0) * scale).astype(np.float32))

    def encode(self, items: Buffers, name: str) -> Sparse:
        sparse = as_sparse(items)
        _require_finite(sparse.values, name)
        values = (np.nan_to_num(sparse.values) * self.factor[sparse.indices]).astype(np.float32)
        _require_finite(values, name, _LARGEST)
        return Sparse(sparse.offsets, sparse.indices.astype(np.int64), values, sparse.size)


Coding: TypeAlias = Tokens | Numbers | SparseNumbers
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Tokens, Numbers, SparseNumbers)}


def plain(coding: Coding) -> tuple[Any, ...]:
    """A coding as values that a model file can hold."""
    return type(coding).__name__, *(getattr(coding, field.name) for field in fields(coding))


def from_plain(saved: tuple[Any, ...]) -> Any:
    return _KINDS[saved[0]](*saved[1:])


def _count(name: str, batch: Batch) -> pa.Table:
    tokens = batch.arrow(name)
    if isinstance(batch.schema[name].type, Vector):
        tokens = pc.list_flatten(tokens, recursive=True)
    return pa.Table.from_struct_array(pc.value_counts(tokens))


def _add_counts(parts: list[pa.Table]) -> pa.Table:
    totals = pa.concat_tables(parts).group_by("values").aggregate([("counts", "sum")])
    return pa.table({"values": totals["values"], "counts": totals["counts_sum"]})


def _moments(name: str, batch: Batch) -> Array:
    """Each slot's count, mean and sum of squared deviations."""
    values = as_matrix(items_of(batch[name]))
    known: Any = np.isfinite(values)
    if known.all():
        count, known = np.full(values.shape[1], len(values)), True
    else:
        _require_finite(values, name)
        count = known.sum(axis=0)
    mean = values.sum(axis=0, dtype=np.float64, where=known) / np.maximum(count, 1)
    deviations = values - mean
    return np.array([count, mean, np.square(deviations, out=deviations).sum(axis=0, where=known)])


def _add_moments(parts: list[Array]) -> Array:
    counts, means, squares = np.stack(parts, axis=1)
    count = counts.sum(axis=0)
    mean = (counts * means).sum(axis=0) / np.maximum(count, 1)
    return np.array([count, mean, (squares + counts * (means - mean) ** 2).sum(axis=0)])


def _largest(name: str, batch: Batch) -> Array:
    sparse = as_sparse(items_of(batch[name]))
    _require_finite(sparse.values, name)
    largest = np.zeros(sparse.size)
    np.fmax.at(largest, sparse.indices, np.abs(sparse.values.astype(np.float64)))
    return largest


def as_matrix(items: Buffers) -> Array:
    """Floats shaped (items, slots), with NaN for a null."""
    if isinstance(items, Sparse):
        what = f"Making {len(items):,} sparse vectors of {items.size:,} slots dense"
        # Standardizing takes a float64 copy, and a few vectors of moments.
        require_memory(16 * (len(items) + 4) * items.size, what, "Use a narrower label.")
        items = Dense(to_csr(items).toarray())
    assert isinstance(items, Dense)
    values = items.values
    if values.dtype.kind != "f":
        values = np.where(True if items.valid is None else items.valid, values, np.nan)
    return values.reshape(len(values), int(np.prod(values.shape[1:])))


def _require_finite(values: Array, name: str, limit: float = np.inf) -> None:
    if (np.abs(values) >= limit).any():
        raise DataError(f"{name!r} holds infinity, or a number too large for a network. Clip it.")


def _inverse(values: Array) -> Array:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values != 0)
