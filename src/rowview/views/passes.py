"""Part of one pass over a plan: a shard of it, or what is left after an interruption."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

from rowview.errors import DataError, ParameterError, RowviewError, require_count
from rowview.schema import Batch
from rowview.views.fingerprint import fingerprint
from rowview.views.plan import Partition, Plan, Task, ready
from rowview.views.running import counted, stream

State: TypeAlias = Mapping[str, Any]


class Pass:
    """One reading of some columns of a plan, from its start or from a saved state.

    A state is the count of rows handed out, with a digest of the plan and of its data.
    """

    def __init__(self, plan: Plan, columns: Sequence[str], state: State | None = None) -> None:
        self.plan, self.schema = plan, plan.schema.select(columns)
        self.start = 0 if state is None else self._checked(state)

    def batches(self) -> Generator[Batch, None, None]:
        rest = Rest(self.plan, self.start) if self.start else self.plan
        return stream(rest, self.schema.names)

    def state(self, rows: int) -> dict[str, Any]:
        """The state once this many rows have been handed out, those before `start` included."""
        return {"rows": rows, "view": self._digest}

    @cached_property
    def _digest(self) -> str:
        return fingerprint(self.plan)

    def _checked(self, state: State) -> int:
        if not isinstance(state, Mapping) or state.keys() != {"rows", "view"}:
            raise ParameterError(f"state must be what state() returned, not {state!r:.80}.")
        if state["view"] != self._digest:
            raise DataError(
                "This state is from other data, or from another view, seed, epoch or shard of it. "
                "Resume on the same view, or leave out state= to start the pass again."
            )
        return require_count("The rows in a state", state["rows"])


class Broken(Iterator[Any]):
    """Takes the place of a stream that failed, which would otherwise seem to have ended."""

    def __init__(self, error: BaseException) -> None:
        self._cause = repr(error)

    def __next__(self) -> Any:
        raise RowviewError(f"Reading stopped at {self._cause}. Start again, or from state().")

    def close(self) -> None:
        pass


class _Run(Plan):
    """Consecutive rows of a source. Partitions outside them are not read."""

    def __init__(self, source: Plan) -> None:
        self.source, self.inputs, self.schema = source, (source,), source.schema

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        inner, rows = partition.place
        if rows is None:
            yield from self.source.tasks(inner, columns, max_rows)
            return
        seen = 0
        with closing(stream(self.source, columns, partitions=[inner], max_rows=max_rows)) as found:
            while seen < rows.stop and (batch := next(found, None)) is not None:
                if seen + len(batch) > rows.start:
                    yield ready(batch.slice(max(0, rows.start - seen), rows.stop - seen))
                seen += len(batch)


def _part(partition: Partition, rows: range | None = None) -> Partition:
    """A source's partition as one of a `_Run`: some of its rows, or all."""
    if rows is None or len(rows) == partition.rows:
        return replace(partition, place=(partition, None))
    return replace(partition, place=(partition, rows), rows=len(rows))


class Rest(_Run):
    """All but a source's first rows."""

    def __init__(self, source: Plan, skipped: int) -> None:
        super().__init__(source)
        self.skipped = skipped

    def partitions(self) -> Sequence[Partition]:
        left, parts = self.skipped, []
        for partition in self.source.partitions():
            if left <= 0:
                parts.append(_part(partition))
                continue
            rows = counted(self.source, partition).rows or 0
            if left < rows:
                parts.append(_part(partition, range(left, rows)))
            left -= rows
        return parts

    def __str__(self) -> str:
        return f"skip {self.skipped:,}"


class Shard(_Run):
    """One of several runs of a source's rows, as equal in length as they can be."""

    def __init__(self, source: Plan, rank: int, world_size: int) -> None:
        super().__init__(source)
        self.rank, self.world_size = rank, world_size

    def partitions(self) -> Sequence[Partition]:
        return self._partitions

    @cached_property
    def _partitions(self) -> list[Partition]:
        partitions = self.source.partitions()
        counts = [counted(self.source, partition).rows or 0 for partition in partitions]
        start, stop = (sum(counts) * i // self.world_size for i in (self.rank, self.rank + 1))
        parts = []
        for partition, count in zip(partitions, counts, strict=True):
            if rows := range(max(start, 0), min(stop, count)):
                parts.append(replace(_part(partition, rows), rows=len(rows)))
            start, stop = start - count, stop - count
        return parts

    def __str__(self) -> str:
        return f"shard {self.rank} of {self.world_size}"


def shard(source: Plan, rank: int, world_size: int) -> Plan:
    rank, world_size = require_count("rank", rank), require_count("world_size", world_size, 1)
    if rank >= world_size:
        raise ParameterError(f"rank counts from 0, so it must be below {world_size}, not {rank}.")
    return source if world_size == 1 else Shard(source, rank, world_size)
