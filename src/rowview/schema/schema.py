"""Ordered, named, typed columns."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from rowview.errors import SchemaError, column_not_found
from rowview.schema.patterns import Pattern, matches
from rowview.schema.types import Type, describe


@dataclass(frozen=True)
class Column:
    """A name, a type, and annotations that are built only when someone asks for them.

    Attributes:
        name_slots: Builds a name for each slot of a vector, or for each along its last axis.
        list_keys: Builds the value that each key stands for, as an Arrow array.
        tags: Facts for later steps, such as "idf" on a weighted vector.
        key_counts: For a vector whose slots hold keys of different kinds, the count of each.
    """

    name: str
    type: Type
    name_slots: Callable[[], Sequence[str]] | None = field(default=None, compare=False, repr=False)
    list_keys: Callable[[], pa.Array] | None = field(default=None, compare=False, repr=False)
    tags: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    key_counts: tuple[int, ...] | None = field(default=None, compare=False, repr=False)

    @cached_property
    def slot_names(self) -> list[str] | None:
        return None if self.name_slots is None else list(self.name_slots())

    @cached_property
    def key_values(self) -> list[Any] | None:
        return None if self.list_keys is None else self.list_keys().to_pylist()

    def renamed(self, name: str) -> "Column":
        return replace(self, name=name)

    def __str__(self) -> str:
        return f"{self.name}: {describe(self.type)}"


class Schema:
    """The columns of a view, found by name."""

    def __init__(self, columns: Iterable[Column]) -> None:
        columns = list(columns)
        self._columns = {column.name: column for column in columns}
        if len(self._columns) < len(columns):
            ((name, _),) = Counter(column.name for column in columns).most_common(1)
            raise SchemaError(f"Two columns are named {name!r}. Rename one of them.")

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def select(self, names: Iterable[str]) -> "Schema":
        return Schema(self[name] for name in names)

    def with_columns(self, columns: Iterable[Column]) -> "Schema":
        """Add columns. One that reuses a name replaces the old column, in its place."""
        return Schema((self._columns | Schema(columns)._columns).values())

    def expect(
        self,
        types: Mapping[str, Pattern] | Iterable[str],
        *,
        key_values: Mapping[str, Pattern] | None = None,
    ) -> Self:
        """This schema, or one `SchemaError` that lists every way in which it is not as described.

        Args:
            types: Names, or a type for each name: Arrow's, a `Key`, a `Vector`, or a Python type
                such as `float` for all of its kind. None as a count or a dimension allows any.
            key_values: For columns of keys, the type of the values that they stand for.
        """
        typed = types if isinstance(types, Mapping) else dict.fromkeys(as_names(types), object)
        keyed, faults = key_values or {}, []
        for name in {**typed, **keyed}:
            if name not in self:
                faults.append(str(column_not_found(name, self._columns)))
                continue
            column = self[name]
            if not matches(column.type, typed.get(name, object)):
                faults.append(f"{name!r} is {describe(column.type)}, not {describe(typed[name])}.")
            keys = column.list_keys().type if name in keyed and column.list_keys else None
            if name in keyed and (keys is None or not matches(keys, keyed[name])):
                found = "no key values" if keys is None else f"keys for {describe(keys)}"
                faults.append(f"{name!r} has {found}, not keys for {describe(keyed[name])}.")
        if faults:
            raise SchemaError("\n  ".join(["The columns are not as expected:", *faults]))
        return self

    def bare(self) -> "Schema":
        """Names and types alone, which hold on to no step."""
        return Schema(Column(column.name, column.type) for column in self)

    def __getitem__(self, name: str) -> Column:
        try:
            return self._columns[name]
        except (KeyError, TypeError):
            raise column_not_found(name, self._columns) from None

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[Column]:
        return iter(self._columns.values())

    def __len__(self) -> int:
        return len(self._columns)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Schema({', '.join(map(str, self))})"


def as_names(columns: str | Iterable[str]) -> list[str]:
    """One name or several, as a list."""
    return (
        list(columns)
        if isinstance(columns, Iterable) and not isinstance(columns, str)
        else [columns]
    )
