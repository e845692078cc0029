"""Choosing a type for each column of text: the narrowest that loses nothing, and never a guess."""

import datetime
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rowview.errors import DataError, ParameterError, column_not_found
from rowview.schema import Vector
from rowview.schema.arrow_types import read_type, storage_type
from rowview.schema.types import TEXT, describe, is_number, is_time
from rowview.views.formats import dates
from rowview.views.formats.cells import (
    DECORATED,
    MISSING,
    AsText,
    Cells,
    Numbers,
    Parsed,
    Reading,
    matches,
    parse_booleans,
    parse_nothing,
    trimmed,
)
from rowview.views.formats.text import first_failure, succeeds
from rowview.views.formats.text_kernel import LONG_REAL, OTHER, REAL

_PROBE_ROWS = 64
_NUMBER_LIKE = r"[^\pL]*(?:[eE][-+]?\d+)?|(?i:[-+]?(?:inf|infinity|nan))"
_PYTHON_TYPES = {
    str: TEXT,
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
}


@dataclass(frozen=True, eq=False)
class Sample:
    """A column's cells from some blocks. `error(block, row, message)` says where a cell lies."""

    name: str
    parts: Sequence[Cells]
    error: Callable[[int, int, str], DataError]

    def fits(self, reading: Reading) -> bool:
        probe = [part[:_PROBE_ROWS] for part in self.parts[:1] if len(part) > _PROBE_ROWS]
        return all(succeeds(reading, part) for part in [*probe, *self.parts])

    def first_values(self, nulls: Sequence[str]) -> pa.Array:
        """A few values that are not null. There are none only if the sample has none."""
        for part in [*(part[:_PROBE_ROWS] for part in self.parts[:1]), *self.parts]:
            if len(values := trimmed(part.text(), nulls).drop_null()):
                return values[:_PROBE_ROWS]
        return pa.array([], TEXT)

    def holds(self, pattern: str) -> bool:
        return any(pc.match_substring_regex(p.text(), pattern).true_count for p in self.parts)

    def doubt(self, pattern: str, message: str) -> DataError:
        """An error at the first value that holds `pattern`."""
        for block, part in enumerate(self.parts):
            text = part.text()
            if (row := pc.index(pc.match_substring_regex(text, pattern), True).as_py()) >= 0:
                value = text[row].as_py()
                return self.error(block, row, f"{value!r} in column {self.name!r} {message}")
        raise AssertionError(pattern)


@dataclass(frozen=True)
class Hints:
    """What the user has said about a file's values."""

    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    nulls: tuple[str, ...] | None = None
    decimal: str | None = None
    date_format: str | Mapping[str, str] | None = None

    @property
    def missing(self) -> tuple[str, ...]:
        return MISSING if self.nulls is None else self.nulls

    def format_of(self, name: str) -> str | None:
        formats = self.date_format
        return formats.get(name) if isinstance(formats, Mapping) else formats

    def check(self, names: Sequence[str]) -> None:
        dated = self.date_format if isinstance(self.date_format, Mapping) else ()
        for name in (*self.types, *dated):
            if name not in names:
                raise column_not_found(name, names)


def arrow_types(types: Mapping[str, Any] | None) -> dict[str, pa.DataType]:
    """The `types` option, whose values may be Python's, Arrow's or Polars' types."""
    if not isinstance(types, Mapping | None):
        raise ParameterError("types maps columns to types, as in types={'id': str}.")
    return {name: _arrow_type(name, type) for name, type in (types or {}).items()}


def _arrow_type(name: str, given: Any) -> pa.DataType:
    if isinstance(given, pl.DataType | pl.datatypes.DataTypeClass):
        given = pl.Schema({name: given}).to_arrow()[0].type
    elif isinstance(given, type):
        given = _PYTHON_TYPES.get(given, given)
    if not isinstance(given, pa.DataType | Vector):
        raise ParameterError(
            f"The type of {name!r} must be str, int, float, bool, date, datetime, or one of "
            f"Arrow's or Polars' types, not {given!r}."
        )
    return storage_type(given if isinstance(given, Vector) else read_type(given))


