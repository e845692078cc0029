"""What each column is to a window, and the columns that a window has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from rowview.schema import Column, Key, Schema, Vector
from rowview.schema.clock import plain_clock


@dataclass(frozen=True)
class Roles:
    """Column names by role. `categorical` holds those of any role that are categories."""

    series: Sequence[str]
    time: str
    target: Sequence[str]
    static: Sequence[str]
    observed: Sequence[str]
    known: Sequence[str]
    categorical: frozenset[str]

    @property
    def varying(self) -> list[str]:
        return [*self.observed, *self.known]

    def numbers(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.categorical]

    def categories(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.categorical]


@dataclass(frozen=True)
class Shape:
    """Which runs of steps are windows. With `first_only`, a series gives at most one."""

    history: int
    horizon: int
    stride: int
    min_history: int
    gaps: str
    first_only: bool = False


def window_schema(
    inputs: Schema, roles: Roles, shape: Shape, categories: Mapping[str, pa.Array] | None
) -> Schema:
    """The columns of a window. Before `fit` there are no `categories`, and so no counts."""

    def slots(names: Sequence[str]) -> Callable[[], Sequence[str]]:
        return partial(list, names)

    def numbers(name: str, steps: tuple[int, ...], names: Sequence[str]) -> list[Column]:
        size = (*steps, len(names))
        return [
            Column(name, Vector(pa.float32(), size), slots(names)),
            Column(f"{name}_mask", Vector(pa.bool_(), size), slots(names)),
        ]

    def keys(name: str, steps: tuple[int, ...], names: Sequence[str]) -> Column:
        counts = None if categories is None else tuple(len(categories[n]) + 1 for n in names)
        key = Key(None if counts is None else max(counts, default=1))
        return Column(name, Vector(key, (*steps, len(names))), slots(names), key_counts=counts)

    past, future = (shape.history,), (shape.horizon,)
    time = plain_clock(inputs[roles.time].type).type
    return Schema(
        [
            *inputs.select(roles.series),
            *numbers("static_numeric", (), roles.numbers(roles.static)),
            keys("static_categorical", (), roles.categories(roles.static)),
            *numbers("historical_numeric", past, roles.numbers(roles.varying)),
            keys("historical_categorical", past, roles.categories(roles.varying)),
            *numbers("future_numeric", future, roles.numbers(roles.known)),
            keys("future_categorical", future, roles.categories(roles.known)),
            *numbers("target", future, roles.target),
            *numbers("historical_target", past, roles.target),
            Column("historical_mask", Vector(pa.bool_(), past)),
            Column("historical_time", Vector(time, past)),
            Column("future_time", Vector(time, future)),
        ]
    )
