"""The one primitive: a plan lists its partitions, and streams one of them as batches.

A batch is streamed as a *task*, a function that returns it. A source does the work that must be
sequential while it yields tasks, and each node above wraps the task in its own work. So one thread
pool at the top runs a whole pipeline in parallel, even over a file that cannot seek.

A plan that can fetch any rows cheaply says so with `addressable()`, and its `tasks` then also take
a partition whose `place` is an int64 array of positions. That is all that a shuffle needs to give
one uniform permutation of it, with no window, and the nodes above pass such a partition down like
any other. To write such a plan, subclass `RandomAccess` and give it `addressable` and `take`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Literal, ParamSpec, TypeAlias, TypeVar

import numpy as np

from rowview.compute.kernels import Array
from rowview.compute.settings import on_gpu, using
from rowview.schema import Batch, Schema
from rowview.schema.types import width

P = ParamSpec("P")
R = TypeVar("R")
Task: TypeAlias = Callable[[], Batch]

BATCH_BYTES = 2 << 20
"""What a source puts in a batch: enough to hide Python's overhead, and little enough to expand."""

PARTITION_BYTES = 8 << 20
"""What a source that is free to choose puts in a partition."""

PARTITION_ROWS = 1 << 16
"""The positions in a partition of an addressable plan."""


@dataclass(frozen=True)
class Partition:
    """A piece of a plan's rows that can be read without the others.

    Attributes:
        place: Whatever the plan needs to find the piece again.
        rows: The exact count, if it is known without reading.
        first_id: In a source, the id of the first row. The rest count up from it.
        sequential: True if the piece may be of any size and can only be read from its start.
    """

    place: Any
    rows: int | None = None
    first_id: int = 0
    sequential: bool = False


class Plan(ABC):
    """An immutable, repeatable recipe for rows."""

    schema: Schema
    inputs: tuple["Plan", ...] = ()
    home: ClassVar[Literal["files", "process"] | None] = None
    """Where this node's own rows are: in files that a cluster can read, or in this process."""
    stamps: Mapping[Path, tuple[int, int]] = MappingProxyType({})
    """The size and the time of change of each file that this node itself reads."""
    has_gpu_form = False
    """Whether this node can do its own work on a GPU."""

    @abstractmethod
    def partitions(self) -> Sequence[Partition]:
        """The pieces of this plan's rows, in order."""

    @abstractmethod
    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        """One partition's batches, in order, holding exactly `columns`. Some may be empty."""

    @abstractmethod
    def __str__(self) -> str:
        """One line for `explain`."""

    def addressable(self) -> int | None:
        """How many positions, from 0, `tasks` can fetch in any order. None if it cannot.

        Above a filter, some positions give no row.
        """
        return None

    def shuffled_positions(self, places: range, seed: int, epoch: int) -> Array | None:
        """What stands at `places` in a shuffle, if only some positions are cheap at a time."""
        return None

    def source_bytes(self) -> int:
        """Roughly what the data under this plan weighs, as far as is known without reading it."""
        files = 2 * sum(size for size, _ in self.stamps.values())  # which are often compressed
        return files + sum(source.source_bytes() for source in self.inputs)

    def identity(self) -> object:
        """Plain values that change whenever the rows that this node makes of its inputs would."""
        return str(self)

    def starts_on_gpu(self) -> bool:
        """Whether rows come from the GPU's memory. Steps over them then stay there, unasked."""
        return any(source.starts_on_gpu() for source in self.inputs)

    def uses_gpu(self) -> bool:
        """Whether this node's own work would run on the GPU, if rows were pulled now."""
        return self.has_gpu_form and (on_gpu() or self.starts_on_gpu())

    def placed(self, work: Callable[P, R]) -> Callable[P, R]:
        """This node's work, moved to the GPU if its rows start there."""
        return using(device="cuda")(work) if self.has_gpu_form and self.starts_on_gpu() else work

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Plan"]]:
        """This node and every node below it, each with its depth."""
        yield depth, self
        for source in self.inputs:
            yield from source.walk(depth + 1)


class RandomAccess(Plan):
    """A plan that makes its rows from their positions, in any order and at the same cost."""

    @abstractmethod
    def addressable(self) -> int:
        """The number of rows."""

    @abstractmethod
    def take(self, positions: Array, columns: Sequence[str]) -> Batch:
        """The rows at these int64 positions, holding exactly `columns`. Any thread may call it."""

    def partitions(self) -> Sequence[Partition]:
        return [Partition(run, len(run)) for run in runs(self.addressable(), PARTITION_ROWS)]

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        place = partition.place
        positions = np.arange(place.start, place.stop) if isinstance(place, range) else place
        limit = min(max_rows, 2 * BATCH_BYTES // row_width(self.schema.select(columns)) + 1)
        for run in runs(len(positions), limit):
            yield partial(self.take, positions[run.start : run.stop], columns)


class Batchwise(Plan):
    """A node that turns each batch of one source into one batch of its own."""

    keeps_every_row = True

    def __init__(self, source: Plan, schema: Schema) -> None:
        self.source, self.inputs, self.schema = source, (source,), schema

    @abstractmethod
    def bind(self, columns: Sequence[str]) -> tuple[Sequence[str], Callable[[Batch], Batch]]:
        """The source's columns that `columns` need, and the function from those to these."""

    def partitions(self) -> Sequence[Partition]:
        partitions = self.source.partitions()
        if self.keeps_every_row:
            return partitions
        return [replace(p, place=p, rows=None) for p in partitions]

    def addressable(self) -> int | None:
        return self.source.addressable()

    def shuffled_positions(self, places: range, seed: int, epoch: int) -> Array | None:
        return self.source.shuffled_positions(places, seed, epoch)

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        if not self.keeps_every_row and isinstance(partition.place, Partition):
            partition = partition.place  # the source needs its own count of rows, not ours
        needed, function = self.bind(columns)
        for task in self.source.tasks(partition, list(dict.fromkeys(needed)), max_rows):
            yield partial(self._run, task, function, columns)

    def _run(self, task: Task, function: Callable[[Batch], Batch], columns: Sequence[str]) -> Batch:
        batch = task()
        return function(batch) if len(batch) else Batch.empty(self.schema, columns)


def ready(batch: Batch) -> Task:
    """A task with nothing left to do."""
    return lambda: batch


def row_count(partitions: Sequence[Partition]) -> int | None:
    """The rows in all, if every partition knows its own."""
    known = [partition.rows for partition in partitions if partition.rows is not None]
    return sum(known) if len(known) == len(partitions) else None


def runs(count: int, size: int) -> list[range]:
    """`range(count)` in pieces of `size`, but for the last."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def row_width(schema: Schema) -> int:
    """A guess at the bytes in a row, from its types alone."""
    slots = (64 if getattr(c.type, "sparse", False) else width(c.type) or 64 for c in schema)
    return 8 + sum(8 if count == 1 else 4 * count for count in slots)
