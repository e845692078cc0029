"""A column of text from a file, and the ways to read it as values without loss.

Each *reading* is a picklable function from cells to an array. It raises a ValueError if any cell
does not fit, so trying readings in turn is how a type is found.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array, frozen
from rowview.schema import Text
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.types import TEXT
from rowview.views.formats import text_kernel as kernels

MISSING = (
    *("NA", "N/A", "n/a", "na", "null", "NULL", "None", r"\N", "<NA>", "NaT"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
"""What stands for a missing value, by default, in a column that is not text."""

EXACT = 2**53
"""A float64 holds every integer up to this."""

DECORATED = r"^\s*\(.*\)\s*$|\d-\s*$|[０-９]"
"""Numbers that are read only on request: (12) and 12- for -12, and full-width digits."""

_DECORATIONS = (
    *((chr(ord(plain) + 0xFEE0), plain) for plain in "0123456789.,-"),
    (r"^([-(]?)\p{Sc} ?|[ \x{a0}]?\p{Sc}(\)?)$", r"\1\2"),  # a currency sign
    (r"^\((.*)\)$|^(.*)-$", r"-\1\2"),
)
_GROUPING = "\u00a0\u202f'\u2019"  # besides whichever of the point and the comma is not the decimal


@dataclass(frozen=True)
class Cells:
    """Cell i is `data[bounds[i, 0] : bounds[i, 1]]`, perhaps in quotes. No bytes means null."""

    data: Array
    bounds: Array
    quote: int = -1

    @classmethod
    def of(cls, texts: Sequence[str] | pa.Array) -> Self:
        text = to_buffers(pa.array(texts, TEXT), TEXT)
        assert isinstance(text, Text)
        bounds = np.column_stack([text.offsets[:-1], text.offsets[1:]]).astype(np.int32)
        return cls(frozen(text.data), bounds)

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, bounds=self.bounds[rows])

    def quoted(self) -> Array:
        starts, ends = self.bounds.T
        return (starts < ends) & (self.data.take(starts, mode="clip") == self.quote)

    def text(self) -> pa.Array:
        lengths = self.bounds[:, 1] - self.bounds[:, 0]
        offsets, out = np.empty(len(self) + 1, np.int64), np.empty(lengths.sum(), np.uint8)
        kernels.copy_fields(self.data, self._packed(), self.quote, offsets, out)
        valid = None if lengths.all() else _bitmap(lengths > 0)
        return pa.Array.from_buffers(TEXT, len(self), [valid, *map(pa.py_buffer, (offsets, out))])

    def shown(self, row: int) -> str:
        """A cell, for a message."""
        return f"{self[row : row + 1].text()[0].as_py()!r:.80}"

    def numbers(self, point: str | None) -> tuple[Array, Array, Array]:
        """Each cell's kind, with its value as an integer and as a float."""
        found = tuple(np.empty(len(self), type) for type in (np.uint8, np.int64, np.float64))
        mark = ord(point) if point else -1
        kernels.read_numbers(self.data, self._packed(), self.quote, mark, *found)
        return found[0], found[1], found[2]

    def _packed(self) -> Array:
        # NumPy copies one strided int64 several times as fast as a pair of int32.
        pairs = np.ascontiguousarray(self.bounds.view(np.int64)[:, 0])
        return frozen(pairs.view(np.int32).reshape(-1, 2))


class Reading(Protocol):
    @property
    def type(self) -> pa.DataType: ...

    def __call__(self, cells: Cells) -> pa.Array: ...


@dataclass(frozen=True)
class AsText:
    nulls: tuple[str, ...] = ()
    type: pa.DataType = TEXT

    def __call__(self, cells: Cells) -> pa.Array:
        return _without(cells.text(), self.nulls) if self.nulls else cells.text()


@dataclass(frozen=True)
class Parsed:
    """Trimmed text, through a function that parses it. The default is Arrow's cast."""

    type: pa.DataType
    nulls: tuple[str, ...]
    parse: Callable[[pa.Array, pa.DataType], pa.Array] = pc.cast

    def __call__(self, cells: Cells) -> pa.Array:
        # Dates and booleans repeat, so each distinct one is parsed once.
        coded = cells.text().dictionary_encode()
        return self.parse(trimmed(coded.dictionary, self.nulls), self.type).take(coded.indices)


def parse_booleans(text: pa.Array, _: pa.DataType) -> pa.Array:
    require(text, "(?i)true|false")
    return text.cast(pa.bool_())


def parse_nothing(text: pa.Array, _: pa.DataType) -> pa.Array:
    if text.null_count < len(text):
        raise ValueError("a value")
    return pa.nulls(len(text))


