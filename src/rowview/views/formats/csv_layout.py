"""Where a CSV file's table lies, and its rows as fields."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rowview.compute.kernels import Array
from rowview.errors import DataError
from rowview.views.formats import text_kernel as kernels
from rowview.views.formats.cells import Cells
from rowview.views.formats.text import Block, TextFile, error_at
from rowview.views.plan import BATCH_BYTES

_DELIMITERS = ",;\t|"
_TOP_ROWS = 50
_TOP_BYTES = 16 << 10
_COLUMN_BYTES = 8 << 10  # a wide file needs longer blocks, as each column of one costs a few calls


@dataclass(frozen=True)
class Row:
    line: int
    cells: Cells

    def texts(self) -> list[str]:
        return [text or "" for text in self.cells.text().to_pylist()]

    def is_comment(self) -> bool:
        first, *others = self.texts()
        return first.startswith(("# ", "sep=")) and (len(first) > 2 or not any(others))

    def is_title(self) -> bool:
        return not any(text.strip() for text in self.texts()[1:])


@dataclass(frozen=True)
class Dialect:
    """How to split a file into fields, after its first `skip` lines."""

    delimiter: str
    quote: str | None
    encoding: str
    trim: bool
    keep_blank: bool
    skip: int

    @property
    def quote_byte(self) -> int:
        return ord(self.quote) if self.quote else -1

    def blocks(self, path: Path, width: int, header: bool) -> Iterator[Block]:
        """The rows, whose `bounds` are shaped (rows, width, 2)."""
        size = min(max(BATCH_BYTES, width * _COLUMN_BYTES), 16 * BATCH_BYTES)
        for data, bounds, widths, lines in self._records(path, size):
            if len(ragged := np.flatnonzero(widths != width)):
                if self.keep_blank and widths[ragged[0]] == 1:
                    fix = "An empty line is a row too, with keep_blank=True."
                else:
                    fix = "Mend the row, or pass delimiter=, or skip= for lines above the table."
                raise error_at(
                    path,
                    lines[ragged[0]],
                    f"the row has {widths[ragged[0]]} fields, but the first has {width}, when "
                    f"split at {self.delimiter!r}. {fix}",
                )
            block = Block(path, data, bounds.reshape(len(lines), width, 2), lines)[int(header) :]
            header = False
            if len(block):
                yield block

    def top_rows(self, path: Path) -> Iterator[Row]:
        count = 0
        for data, bounds, widths, lines in self._records(path, _TOP_BYTES):
            for line, end, width in zip(lines, np.cumsum(widths), widths, strict=True):
                yield Row(int(line), Cells(data, bounds[end - width : end], self.quote_byte))
                if (count := count + 1) == _TOP_ROWS:
                    return

    def _records(self, path: Path, size: int) -> Iterator[tuple[Array, Array, Array, Array]]:
        text = TextFile(path, self.encoding, self.skip, size)
        options = ord(self.delimiter), self.quote_byte, self.trim, self.keep_blank
        stop, line = kernels.FINISHED, 0
        for data in text:
            room = len(data) + 1  # the system backs only the part that gets used
            bounds = np.empty((room, 2), np.int32)
            widths, lines = np.empty(room, np.int32), np.empty(room, np.int64)
            rows, used, after, stop, line = kernels.find_fields(
                data, *options, text.line, bounds, widths, lines
            )
            text.use(used, after - text.line)
            if rows:
                yield data, bounds[: widths[:rows].sum()], widths[:rows], lines[:rows].copy()
            if stop == kernels.TEXT_AFTER_QUOTE:
                break
        if stop != kernels.FINISHED:
            fault = (
                "is never closed" if stop == kernels.OPEN_QUOTE else "does not end with its field"
            )
            raise error_at(
                path,
                line,
                f"the quote that opens here {fault}. Close it, and double any quote inside it, or "
                "pass quote=None if quotes in this file are plain text.",
            )


def propose(path: Path, dialect: Dialect, find_delimiter: bool, find_top: bool) -> Dialect:
    """Settle what the user has left open. `dialect` has the extension's usual delimiter."""
    scores = {}
    for delimiter in _DELIMITERS if find_delimiter else [dialect.delimiter]:
        rows: list[Row] = []
        with suppress(DataError):  # a wrong delimiter trips over quotes
            rows.extend(replace(dialect, delimiter=delimiter, keep_blank=False).top_rows(path))
        if not rows:
            continue
        top = _top(rows) if find_top else 0
        width = len(rows[top].cells)
        titles = sum(not row.is_comment() for row in rows[:top])
        share = sum(len(row.cells) == width for row in rows[top:]) / (len(rows) - top + titles)
        if width > 1 and (share >= 0.5 or not titles):
            skip = rows[top].line - 1 if find_top else dialect.skip
            scores[replace(dialect, delimiter=delimiter, skip=skip)] = (
                share,
                width,
                delimiter == "\t",
            )
    best = [each for each, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        one, other = (each.delimiter for each in best[:2])
        message = f"fields may be separated by {one!r} or by {other!r}. Pass delimiter=."
        raise error_at(path, best[0].skip + 1, message)
    return best[0] if best else dialect


def _top(rows: list[Row]) -> int:
    """The first row of the table, below any comments and titles. A title fills only one cell."""
    width = len(rows[-1].cells)
    for i, row in enumerate(rows):
        is_comment = row.is_comment() and len(row.cells) != width
        if not is_comment and not row.is_title():
            return i
    return 0
