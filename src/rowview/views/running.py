"""Pulling rows from a plan, on the thread pool. Everything that reads a view starts here."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.progress import Progress
from rowview.compute.settings import settings
from rowview.compute.threads import ordered_map
from rowview.schema import Batch
from rowview.views.glance import before_batch, before_whole_pass
from rowview.views.plan import Partition, Plan, Task, ready, row_count
from rowview.views.spreading import is_remote, map_parts

R = TypeVar("R")

_FAN_IN = 16


def map_batches(
    plan: Plan,
    columns: Sequence[str],
    function: Callable[[Batch], R],
    *,
    title: str | None = None,
    partitions: Sequence[Partition] | None = None,
    max_rows: int | None = None,
) -> Generator[R, None, None]:
    """`function` of each batch that has rows: computed in parallel, and given in order.

    Where batches begin and end does not depend on the number of threads. A `title` marks a pass
    over the whole plan: it shows a progress bar if it is long, and a preview does not start it.
    """

    def run(task: Task) -> tuple[int, R] | None:
        before_batch()
        batch = task()
        return (len(batch), function(batch)) if len(batch) else None

    if title:
        before_whole_pass(plan)
    columns = plan.schema.select(dict.fromkeys(columns)).names
    limit = max_rows or settings().batch_rows
    is_whole = partitions is None
    partitions = plan.partitions() if partitions is None else partitions
    # A worker sends back a partition at a time, so none may be of unbounded size.
    if is_whole and is_remote(plan) and not any(each.sequential for each in partitions):
        tasks = _from_workers(plan, columns, limit)
    else:
        tasks = (task for partition in partitions for task in plan.tasks(partition, columns, limit))
    with (
        Progress(title or "", row_count(partitions)) as progress,
        closing(tasks),
        closing(ordered_map(run, tasks)) as outcomes,
    ):
        for rows, result in filter(None, outcomes):
            if title:
                progress.advance(rows)
            yield result


def stream(
    plan: Plan,
    columns: Sequence[str],
    *,
    title: str | None = None,
    partitions: Sequence[Partition] | None = None,
    max_rows: int | None = None,
) -> Generator[Batch, None, None]:
    """The batches that have rows, in order."""
    return map_batches(
        plan, columns, lambda batch: batch, title=title, partitions=partitions, max_rows=max_rows
    )


def fold(
    plan: Plan,
    columns: Sequence[str],
    summarize: Callable[[Batch], R],
    merge: Callable[[list[R]], R],
    *,
    title: str | None = None,
) -> R:
    """Summarize each batch, and merge neighbouring summaries into one.

    `merge` must be associative. Merges form a tree that depends only on the number of batches, so a
    summary that grows is not copied for each batch. With no rows, an empty batch is summarized.
    """
    of_part = partial(_fold, columns, summarize, merge, None if is_remote(plan) else title)
    summaries = list(map_parts(plan, of_part, title=title))
    return summaries[0] if len(summaries) == 1 else merge(summaries)


def _fold(
    columns: Sequence[str],
    summarize: Callable[[Batch], R],
    merge: Callable[[list[R]], R],
    title: str | None,
    plan: Plan,
) -> R:
    levels: list[list[R]] = []
    for summary in map_batches(plan, columns, summarize, title=title):
        for level in levels:
            level.append(summary)
            if len(level) < _FAN_IN:
                break
            summary = merge(level.copy())
            level.clear()
        else:
            levels.append([summary])
    left = [summary for level in reversed(levels) for summary in level]
    return merge(left or [summarize(Batch.empty(plan.schema, columns))])


def collect(plan: Plan, columns: Sequence[str], *, title: str | None = None) -> Batch:
    """Every row in one batch."""
    return Batch.concat(
        [*stream(plan, columns, title=title)] or [Batch.empty(plan.schema, columns)]
    )


def rebatch(batches: Iterable[Batch], size: int) -> Generator[Batch, None, None]:
    """The same rows in batches of exactly `size`, but for the last."""
    for block in map(Batch.concat, in_multiples(batches, size)):
        for start in range(0, len(block), size):
            yield block.slice(start, start + size)


def in_multiples(batches: Iterable[Batch], size: int) -> Iterator[list[Batch]]:
    """The same rows in multiples of `size`, but for the last. Only the seams are in pieces."""
    seam: list[Batch] = []
    room = 0
    for batch in batches:
        start = min(room, len(batch))
        if room:
            seam.append(batch.slice(0, start))
            if room := room - start:
                continue
            yield seam
        stop = len(batch) - (len(batch) - start) % size
        if stop > start:
            yield [batch.slice(start, stop)]
        seam = [batch.slice(stop, len(batch))] if stop < len(batch) else []
        room = (stop - len(batch)) % size
    if seam:
        yield seam


def counted(plan: Plan, partition: Partition) -> Partition:
    """A partition that knows its rows. Counting them computes only what filters need."""
    if partition.rows is not None:
        return partition
    before_whole_pass(plan)
    return replace(partition, rows=sum(map_batches(plan, [], len, partitions=[partition])))


def _from_workers(plan: Plan, columns: Sequence[str], max_rows: int) -> Generator[Task, None, None]:
    with closing(map_parts(plan, partial(_to_send, columns, max_rows), most=1)) as parts:
        for part in parts:
            yield from (ready(Batch(plan.schema, arrays, row_ids)) for arrays, row_ids in part)


def _to_send(
    columns: Sequence[str], max_rows: int, plan: Plan
) -> list[tuple[dict[str, pa.Array], Array]]:
    """Copies, because a slice would pickle all of its parent; and no schema, which holds steps."""
    return [
        ({name: pa.concat_arrays([batch.arrow(name)]) for name in columns}, batch.row_ids)
        for batch in stream(plan, columns, max_rows=max_rows)
    ]
