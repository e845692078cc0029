"""The plan with a row for each window."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rowview.compute.kernels import Array, frozen
from rowview.compute.once import Once
from rowview.schema import Batch, Schema
from rowview.schema.buffers import offsets_of
from rowview.steps.series import SeriesIndex, ticks_of
from rowview.temporal.encoding import Catalog, Encoder
from rowview.temporal.groups import GROUPS_IN_POOL, SeriesGroups
from rowview.temporal.layout import no_windows
from rowview.temporal.panel import Panel
from rowview.temporal.requests import MASKS, Request
from rowview.temporal.roles import Shape
from rowview.views import schedule
from rowview.views.plan import Partition, Plan, RandomAccess, Task, runs
from rowview.views.running import stream

_NEVER = np.iinfo(np.int64).max


class Windowed(RandomAccess):
    """The windows of a source, by series id and then by time. It is read when they are first used.

    Rows of the `context` serve as history, but never as a horizon.
    """

    has_gpu_form = True

    def __init__(
        self,
        source: Plan,
        context: Plan | None,
        schema: Schema,
        encoder: Encoder,
        shape: Shape,
        pool: int | float | None,
    ) -> None:
        self.inputs = (source,) if context is None else (source, context)
        self.schema, self._shape, self._clock = schema, shape, encoder.clock
        self._read = partial(_read, source, context, encoder, shape, pool)
        self._pool = Once(self._read)

    def addressable(self) -> int:
        return int(self._pool().starts[-1])

    def take(self, positions: Array, columns: Sequence[str]) -> Batch:
        return self._gather(self._checked(positions), self._request(columns))

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        request, place = self._request(columns), partition.place
        positions = np.arange(place.start, place.stop) if isinstance(place, range) else place
        positions = self._checked(positions)
        # A power of two, as most batch sizes divide one, and then no batch is pieced together.
        limit = 1 << (request.block_bytes // request.row_bytes + 1).bit_length() - 1
        for run in runs(len(positions), min(max_rows, limit)):
            yield partial(self._gather, positions[run.start : run.stop], request)

    def _request(self, columns: Sequence[str]) -> Request:
        if self.uses_gpu():
            from rowview.temporal.windows_gpu import GpuRequest

            return GpuRequest(self.schema, columns, self._shape, self._clock)
        return Request(self.schema, columns, self._shape, self._clock, self._pool().all_true)

    def _checked(self, positions: Array) -> Array:
        if len(positions) and not 0 <= positions.min() <= positions.max() < self.addressable():
            raise IndexError(f"There are only {self.addressable():,} windows.")
        return frozen(np.ascontiguousarray(positions, np.int64))

    def _gather(self, positions: Array, request: Request) -> Batch:
        pool = self._pool()
        if not len(positions):
            return Batch.empty(self.schema, request.names)
        block = request.allocate(len(positions))
        if pool.in_memory:
            request.gather(pool.panel(0), positions, np.arange(len(positions)), block)
            return request.batch(block, pool.catalog)
        groups = pool.starts.searchsorted(positions, "right") - 1
        windows = frozen(positions - pool.starts[groups])
        # In order of first use, so that the groups that the pool lets go are those that are done.
        for group in dict.fromkeys(groups.tolist()):
            request.gather(pool.panel(group), windows, np.flatnonzero(groups == group), block)
        return request.batch(block, pool.catalog)

    def shuffled_positions(self, places: range, seed: int, epoch: int) -> Array | None:
        """Groups are dealt into hands of half a pool, and each hand's windows are permuted."""
        starts = self._pool().starts
        if len(starts) == 2:
            return None
        counts, parts, done = np.diff(starts), [], 0
        hands = schedule.windows(np.ones_like(counts), GROUPS_IN_POOL // 2, seed, epoch)
        for i, groups in enumerate(hands):
            firsts = offsets_of(counts[groups])
            total = int(firsts[-1])
            if own := range(max(places.start - done, 0), min(places.stop - done, total)):
                within = schedule.permuted(own, total, seed, epoch * len(hands) + i)
                nth = firsts.searchsorted(within, "right") - 1
                parts.append(starts[groups[nth]] + within - firsts[nth])
            done += total
        return np.concatenate(parts)

    def __getstate__(self) -> dict[str, Any]:
        """Another process cannot open this one's temporary file, and reads the source itself."""
        return vars(self) | ({} if self._pool().in_memory else {"_pool": Once(self._read)})

    def identity(self) -> object:
        return self._shape, self._pool().starts.tolist()

    def __str__(self) -> str:
        return f"Windows: {self._shape.history:,} steps of history, {self._shape.horizon:,} ahead"


class Pool:
    """The panels of the groups that were used last. Group i has the windows from `starts[i]`.

    `all_true` names the masks that are true in every window.
    """

    def __init__(
        self, groups: SeriesGroups, catalog: Catalog, encoder: Encoder, shape: Shape
    ) -> None:
        self._groups, self.catalog, self._prepare = groups, catalog, (encoder, shape)
        self.in_memory = groups.in_memory
        self._panels: dict[int, Panel] = {}
        self._lock = threading.Lock()
        self.all_true = set(MASKS)
        counts, longest = [], 0
        for group in range(len(groups)):
            panel = self.panel(group)
            counts.append(len(panel))
            self.all_true &= panel.all_true
            longest = max(longest, panel.longest)
        self.starts = offsets_of(np.array(counts))
        if not self.starts[-1]:
            hint = "Pass earlier rows as context=. " * (catalog.since is None)
            raise no_windows(shape, encoder.clock, longest, hint)

    def panel(self, group: int) -> Panel:
        with self._lock:
            if (panel := self._panels.pop(group, None)) is None:
                if len(self._panels) == GROUPS_IN_POOL:
                    del self._panels[next(iter(self._panels))]
                panel = Panel(self._groups.load(group), self.catalog, *self._prepare)
            self._panels[group] = panel
            return panel

    def __getstate__(self) -> dict[str, Any]:
        """Only a pool that holds every panel is pickled."""
        return vars(self) | {"_lock": None, "_groups": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


def _read(
    source: Plan, context: Plan | None, encoder: Encoder, shape: Shape, pool: int | float | None
) -> Pool:
    roles = encoder.roles
    index = SeriesIndex(source.schema, roles.series, roles.static)
    groups = SeriesGroups(index, pool, [source] if context is None else [source, context])

    since = np.zeros(0, np.int64)
    for batch in stream(source, source.schema.names, title="Reading series"):
        rows = encoder.rows(batch) | {"series": index.add(batch)}
        groups.add(rows)
        if context is not None:
            if len(since) < len(index):
                since = np.pad(since, (0, len(index)), constant_values=_NEVER)
            np.minimum.at(since, rows["series"], rows["ticks"])
    if not len(index):
        raise no_windows(shape, encoder.clock, 0)
    for batch in stream(context, source.schema.names, title="Reading context") if context else ():
        series = index.find(batch)
        is_past = ticks_of(batch, roles.time, encoder.clock) < since[series]
        past = batch.filter(is_past & (series >= 0))
        groups.add(encoder.rows(past) | {"series": index.add(past)})
    order = groups.finish()
    catalog = Catalog.of(index.table().take(order), encoder, since[order] if context else None)
    return Pool(groups, catalog, encoder, shape)