@dataclass(frozen=True)
class Numbers:
    """Integers, floats or decimals. A kernel reads the plain ones, and Arrow the rest.

    Attributes:
        decimal: The decimal mark. With None, neither a point nor a comma may appear.
        asked: The user named this type. So 007 is seven, ($7) is minus seven, and floats may round.
        zero_fraction: 12.0 may be read as an integer.
    """

    type: pa.DataType
    nulls: tuple[str, ...]
    decimal: str | None
    asked: bool = False
    zero_fraction: bool = False

    def __call__(self, cells: Cells) -> pa.Array:
        if self.type not in (pa.int64(), pa.float64()):
            return self._unusual(cells.text())
        kinds, integers, reals = cells.numbers(self.decimal)
        if self.type == pa.int64():
            values, valid = integers, kinds == kernels.INTEGER
        else:
            values, valid = reals, ~np.isnan(reals)
            if self.decimal == "." and len(long := np.flatnonzero(kinds == kernels.LONG_REAL)):
                values[long] = found = cells[long].text().cast(self.type).to_numpy()
                valid[long] = np.abs(found) < EXACT
        if self._has_numeric_null:
            valid &= _without(cells.text(), self.nulls).is_valid().to_numpy(zero_copy_only=False)
        bitmap = None
        if not valid.all():
            if len(left := np.flatnonzero(~valid & (kinds != kernels.EMPTY))):
                rest = self._unusual(cells[left].text())
                if rest.null_count < len(rest):
                    values[left] = rest.fill_null(0).to_numpy()
                    valid[left] = rest.is_valid().to_numpy(zero_copy_only=False)
            bitmap = _bitmap(valid)
        return pa.Array.from_buffers(self.type, len(cells), [bitmap, pa.py_buffer(values)])

    @property
    def _has_numeric_null(self) -> bool:
        return self.nulls != MISSING and any(word[-1:].isdigit() for word in self.nulls)

    def _unusual(self, text: pa.Array) -> pa.Array:
        text = trimmed(text, self.nulls)
        if text.null_count == len(text):
            return pa.nulls(len(text), self.type)
        text = pc.replace_substring(text, "\u2212", "-")
        if self.asked:
            for pattern, plain in _DECORATIONS:
                text = pc.replace_substring_regex(text, pattern, plain)
        groups = _GROUPING + {".": ",", ",": ".", None: ""}[self.decimal]
        require(text, self._pattern(groups))
        text = pc.replace_substring_regex(text, rf"^\+|[{groups}]", "")
        text = pc.replace_substring(text, ",", ".")
        if pa.types.is_integer(self.type):
            return pc.replace_substring_regex(text, r"\.0*$", "").cast(self.type)
        values = text.cast(self.type)
        if pa.types.is_floating(self.type):
            if pc.any(pc.and_(pc.is_inf(values), pc.match_substring_regex(text, r"\d"))).as_py():
                raise ValueError("too large")
            if not self.asked:
                large = text.filter(pc.greater_equal(pc.abs(values), float(EXACT)))
                if any(map(is_rounded, large.to_pylist())):
                    raise ValueError("rounded")
        return values

    def _pattern(self, groups: str) -> str:
        # A leading zero makes a code, and so does a plus before as many digits as a phone number.
        plain = r"[-+]?\d+" if self.asked else r"[-+]?0|-?[1-9]\d*|\+[1-9]\d{0,5}"
        whole = rf"(?:{plain}|[-+]?[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+)"
        if self.decimal is None:
            return whole
        point = f"[{self.decimal}]"
        if pa.types.is_integer(self.type):
            return f"{whole}(?:{point}0*)?" if self.zero_fraction else whole
        real = rf"(?:{whole}(?:{point}\d*)?|(?:[-+]?|\+[1-9]\d*){point}\d+)(?:[eE][-+]?\d+)?"
        return f"{real}|(?i:[-+]?(?:inf|infinity|nan))"


def is_rounded(number: str) -> bool:
    """Whether this is a whole number, written out in full, that a float is not safe for."""
    whole = re.fullmatch(r"(-?\d+)(\.0*)?", number)
    if whole is None:
        return False
    return int(whole[1]) != float(number) if whole[2] else abs(int(whole[1])) > EXACT


def trimmed(text: pa.Array, nulls: Sequence[str]) -> pa.Array:
    """Text without the spaces around it, and null where it is empty or stands for null."""
    return _without(pc.utf8_trim_whitespace(text), ["", *nulls])


def matches(text: pa.Array, pattern: str) -> bool:
    """Whether all of the text that is not null matches."""
    return pc.all(pc.match_substring_regex(text, f"^(?:{pattern})$"), min_count=0).as_py()


def require(text: pa.Array, pattern: str) -> None:
    if not matches(text, pattern):
        raise ValueError(f"not {pattern}")


def _without(text: pa.Array, words: Sequence[str]) -> pa.Array:
    found = pc.is_in(text, pa.array(words, TEXT))
    return pc.if_else(found, pa.scalar(None, TEXT), text) if found.true_count else text


def _bitmap(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
