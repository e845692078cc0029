"""Loose descriptions of types, such as `float` for any float, or a vector of any size."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TypeAlias

import pyarrow as pa

from rowview.errors import ParameterError
from rowview.schema.types import Key, Type, Vector, is_text, same

Pattern: TypeAlias = Type | type

FAMILIES: dict[type, Callable[[pa.DataType], bool]] = {
    bool: pa.types.is_boolean,
    int: pa.types.is_integer,
    float: pa.types.is_floating,
    Decimal: pa.types.is_decimal,
    str: is_text,
    bytes: lambda t: t in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(t),
    date: pa.types.is_date,
    datetime: pa.types.is_timestamp,
    time: pa.types.is_time,
    timedelta: pa.types.is_duration,
}
"""The Arrow types whose values are of each Python type."""


def matches(found: Type, pattern: Pattern) -> bool:
    """Whether a type fits a pattern. None, as a count or a dimension, fits any."""
    if isinstance(pattern, Key):
        return isinstance(found, Key) and pattern.count in (None, found.count)
    if isinstance(pattern, Vector):
        return (
            isinstance(found, Vector)
            and matches(found.item, pattern.item)
            and found.sparse >= pattern.sparse
            and len(found.shape) == len(pattern.shape)
            and all(n in (None, size) for n, size in zip(pattern.shape, found.shape, strict=True))
        )
    if isinstance(pattern, pa.DataType):
        return (
            is_text(found) if pattern in (pa.string(), pa.string_view()) else same(found, pattern)
        )
    if pattern in (object, Key, Vector):
        return isinstance(found, pattern)
    if pattern not in FAMILIES:
        raise ParameterError(
            f"Expected an Arrow type, a Key, a Vector or a type such as float, not {pattern!r}."
        )
    return isinstance(found, pa.DataType) and FAMILIES[pattern](found)
