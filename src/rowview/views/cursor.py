"""Walking a view row by row. The cursor holds all position; the view has none."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, repeat
from typing import Any, Self, TypeVar, overload

import numpy as np

from rowview.errors import DataError, ParameterError, RowviewError, SchemaError
from rowview.schema import Batch, Schema
from rowview.schema.roles import Roles
from rowview.schema.schema import as_names
from rowview.views import getters
from rowview.views.dealing import Feed, Placed, merged
from rowview.views.getters import Reader, VectorValue
from rowview.views.passes import Broken, Pass

T = TypeVar("T")
N = TypeVar("N", bound=np.generic)

_BLOCK_ROWS = 8192  # made into Python objects at once: few enough to stay in the processor's cache


class Cursor:
    """Hands out the values of one row at a time, from batches computed ahead of it.

    A cursor serves one thread. A wrong column or type fails when a getter is made, and a value that
    cannot be converted fails when it is asked for.
    """

    __slots__ = (
        *("_before", "_block", "_blocks", "_feed", "_held", "_pass", "_row", "_rows", "_serial"),
        *("roles", "schema"),
    )

    def __init__(self, schema: Schema, feed: Feed, roles: Roles, rows: Pass | None = None) -> None:
        self.schema, self.roles, self._feed, self._pass = schema, roles, feed, rows
        self._blocks: Iterator[Placed] | None = None
        self._block: Batch | None = None
        self._held: list[list[Any]] = []
        self._before = rows.start if rows else 0
        self._serial, self._row, self._rows = 0, -1, 0

    @staticmethod
    def merge(cursors: Iterable["Cursor"]) -> "Cursor":
        """One cursor, in the serial order, from unmoved ones that `View.cursors` gave together."""
        listed = list(cursors)
        if not listed or any(c._blocks or c.schema is not listed[0].schema for c in listed):
            raise ParameterError("merge takes cursors of one set, none of which has been moved.")
        feed = merged([cursor._feed for cursor in listed])
        for cursor in listed:
            cursor._blocks, cursor._feed = iter(()), merged([])
        return Cursor(listed[0].schema, feed, listed[0].roles)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop reading ahead. The cursor is then on no row, and keeps its `state()`."""
        self._feed.close()
        self._blocks = iter(())
        self._leave(self._row + 1)

    def move_next(self) -> bool:
        """Go to the next row. False means that there is none."""
        self._row = row = self._row + 1
        if row < self._rows:
            return True
        return self._next_block()

    @property
    def position(self) -> int:
        """The count of rows before this one; -1 before the first row and after the last."""
        return -1 if self._block is None else self._before + self._row

    @property
    def serial_position(self) -> int:
        """The `position` that one cursor over all the rows would give, for a cursor of a set."""
        return -1 if self._block is None else self._serial + self._row

    @property
    def row_id(self) -> int:
        """64 bits that stay with the row through filters, shuffles and splits."""
        return int(self._current().row_ids[self._row])

    def state(self) -> dict[str, Any]:
        """A few JSON values, from which `cursor(state=)` goes on with the next row."""
        if self._pass is None:
            raise RowviewError("A set of cursors has no state. Give each worker a View.shard.")
        return self._pass.state(self._before + self._row + 1)

    @overload
    def getter(self, column: str, type: type[T]) -> Callable[[], T | None]: ...
    @overload
    def getter(self, column: str, type: type[T], *, missing: T) -> Callable[[], T]: ...
    def getter(self, column: str, type: type[T], *, missing: Any = None) -> Callable[[], Any]:
        """A function that gives the current row's value of a scalar column.

        Args:
            type: A Python type, a NumPy one such as `np.int16`, or `object` for the column's own.
            missing: What a null gives.
        """
        return self._getter(getters.scalars(self.schema[column], type, missing))

    @overload
    def vector_getter(self, column: str, item: type[N]) -> Callable[[], VectorValue[N]]: ...
    @overload
    def vector_getter(  # type: ignore[overload-overlap]
        self, column: str, item: type[bool]
    ) -> Callable[[], VectorValue[np.bool]]: ...
    @overload
    def vector_getter(
        self, column: str, item: type[int]
    ) -> Callable[[], VectorValue[np.int64]]: ...
    @overload
    def vector_getter(
        self, column: str, item: type[float] = ...
    ) -> Callable[[], VectorValue[np.float64]]: ...
    @overload
    def vector_getter(self, column: str, item: type) -> Callable[[], VectorValue[Any]]: ...
    def vector_getter(self, column: str, item: type = float) -> Callable[[], VectorValue[Any]]:
        """A function that gives the current row's value of a vector column, dense or sparse."""
        return self._getter(getters.vectors(self.schema[column], item))

    def features_getter(self) -> Callable[[], VectorValue[np.float64]]:
        """The columns in the role of features, side by side in one vector."""
        if not (names := as_names(self.roles.features)):
            raise _no_role("features")
        return self._getter(getters.features(names))

    def label_getter(self) -> Callable[[], float]:
        """The label: a boolean as 0 or 1, a key as its number, and NaN if it is missing."""
        if self.roles.label is None:
            raise _no_role("label")
        return self._getter(getters.labels(self.roles.label))

    def weight_getter(self) -> Callable[[], float] | None:
        """The weight, which must be finite and not negative. None if no column has that role."""
        name = self.roles.weight
        return None if name is None else self._getter(getters.weights(name))

    def group_getter(self) -> Callable[[], object] | None:
        """The group's id. None if no column has that role."""
        return None if self.roles.group is None else self.getter(self.roles.group, object)

    def _getter(self, read: Reader) -> Callable[[], Any]:
        values: list[Any] = []
        self._held.append(values)

        def get() -> Any:
            try:
                return values[self._row]
            except IndexError:  # the first call in this block
                pass
            return self._fill(values, read)

        return get

    def _fill(self, values: list[Any], read: Reader) -> Any:
        """Convert the current row's value, and the rest of its block up to any that is bad."""
        block, row = self._current(), self._row
        stop = len(block)
        while True:
            try:
                found = read(block.slice(row, stop))
                break
            except DataError as error:
                if stop == row + 1:
                    raise DataError(f"At position {self.position:,}: {error}") from None
                stop = row + (stop - row) // 8 + (stop - row < 8)
        values[:] = [None] * row + found if row else found
        return found[0]

    def _current(self) -> Batch:
        if self._block is None:
            raise RowviewError(
                "The cursor is not on a row. Read values only after move_next() is true."
            )
        return self._block

    def _leave(self, rows: int) -> None:
        """Go to no row, with so many of this block's handed out."""
        self._before += rows
        self._block, self._row, self._rows = None, -1, 0
        for values in self._held:
            values.clear()

    def _next_block(self) -> bool:
        self._leave(self._rows)
        self._blocks = self._blocks or _in_blocks(self._feed.batches)
        try:
            placed = next(self._blocks, None)
        except BaseException as error:
            self._blocks = Broken(error)
            raise
        if placed is None:
            return False
        self._serial, self._block = placed
        self._row, self._rows = 0, len(self._block)
        return True


def tuples(feed: Feed) -> Iterator[tuple[Any, ...]]:
    """Each row as a tuple of Python values, with no Python code run for a row."""

    def blocks() -> Iterator[Iterator[tuple[Any, ...]]]:
        with closing(feed):
            for _, block in _in_blocks(feed.batches):
                columns = [getters.python_values(block.arrow(name)) for name in block.columns]
                yield zip(*columns, strict=True) if columns else repeat((), len(block))

    return chain.from_iterable(blocks())


def _in_blocks(batches: Iterable[Placed]) -> Iterator[Placed]:
    for start, batch in batches:
        if len(batch) > _BLOCK_ROWS:  # in Arrow once, rather than for each slice
            batch = Batch(batch.schema, {n: batch.arrow(n) for n in batch.columns}, batch.row_ids)
        for first in range(0, len(batch), _BLOCK_ROWS):
            yield start + first, batch.slice(first, first + _BLOCK_ROWS)


def _no_role(role: str) -> SchemaError:
    return SchemaError(f"No column is the {role}. Open the cursor with rowview.Roles({role}=...).")