def infer(
    samples: Sequence[Sample], hints: Hints, delimiter: str, whole: bool
) -> dict[str, Reading]:
    """A reading for each column. `whole` says that the samples hold every row."""
    found: dict[str, Reading] = {}
    marked: list[tuple[Sample, dict[str, Numbers]]] = []
    for sample in samples:
        asked = hints.types.get(sample.name)
        reading = _unless_number(sample, asked, hints, whole)
        if reading is None and (by_mark := _numbers(sample, asked, hints)):
            marked.append((sample, by_mark))
        elif asked is None or reading is not None:
            found[sample.name] = reading or _other(sample, hints)
    decimal = hints.decimal or _decimal_mark(marked, delimiter)
    for sample, by_mark in marked:
        numbers = by_mark.get("") or by_mark[decimal]
        found[sample.name] = replace(numbers, decimal=decimal, zero_fraction=True)
    for name, asked in hints.types.items():
        if _is_quantity(asked):
            found[name] = Numbers(asked, hints.missing, decimal, asked=True, zero_fraction=True)
    return found


def convert(
    reading: Reading, name: str, cells: Cells, error: Callable[[int, str], DataError]
) -> pa.Array:
    """A column's values, or an error at the first cell that does not fit."""
    try:
        return reading(cells)
    except ValueError:
        row = first_failure(len(cells), lambda rows: reading(cells[rows]))
    cell = cells[row : row + 1]
    fix = f"types={{{name!r}: str}}"
    if isinstance(reading, Numbers):
        real = Numbers(pa.float64(), reading.nulls, reading.decimal)
        if reading.type != real.type and succeeds(real, cell):
            fix = f"types={{{name!r}: float}}"
        elif succeeds(replace(real, decimal=(other := "." if real.decimal == "," else ",")), cell):
            fix += f" or decimal={other!r}"
    elif is_time(reading.type):
        if isinstance(reading, Parsed) and succeeds(replace(reading, type=dates.TYPES[1]), cell):
            fix = f"types={{{name!r}: datetime}}"
        fix += " or date_format="
    raise error(
        row,
        f"column {name!r} holds {cells.shown(row)}, which cannot be read as "
        f"{describe(reading.type)} without loss. Pass {fix}, or nulls= if it means missing.",
    )


def date_reading(sample: Sample, hints: Hints, asked: pa.DataType | None = None) -> Reading | None:
    """How to read a column as dates or timestamps, if that is what it holds."""

    def fitting(parsers: Iterable[Any]) -> list[Parsed]:
        types = dates.TYPES if asked is None else [asked]
        tries = ([Parsed(type, hints.missing, parse) for type in types] for parse in parsers)
        return [found for each in tries if (found := next(filter(sample.fits, each), None))]

    name, values = sample.name, sample.first_values(hints.missing)
    if format := hints.format_of(name):
        if found := fitting(dates.given(format)):
            return found[0]
        # A column that was named, or that starts in this format, gets an error at the odd value.
        meant = Parsed(asked or pa.timestamp("us"), hints.missing, dates.given(format)[0])
        starts_so = len(values) and succeeds(meant, Cells.of(values[:1]))
        if isinstance(hints.date_format, Mapping) or starts_so:
            return meant
    found = fitting(dates.likely(values)) if len(values) else []
    keep = f"or types={{{name!r}: str}} to keep the text."
    if len(found) > 1:
        mark = next(c for c in values[0].as_py() if c in "/.-")
        day, month = f"%d{mark}%m{mark}%Y", f"%m{mark}%d{mark}%Y"
        choice = f"Pass date_format={day!r} or date_format={month!r}, {keep}"
        raise sample.doubt(r"\d", f"may have the day or the month first. {choice}")
    if found and found[0].parse == dates.SHORT_YEAR:
        choice = f"Pass its order, as in date_format='%d/%m/%y' (for 1970 to 2069), {keep}"
        raise sample.doubt(r"\d", f"has a two-digit year. {choice}")
    return found[0] if found else None


def _is_quantity(type: pa.DataType) -> bool:
    return is_number(type) and not pa.types.is_boolean(type)


