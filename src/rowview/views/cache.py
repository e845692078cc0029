"""Keeping a plan's columns as they are computed."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from rowview.schema import Batch
from rowview.views.plan import Partition, Plan, Task, ready, runs
from rowview.views.running import map_batches
from rowview.views.store import Kept, Store

_IDS: Sequence[str | None] = [None]  # what a filling is found by when no column is wanted


@dataclass(eq=False)
class _Filling:
    """The columns of a partition that were computed together. Batch i starts at `starts[i]`."""

    batches: list[Kept] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])


class Cached(Plan):
    """A source, with each column of each partition kept once it has been read to its end."""

    def __init__(self, source: Plan, on_disk: bool = False) -> None:
        self.source, self.inputs, self.schema = source, (source,), source.schema
        self._store = Store(on_disk=on_disk)
        self._kept: dict[int, dict[str | None, _Filling]] = {}

    def partitions(self) -> Sequence[Partition]:
        counts = {i: kept[None].starts[-1] for i, kept in self._kept.copy().items()}
        return [replace(p, place=i, rows=counts.get(i, p.rows)) for i, p in enumerate(self._inner)]

    @cached_property
    def _inner(self) -> Sequence[Partition]:
        return self.source.partitions()

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        index = partition.place
        if not self._has(index, *columns):
            yield from map(ready, self._filling(index, columns, max_rows))
            return
        # Each filling's batches are bounded in bytes, so the finest of them sets the pace.
        fillings = [self._kept[index][name] for name in [*columns] or _IDS]
        finest = max(fillings, key=lambda filling: len(filling.batches))
        for start, kept in zip(finest.starts, finest.batches, strict=False):
            for run in runs(kept.rows, max_rows):
                yield partial(self._read, index, columns, start + run.start, start + run.stop)

    def reader(self, index: int, columns: Sequence[str], rows: range) -> Task:
        """A task that gives some rows of a partition, which is first kept whole if it is not."""
        if not self._has(index, *columns):
            for _ in self._fill(index, columns, None):
                pass
        return partial(self._read, index, columns, rows.start, rows.stop)

    def _has(self, index: int, *columns: str) -> bool:
        return self._kept.get(index, {}).keys() >= {None, *columns}

    def _filling(self, index: int, columns: Sequence[str], rows: int) -> Iterator[Batch]:
        """A partition's batches while its missing columns are being computed."""
        start = 0
        for batch in self._fill(index, columns, rows):
            found = dict(batch.columns)
            if old := [name for name in columns if name not in found]:
                found |= self._read(index, old, start, start + len(batch)).columns
            start += len(batch)
            yield Batch(self.schema, found, batch.row_ids).select(columns)

    def _fill(self, index: int, columns: Sequence[str], max_rows: int | None) -> Iterator[Batch]:
        inner = self._inner[index]
        missing, filling = [name for name in columns if not self._has(index, name)], _Filling()
        pairs = map_batches(self.source, missing, self._keep, partitions=[inner], max_rows=max_rows)
        with closing(pairs):
            for batch, kept in pairs:
                filling.batches.append(kept)
                filling.starts.append(filling.starts[-1] + kept.rows)
                yield batch
        self._kept[index] = self._kept.get(index, {}) | dict.fromkeys([*missing, None], filling)

    def _keep(self, batch: Batch) -> tuple[Batch, Kept]:
        return batch, self._store.put(batch)

    def _read(self, index: int, columns: Sequence[str], start: int, stop: int) -> Batch:
        kept = self._kept[index]
        found: dict[str, Any] = {}
        for filling in dict.fromkeys(kept[name] for name in [*columns] or _IDS):
            names = [name for name in columns if kept[name] is filling]
            starts, pieces = filling.starts, []
            for i in range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1)):
                rows = slice(max(0, start - starts[i]), stop - starts[i])
                pieces.append(self._store.get(filling.batches[i], names, rows))
            batch = Batch.concat(pieces)
            found |= batch.columns
        return Batch(self.schema, found, batch.row_ids).select(columns)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cached, (self.source, self._store.on_disk)  # another process fills its own

    def __str__(self) -> str:
        return "cache"
