"""A digest of a plan and of the data under it, which is the same in every process."""

import hashlib
import math
from contextlib import suppress
from typing import Any

import numpy as np

from rowview.compute.hashing import combine, hash_spans, salted
from rowview.compute.kernels import Array, frozen
from rowview.errors import DataError, SchemaError
from rowview.schema import Batch, Buffers, Dense, Ragged, Sparse
from rowview.schema.keys import hash_values
from rowview.views.plan import Plan
from rowview.views.running import map_batches
from rowview.views.store import Stored


def fingerprint(plan: Plan) -> str:
    """Files count by their sizes and times of change. Any other source is read, once."""
    return hashlib.blake2b(repr(_described(plan)).encode(), digest_size=16).hexdigest()


def _described(plan: Plan) -> list[Any]:
    described = [plan.identity(), repr(plan.schema), *plan.stamps.values()]
    if plan.stamps or (plan.inputs and not isinstance(plan, Stored)):
        return [*described, *map(_described, plan.inputs)]
    # A sum, so that it does not matter where batches end. The row ids tie each value to its place.
    return [*described, sum(map_batches(plan, plan.schema.names, _summed)) % 2**64]


def _summed(batch: Batch) -> int:
    words = salted(batch.row_ids, 0)
    for name in batch.columns:
        if (nulls := batch.arrow(name)).null_count:
            words = words + nulls.is_null().to_numpy(zero_copy_only=False)
        with suppress(SchemaError, DataError):  # a type that only passes through, such as a struct
            words = combine(words, _row_hashes(batch[name]))
    return int(words.sum())


def _row_hashes(column: Buffers) -> Array:
    match column:
        case Dense(values) if values.ndim > 1:
            return _spans(np.arange(len(values) + 1) * math.prod(values.shape[1:]), values)
        case Ragged(offsets, items):
            return _spans(offsets, _row_hashes(items))
        case Sparse(offsets, indices, values):
            return combine(_spans(offsets, indices), _spans(offsets, values))
    return hash_values(column)


def _spans(offsets: Array, items: Array) -> Array:
    return hash_spans(frozen(offsets * items.itemsize), frozen(items.ravel().view(np.uint8)))
