"""The columns of a CSV file, and the rows at its edges that may not be data."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from rowview.errors import DataError
from rowview.schema.schema import as_names
from rowview.schema.types import TEXT, is_null
from rowview.views.formats import text_kernel as kernels
from rowview.views.formats.cells import Cells, Reading
from rowview.views.formats.csv_layout import Dialect, Row
from rowview.views.formats.inference import Hints
from rowview.views.formats.text import Block, error_at, succeeds

_TOTAL = re.compile(r"(Grand |GRAND )?(Total|TOTAL)[sS]?:?|Grand total")


@dataclass(frozen=True)
class Table:
    """One file's table. `columns` gives each name's place among the `width` fields of a row."""

    path: Path
    dialect: Dialect
    header: Row | None
    columns: dict[str, int]
    width: int
    footer: bool | None

    def blocks(self) -> Iterator[Block]:
        unnamed = sorted(set(range(self.width)) - set(self.columns.values()))
        for block in self._above_footer():
            for place in unnamed:
                for row, text in _filled(self.cells(block, place)):
                    raise block.error(
                        row,
                        f"field {place + 1} holds {text!r:.80}, but the header gives it no name. "
                        "Pass names= with header=True, or skip= if the header is further down.",
                    )
            yield block

    def _above_footer(self) -> Iterator[Block]:
        blocks = self.dialect.blocks(self.path, self.width, self.header is not None)
        if (last := next(blocks, None)) is None:
            return
        for block in blocks:
            yield last
            last = block
        if self.footer:
            last = last[:-1]
        elif self.footer is None and self.width > 1:
            start = self.cells(last[-1:], 0).text()[0].as_py() or ""
            if _TOTAL.fullmatch(start.strip()):
                fix = "Pass footer=True to leave it out, or footer=False to keep it."
                raise last.error(-1, f"the last row, {start!r}, may hold totals. {fix}")
        if len(last):
            yield last

    def cells(self, block: Block, place: int) -> Cells:
        return Cells(block.data, block.bounds[:, place], self.dialect.quote_byte)


def find_table(
    path: Path,
    dialect: Dialect,
    header: bool,
    footer: bool | None,
    names: Sequence[str] | None,
    trim: bool | None,
) -> Table:
    first = next(dialect.top_rows(path), None)
    if first is None:
        if names is None:
            raise DataError(f"{path} has no header and no rows.")
        columns = {name: i for i, name in enumerate(names)}
        return Table(path, dialect, None, columns, len(columns), footer)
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
    return Table(path, dialect, kept, columns, width, footer)


def check_header(
    table: Table, block: Block, readings: Mapping[str, Reading], hints: Hints, find_top: bool
) -> None:
    """Refuse a header that may be a row of data, and a row of data that may be a header."""
    assert table.header is not None
    line, cells = table.header.line, table.header.cells
    typed = {n: r for n, r in readings.items() if r.type != TEXT and not is_null(r.type)}
    is_data = all(_is_value(r, cells[table.columns[n] :][:1]) for n, r in typed.items())
    if is_data and find_top and table.dialect.skip:
        above = next(replace(table.dialect, skip=table.dialect.skip - 1).top_rows(table.path))
        if above.line < line and len(above.cells) == 1 and not above.is_comment():
            raise error_at(
                table.path,
                above.line,
                f"this row has 1 field, and the next has {table.width}. Pass skip={line - 1} if it "
                "is a title, or another delimiter= if it is the header of a single column.",
            )
    if is_data and typed:
        fix = "Pass header=False or names= if it is one, and header=True if it is not."
        raise error_at(table.path, line, f"the header looks like a row of data. {fix}")
    labelled = sum(
        _is_word_above_numbers(table.cells(block, place))
        for name, place in table.columns.items()
        if readings[name].type == TEXT and name not in hints.types
    )
    if labelled > 1 or (labelled and not typed and block.lines[0] > line + 1):
        raise block.error(
            0,
            "this row has text above columns of numbers, like a header or units. Pass skip= to "
            "start at it, skip= and names= to start below it, or header=True to keep it as data.",
        )


def _is_value(reading: Reading, cell: Cells) -> bool:
    return succeeds(reading, cell) and not reading(cell).null_count


def _is_word_above_numbers(cells: Cells) -> bool:
    if len(cells) < 3 or (cells[:1].text()[0].as_py() or "0")[0].isdigit():
        return False
    numbers = (kernels.INTEGER, kernels.REAL, kernels.LONG_REAL)
    return any(np.isin(cells[1:].numbers(mark)[0], numbers).all() for mark in ".,")


def _filled(cells: Cells) -> Iterator[tuple[int, str]]:
    """The cells that hold more than spaces, with their rows."""
    rows = np.flatnonzero(cells.bounds[:, 1] > cells.bounds[:, 0])
    texts = zip(rows.tolist(), cells[rows].text().to_pylist(), strict=True)
    return islice(((row, text) for row, text in texts if text.strip()), 1)
