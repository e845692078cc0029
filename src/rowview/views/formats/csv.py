"""CSV and TSV, read strictly and converted without loss."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, ClassVar

import pyarrow as pa

from rowview.errors import ParameterError, SchemaError
from rowview.schema.schema import as_names
from rowview.views.formats import csv_writing
from rowview.views.formats.cells import AsText, Reading
from rowview.views.formats.csv_layout import Dialect, propose
from rowview.views.formats.csv_table import Table, check_header, find_table
from rowview.views.formats.files import Files
from rowview.views.formats.inference import Hints, Sample, arrow_types, convert, infer
from rowview.views.formats.text import Block, sample
from rowview.views.plan import Plan
from rowview.views.source import Pending


class CsvFiles(Files):
    """Files that share a delimiter share their types, which come from a sample of them all."""

    extensions: ClassVar[tuple[str, ...]] = (".csv",)
    usual_delimiter = ","

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        delimiter: str | None = None,
        quote: str | None = '"',
        encoding: str = "utf-8",
        skip: int | None = None,
        header: bool | None = None,
        footer: bool | None = None,
        names: Sequence[str] | None = None,
        trim: bool | None = None,
        keep_blank: bool = False,
        types: Mapping[str, Any] | None = None,
        nulls: str | Sequence[str] | None = None,
        decimal: str | None = None,
        date_format: str | Mapping[str, str] | None = None,
    ) -> None:
        _check_marks(delimiter, quote, decimal)
        if not isinstance(header, bool | None) or not (
            isinstance(skip or 0, int) and (skip or 0) >= 0
        ):
            raise ParameterError("header is True or False, and skip counts the lines above it.")
        super().__init__(paths)
        missing = None if nulls is None else tuple(map(str, as_names(nulls)))
        hints = Hints(arrow_types(types), missing, decimal, date_format)
        has_header = names is None if header is None else header
        usual = Dialect(
            delimiter or self.usual_delimiter, quote, encoding, True, keep_blank, skip or 0
        )
        if trim is False:
            usual = replace(usual, trim=False)
        self._tables: dict[Path, Table] = {}
        for path in paths:
            with self.reading(path):
                dialect = propose(path, usual, delimiter is None, skip is None and has_header)
                self._tables[path] = find_table(path, dialect, has_header, footer, names, trim)
        self._readings: dict[str, dict[str, Reading]] = {}
        for mark in dict.fromkeys(table.dialect.delimiter for table in self._tables.values()):
            tables = [t for t in self._tables.values() if t.dialect.delimiter == mark]
            self._readings[mark] = self._infer(tables, hints, header is None and has_header, skip)

    def _infer(
        self, tables: list[Table], hints: Hints, unsure: bool, skip: int | None
    ) -> dict[str, Reading]:
        first = tables[0]
        hints.check(list(first.columns))
        for table in tables:
            if differing := set(table.columns) ^ set(first.columns):
                raise SchemaError(
                    f"Only one of {first.path} and {table.path} "
                    f"has the columns {sorted(differing)}."
                )
        blocks, whole = sample((self.guarded(t.path, t.blocks()) for t in tables), len(tables))

        def column(name: str) -> Sample:
            homes = (self._tables[block.path] for block in blocks)
            parts = [t.cells(b, t.columns[name]) for t, b in zip(homes, blocks, strict=True)]
            return Sample(name, parts, lambda i, row, message: blocks[i].error(row, message))

        samples = [column(name) for name in first.columns]
        readings = infer(samples, hints, first.dialect.delimiter, whole)
        if unsure and blocks:
            check_header(self._tables[blocks[0].path], blocks[0], readings, hints, skip is None)
        if all(part.quoted().all() for each in samples for part in each.parts):
            # Where every field has quotes, "" is the only way to write a null.
            for name, reading in readings.items():
                if isinstance(reading, AsText):
                    readings[name] = replace(reading, nulls=(*reading.nulls, ""))
        return readings

    def file_schema(self, path: Path) -> pa.Schema:
        table = self._tables[path]
        readings = self._readings[table.dialect.delimiter]
        return pa.schema([(name, readings[name].type) for name in table.columns])

    def read_file(self, path: Path, place: None, columns: Sequence[str]) -> Iterator[Pending]:
        table = self._tables[path]
        for block in table.blocks():
            yield Pending(len(block), partial(self._decode, table, block, columns))

    def _decode(
        self, table: Table, block: Block, columns: Sequence[str], rows: slice
    ) -> dict[str, pa.Array]:
        readings, block = self._readings[table.dialect.delimiter], block[rows]
        return {
            name: convert(
                readings[name], name, table.cells(block, table.columns[name]), block.error
            )
            for name in columns
        }

    @classmethod
    def write(
        cls,
        plan: Plan,
        file: IO[bytes],
        *,
        delimiter: str | None = None,
        decimal: str = ".",
        header: bool = True,
    ) -> None:
        _check_marks(delimiter, '"', decimal)
        csv_writing.write(plan, file, delimiter or cls.usual_delimiter, decimal, header)


class TsvFiles(CsvFiles):
    extensions = (".tsv", ".tab")
    usual_delimiter = "\t"


def _check_marks(delimiter: object, quote: object, decimal: object) -> None:
    for name, mark in {"delimiter": delimiter, "quote": quote}.items():
        is_mark = isinstance(mark, str) and len(mark.encode()) == 1 and mark not in "\r\n"
        if mark is not None and (not is_mark or delimiter == quote):
            raise ParameterError(f"{name} must be one ASCII character of its own, not {mark!r}.")
    if decimal not in (None, ".", ","):
        raise ParameterError(f"decimal must be '.' or ',', not {decimal!r}.")
