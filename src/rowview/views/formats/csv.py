"""CSV and TSV, read strictly and converted without loss."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.errors import DataError, ParameterError, SchemaError
from rowview.schema import Batch, Vector
from rowview.schema.arrow_types import storage_type
from rowview.schema.schema import as_names
from rowview.schema.types import TEXT, describe, is_null
from rowview.views.formats.cells import AsText, Cells, Reading
from rowview.views.formats.csv_layout import Dialect, Row, propose
from rowview.views.formats.files import Files
from rowview.views.formats.inference import Hints, Sample, arrow_types, convert, infer
from rowview.views.formats.text import Block, error_at, sample, succeeds
from rowview.views.frames import to_polars
from rowview.views.plan import Plan
from rowview.views.running import map_batches
from rowview.views.source import Pending


@dataclass(frozen=True)
class _Table:
    """One file's table. `columns` gives each name's place among the `width` fields of a row."""

    path: Path
    dialect: Dialect
    header: Row | None
    columns: dict[str, int]
    width: int

    def blocks(self) -> Iterator[Block]:
        unnamed = sorted(set(range(self.width)) - set(self.columns.values()))
        for block in self.dialect.blocks(self.path, self.width, self.header is not None):
            for place in unnamed:
                for row, text in _filled(self.cells(block, place)):
                    raise block.error(
                        row,
                        f"field {place + 1} holds {text!r:.80}, but the header gives it no name. "
                        "Pass names= with header=True, or skip= if the header is further down.",
                    )
            yield block

    def cells(self, block: Block, place: int) -> Cells:
        return Cells(block.data, block.bounds[:, place], self.dialect.quote_byte)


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
        self._tables: dict[Path, _Table] = {}
        for path in paths:
            with self.reading(path):
                dialect = propose(path, usual, delimiter is None, skip is None and has_header)
                self._tables[path] = _find_table(path, dialect, has_header, names, trim)
        self._readings: dict[str, dict[str, Reading]] = {}
        for mark in dict.fromkeys(table.dialect.delimiter for table in self._tables.values()):
            tables = [t for t in self._tables.values() if t.dialect.delimiter == mark]
            self._readings[mark] = self._infer(tables, hints, header is None and has_header, skip)

    def _infer(
        self, tables: list[_Table], hints: Hints, check_header: bool, skip: int | None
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
        if check_header and blocks:
            _check_header(self._tables[blocks[0].path], blocks[0], readings, hints, skip is None)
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
        self, table: _Table, block: Block, columns: Sequence[str], rows: slice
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
        for column in plan.schema:
            stored = storage_type(column.type)
            if isinstance(column.type, Vector) or not _fits_a_cell(stored):
                raise SchemaError(
                    f"Column {column.name!r} is {describe(column.type)}, which CSV cannot hold. "
                    "Drop it, or write Parquet."
                )
        names = plan.schema.names
        options: dict[str, Any] = {
            "separator": delimiter or cls.usual_delimiter,
            "decimal_comma": decimal == ",",
        }
        if header:
            plain = all(name == name.strip() and not set(name) & set(",;\t|#") for name in names)
            empty = to_polars(Batch.empty(plan.schema, names).to_arrow())
            file.write(_csv(empty, quote_style="necessary" if plain else "always", **options))
        for text in map_batches(plan, names, partial(_rows_as_csv, **options), title="Writing"):
            file.write(text)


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


def _find_table(
    path: Path, dialect: Dialect, header: bool, names: Sequence[str] | None, trim: bool | None
) -> _Table:
    first = next(dialect.top_rows(path), None)
    if first is None:
        if names is None:
            raise DataError(f"{path} has no header and no rows.")
        return _Table(path, dialect, None, {name: i for i, name in enumerate(names)}, len(names))
    cells, width = first.cells, len(first.cells)
    if trim is None:  # spaces are text, unless one follows every delimiter of the first row
        padded = width > 1 and (cells.data[cells.bounds[1:, 0] - 1] == ord(" ")).all()
        dialect = replace(dialect, trim=bool(padded) and dialect.delimiter != " ")
    if names is not None:
        named = list(enumerate(as_names(names)))
        if len(named) != width:
            raise error_at(path, first.line, f"{width} fields do not match {len(named)} names.")
    elif header:  # pandas leaves the first name empty, above its index
        named = [(i, name) for i, name in enumerate(first.texts()) if name or i == 0]
    else:
        named = [(i, f"column_{i + 1}") for i in range(width)]
    columns = {name: i for i, name in named}
    for i, name in named:
        if columns[name] != i:
            fix = "Pass names= with header=True, or header=False if this is a row of data."
            raise error_at(path, first.line, f"two columns are named {name!r}. {fix}")
    kept = Row(first.line, Cells.of(first.texts())) if header else None
    return _Table(path, dialect, kept, columns, width)


def _check_header(
    table: _Table, block: Block, readings: Mapping[str, Reading], hints: Hints, find_top: bool
) -> None:
    """Refuse a header that may be a row of data, and a row of data that may be a header."""
    assert table.header is not None
    line, cells = table.header.line, table.header.cells
    typed = {n: r for n, r in readings.items() if r.type != TEXT and not is_null(r.type)}
    if typed and all(_is_value(r, cells[table.columns[n] :][:1]) for n, r in typed.items()):
        fix = "Pass header=False or names= if it is one, and header=True if it is not."
        raise error_at(table.path, line, f"the header looks like a row of data. {fix}")
    if typed:
        return
    if find_top and table.dialect.skip:
        top = replace(table.dialect, skip=table.dialect.skip - 1)
        above = next(top.top_rows(table.path))
        if above.line < line and len(above.cells) == 1 and not above.is_comment():
            fix = (
                f"Pass skip={line - 1} if it is a title, or another delimiter= if it is the header."
            )
            raise error_at(table.path, above.line, f"this may be a title or a header. {fix}")
    if len(block) > 2:
        numeric = sum(
            _is_count(table.cells(block[1:], place)) and name not in hints.types
            for name, place in table.columns.items()
        )
        if numeric > 1 or (numeric and block.lines[0] > line + 1):
            raise block.error(
                0,
                "this row has text above columns of numbers, like a second header. Pass skip= to "
                "start at the header, skip= and names= to start at the data, or header=True.",
            )


def _is_value(reading: Reading, cell: Cells) -> bool:
    return succeeds(reading, cell) and not reading(cell).null_count


def _is_count(cells: Cells) -> bool:
    return bool(np.isfinite(cells.numbers(".")[2]).all())


def _filled(cells: Cells) -> Iterator[tuple[int, str]]:
    """The cells that hold more than spaces, with their rows."""
    rows = np.flatnonzero(cells.bounds[:, 1] > cells.bounds[:, 0])
    texts = zip(rows.tolist(), cells[rows].text().to_pylist(), strict=True)
    return islice(((row, text) for row, text in texts if text.strip()), 1)


def _fits_a_cell(type: pa.DataType) -> bool:
    unfit = (pa.types.is_nested, pa.types.is_large_binary, pa.types.is_duration)
    return not any(test(type) for test in unfit)


def _rows_as_csv(batch: Batch, **options: Any) -> bytes:
    frame = to_polars(batch.to_arrow())
    # Quotes keep a row of nulls or spaces from being taken for a blank line.
    blank = pl.all_horizontal(pl.all().cast(pl.String).str.strip_chars().fill_null("") == "")
    may_be_blank = all(column.null_count() or column.dtype == pl.String for column in frame)
    if may_be_blank and frame.select(blank.any()).item():
        runs = frame.select(blank.rle()).to_series().struct.unnest().iter_rows()
        return b"".join(_runs(frame, runs, options))
    style = "non_numeric" if frame.width == 1 else "necessary"
    return _csv(frame, include_header=False, quote_style=style, **options)


def _runs(
    frame: pl.DataFrame, runs: Iterator[tuple[Any, ...]], options: dict[str, Any]
) -> Iterator[bytes]:
    start = 0
    for rows, is_blank in runs:
        style = "always" if is_blank or frame.width == 1 else "necessary"
        yield _csv(frame.slice(start, rows), include_header=False, quote_style=style, **options)
        start += rows


def _csv(frame: pl.DataFrame, **options: Any) -> bytes:
    frame.write_csv(buffer := io.BytesIO(), **options)
    return buffer.getvalue()
