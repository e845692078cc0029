"""Arrow's own file format (Feather), and its stream format."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa

from rowview.schema.arrow_types import storage_schema
from rowview.views.exports import record_batches
from rowview.views.formats.files import Files, chunk_partitions
from rowview.views.plan import Partition, Plan
from rowview.views.source import Piece


class ArrowFiles(Files):
    extensions = (".arrow", ".feather", ".ipc", ".arrows")
    is_text = False

    def file_schema(self, path: Path) -> pa.Schema:
        with pa.OSFile(str(path)) as file:
            return _open(file).schema

    def file_partitions(self, path: Path) -> Sequence[Partition]:
        """A file's record batches. Their lengths come from one column, as the footer lacks them."""
        with pa.memory_map(str(path)) as file:
            reader = _open(file)
            if not isinstance(reader, pa.RecordBatchFileReader):
                return super().file_partitions(path)
            count, schema = reader.num_record_batches, reader.schema
            fixed = [i for i, field in enumerate(schema) if pa.types.is_primitive(field.type)]
            narrow = _open(file, fixed[:1])
            rows = [len(narrow.get_batch(i)) for i in range(count)]
            width = max(8 * len(schema), file.size() // max(sum(rows), 1))
        return chunk_partitions([(n, n * width) for n in rows])

    def read_file(self, path: Path, place: range | None, columns: Sequence[str]) -> Iterator[Piece]:
        with pa.memory_map(str(path)) as file:
            names = _open(file).schema.names
            reader = _open(file, [names.index(name) for name in columns])
            for batch in reader if place is None else map(reader.get_batch, place):
                batch.validate(full=True)  # the offsets come from the file as they are
                yield batch

    @classmethod
    def write(cls, plan: Plan, file: IO[bytes]) -> None:
        with pa.ipc.new_file(file, storage_schema(plan.schema)) as writer:
            for batch in record_batches(plan, "Writing"):
                writer.write_batch(batch)


def _open(file: pa.NativeFile, fields: list[int] | None = None) -> pa.RecordBatchReader:
    options = None if fields is None else pa.ipc.IpcReadOptions(included_fields=fields or [0])
    is_stream = file.read_at(6, 0) != b"ARROW1"
    file.seek(0)
    return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)
