"""The one primitive: a plan lists its partitions, and streams one of them as batches.

A batch is streamed as a *task*, a function that returns it. A source does the work that must be
sequential while it yields tasks, and each node above wraps the task in its own work. So one thread
pool at the top runs a whole pipeline in parallel, even over a file that cannot seek.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from rowview.schema import Batch, Schema

Task: TypeAlias = Callable[[], Batch]

BATCH_BYTES = 2 << 20
"""What a source puts in a batch: enough to hide Python's overhead, and little enough to expand."""

PARTITION_BYTES = 8 << 20
"""What a source that is free to choose puts in a partition."""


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

    @abstractmethod
    def partitions(self) -> Sequence[Partition]:
        """The pieces of this plan's rows, in order."""

    @abstractmethod
    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        """One partition's batches, in order, holding exactly `columns`. Some may be empty."""

    @abstractmethod
    def __str__(self) -> str:
        """One line for `explain`."""

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Plan"]]:
        """This node and every node below it, each with its depth."""
        yield depth, self
        for source in self.inputs:
            yield from source.walk(depth + 1)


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
        return partitions if self.keeps_every_row else [replace(p, rows=None) for p in partitions]

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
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
