"""What all sources of files share: one schema, row ids, and noticing that a file has changed."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from rowview.errors import DataError, RowviewError
from rowview.schema.arrow_types import common_schema, read_schema
from rowview.views.plan import Partition, Plan
from rowview.views.source import Source

_POSITION_BITS = 40  # a row id is the file's ordinal, then the row's position in the file


class Files(Source):
    """Files of one format, in order. A subclass reads and writes one file."""

    extensions: ClassVar[tuple[str, ...]]

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.stamps = {path: _stamp(path) for path in paths}
        schemas = {}
        for path in paths:
            with self._reading(path):
                schemas[str(path)] = read_schema(self.file_schema(path))
        self.schema = common_schema(schemas)

    @abstractmethod
    def file_schema(self, path: Path) -> pa.Schema: ...

    @abstractmethod
    def file_partitions(self, path: Path) -> Sequence[Partition]:
        """One file's partitions, whose `first_id` counts from the start of the file."""

    @abstractmethod
    def read_file(self, path: Path, place: Any, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """One partition of one file."""

    @classmethod
    @abstractmethod
    def write(cls, plan: Plan, path: Path) -> None: ...

    def partitions(self) -> Sequence[Partition]:
        return self._partitions

    @cached_property
    def _partitions(self) -> list[Partition]:
        found = []
        for ordinal, path in enumerate(self.paths):
            with self._reading(path):
                found += [
                    replace(
                        p, place=(path, p.place), first_id=(ordinal << _POSITION_BITS) + p.first_id
                    )
                    for p in self.file_partitions(path)
                ]
        return found

    def read(self, partition: Partition, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        path, place = partition.place
        with self._reading(path):
            yield from self.read_file(path, place, columns)

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        if _stamp(path) != self.stamps[path]:
            raise DataError(f"{path} has changed since this view was made. Read it again.")
        try:
            yield
        except RowviewError:
            raise
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise DataError(f"Cannot read {path}: {error}") from error

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return self.paths[0].name + (f" and {others:,} more" if others else "")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
