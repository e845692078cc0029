"""Columns as NumPy and SciPy matrices."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
from numpy.typing import DTypeLike

from rowview.compute.kernels import Array
from rowview.errors import SchemaError
from rowview.schema.batch import Batch
from rowview.schema.buffers import Buffers, Dense, Sparse, offsets_of
from rowview.schema.schema import Column
from rowview.schema.types import Key, Vector, is_number, is_numeric, is_time, item_of, width

Matrix: TypeAlias = Array | sp.csr_array


def to_numpy(batch: Batch, name: str) -> Array:
    """One column, shaped (rows, *shape), possibly sharing memory with the batch.

    A missing number is NaN, a missing key is -1, and text and ragged rows are objects. Integers
    with nulls become floats where that is exact, and objects where it is not.
    """
    if isinstance(column := batch.columns[name], Dense) and column.valid is None:
        return column.values
    type = batch.schema[name].type
    item = item_of(type)
    if is_time(item) and isinstance(times := batch[name], Dense):
        return times.values
    if getattr(type, "scale", None) == 0 and _is_beyond_64_bits(batch.arrow(name)):
        return batch.arrow(name).to_numpy(zero_copy_only=False)
    if isinstance(item, Key) or is_number(item):
        match batch[name]:
            case Sparse() as sparse:
                return to_csr(sparse).toarray()
            case Dense(values, valid):
                if valid is None or isinstance(item, Key):
                    return values
                if values.dtype.kind in "iu" and np.abs(values.astype(float)).max() >= 2**53:
                    return np.where(valid, values.astype(object), np.array(None))
                return np.where(valid, values, np.nan)
    return batch.arrow(name).to_numpy(zero_copy_only=False)


def to_matrix(batch: Batch, names: Sequence[str]) -> Matrix:
    """Columns side by side: sparse if any of them is."""
    blocks = [_block(batch, name) for name in names]
    if len(blocks) == 1:
        return blocks[0]
    if any(map(sp.issparse, blocks)):
        return sp.hstack([sp.csr_array(block) for block in blocks], format="csr")
    return np.hstack(blocks)


def stack_rows(parts: Sequence[Matrix]) -> Matrix:
    """Matrices one above another, in memory that the caller may write to."""
    if not sp.issparse(parts[0]):
        return np.concatenate(parts)
    if len(parts) > 1:
        return sp.vstack(parts, format="csr")
    only: Any = parts[0]
    only.data, only.indices = (np.require(a, requirements="W") for a in (only.data, only.indices))
    return only


def to_csr(sparse: Sparse) -> sp.csr_array:
    # SciPy widens both index arrays if either is wide, and liblinear takes only narrow ones.
    offsets = sparse.offsets.astype(np.int32 if sparse.offsets[-1] < 2**31 else np.int64)
    return sp.csr_array((sparse.values, sparse.indices, offsets), (len(sparse), sparse.size))


def from_csr(matrix: sp.csr_array) -> Sparse:
    """A valid matrix's own arrays, or a copy's if it repeats an entry or is out of order."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    offsets, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    return Sparse(offsets, indices, matrix.data, matrix.shape[1])


def as_sparse(buffers: Buffers) -> Sparse:
    """Numbers or vectors of numbers as sparse rows. Nulls are stored, as NaN."""
    if isinstance(buffers, Sparse):
        return buffers
    assert isinstance(buffers, Dense)
    values = buffers.values
    if buffers.valid is not None:
        values = np.where(buffers.valid, values, np.nan)
    values = _as_rows(values)
    stored = values != 0
    slots = np.nonzero(stored)[1].astype(np.int32)
    return Sparse(offsets_of(stored.sum(axis=1)), slots, values[stored], values.shape[1])


def side_by_side(parts: Sequence[Sparse], dtype: DTypeLike) -> Sparse:
    """Each row of every part, joined into one row."""
    offsets = np.sum([part.offsets for part in parts], axis=0)
    indices, values = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], dtype)
    next_free, size = offsets[:-1].copy(), 0
    for part in parts:
        lengths = np.diff(part.offsets)
        places = np.repeat(next_free - part.offsets[:-1], lengths) + np.arange(len(part.values))
        indices[places], values[places] = part.indices + size, part.values
        next_free += lengths
        size += part.size
    return Sparse(offsets, indices, values, size)


def feature_names(column: Column) -> list[str]:
    """A name for each matrix column that `column` fills."""
    if not isinstance(column.type, Vector) or column.type.is_variable:
        return [column.name]
    size, names = width(column.type) or 0, column.slot_names
    if names and len(names) < size:  # they name the last axis
        return [f"{column.name}_{i}_{name}" for i in range(size // len(names)) for name in names]
    return names or [f"{column.name}_{i}" for i in range(size)]


def require_numeric(column: Column) -> None:
    if not is_numeric(column.type):
        raise SchemaError(f"A matrix holds numbers and vectors of numbers, not {column}.")


def _is_beyond_64_bits(whole: pa.Array) -> bool:
    return any(abs(end or 0) >= 2**63 for end in pc.min_max(whole).as_py().values())


def _block(batch: Batch, name: str) -> Matrix:
    type = batch.schema[name].type
    if isinstance(type, Vector) and type.sparse:
        return to_csr(batch.get(name, Sparse))
    return _as_rows(to_numpy(batch, name))


def _as_rows(values: Array) -> Array:
    return values.reshape(len(values), math.prod(values.shape[1:]))
