"""Rows in any order, regrouped as whole series: in memory if they fit, and else through disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.settings import settings
from rowview.schema import Batch, Column, Dense, Schema, Vector
from rowview.steps.series import SeriesIndex
from rowview.views.plan import PARTITION_BYTES, Plan, row_count
from rowview.views.store import Kept, Store

Rows: TypeAlias = dict[str, Array]
"""Arrays with an entry for each row. The one named "series" holds the series' numbers."""

GROUPS_IN_POOL = 16
"""The groups that fill a pool. A shuffle mixes half of them, while the other half turns over."""

_PIECES_IN_RUN = 16


@dataclass(frozen=True)
class _Piece:
    """Rows on disk, from the series `first` to the series `last` in the order of ids.

    Each row is packed in one column of bytes, and has the number of its series as its id.
    """

    first: int
    last: int
    kept: Kept


class SeriesGroups:
    """Takes rows with `add`, and after `finish` gives them back as groups of whole series.

    Series are then numbered in the order of their ids, and each group is a range of them. Rows that
    fit the pool are one group. Otherwise each poolful is sorted by series and written to disk as a
    run of pieces, and a group is read from the pieces that overlap it.
    """

    def __init__(
        self, index: SeriesIndex, pool: int | float | None, sources: Sequence[Plan]
    ) -> None:
        self._index, self._expected = index, sum(map(_most_rows, sources))
        self._share = pool if isinstance(pool, float) and pool < 1 else None
        self._budget = int(pool) if pool and not isinstance(pool, float) else settings().memory
        if self._share:  # of a total that is not known yet
            self._budget = min(self._budget, 4 * PARTITION_BYTES)
        self._rows: Rows = {}
        self._filled, self._record = 0, np.dtype(np.void)
        self._store = Store(on_disk=True)
        self._pieces: list[_Piece] = []
        self._counts = np.zeros(0, np.int64)
        self._ranks = np.zeros(0, np.int32)
        self._cuts: Sequence[int] = [0, 0]

    def __len__(self) -> int:
        return len(self._cuts) - 1

    @property
    def in_memory(self) -> bool:
        return not self._pieces

    def add(self, rows: Rows) -> None:
        start, stop = self._filled, self._filled + len(rows["series"])
        if not self._rows:
            self._record = np.dtype([(n, v.dtype, v.shape[1:]) for n, v in rows.items()])
            # Unlike what is grown, this gets huge pages, from which windows are copied faster.
            room = min(self._expected, self._budget // self._record.itemsize)
            self._rows = {n: np.empty((room, *v.shape[1:]), v.dtype) for n, v in rows.items()}
        for name, values in rows.items():
            held = self._rows[name]
            if len(held) < stop:
                resize(held, stop + stop // 16)
            held[start:stop] = values
        self._filled = stop
        if self._filled * self._record.itemsize > self._budget:
            self._spill()

    def finish(self) -> Array:
        """End the input. Gives the number that the index has for each series, in the new order."""
        order = self._index.sorted()
        self._ranks = _inverse(order)
        if self._filled and (self._pieces or self._share):
            self._spill()
        for values in self._rows.values():
            resize(values, self._filled)
        if self.in_memory:
            self._rows["series"] = self._ranks[self._rows["series"]]
            self._cuts = [0, len(order)]
            return order
        ends = np.cumsum(self._counts[order]) * self._record.itemsize
        pool = ends[-1] * self._share if self._share else self._budget
        group = (ends - 1) // max(1, pool // GROUPS_IN_POOL)
        self._cuts = [0, *(np.flatnonzero(np.diff(group)) + 1).tolist(), len(order)]
        return order

    def load(self, group: int) -> Rows:
        """A group's rows, which the caller may resize. In memory, they are handed over uncopied."""
        if self.in_memory:
            return self._rows
        low, high = self._cuts[group : group + 2]
        parts = []
        for piece in self._pieces:
            if self._ranks[piece.first] < high and self._ranks[piece.last] >= low:
                series = self._store.get(piece.kept, ()).row_ids
                rows = slice(*self._ranks[series].searchsorted([low, high]))
                parts.append(self._store.get(piece.kept, rows=rows).get("row", Dense).values)
        records = [part.reshape(-1).view(self._record) for part in parts]
        found = {name: np.concatenate([part[name] for part in records]) for name in self._rows}
        return found | {"series": self._ranks[found["series"]]}

    def _spill(self) -> None:
        # Series that come later change these ranks, but not their order.
        series = self._rows["series"][: self._filled]
        order = np.argsort(_inverse(self._index.sorted())[series], kind="stable")
        counts = np.bincount(series, minlength=len(self._index))
        counts[: len(self._counts)] += self._counts
        self._counts, self._filled = counts, 0
        schema = Schema([Column("row", Vector(pa.uint8(), (self._record.itemsize,)))])
        for rows in np.array_split(order, 1 + min(_PIECES_IN_RUN, len(order) // 4096)):
            records = np.empty((len(rows), 1), self._record)
            for name, values in self._rows.items():
                records[name][:, 0] = values[rows]
            batch = Batch(
                schema, {"row": Dense(records.view(np.uint8))}, series[rows].astype(np.uint64)
            )
            self._pieces.append(_Piece(series[rows[0]], series[rows[-1]], self._store.put(batch)))


def resize(values: Array, rows: int) -> None:
    """Change the length of an array that nothing else points into. A large one is not copied."""
    values.resize((rows, *values.shape[1:]), refcheck=False)


def _most_rows(plan: Plan) -> int:
    """A bound on the rows, or 0 if none is known without reading them."""
    return row_count(plan.partitions()) or plan.addressable() or 0


def _inverse(order: Array) -> Array:
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return ranks
