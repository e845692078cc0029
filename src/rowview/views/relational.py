"""The nodes that choose, rename and stack what their sources already have."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import pyarrow as pa

from rowview.compute.hashing import salted
from rowview.compute.kernels import Array
from rowview.errors import DataError, SchemaError
from rowview.schema import Batch, Schema
from rowview.schema.arrow_types import common_schema, conform
from rowview.schema.types import same
from rowview.views.plan import Batchwise, Partition, Plan, Task, ready, row_count
from rowview.views.running import stream


class Projected(Batchwise):
    """Some of a source's columns. `sources` pairs each new name with its old one."""

    def __init__(self, source: Plan, sources: Sequence[tuple[str, str]]) -> None:
        super().__init__(source, Schema(source.schema[old].renamed(new) for new, old in sources))
        self.old_names: Mapping[str, str] = dict(sources)

    def bind(self, columns: Sequence[str]) -> tuple[Sequence[str], Callable[[Batch], Batch]]:
        return [self.old_names[name] for name in columns], partial(self._rename, columns)

    def _rename(self, columns: Sequence[str], batch: Batch) -> Batch:
        renamed = {name: batch.columns[self.old_names[name]] for name in columns}
        return Batch(self.schema, renamed, batch.row_ids)

    def __str__(self) -> str:
        pairs = self.old_names.items()
        return "select " + ", ".join(new if new == old else f"{old} as {new}" for new, old in pairs)


class Filtered(Batchwise):
    """The rows where a boolean column is true, without that column."""

    keeps_every_row = False

    def __init__(self, source: Plan, flag: str) -> None:
        if not same(source.schema[flag].type, pa.bool_()):
            raise SchemaError(f"A filter must be true or false, not {source.schema[flag].type}.")
        super().__init__(source, Schema(column for column in source.schema if column.name != flag))
        self.flag = flag

    def bind(self, columns: Sequence[str]) -> tuple[Sequence[str], Callable[[Batch], Batch]]:
        return [*columns, self.flag], partial(self._filter, columns)

    def keep(self, flags: pa.Array) -> Array:
        return flags.fill_null(False).to_numpy(zero_copy_only=False)

    def _filter(self, columns: Sequence[str], batch: Batch) -> Batch:
        kept = batch.select(columns).filter(self.keep(batch.arrow(self.flag)))
        return Batch(self.schema, kept.columns, kept.row_ids)

    def __str__(self) -> str:
        return "filter"


class Head(Plan):
    """A source's first rows. Reading stops once they have been found."""

    def __init__(self, source: Plan, rows: int) -> None:
        self.inputs, self.schema, self.rows = (source,), source.schema, rows

    def partitions(self) -> Sequence[Partition]:
        known = row_count(self.inputs[0].partitions())
        return [Partition(None, None if known is None else min(known, self.rows), sequential=True)]

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        left = self.rows
        max_rows = min(max_rows, max(left, 1024))  # tiny batches would crawl through a filter
        with closing(stream(self.inputs[0], columns, max_rows=max_rows)) as batches:
            while left > 0 and (batch := next(batches, None)) is not None:
                yield ready(batch.slice(0, left))
                left -= len(batch)

    def __str__(self) -> str:
        return f"head {self.rows:,}"


class Concatenated(Plan):
    """Several sources, one after another. Rows get new ids, as the sources' own may clash."""

    def __init__(self, sources: Sequence[Plan]) -> None:
        self.inputs = tuple(sources)
        self.schema = common_schema(
            {f"view {i + 1}": plan.schema for i, plan in enumerate(sources)}
        )

    def partitions(self) -> Sequence[Partition]:
        return [
            replace(partition, place=(i, partition))
            for i, source in enumerate(self.inputs)
            for partition in source.partitions()
        ]

    def tasks(self, partition: Partition, columns: Sequence[str], max_rows: int) -> Iterator[Task]:
        ordinal, inner = partition.place
        for task in self.inputs[ordinal].tasks(inner, columns, max_rows):
            yield partial(self._adopt, task, ordinal)

    def _adopt(self, task: Task, ordinal: int) -> Batch:
        batch = task()
        columns = dict(batch.columns)
        for name in columns:
            if not same(type := self.schema[name].type, batch.schema[name].type):
                try:
                    columns[name] = conform(batch.arrow(name), type)
                except pa.ArrowException as error:
                    raise DataError(f"Column {name!r} of view {ordinal + 1}: {error}") from None
        return Batch(self.schema, columns, salted(batch.row_ids, ordinal))

    def __str__(self) -> str:
        return "concat"


def unused_name(schema: Schema) -> str:
    """A name for a column that exists only inside a plan."""
    name = "_"
    while name in schema:
        name += "_"
    return name
