"""JSON Lines: one object a line, parsed by Arrow against a schema that no value may bend."""

import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from rowview.errors import DataError, SchemaError
from rowview.schema import Batch
from rowview.schema.arrow_types import SparseType, storage_type
from rowview.schema.types import TEXT, is_time
from rowview.views.formats.cells import EXACT, Cells, Reading, is_rounded
from rowview.views.formats.files import Files
from rowview.views.formats.inference import Hints, Sample, arrow_types, convert, date_reading
from rowview.views.formats.text import Block, first_failure, line_blocks, sample
from rowview.views.frames import to_polars
from rowview.views.plan import Plan
from rowview.views.running import map_batches
from rowview.views.source import Pending


class JsonLinesFiles(Files):
    extensions = (".jsonl", ".ndjson", ".json")

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        encoding: str = "utf-8",
        types: Mapping[str, Any] | None = None,
        date_format: str | Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(paths)
        self._encoding, self._asked = encoding, arrow_types(types)
        blocks, _ = sample((self.guarded(p, line_blocks(p, encoding)) for p in paths), len(paths))
        self._parsed = pa.schema([(n, _as_parsed(type)) for n, type in self._asked.items()])
        self._parsed = self._widen(blocks)
        hints = Hints(self._asked, (), None, date_format)
        hints.check(self._parsed.names)
        if not len(self._parsed):
            raise DataError(f"{self} has no keys to take for columns. Name them in types=.")
        tables = [self._parse(block) for block in blocks]
        self._dates: dict[str, Reading] = {}
        for name in self._parsed.names:
            asked = self._asked.get(name)
            if self._parsed.field(name).type == TEXT and (asked is None or is_time(asked)):
                parts = [Cells.of(table[name].combine_chunks()) for table in tables]
                column = Sample(name, parts, lambda i, row, text: blocks[i].error(row, text))
                if reading := date_reading(column, hints, asked):
                    self._dates[name] = reading

    def _widen(self, blocks: Sequence[Block]) -> pa.Schema:
        """The types that hold every value of the blocks, in the order in which keys appear."""
        schema, long = self._parsed, set[str]()
        order: dict[str, None] = {}
        for block in blocks:
            table = _read(block, self._parsed, "infer")
            found = pa.schema([(f.name, _as_parsed(f.type)) for f in table.schema])
            try:
                schema = pa.unify_schemas([schema, found], promote_options="permissive")
            except pa.ArrowException:
                _read(block, schema, "infer")  # which names the line
                raise
            order |= dict.fromkeys(_objects(block[:1])[0])
            long |= {name for name in table.column_names if _may_round(table[name])}
        for name in long - self._asked.keys():
            values = [row.get(name) for block in blocks for row in _objects(block)]
            if all(type(value) is int for value in values if value is not None):
                unsigned = all(0 <= (value or 0) < 2**64 for value in values)
                wide = pa.field(name, pa.uint64() if unsigned else pa.decimal128(38))
                schema = schema.set(schema.get_field_index(name), wide)
        return pa.schema([schema.field(name) for name in order | dict.fromkeys(schema.names)])

    def _parse(self, block: Block) -> pa.Table:
        table = _read(block, self._parsed, "error")
        for name in table.column_names:
            if name not in self._asked and _may_round(table[name]):
                for row, record in enumerate(_objects(block, _Number)):
                    if _has_rounded(record.get(name), table[name][row].as_py()):
                        fault = f"{name!r} holds a whole number that a float would round."
                        raise block.error(row, f"{fault} Pass types= if it may be rounded.")
        return table

    def file_schema(self, path: Path) -> pa.Schema:
        types = self._asked | {name: reading.type for name, reading in self._dates.items()}
        return pa.schema([(f.name, types.get(f.name, f.type)) for f in self._parsed])

    def read_file(self, path: Path, place: None, columns: Sequence[str]) -> Iterator[Pending]:
        for block in line_blocks(path, self._encoding):
            yield Pending(len(block), partial(self._decode, block, columns))

    def _decode(self, block: Block, columns: Sequence[str], rows: slice) -> dict[str, pa.Array]:
        block = block[rows]
        table = self._parse(block)
        arrays = {name: table[name].combine_chunks() for name in columns}
        for name in arrays.keys() & self._dates.keys():
            arrays[name] = convert(self._dates[name], name, Cells.of(arrays[name]), block.error)
        return arrays

    @classmethod
    def write(cls, plan: Plan, file: IO[bytes]) -> None:
        for column in plan.schema:
            if any(map(pa.types.is_large_binary, _leaf_types(storage_type(column.type)))):
                raise SchemaError(f"JSON cannot hold the bytes of {column.name!r}. Write Parquet.")
        for text in map_batches(plan, plan.schema.names, _rows_as_json, title="Writing"):
            file.write(text)