def _unless_number(
    sample: Sample, asked: pa.DataType | None, hints: Hints, whole: bool
) -> Reading | None:
    """The reading of a column that the file's decimal mark has no bearing on."""
    text = AsText(hints.nulls or ())
    if asked is None:
        if not len(sample.first_values(hints.missing)):
            nothing = Parsed(pa.null(), hints.nulls or (), parse_nothing)
            return nothing if whole and sample.fits(nothing) else text
        return date_reading(sample, hints) if hints.format_of(sample.name) else None
    if pa.types.is_nested(asked) or isinstance(asked, pa.ExtensionType):
        raise ParameterError(f"A cell holds one value, so {sample.name!r} cannot be {asked}.")
    if is_time(asked):
        format = hints.format_of(sample.name)
        parse = dates.given(format)[0] if format else dates.YEAR_FIRST
        return date_reading(sample, hints, asked) or Parsed(asked, hints.missing, parse)
    return None if _is_quantity(asked) else text if asked == TEXT else Parsed(asked, hints.missing)


def _numbers(sample: Sample, asked: pa.DataType | None, hints: Hints) -> dict[str, Numbers]:
    """The narrowest reading under each decimal mark that fits, or under "" if no mark appears."""

    def narrowest(mark: str | None, *types: pa.DataType, **more: bool) -> dict[str, Numbers]:
        tries = (Numbers(type, hints.missing, mark, asked is not None, **more) for type in types)
        return {mark or "": found} if (found := next(filter(sample.fits, tries), None)) else {}

    # The kernel's verdict on the first cells rules out most readings, which are slow to fail.
    kinds = sample.parts[0][:_PROBE_ROWS].numbers(".")[0] if sample.parts else np.empty(0)
    has_reals = hints.nulls is None and np.isin(kinds, (REAL, LONG_REAL)).any()
    if OTHER in kinds and not matches(sample.first_values(hints.missing), _NUMBER_LIKE):
        return {}
    if not has_reals and (plain := narrowest(None, pa.int64(), pa.uint64())):
        return plain
    found: dict[str, Numbers] = {}
    for mark in hints.decimal or ".,":
        if real := narrowest(mark, pa.float64()):
            found |= real if has_reals and mark == "." else narrowest(mark, pa.int64()) or real
        elif not found:  # long ids, each with a zero fraction
            found |= narrowest(mark, pa.int64(), zero_fraction=True)
    return {"": found["."]} if len(found) > 1 and not sample.holds("[.,]") else found


def _decimal_mark(columns: Sequence[tuple[Sample, dict[str, Numbers]]], delimiter: str) -> str:
    """The one mark of a file. A column that fits both, such as 1.234, follows the others."""
    points, commas, either = (
        [sample for sample, by_mark in columns if set(by_mark) == set(marks)]
        for marks in (".", ",", ".,")
    )
    choice = "Pass decimal='.' or decimal=',', or types={{{!r}: str}} to keep the text.".format
    if commas and (points or delimiter == ","):
        raise commas[0].doubt("[.,]", f"may have a decimal comma. {choice(commas[0].name)}")
    if not commas and not points:
        for sample, by_mark in columns:
            if sample in either and (delimiter == ";" or by_mark[","].type == pa.float64()):
                doubt = "may have a decimal mark or a thousands mark."
                raise sample.doubt("[.,]", f"{doubt} {choice(sample.name)}")
    return "," if commas else "."


def _other(sample: Sample, hints: Hints) -> Reading:
    booleans = Parsed(pa.bool_(), hints.missing, parse_booleans)
    if sample.fits(booleans):
        return booleans
    leniently = (Numbers(pa.float64(), hints.missing, mark, asked=True) for mark in ".,")
    may_be_numbers = matches(sample.first_values(hints.missing), _NUMBER_LIKE)
    if may_be_numbers and any(map(sample.fits, leniently)) and sample.holds(DECORATED):
        fix = f"Pass types={{{sample.name!r}: float}} if it is, or str to keep the text."
        raise sample.doubt(DECORATED, f"may be a number, like the others. {fix}")
    return date_reading(sample, hints) or AsText(hints.nulls or ())
