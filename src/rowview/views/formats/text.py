"""What text formats share: a file as blocks of whole records, each with its line number."""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.errors import DataError, ParameterError
from rowview.views.formats.compression import decompressed
from rowview.views.formats.text_kernel import find_lines
from rowview.views.plan import BATCH_BYTES

T = TypeVar("T")

SAMPLE_BYTES = 8 << 20
"""Types come from the whole of a file this small, and from this much of a larger one."""

_RECORD_BYTES = 128 << 20
_LINE_END = re.compile(rb"\r\n|\n|\r(?=[^\n])")


@dataclass(frozen=True)
class Block:
    """Whole records of a file. Record i starts on line `lines[i]`, and `bounds[i]` locates it."""

    path: Path
    data: Array
    bounds: Array
    lines: Array

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, bounds=self.bounds[rows], lines=self.lines[rows])

    def error(self, row: int, message: str) -> DataError:
        return error_at(self.path, self.lines[row], message)


class TextFile:
    """A file's bytes as UTF-8, in pieces. Its reader says how much of each piece it has used."""

    def __init__(self, path: Path, encoding: str, skip: int = 0, size: int = BATCH_BYTES) -> None:
        try:
            self._is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        except LookupError:
            raise ParameterError(f"There is no encoding {encoding!r}.") from None
        self.path, self.encoding, self.skip, self.size = path, encoding, skip, size
        self.line, self.rest = 1, b""

    def __iter__(self) -> Iterator[Array]:
        """What has not been used, with more after it. The last piece ends with a line end."""
        with decompressed(self.path) as stream:
            read: Callable[[int], bytes] = stream.read
            if not self._is_utf8:
                read = self._transcoder(io.TextIOWrapper(stream, self.encoding, newline=""))
            fresh = read(self.size).removeprefix(codecs.BOM_UTF8)
            if b"\0" in fresh[:4]:  # ASCII in UTF-16 would pass for UTF-8
                raise self._not_decodable(1, "it starts with zero bytes")
            while fresh:
                yield self._extended(fresh)
                if len(self.rest) > _RECORD_BYTES:
                    message = f"this row does not end within {_RECORD_BYTES >> 20} MiB."
                    raise error_at(self.path, self.line, f"{message} Is a quote left open?")
                fresh = read(max(self.size, len(self.rest)))
            if self.rest:
                yield self._extended(b"\n")

    def use(self, size: int, lines: int) -> None:
        """Move past some bytes of the last piece, which hold this many line ends."""
        parts = [None, pa.py_buffer(np.array([0, size])), pa.py_buffer(self.rest)]
        try:
            pa.Array.from_buffers(pa.large_string(), 1, parts).validate(full=True)
        except pa.ArrowInvalid:
            try:
                self.rest.decode()
            except UnicodeDecodeError as error:
                line = self.line + len(_LINE_END.findall(self.rest, 0, error.start + 1))
                raise self._not_decodable(line, f"byte {self.rest[error.start]:#x}") from None
        self.rest, self.line = self.rest[size:], self.line + lines

    def _extended(self, fresh: bytes) -> Array:
        self.rest += fresh
        start = 0
        while self.line <= self.skip:
            end = _LINE_END.search(self.rest, start)
            if end is None:
                self.rest = self.rest[start:]
                return np.frombuffer(b"", np.uint8)
            start, self.line = end.end(), self.line + 1
        self.rest = self.rest[start:]
        return np.frombuffer(self.rest, np.uint8)

    def _transcoder(self, stream: io.TextIOWrapper) -> Callable[[int], bytes]:
        def read(size: int) -> bytes:
            try:
                return stream.read(size).encode()
            except UnicodeError as error:
                raise self._not_decodable(self.line, f"here or below, {error}") from None

        return read

    def _not_decodable(self, line: int, cause: str) -> DataError:
        return error_at(
            self.path,
            line,
            f"the text is not {self.encoding.upper()} ({cause}). Name its encoding, such as "
            'encoding="cp1252" for Western European Windows or "utf-16" for Excel\'s Unicode text.',
        )


def line_blocks(path: Path, encoding: str, comment: str = "") -> Iterator[Block]:
    """The lines that hold something, as (start, end) pairs without the spaces around them."""
    text = TextFile(path, encoding)
    for data in text:
        room = len(data) // 2 + 1
        bounds, lines = np.empty((room, 2), np.int32), np.empty(room, np.int64)
        mark = ord(comment) if comment else -1
        rows, used, line = find_lines(data, mark, text.line, bounds, lines)
        text.use(used, line - text.line)
        if rows:
            yield Block(path, data, bounds[:rows].copy(), lines[:rows].copy())


def sample(files: Iterable[Generator[Block, None, None]], count: int) -> tuple[list[Block], bool]:
    """The first blocks of `count` files, and whether those are all that they have."""
    blocks: list[Block] = []
    whole, room = True, SAMPLE_BYTES
    for i, file in enumerate(files):
        if room <= -SAMPLE_BYTES * 3:
            return blocks, False
        share = room - SAMPLE_BYTES * (count - i - 1) // count  # what a file leaves, the next gets
        with closing(file):
            for taken, block in enumerate(file):
                if taken and share <= 0:
                    whole = False
                    break
                blocks.append(block)
                share, room = share - len(block.data), room - len(block.data)
    return blocks, whole


def first_failure(rows: int, attempt: Callable[[slice], object]) -> int:
    """The first row for which `attempt` raises a ValueError, given that it does for them all."""
    low, high = 0, rows
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if succeeds(attempt, slice(low, middle)) else (low, middle)
    return low


def succeeds(function: Callable[[T], object], argument: T) -> bool:
    try:
        function(argument)
    except ValueError:
        return False
    return True


def error_at(path: Path, line: int, message: str) -> DataError:
    return DataError(f"{path}, line {line}: {message}")
