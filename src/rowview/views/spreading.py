"""Which plans run on a cluster, and how their partitions are dealt to its workers."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import TypeVar

from rowview.compute.cluster import cluster_map, slots
from rowview.compute.progress import Progress
from rowview.compute.settings import settings
from rowview.views.plan import Partition, Plan, Task

R = TypeVar("R")


class Part(Plan):
    """Some of a plan's partitions."""

    def __init__(self, whole: Plan, partitions: Sequence[Partition]) -> None:
        self.inputs, self.schema, self._partitions = (whole,), whole.schema, partitions

    def partitions(self) -> Sequence[Partition]:
        return self._partitions

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        return self.inputs[0].tasks(partition, columns, max_rows)

    def __str__(self) -> str:
        return f"{len(self._partitions):,} partitions"


def is_remote(plan: Plan) -> bool:
    """Whether a cluster computes this plan. Rows that are already here are not worth sending."""
    if settings().executor is None:
        return False
    return can_travel(plan) and any(node.home == "files" for _, node in plan.walk())


def can_travel(plan: Plan) -> bool:
    return all(node.home != "process" for _, node in plan.walk())


def deal(plan: Plan, parts: int, most: int | None = None) -> list[Sequence[Partition]]:
    """The partitions in this many runs, or in more if a run may have only `most`. None is empty."""
    partitions = plan.partitions()
    count = min(len(partitions), max(parts, -(-len(partitions) // most) if most else 0))
    edges = [i * len(partitions) // max(count, 1) for i in range(count + 1)]
    return [partitions[start:stop] for start, stop in pairwise(edges)]


def map_parts(
    plan: Plan, function: Callable[[Plan], R], *, title: str | None = None, most: int | None = None
) -> Generator[R, None, None]:
    """`function` of each part of a plan, in order: the map of every fit that is a map and a merge.

    On a cluster, each worker gets the plan once, and reads runs of at most `most` partitions.
    Otherwise the only part is the whole plan. A part may be run again if its worker dies.
    """
    if not is_remote(plan) or not (runs := deal(plan, slots(), most)):
        yield function(plan)
        return
    results = cluster_map(partial(_on_part, plan, function), runs)
    with closing(results), Progress(title or "", len(runs), "parts") as progress:
        for result in results:
            if title:
                progress.advance()
            yield result


def _on_part(plan: Plan, function: Callable[[Plan], R], partitions: Sequence[Partition]) -> R:
    return function(Part(plan, partitions))
