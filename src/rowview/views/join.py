"""Joining a streamed plan to one that is held in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, TypeAlias, get_args

import numpy as np
import pyarrow as pa

from rowview.compute.hashing import combine
from rowview.compute.kernels import Array
from rowview.compute.once import Once
from rowview.errors import ParameterError, SchemaError
from rowview.schema import Batch, Dense, Schema
from rowview.schema.buffers import offsets_of
from rowview.schema.keys import KeyIndex
from rowview.schema.types import can_stand_for, is_category
from rowview.views.plan import BATCH_BYTES, Partition, Plan, Task
from rowview.views.running import collect, stream
from rowview.views.source import row_bytes

How: TypeAlias = Literal["inner", "left", "semi", "anti"]


class Joined(Plan):
    """Left rows in their order, each with its matches in theirs. A null matches nothing.

    A left row's first match keeps the row's id, and later ones get ids derived from it.
    """

    def __init__(self, left: Plan, right: Plan, on: Sequence[str], how: How, suffix: str) -> None:
        if how not in get_args(How) or not on:
            raise ParameterError(
                f"A join needs columns to match on, and how= one of {get_args(How)}."
            )
        for name in on:
            ours, theirs = left.schema[name], right.schema[name]
            if not is_category(theirs.type) or not can_stand_for(ours.type, theirs.type):
                raise SchemaError(f"Cannot join {ours} to {theirs}. Cast one of them.")
            if ours.list_keys is not theirs.list_keys and ours.key_values != theirs.key_values:
                raise SchemaError(f"The keys of {name!r} stand for other values in each view.")
        brought = [
            name for name in right.schema.names if name not in on and how in ("inner", "left")
        ]
        self.inputs, self.on, self.how = (left, right), on, how
        self.brought = {name + suffix * (name in left.schema): name for name in brought}
        added = (right.schema[old].renamed(new) for new, old in self.brought.items())
        self.schema = Schema([*left.schema, *added])
        self._index = Once(partial(Matches, right, on))
        self._values = {new: Once(partial(_load, right, old)) for new, old in self.brought.items()}

    def partitions(self) -> Sequence[Partition]:
        return [replace(p, place=p, rows=None) for p in self.inputs[0].partitions()]

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        index = self._index()
        own = [name for name in columns if name not in self.brought]
        loaded = {name: self._values[name]() for name in columns if name in self.brought}
        values = {name: array for name, (array, _) in loaded.items()}
        left = stream(
            self.inputs[0], [*own, *self.on], partitions=[partition.place], max_rows=max_rows
        )
        for batch in left:
            starts, matches = index.find(batch)
            copies = {
                "inner": matches,
                "left": np.maximum(matches, 1),
                "semi": matches > 0,
                "anti": matches == 0,
            }[self.how]
            ends = offsets_of(copies)
            weight = sum(_mean_bytes(batch.arrow(name)) for name in own) + sum(
                w for _, w in loaded.values()
            )
            step = min(max_rows, 2 * BATCH_BYTES // (weight + 1) + 1)
            for first in range(0, ends[-1], step):
                outputs = np.arange(first, min(first + step, ends[-1]))
                rows = np.searchsorted(ends, outputs, "right") - 1
                nth = outputs - ends[rows]
                partners = pa.array(starts[rows] + nth, mask=matches[rows] == 0)
                yield partial(self._pair, batch.select(own), rows, nth, values, partners, columns)

    def _pair(
        self,
        batch: Batch,
        rows: Array,
        nth: Array,
        values: dict[str, pa.Array],
        partners: pa.Array,
        columns: Sequence[str],
    ) -> Batch:
        left = batch.take(rows)
        positions = self._index().order.take(partners)
        both = {**left.columns, **{name: array.take(positions) for name, array in values.items()}}
        ids = np.where(
            nth == 0, left.row_ids, combine(left.row_ids, nth.astype(np.uint64) ^ self._salt)
        )
        return Batch(self.schema, both, ids).select(columns)

    @property
    def _salt(self) -> np.uint64:
        """Differs between stacked joins, which would otherwise derive one id for two rows."""
        return np.uint64(sum(isinstance(node, Joined) for _, node in self.walk()) << 40)

    def __str__(self) -> str:
        return f"{self.how} join on {', '.join(self.on)}"


class Matches:
    """The right side's rows, grouped by the values of the join columns."""

    def __init__(self, right: Plan, on: Sequence[str]) -> None:
        self._columns = {name: KeyIndex(right.schema[name].type) for name in on}
        self._pairs = [KeyIndex(pa.int64()) for _ in on[1:]]
        groups = self._groups(collect(right, on, title="Reading"), grow=True)
        self.order = pa.array(np.argsort(groups, kind="stable"))
        self._counts = np.bincount(groups + 1, minlength=1)
        self._starts = offsets_of(self._counts)
        self._counts[0] = 0  # the rows with a null

    def find(self, batch: Batch) -> tuple[Array, Array]:
        """Where each row's matches start in `order`, and how many there are."""
        groups = self._groups(batch, grow=False) + 1
        return self._starts[groups], self._counts[groups]

    def _groups(self, batch: Batch, grow: bool) -> Array:
        number = KeyIndex.add if grow else KeyIndex.find
        groups, *rest = (number(index, batch[name]) for name, index in self._columns.items())
        for index, keys in zip(self._pairs, rest, strict=True):
            pairs = groups.astype(np.int64) << 32 | keys
            groups = number(index, Dense(pairs, pairs >= 0))
        return groups


def _load(plan: Plan, name: str) -> tuple[pa.Array, int]:
    array = collect(plan, [name], title="Reading").arrow(name)
    return array, _mean_bytes(array)


def _mean_bytes(array: pa.Array) -> int:
    return int(np.mean(row_bytes(array)))
