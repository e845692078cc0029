"""Rows as CSV that reads back as the same rows."""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import polars as pl
import pyarrow as pa

from rowview.errors import SchemaError
from rowview.schema import Batch, Vector
from rowview.schema.arrow_types import storage_type
from rowview.schema.types import describe
from rowview.views.frames import to_polars
from rowview.views.plan import Plan
from rowview.views.running import map_batches


def write(plan: Plan, file: IO[bytes], delimiter: str, decimal: str, header: bool) -> None:
    for column in plan.schema:
        stored = storage_type(column.type)
        if isinstance(column.type, Vector) or not _fits_a_cell(stored):
            raise SchemaError(
                f"Column {column.name!r} is {describe(column.type)}, which CSV cannot hold. "
                "Drop it, or write Parquet."
            )
    names = plan.schema.names
    options: dict[str, Any] = {
        "separator": delimiter,
        "decimal_comma": decimal == ",",
    }
    if header:
        plain = all(name == name.strip() and not set(name) & set(",;\t|#") for name in names)
        empty = to_polars(Batch.empty(plan.schema, names).to_arrow())
        file.write(_csv(empty, quote_style="necessary" if plain else "always", **options))
    for text in map_batches(plan, names, partial(_rows_as_csv, **options), title="Writing"):
        file.write(text)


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
