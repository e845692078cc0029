"""Column types: Arrow's scalars, plus `Key` and `Vector`."""

import builtins
import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

TEXT = pa.large_string()
"""The one text type. Arrow's other strings, and categoricals of text, are read as this."""

VARIABLE = -1
"""A vector's first dimension, when it differs from row to row."""


@dataclass(frozen=True)
class Key:
    """One of `count` categories, numbered from 0. The count is None until it has been learnt."""

    count: int | None

    def __str__(self) -> str:
        return f"key<{'?' if self.count is None else self.count}>"


@dataclass(frozen=True)
class Vector:
    """An array of items in every row. A dimension is None until it has been learnt."""

    item: "Type"
    shape: tuple[int | None, ...]
    sparse: bool = False

    def __post_init__(self) -> None:
        shape: Any = self.shape
        sizes = shape if isinstance(shape, tuple | list) else (shape,)
        object.__setattr__(self, "shape", tuple(None if n is None else int(n) for n in sizes))

    @property
    def is_variable(self) -> bool:
        return self.shape[0] == VARIABLE

    @property
    def size(self) -> int | None:
        """Items in a row, if that is fixed and known."""
        known = [n for n in self.shape if n is not None and n != VARIABLE]
        return math.prod(known) if len(known) == len(self.shape) else None

    def __str__(self) -> str:
        shape = " x ".join({None: "?", VARIABLE: "*"}.get(n, str(n)) for n in self.shape)
        return f"{'sparse ' * self.sparse}vector<{describe(self.item)}, {shape}>"


Type: TypeAlias = Key | Vector | pa.DataType


def describe(type: Type | builtins.type) -> str:
    """A type's name in messages."""
    if isinstance(type, builtins.type):
        return type.__name__
    names = {TEXT: "text", pa.float32(): "float32", pa.float64(): "float64"}
    return names.get(type) or str(type)


def item_of(type: Type) -> Type:
    """A vector's item type. A scalar is its own."""
    return type.item if isinstance(type, Vector) else type


def is_text(type: Type) -> bool:
    return isinstance(type, pa.DataType) and type == TEXT


def is_integer(type: Type) -> bool:
    return isinstance(type, pa.DataType) and pa.types.is_integer(type)


def is_number(type: Type) -> bool:
    """True for integers, floats, decimals and booleans."""
    return isinstance(type, pa.DataType) and (
        pa.types.is_integer(type)
        or pa.types.is_floating(type)
        or pa.types.is_decimal(type)
        or pa.types.is_boolean(type)
    )


def is_time(type: Type) -> bool:
    """True for dates and timestamps."""
    return isinstance(type, pa.DataType) and (pa.types.is_date(type) or pa.types.is_timestamp(type))


def is_null(type: Type) -> bool:
    """True for the type of a column that holds nothing but nulls."""
    return isinstance(type, pa.DataType) and pa.types.is_null(type)


def is_numeric(type: Type) -> bool:
    """True for what a matrix can hold: a number, or a vector of a fixed count of numbers."""
    if isinstance(type, Vector):
        return is_number(type.item) and not type.is_variable
    return is_number(type)


def is_category(type: Type) -> bool:
    """True for the scalars that can serve as ids or labels."""
    return isinstance(type, Key) or is_text(type) or is_number(type) or is_time(type)


def width(type: Type) -> int | None:
    """The matrix columns that a type fills, if that is fixed and known."""
    return type.size if isinstance(type, Vector) else 1


def can_stand_for(given: Type, fitted: Type) -> bool:
    """Whether a step fitted on one type can read another with the same meaning."""
    if is_null(given):
        return True
    if isinstance(given, Vector) and isinstance(fitted, Vector):
        return given.shape == fitted.shape and can_stand_for(given.item, fitted.item)
    if is_time(given) and is_time(fitted):
        return bool(getattr(given, "tz", None)) == bool(getattr(fitted, "tz", None))
    return (is_number(given) and is_number(fitted)) or same(given, fitted)


def same(left: Type, right: Type) -> bool:
    """Type equality. Arrow's `==` would try to read a `Key` or a `Vector` as one of its own."""
    return isinstance(left, pa.DataType) == isinstance(right, pa.DataType) and left == right
