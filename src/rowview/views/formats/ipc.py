"""Arrow's own file format (Feather), and its stream format."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa

from rowview.schema.arrow_types import storage_schema
from rowview.views.exports import record_batches
from rowview.views.formats.files import Files
from rowview.views.plan import Plan


class ArrowFiles(Files):
    extensions = (".arrow", ".feather", ".ipc", ".arrows")
    is_text = False

    def file_schema(self, path: Path) -> pa.Schema:
        with pa.OSFile(str(path)) as file:
            return _open(file).schema

    def read_file(
        self, path: Path, place: None, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        with pa.memory_map(str(path)) as file:
            names = _open(file).schema.names
            fields = [names.index(name) for name in columns] or [0]
            reader = _open(file, pa.ipc.IpcReadOptions(included_fields=fields))
            if isinstance(reader, pa.RecordBatchFileReader):
                reader = map(reader.get_batch, range(reader.num_record_batches))
            for batch in reader:
                batch.validate(full=True)  # the offsets come from the file as they are
                yield batch

    @classmethod
    def write(cls, plan: Plan, file: IO[bytes]) -> None:
        with pa.ipc.new_file(file, storage_schema(plan.schema)) as writer:
            for batch in record_batches(plan, "Writing"):
                writer.write_batch(batch)


def _open(
    file: pa.NativeFile, options: pa.ipc.IpcReadOptions | None = None
) -> pa.RecordBatchReader:
    is_stream = file.read_at(6, 0) != b"ARROW1"
    file.seek(0)
    return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)
