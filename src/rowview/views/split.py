"""Dividing rows into a training part and a test part."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.hashing import combine, salted
from rowview.compute.kernels import Array
from rowview.errors import DataError, ParameterError, SchemaError
from rowview.schema import Batch, Column, Dense
from rowview.schema.keys import hash_values
from rowview.schema.types import is_category, is_number, is_time
from rowview.views.expressions import with_expressions
from rowview.views.formulas import Computed, Formula
from rowview.views.plan import Plan
from rowview.views.relational import Filtered, unused_name


class Side(Filtered):
    """One part of a split. Every row belongs to one part, so the flag may not be null."""

    def __init__(self, source: Plan, flag: str, is_test: bool) -> None:
        super().__init__(source, flag)
        self.is_test = is_test

    def keep(self, flags: pa.Array) -> Array:
        if flags.null_count:
            raise DataError("Rows with no time belong to neither part of a split. Filter them out.")
        return super().keep(flags) == self.is_test

    def __str__(self) -> str:
        return f"split: the {'test' if self.is_test else 'training'} part"


def split(
    source: Plan,
    test: float,
    seed: int,
    stratify: Sequence[str],
    group: Sequence[str],
    time: str | None,
    at: Any,
) -> tuple[Plan, Plan]:
    if not isinstance(test, Real) or not 0 < test < 1:
        raise ParameterError(f"test is a share of the rows, between 0 and 1, not {test!r}.")
    if not isinstance(seed, Integral):
        raise ParameterError(f"seed must be an integer, not {seed!r}.")
    if bool(stratify) + bool(group) + (time is not None) > 1:
        raise ParameterError("A split takes only one of stratify=, group= and time=.")
    if at is not None and time is None:
        raise ParameterError("at= needs time=, the column to compare it with.")
    for column in source.schema.select([*stratify, *group]):
        if not is_category(column.type):
            raise SchemaError(f"Cannot split by {column}. Name a column of ids or labels.")

    flag = unused_name(source.schema)
    if time is not None:
        is_test = _is_late(source.schema[time], test, at)
    else:
        # Splitting a part again with the same draws would leave one side empty.
        salt = int(seed) + (sum(isinstance(node, Side) for _, node in source.walk()) << 48)
        draws = Formula(group, [Column(flag, pa.float64())], partial(_draw, flag, group, salt))
        source, draw = Computed(source, [draws], f"draw with seed {seed}"), pl.col(flag)
        is_test = draw < test
        if stratify:
            classes = pl.selectors.by_name(stratify)
            is_test = draw.rank("ordinal").over(classes) <= (pl.len().over(classes) * test).round()
    rule: dict[str, Any] = {"time": time, "stratify": stratify or None, "group": group or None}
    rule |= {"test": test} if at is None else {"at": at}
    title = ", ".join(f"{name}={value}" for name, value in rule.items() if value is not None)
    flagged = with_expressions(source, [is_test.alias(flag)], f"choose by {title}")
    return Side(flagged, flag, is_test=False), Side(flagged, flag, is_test=True)


def uniform(words: Array, salt: int) -> Array:
    """A number in [0, 1) for each uint64, such as a row id."""
    return (salted(words, salt) >> np.uint64(11)) * 2.0**-53


def _draw(name: str, group: Sequence[str], salt: int, batch: Batch) -> Mapping[str, Dense]:
    words = np.zeros(len(batch), np.uint64) if group else batch.row_ids
    for column in group:
        words = combine(words, hash_values(batch[column]))
    return {name: Dense(uniform(words, salt))}


def _is_late(column: Column, test: float, at: Any) -> pl.Expr:
    if not (is_time(column.type) or is_number(column.type)):
        raise SchemaError(f"A time must be a date, a timestamp or a number, not {column}.")
    times = pl.selectors.by_name(column.name).as_expr()
    if is_number(column.type):
        times = times.fill_nan(None) if pa.types.is_floating(column.type) else times
    if at is None:
        first_late = (pl.len() - (pl.len() * test).round().clip(1)).cast(pl.Int64)
        return times >= times.sort().get(first_late)
    if is_number(column.type) and isinstance(at, Real):
        return times >= pl.lit(at)
    if not is_time(column.type) or not isinstance(at, str | date | np.datetime64):
        raise ParameterError(f"at={at!r} cannot be compared with {column}.")
    return times >= instant(at, column)


def instant(at: Any, column: Column) -> pl.Expr:
    """`at` as a timestamp like the column's. Without a zone of its own it takes the column's."""
    try:
        moment = datetime.fromisoformat(str(at))
    except ValueError:
        raise ParameterError(f"at={at!r} is not a date such as '2024-03-31'.") from None
    zone = getattr(column.type, "tz", None)
    if moment.tzinfo is None:
        return pl.lit(moment).dt.replace_time_zone(zone)
    if zone is None:
        raise ParameterError(f"at={at!r} has a time zone, and {column} has none.")
    return pl.lit(moment).dt.convert_time_zone(zone)
