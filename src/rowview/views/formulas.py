"""The node that adds columns. Steps and Polars expressions both become its formulas."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from rowview.compute.kernels import Array
from rowview.compute.once import Once
from rowview.schema import Batch, Column, Vector
from rowview.schema.batch import Values
from rowview.views.locating import rows_located_in
from rowview.views.plan import BATCH_BYTES, Batchwise, Partition, Plan, Task
from rowview.views.source import cuts


@dataclass(frozen=True)
class Formula:
    """Computes the columns `adds`, row for row, from a batch that holds at least `reads`.

    `prepare` is called before any batch, off the thread pool, so that it may use the pool itself.
    A formula that makes many bytes of each one that it reads gets batches `growth` times smaller.
    """

    reads: Sequence[str]
    adds: Sequence[Column]
    compute: Callable[[Batch], Mapping[str, Values]]
    prepare: Callable[[], object] | None = None
    growth: int = 1


class OnDemand(Mapping[str, Values]):
    """A formula's result, for columns that are each worth computing only if they are asked for."""

    def __init__(self, computations: Mapping[str, Callable[[], Values]]) -> None:
        self._computations = computations

    def __getitem__(self, name: str) -> Values:
        return self._computations[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._computations)

    def __len__(self) -> int:
        return len(self._computations)


class Computed(Batchwise):
    """A source with new columns. A formula runs only if one of its columns is asked for."""

    def __init__(
        self, source: Plan, formulas: Sequence[Formula], title: str, has_gpu_form: bool = False
    ) -> None:
        added = [column for formula in formulas for column in formula.adds]
        super().__init__(source, source.schema.with_columns(added))
        self.formulas, self.title, self.has_gpu_form = formulas, title, has_gpu_form

    def bind(self, columns: Sequence[str]) -> tuple[Sequence[str], Callable[[Batch], Batch]]:
        formulas = self._needed(columns)
        for formula in formulas:
            if formula.prepare:
                formula.prepare()
        added = {column.name for formula in formulas for column in formula.adds}
        passed = [name for name in columns if name not in added]
        reads = [name for formula in formulas for name in formula.reads]
        return passed + reads, self.placed(partial(self._compute, formulas, columns))

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        formulas = self._needed(columns)
        types = [column.type for formula in formulas for column in formula.adds]
        floats = sum(t.size or 0 for t in types if isinstance(t, Vector) and not t.sparse)
        # Sources bound a batch by what they hold; wide new vectors would take it far past that.
        max_rows = min(max_rows, 2 * BATCH_BYTES // (floats + 1) + 1)
        growth = max((formula.growth for formula in formulas), default=1)
        if growth == 1 or self.uses_gpu():  # dividing a batch would copy it to the host
            yield from super().tasks(partition, columns, max_rows)
            return
        needed, function = self.bind(columns)
        for task in self.source.tasks(partition, list(dict.fromkeys(needed)), max_rows):
            pieces = Once(partial(_divided, task, growth))
            for i in range(growth):
                yield partial(self._run, partial(_nth, pieces, i), function, columns)

    def _needed(self, columns: Sequence[str]) -> list[Formula]:
        wanted = set(columns)
        return [f for f in self.formulas if any(column.name in wanted for column in f.adds)]

    def _compute(self, formulas: list[Formula], columns: Sequence[str], batch: Batch) -> Batch:
        holders: dict[str, Mapping[str, Values]] = {}
        with rows_located_in(self.source):
            for formula in formulas:
                holders |= dict.fromkeys((c.name for c in formula.adds), formula.compute(batch))
        found = {name: holders.get(name, batch.columns)[name] for name in columns}
        return Batch(self.schema, found, batch.row_ids)

    def __str__(self) -> str:
        return self.title


def _divided(task: Task, parts: int) -> list[Batch]:
    """A task's batch in up to this many pieces of equal weight. A light one stays whole."""
    batch = task()
    arrays = [*map(batch.arrow, batch.columns)]
    ranges = cuts(arrays, len(batch), BATCH_BYTES // parts, len(batch) + 1)
    starts = [start for start, _ in ranges] or [0]
    edges = starts[:: -(-len(starts) // parts)]
    return [batch.slice(start, stop) for start, stop in pairwise([*edges, len(batch)])]


def _nth(pieces: Callable[[], list[Batch]], i: int) -> Batch:
    found = pieces()
    return found[i] if i < len(found) else Batch.empty(found[0].schema, ())


def recalled(adds: Sequence[Column], compute_all: Callable[[], Batch]) -> Formula:
    """A formula whose values are computed for all rows at once, held, and looked up by row id."""
    answers = Once(partial(_with_order, compute_all))
    return Formula((), adds, partial(_look_up, answers), prepare=answers)


def _with_order(compute_all: Callable[[], Batch]) -> tuple[Batch, Array]:
    everything = compute_all()
    in_arrow = {name: everything.arrow(name) for name in everything.columns}
    order = np.argsort(everything.row_ids, kind="stable")
    return Batch(everything.schema, in_arrow, everything.row_ids), order


def _look_up(answers: Callable[[], tuple[Batch, Array]], batch: Batch) -> Mapping[str, Values]:
    everything, order = answers()
    ids = everything.row_ids
    start = int(order[np.searchsorted(ids, batch.row_ids[0], sorter=order)])
    if np.array_equal(ids[start : start + len(batch)], batch.row_ids):
        return everything.slice(start, start + len(batch)).columns
    return everything.take(order[np.searchsorted(ids, batch.row_ids, sorter=order)]).columns
