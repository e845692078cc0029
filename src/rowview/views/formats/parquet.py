"""Parquet, read with flat memory whatever the size of its row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowview.compute.settings import on_gpu, settings, using
from rowview.errors import import_extra
from rowview.schema import Type, Vector
from rowview.schema.arrow_types import storage_schema
from rowview.views.exports import record_batches
from rowview.views.formats.files import Files, chunk_partitions
from rowview.views.plan import BATCH_BYTES, PARTITION_BYTES, Partition, Plan
from rowview.views.source import Pending, Piece, row_bytes

_ROW_GROUP_BYTES = 32 << 20
_PROBE_ROWS = 256
# Row groups within these many bytes are one batch. Text and lists get less, as steps expand them.
_AT_ONCE, _AT_ONCE_VARYING = 3 * BATCH_BYTES, BATCH_BYTES * 5 // 4


class _File:
    """One file's footer, and what its rows weigh once they are decoded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with pq.ParquetFile(path) as file:
            self.footer, self.schema = file.metadata, file.schema_arrow
            self._leaves = [names[0] for names in file.reader.column_paths]
        fixed = (f for f in self.schema if pa.types.is_primitive(f.type) and f.type != pa.null())
        self._fixed = {field.name: field.type.bit_width / 8 for field in fixed}
        self._probed: dict[str, float] = {}

    def pieces(self, groups: range, columns: Sequence[str]) -> Iterator[Piece]:
        """Small row groups are left for the pool to decode, and large ones are streamed."""
        rows = sum(self.footer.row_group(i).num_rows for i in groups)
        varying = [name for name in columns if name not in self._fixed]
        fixed = sum(self._fixed.get(name, 0) for name in columns)
        stored = self._stored_width(groups, varying)
        # Where the footer shows little, the values may still be long ones that repeat.
        is_light = rows * stored <= _AT_ONCE_VARYING
        width = max(stored, self._probed_width(varying)) if is_light else stored
        most = int(PARTITION_BYTES / max(fixed + width, 1)) + 1
        if rows * width <= _AT_ONCE_VARYING and rows * (fixed + width) <= _AT_ONCE:
            yield Pending.whole(rows, partial(self._load, groups, columns))
        else:
            yield from self._streamed(groups, columns, most if is_light else _PROBE_ROWS, most)

    def _load(self, groups: range, columns: Sequence[str]) -> pa.Table:
        with self._open(buffer_size=0) as file:
            return file.read_row_groups(list(groups), list(columns), use_threads=False)

    def _streamed(
        self, groups: range, columns: Sequence[str], first: int, most: int
    ) -> Iterator[pa.RecordBatch]:
        """Pieces of about equal bytes, and of at most `most` rows. Each sizes the next."""
        threads = settings().threads > 1  # Arrow's own, which take a column each
        with self._open(buffer_size=1 << 20) as file:
            for piece in file.iter_batches(min(first, most), list(groups), list(columns), threads):
                yield piece
                rows = PARTITION_BYTES * len(piece) // sum(map(_decoded_bytes, piece.columns), 1)
                file.reader.set_batch_size(min(most, rows + 1))

    @contextmanager
    def _open(self, buffer_size: int) -> Iterator[pq.ParquetFile]:
        with pa.OSFile(str(self.path)) as file:  # pre_buffer would read whole row groups ahead
            yield pq.ParquetFile(
                file, metadata=self.footer, pre_buffer=False, buffer_size=buffer_size
            )

    def _stored_width(self, groups: range, columns: Sequence[str]) -> float:
        """Bytes a row in the widest of these row groups, by the footer."""
        wanted = set(columns)
        leaves = [i for i, name in enumerate(self._leaves) if name in wanted]
        return max(
            sum(group.column(i).total_uncompressed_size for i in leaves) / max(group.num_rows, 1)
            for group in map(self.footer.row_group, groups)
        )

    def _probed_width(self, columns: Sequence[str]) -> float:
        """Bytes a row, by the file's first few."""
        if unknown := [name for name in columns if name not in self._probed]:
            with self._open(buffer_size=1 << 20) as file:
                probe = next(file.iter_batches(_PROBE_ROWS, columns=unknown, use_threads=False))
            self._probed |= {name: _decoded_bytes(probe[name]) / len(probe) for name in unknown}
        return sum(self._probed[name] for name in columns)


class ParquetFiles(Files):
    extensions = (".parquet", ".pq")
    is_text = False

    def __init__(self, paths: Sequence[Path], *, device: str = "cpu") -> None:
        """With `device="cuda"`, cuDF decodes each row group straight into the GPU's memory."""
        super().__init__(paths)
        with using(device=device):  # which checks it
            self.has_gpu_form = on_gpu()
        if self.has_gpu_form:
            import_extra("cudf", "cudf")
        self._files: dict[Path, _File] = {}

    def starts_on_gpu(self) -> bool:
        return self.has_gpu_form

    def file_schema(self, path: Path) -> pa.Schema:
        self._files[path] = _File(path)
        return self._files[path].schema

    def file_partitions(self, path: Path) -> Sequence[Partition]:
        footer = self._files[path].footer
        groups = map(footer.row_group, range(footer.num_row_groups))
        # The footer's size is after encoding, which makes some values almost free.
        return chunk_partitions(
            [(g.num_rows, max(g.total_byte_size, 8 * g.num_rows * g.num_columns)) for g in groups]
        )

    def read_file(self, path: Path, place: range, columns: Sequence[str]) -> Iterator[Piece]:
        if self.has_gpu_form and columns:
            from rowview.views.cudf_frames import read_row_groups

            return read_row_groups(path, place, columns, self)
        return self._files[path].pieces(place, columns)

    @classmethod
    def write(cls, plan: Plan, file: IO[bytes]) -> None:
        schema = storage_schema(plan.schema)
        # Arrow cannot read back a vector with no slots, so each becomes an empty list.
        empty = [i for i, c in enumerate(plan.schema) if _has_no_slots(c.type)]
        for i in empty:
            schema = schema.set(i, schema.field(i).with_type(pa.list_(pa.float32())))
        # Dictionaries cost far more time than they save space on the items of vectors.
        scalars = [column.name for column in plan.schema if not isinstance(column.type, Vector)]
        with pq.ParquetWriter(
            file, schema, use_dictionary=scalars, write_statistics=scalars
        ) as writer:
            group, size = [], 0
            for batch in record_batches(plan, "Writing"):
                group.append(_with_empty_lists(batch, empty, schema))
                size += batch.nbytes
                if size >= _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))


def _has_no_slots(type: Type) -> bool:
    return isinstance(type, Vector) and 0 in type.shape


def _with_empty_lists(
    batch: pa.RecordBatch, places: list[int], schema: pa.Schema
) -> pa.RecordBatch:
    for i in places:
        empty = pa.scalar([], schema.field(i).type)
        batch = batch.set_column(i, schema.field(i), pc.if_else(batch[i].is_valid(), empty, None))
    return batch


def _decoded_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return int(np.mean(row_bytes(array)) * len(array))
    return array.nbytes
