"""Parquet, read with flat memory whatever the size of its row groups."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rowview.schema import Vector
from rowview.schema.arrow_types import storage_schema
from rowview.views.exports import record_batches
from rowview.views.formats.files import Files
from rowview.views.plan import PARTITION_BYTES, Partition, Plan
from rowview.views.source import row_bytes

_SEQUENTIAL_BYTES = 128 << 20  # a row group above this is too large to hold at once
_ROW_GROUP_BYTES = 32 << 20
_PROBE_ROWS = 256


class ParquetFiles(Files):
    extensions = (".parquet", ".pq")
    is_text = False

    def __init__(self, paths: Sequence[Path]) -> None:
        self._footers: dict[Path, pq.FileMetaData] = {}
        self._widths: dict[tuple[Path, str], float] = {}
        super().__init__(paths)

    def file_schema(self, path: Path) -> pa.Schema:
        with pq.ParquetFile(path) as file:
            self._footers[path] = file.metadata
            return file.schema_arrow

    def file_partitions(self, path: Path) -> Sequence[Partition]:
        """Row groups, with small neighbours taken together."""
        footer, partitions = self._footers[path], []
        first = position = rows = size = 0
        for i in range(footer.num_row_groups):
            rows += footer.row_group(i).num_rows
            size += footer.row_group(i).total_byte_size
            if size >= PARTITION_BYTES // 4 or i + 1 == footer.num_row_groups:
                groups = range(first, i + 1)
                partitions.append(Partition(groups, rows, position, size > _SEQUENTIAL_BYTES))
                first, position, rows, size = i + 1, position + rows, 0, 0
        return partitions

    def read_file(
        self, path: Path, place: range, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        # pyarrow's defaults would read whole row groups ahead.
        options = {"pre_buffer": False, "buffer_size": 1 << 20}
        with pq.ParquetFile(path, metadata=self._footers[path], **options) as file:
            width = max(
                self._decoded_width(path, file, columns), _stored_width(file, place, columns)
            )
            rows = int(PARTITION_BYTES / (width + 1)) + 1
            yield from file.iter_batches(rows, list(place), list(columns))

    def _decoded_width(self, path: Path, file: pq.ParquetFile, columns: Sequence[str]) -> float:
        """Bytes a row, from the first few. The footer understates values that repeat."""
        if unknown := [name for name in columns if (path, name) not in self._widths]:
            probe = next(file.iter_batches(_PROBE_ROWS, columns=unknown), None)
            for name in unknown:
                self._widths[path, name] = float(np.mean(row_bytes(probe[name]))) if probe else 0
        return sum(self._widths[path, name] for name in columns)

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


def _stored_width(file: pq.ParquetFile, groups: range, columns: Sequence[str]) -> float:
    """Bytes a row in the widest of these row groups, by the footer."""
    wanted = set(columns)
    leaves = [i for i, path in enumerate(file.reader.column_paths) if path[0] in wanted]
    return max(
        sum(group.column(i).total_uncompressed_size for i in leaves) / max(group.num_rows, 1)
        for group in map(file.metadata.row_group, groups)
    )
