"""Dates and times, however they are spelled, unless the spelling leaves a doubt."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rowview.views.formats.cells import matches, require

_MONTH = "[A-Za-z]{3,9}"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_ZONE = r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
_TIME = f"(?:,?[ T]{_CLOCK}(?:{_ZONE})?)?"

# Each order of day, month and year: what it looks like, and its formats.
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?", ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}"
_DAY_FIRST = _YEAR_LAST, ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y")
_MONTH_FIRST = _YEAR_LAST, ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y")
_NAMED = (
    rf"(?:\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}}",
    ("%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"),
)
_SHORT_YEAR = (
    rf"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d|\d\d?[ -]{_MONTH}[ -]\d\d",
    tuple(
        f.replace("Y", "y") for _, formats in (_DAY_FIRST, _MONTH_FIRST, _NAMED) for f in formats
    ),
)

TYPES = (pa.date32(), *(pa.timestamp(u, tz) for tz in (None, "UTC") for u in ("us", "ns")))


@dataclass(frozen=True)
class Spelled:
    """Parses dates in one order of day, month and year. A time and a zone may follow each."""

    shape: str
    formats: tuple[str, ...]

    def __call__(self, text: pa.Array, type: pa.DataType) -> pa.Array:
        if self.shape == _YEAR_FIRST[0]:
            try:
                text[:8].cast(type)  # a cast that fails is slow
                return text.cast(type)
            except pa.ArrowInvalid:
                pass
        require(text, f"(?:{self.shape}){_TIME}")
        pattern = f"^(?P<date>{self.shape}),?[ T]?(?P<clock>{_CLOCK})?(?P<zone>{_ZONE})?$"
        parts = pl.Series(text).str.extract_groups(pattern).struct.unnest()
        date = _parsed(parts["date"], pl.Date, self.formats).cast(pl.String)
        clocks = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")
        clock = _parsed(parts["clock"].str.replace(" ", ""), pl.Time, clocks)
        zone = parts["zone"].str.strip_chars().replace("UTC", "Z").fill_null("")
        iso = date + (" " + clock.dt.to_string("%H:%M:%S%.f") + zone).fill_null("")
        return iso.to_arrow().cast(type)


@dataclass(frozen=True)
class Formatted:
    """Parses dates in the format that the user gave."""

    format: str

    def __call__(self, text: pa.Array, type: pa.DataType) -> pa.Array:
        has_time = any(f"%{code}" in self.format for code in "HIRTXcs+")
        if has_time and pa.types.is_date(type):
            raise ValueError("a time")
        if "%Y" in self.format:  # which would read 24 as the year 24
            require(text, r".*\d{4}.*")
        unit = "ns" if getattr(type, "unit", "") == "ns" else "us"
        if unit == "us" and pc.match_substring_regex(text, r"\.\d{6}0*[1-9]").true_count:
            raise ValueError("nanoseconds")
        dtype = pl.Datetime(unit) if has_time else pl.Date  # type: ignore[arg-type]
        values = _parsed(pl.Series(text), dtype, (self.format,)).to_arrow()
        if bool(getattr(values.type, "tz", None)) != bool(getattr(type, "tz", None)):
            raise ValueError("a zone")
        return values.cast(type)


YEAR_FIRST, DAY_FIRST, MONTH_FIRST, NAMED, SHORT_YEAR = (
    Spelled(*order) for order in (_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST, _NAMED, _SHORT_YEAR)
)


def likely(text: pa.Array) -> Iterator[Spelled]:
    """The spellings that this text has the shape of."""
    if matches(text, rf"(?:\d|{_MONTH} \d).{{4,50}}"):
        for spelling in (YEAR_FIRST, DAY_FIRST, MONTH_FIRST, NAMED, SHORT_YEAR):
            if matches(text, f"(?:{spelling.shape}){_TIME}"):
                yield spelling


def given(format: str) -> list[Callable[[pa.Array, pa.DataType], pa.Array]]:
    """The parsers for a user's format. One that names only the date lets a time follow."""
    orders = (YEAR_FIRST, DAY_FIRST, MONTH_FIRST, NAMED, SHORT_YEAR)
    return [
        *(Spelled(o.shape, (format,)) for o in orders if format in o.formats),
        Formatted(format),
    ]


def _parsed(
    text: pl.Series, dtype: type[pl.Date | pl.Time] | pl.Datetime, formats: tuple[str, ...]
) -> pl.Series:
    values = None
    for format in formats:
        try:
            more = text.str.strptime(dtype, format, strict=False)
        except pl.exceptions.PolarsError as error:
            raise ValueError(str(error)) from None
        values = more if values is None else values.fill_null(more)
        if values.null_count() == text.null_count():
            return values
    raise ValueError("not a date")
