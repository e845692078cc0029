"""The two ways to shuffle a plan: by position if it is addressable, and otherwise by windows."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import get_args

import numpy as np

from rowview.compute.kernels import Array
from rowview.errors import ParameterError, require_count
from rowview.views import schedule
from rowview.views.chunks import Chunks, Unit
from rowview.views.glance import before_whole_pass
from rowview.views.mixing import mixed
from rowview.views.plan import PARTITION_ROWS, Partition, Plan, Task, ready, row_count, runs

_HELD_POSITIONS = 1 << 23  # a longer permutation is computed piece by piece, which is slower


def shuffled(
    chunks: Chunks, seed: int, epoch: int = 0, window: int | None = None, unit: Unit = "rows"
) -> Plan:
    """One pass over `chunks.source`. Keep `chunks` for the next, and nothing is spilled again."""
    seed, epoch = require_count("seed", seed), require_count("epoch", epoch)
    window = None if window is None else require_count("window", window, 1)
    if unit not in get_args(Unit):
        raise ParameterError(f"unit must be one of {get_args(Unit)}, not {unit!r}.")
    return Shuffled(chunks, seed, epoch, window, unit)


class Shuffled(Plan):
    """A source in random order. A partition is a window, or a run of one permutation of it all."""

    def __init__(
        self, chunks: Chunks, seed: int, epoch: int, window: int | None, unit: Unit
    ) -> None:
        self.source, self.inputs, self.schema = (
            chunks.source,
            (chunks.source,),
            chunks.source.schema,
        )
        self.chunks, self.seed, self.epoch = chunks, seed, epoch
        self.window, self.unit = window, unit
        self._order: Array | None = None

    def partitions(self) -> Sequence[Partition]:
        if (count := self.source.addressable()) is not None:
            is_full = row_count(self.source.partitions()) == count
            places = runs(count, PARTITION_ROWS)
            return [Partition(run, len(run) if is_full else None) for run in places]
        before_whole_pass(self.source)
        layout = self.chunks.layout(self.window, self.unit)
        windows = schedule.windows(layout.sizes, layout.window, self.seed, self.epoch)
        held = ([layout.chunks[i] for i in window] for window in windows)
        return [Partition((i, c), sum(len(each.rows) for each in c)) for i, c in enumerate(held)]

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        if (count := self.source.addressable()) is not None:
            positions = Partition(self._positions(partition.place, count))
            yield from self.source.tasks(positions, columns, max_rows)
            return
        number, chunks = partition.place
        count = sum(len(chunk.rows) for chunk in chunks)
        places = schedule.permutation(count, self.seed, self.epoch, number)
        rows = mixed(self.chunks.read(chunks, columns), self.schema, places, max_rows)
        with closing(rows):
            yield from map(ready, rows)

    def _positions(self, places: range, count: int) -> Array:
        if (own := self.source.shuffled_positions(places, self.seed, self.epoch)) is not None:
            return own
        if count > _HELD_POSITIONS:
            return schedule.permuted(places, count, self.seed, self.epoch)
        if self._order is None:
            self._order = schedule.permutation(count, self.seed, self.epoch)
        return self._order[places.start : places.stop].astype(np.int64)

    def __str__(self) -> str:
        within = "" if self.window is None else f", within {self.window:,} {self.unit}"
        return f"shuffle with seed {self.seed}, epoch {self.epoch}{within}"
