"""Parquet, read with flat memory whatever the size of its row groups."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rowview.compute.settings import settings
from rowview.compute.threads import Team
from rowview.schema import Vector
from rowview.schema.arrow_types import storage_schema
from rowview.views.exports import record_batches
from rowview.views.formats.files import AT_ONCE_BYTES, Files, chunk_partitions
from rowview.views.plan import PARTITION_BYTES, Partition, Plan
from rowview.views.source import Pending, Piece, row_bytes

_ROW_GROUP_BYTES = 32 << 20
_PROBE_ROWS = 256


class ParquetFiles(Files):
    extensions = (".parquet", ".pq")
    is_text = False

    def __init__(self, paths: Sequence[Path]) -> None:
        self._footers: dict[Path, pq.FileMetaData] = {}
        self._leaves: dict[Path, list[str]] = {}  # the column that each stored leaf belongs to
        self._widths: dict[Path, dict[str, float]] = {}
        super().__init__(paths)

    def file_schema(self, path: Path) -> pa.Schema:
        with pq.ParquetFile(path) as file:
            self._footers[path] = file.metadata
            self._leaves[path] = [names[0] for names in file.reader.column_paths]
            schema = file.schema_arrow
        fixed = (f for f in schema if pa.types.is_primitive(f.type) and f.type != pa.null())
        self._widths[path] = {field.name: field.type.bit_width / 8 for field in fixed}
        return schema

    def file_partitions(self, path: Path) -> Sequence[Partition]:
        footer = self._footers[path]
        groups = list(map(footer.row_group, range(footer.num_row_groups)))
        # The footer's size is after encoding, which makes some values almost free.
        return chunk_partitions(
            [(g.num_rows, max(g.total_byte_size, 8 * g.num_rows * g.num_columns)) for g in groups]
        )

    def read_file(self, path: Path, place: range, columns: Sequence[str]) -> Iterator[Piece]:
        groups = list(map(self._footers[path].row_group, place))
        rows, widths = sum(group.num_rows for group in groups), self._decoded_widths(path, columns)
        wanted = set(columns)
        leaves = [i for i, name in enumerate(self._leaves[path]) if name in wanted]
        stored = max(
            sum(group.column(i).total_uncompressed_size for i in leaves) / max(group.num_rows, 1)
            for group in groups
        )
        width = max(stored, sum(widths[name] for name in columns), 1)
        if not columns:
            yield Pending(rows, lambda _: {})
        elif rows * width <= AT_ONCE_BYTES:
            yield Pending.whole(rows, partial(self._load, path, place, columns))
        else:
            with self._open(path) as file:
                size = int(PARTITION_BYTES / width) + 1
                threads = settings().threads > 1  # Arrow's own, which take a column each
                pieces = file.iter_batches(size, list(place), list(columns), threads)
                yield from _one_ahead(pieces) if threads else pieces

    def _open(self, path: Path) -> pq.ParquetFile:
        # pyarrow's defaults would read whole row groups ahead.
        options = {"pre_buffer": False, "buffer_size": 1 << 20}
        return pq.ParquetFile(path, metadata=self._footers[path], **options)

    def _load(self, path: Path, groups: range, columns: Sequence[str]) -> pa.Table:
        with self._open(path) as file:
            return file.read_row_groups(list(groups), list(columns), use_threads=False)

    def _decoded_widths(self, path: Path, columns: Sequence[str]) -> dict[str, float]:
        """Bytes a row in each column, from the first few. The footer understates what repeats."""
        widths = self._widths[path]
        if unknown := [name for name in columns if name not in widths]:
            with self._open(path) as file:
                probe = next(file.iter_batches(_PROBE_ROWS, columns=unknown))
            widths |= {name: float(np.mean(row_bytes(probe[name]))) for name in unknown}
        return widths

    @classmethod
    def write(cls, plan: Plan, file: IO[bytes]) -> None:
        schema = storage_schema(plan.schema)
        # Dictionaries cost far more time than they save space on the items of vectors.
        scalars = [column.name for column in plan.schema if not isinstance(column.type, Vector)]
        with pq.ParquetWriter(
            file, schema, use_dictionary=scalars, write_statistics=scalars
        ) as writer:
            group, size = [], 0
            for batch in record_batches(plan, "Writing"):
                group.append(batch)
                size += batch.nbytes
                if size >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))


def _one_ahead(pieces: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Decode each piece while the one before it is in use."""

    def advance(_: None) -> pa.RecordBatch | None:
        return next(pieces, None)

    with Team() as team:
        piece = advance(None)
        while piece is not None:
            coming = team.submit(advance, None)
            yield piece
            piece = coming.result()
