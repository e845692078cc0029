"""The two ways to shuffle a plan: by position if it is addressable, and otherwise by windows."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import get_args

import numpy as np
import pyarrow as pa

from rowview.errors import ParameterError, require_count
from rowview.schema import Batch
from rowview.views import schedule
from rowview.views.chunks import Chunks, Unit
from rowview.views.glance import before_whole_pass
from rowview.views.plan import BATCH_BYTES, PARTITION_ROWS, Partition, Plan, Task, row_count, runs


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
            positions = schedule.permuted(partition.place, count, self.seed, self.epoch)
            yield from self.source.tasks(Partition(positions), columns, max_rows)
            return
        number, chunks = partition.place
        window = _joined(self.chunks.read(chunks, columns))
        order = schedule.permutation(len(window), self.seed, self.epoch, number)
        size = sum(window.arrow(name).nbytes for name in columns)
        for run in runs(len(order), min(max_rows, BATCH_BYTES * len(order) // (size + 1) + 1)):
            yield partial(window.take, order[run.start : run.stop])

    def __str__(self) -> str:
        within = "" if self.window is None else f", within {self.window:,} {self.unit}"
        return f"shuffle with seed {self.seed}, epoch {self.epoch}{within}"


def _joined(batches: list[Batch]) -> Batch:
    """The batches as one. They are let go a column at a time, so no second window is needed."""
    schema, row_ids = batches[0].schema, np.concatenate([batch.row_ids for batch in batches])
    pieces = {name: [batch.arrow(name) for batch in batches] for name in batches[0].columns}
    batches.clear()
    return Batch(schema, {n: pa.concat_arrays(pieces.pop(n)) for n in list(pieces)}, row_ids)