def _as_parsed(type: pa.DataType) -> pa.DataType:
    """The type to ask of Arrow's parser, which would otherwise read some text as times."""
    if isinstance(type, SparseType):
        return _as_parsed(type.storage_type)
    if pa.types.is_struct(type):
        return pa.struct([(field.name, _as_parsed(field.type)) for field in type])
    if pa.types.is_nested(type):
        return pa.list_(_as_parsed(type.value_type))
    return TEXT if is_time(type) or pa.types.is_string(type) else type


def _read(block: Block, schema: pa.Schema, new_keys: str) -> pa.Table:
    def attempt(rows: slice) -> pa.Table:
        bounds = block.bounds[rows]
        if (block.data[bounds[:, 0]] != ord("{")).any():
            raise ValueError("the line does not start with {")
        data = block.data[bounds[0, 0] : bounds[-1, 1]]
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(data)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior=new_keys),
        )
        if table.num_rows != len(bounds):
            raise ValueError("it holds more than one object")
        return table

    try:
        return attempt(slice(None))
    except ValueError as error:
        cause = str(error)
    # Two lines may each be sound and disagree, so the search keeps the lines before.
    row = first_failure(len(block), lambda rows: attempt(slice(rows.stop)))
    try:
        attempt(slice(row + 1))
    except ValueError as error:
        cause = re.sub(r"^JSON parse error: | in row \d+$", "", str(error)).rstrip(".")
    if "unexpected field" in cause:
        new = [key for key in _objects(block[row : row + 1])[0] if key not in schema.names]
        cause = f"the key {new[0]!r}" if new else "a nested key"
        raise block.error(row, f"{cause} is not in the first rows. Name its type in types=.")
    if "changed from" in cause or "convert" in cause:
        fix = "A column has one type: mend the value, or name a wider type in types=."
    elif re.search(rb"[:,[] *-?(NaN|Infinity)", block.data[slice(*block.bounds[row])].tobytes()):
        fix = "JSON has no NaN or Infinity: write null instead."
    else:
        fix = "JSON Lines has one whole object on each line."
    raise block.error(row, f"{cause}. {fix}")


class _Number(str):
    """A JSON number as it was written."""


def _objects(block: Block, number: type[_Number] | None = None) -> list[dict[str, Any]]:
    lines = (block.data[start:end].tobytes() for start, end in block.bounds)
    return [json.loads(line, parse_int=number, parse_float=number) for line in lines]


def _leaves(array: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array | pa.ChunkedArray]:
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(array.storage)
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _leaves(child)
    elif pa.types.is_nested(array.type) and not pa.types.is_map(array.type):
        yield from _leaves(pc.list_flatten(array))
    else:
        yield array


def _leaf_types(type: pa.DataType) -> list[pa.DataType]:
    return [leaf.type for leaf in _leaves(pa.nulls(0, type))]


def _may_round(array: pa.ChunkedArray) -> bool:
    floats = (leaf for leaf in _leaves(array) if leaf.type == pa.float64())
    return any((pc.max(pc.abs(leaf)).as_py() or 0) >= EXACT for leaf in floats)


def _has_rounded(written: Any, read: Any) -> bool:
    if isinstance(written, dict):
        return any(_has_rounded(value, read[key]) for key, value in written.items())
    if isinstance(written, list):
        return any(map(_has_rounded, written, read))
    return isinstance(written, _Number) and isinstance(read, float) and is_rounded(written)


def _rows_as_json(batch: Batch) -> bytes:
    rows = batch.to_arrow()
    for name, array in zip(rows.schema.names, rows.columns, strict=True):
        floats = (leaf for leaf in _leaves(array) if pa.types.is_floating(leaf.type))
        if any(np.isinf(leaf.to_numpy(zero_copy_only=False)).any() for leaf in floats):
            raise DataError(f"Column {name!r} holds infinity, which JSON cannot. Write Parquet.")
    stored = [getattr(array, "storage", array) for array in rows.columns]
    to_polars(pa.record_batch(stored, rows.schema.names)).write_ndjson(buffer := io.BytesIO())
    return buffer.getvalue()
