"""What all sources of files share: one schema, row ids, and noticing that a file has changed."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, ClassVar, Self, TypeVar

import pyarrow as pa

from rowview.errors import DataError, RowviewError
from rowview.schema import Column, Schema
from rowview.schema.arrow_types import common_schema, read_schema
from rowview.views.formats import compression
from rowview.views.plan import BATCH_BYTES, Partition, Plan
from rowview.views.source import Pending, Piece, Source

T = TypeVar("T")

_SEQUENTIAL_BYTES = 128 << 20  # a partition above this is too large to hold at once
_POSITION_BITS = 40  # a row id is the file's ordinal, then the row's position in the file


class Files(Source):
    """Files of one format, in order. A subclass reads and writes one file.

    The keyword arguments of its constructor and of its `write` are the options that users pass.
    """

    home = "files"
    extensions: ClassVar[tuple[str, ...]]
    is_text: ClassVar[bool] = True
    """Whether the files are read from start to end, so that they may be compressed as a whole."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.stamps = {path: _stamp(path) for path in paths}
        self._constants: dict[str, dict[Path, pa.Scalar]] = {}

    @abstractmethod
    def file_schema(self, path: Path) -> pa.Schema: ...

    def file_partitions(self, path: Path) -> Sequence[Partition]:
        """One file's partitions, whose `first_id` counts from the start of the file."""
        return [Partition(None, sequential=True)]

    @abstractmethod
    def read_file(self, path: Path, place: Any, columns: Sequence[str]) -> Iterator[Piece]:
        """One partition of one file."""

    @classmethod
    @abstractmethod
    def write(cls, plan: Plan, file: IO[bytes]) -> None: ...

    def opened(self, constants: Mapping[str, pa.Array]) -> Self:
        """Settle the schema. `constants` are further columns, with one value for each file."""
        schemas: dict[str, Schema] = {}
        for path in self.paths:
            with self.reading(path):
                schemas[str(path)] = read_schema(self.file_schema(path))
        stored = common_schema(schemas)
        added = {name: values for name, values in constants.items() if name not in stored}
        self._constants = {n: dict(zip(self.paths, v, strict=True)) for n, v in added.items()}
        self.schema = stored.with_columns(Column(name, v.type) for name, v in added.items())
        return self

    def partitions(self) -> Sequence[Partition]:
        return self._partitions

    @cached_property
    def _partitions(self) -> list[Partition]:
        found = []
        for ordinal, path in enumerate(self.paths):
            with self.reading(path):
                found += [
                    replace(
                        p, place=(path, p.place), first_id=(ordinal << _POSITION_BITS) + p.first_id
                    )
                    for p in self.file_partitions(path)
                ]
        return found

    def read(self, partition: Partition, columns: Sequence[str]) -> Iterator[Piece]:
        path, place = partition.place
        constants = {n: self._constants[n][path] for n in columns if n in self._constants}
        stored = [name for name in columns if name not in constants]
        for piece in self.guarded(path, self.read_file(path, place, stored)):
            if isinstance(piece, Pending):
                piece = replace(piece, decode=partial(self._complete, path, piece, constants))
            else:
                for name, value in constants.items():
                    piece = piece.append_column(name, pa.repeat(value, len(piece)))
            yield piece

    def _complete(
        self, path: Path, piece: Pending, constants: Mapping[str, pa.Scalar], rows: slice
    ) -> dict[str, pa.Array]:
        with _explained(path):
            arrays = dict(piece.decode(rows))
        return arrays | {n: pa.repeat(v, rows.stop - rows.start) for n, v in constants.items()}

    def guarded(self, path: Path, items: Iterator[T]) -> Generator[T, None, None]:
        """What a generator reads from a file, under `reading`."""
        with self.reading(path):
            yield from items

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Refuse a file that has changed, and name the file in a library's errors."""
        if _stamp(path) != self.stamps[path]:
            raise DataError(f"{path} has changed since this view was made. Read it again.")
        with _explained(path):
            yield

    def __str__(self) -> str:
        others = len(self.paths) - 1
        return self.paths[0].name + (f" and {others:,} more" if others else "")


def chunk_partitions(chunks: Sequence[tuple[int, int]]) -> list[Partition]:
    """Partitions for a file's chunks of (rows, bytes), with small neighbours taken together."""
    partitions = []
    first = position = rows = size = 0
    for i, (chunk_rows, chunk_size) in enumerate(chunks):
        rows, size = rows + chunk_rows, size + chunk_size
        if i + 1 == len(chunks) or size + chunks[i + 1][1] > BATCH_BYTES:
            if rows:
                place = range(first, i + 1)
                partitions.append(Partition(place, rows, position, size > _SEQUENTIAL_BYTES))
            first, position, rows, size = i + 1, position + rows, 0, 0
    return partitions


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except RowviewError:
        raise
    except (pa.ArrowException, OSError, *compression.ERRORS) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(f"Cannot read {path}: {error}") from error


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
