"""Polars expressions over a plan: batch by batch where that is the same, and whole where not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import polars as pl
import pyarrow as pa

from rowview.errors import DataError, ParameterError, SchemaError
from rowview.schema import Batch, Column, Schema
from rowview.schema.arrow_types import conform, read_schema, storage_schema
from rowview.views.formulas import Computed, Formula, recalled
from rowview.views.frames import from_polars, to_polars
from rowview.views.plan import Plan
from rowview.views.running import collect
from rowview.views.store import only_chunk


def with_expressions(source: Plan, expressions: Iterable[pl.Expr], title: str = "") -> Plan:
    """`source` with the columns that Polars' `with_columns` would add."""
    blank = to_polars(storage_schema(source.schema).empty_table()).lazy()
    expressions = list(expressions)
    formulas = [_formula(source, blank, expression) for expression in expressions]
    return Computed(source, formulas, title or f"compute {', '.join(map(str, expressions))}")


def _formula(source: Plan, blank: pl.LazyFrame, expression: pl.Expr) -> Formula:
    if not isinstance(expression, pl.Expr):
        raise ParameterError(
            f"Expected a Polars expression, such as pl.col('x') > 0, not {expression!r}."
        )
    source.schema.select(dict.fromkeys(expression.meta.root_names()))
    try:
        results = read_schema(blank.select(expression).collect_schema().to_arrow())
        meta = expression.meta
        separable = meta.is_row_separable(schema=blank.collect_schema())
        reads = _columns_read(blank, expression)
    except pl.exceptions.PolarsError as error:
        raise SchemaError(f"Polars cannot compute {expression}: {error}") from None
    adds = list(results)
    if len(reads) == len(adds) == 1 and meta.is_column_selection(allow_aliasing=True):
        copy = source.schema[reads[0]].renamed(adds[0].name)  # with its keys and slot names
        return Formula(reads, [copy], partial(_copy, reads[0], copy.name))
    evaluate = partial(_evaluate, expression, reads, adds)
    if separable:
        return Formula(reads, adds, evaluate)
    return recalled(adds, partial(_evaluate_whole, source, reads, results, evaluate))


def _columns_read(blank: pl.LazyFrame, expression: pl.Expr) -> list[str]:
    def selected(frame: pl.LazyFrame) -> list[str]:
        return [
            name for part in _selections(expression) for name in frame.select(part).collect_schema()
        ]

    names = blank.collect_schema().names()
    chosen = selected(blank)
    reads = [name for name in names if name in {*chosen, *expression.meta.root_names()}]
    try:  # a selection by position means something else among fewer columns
        return (
            reads if selected(blank.select(map(pl.selectors.by_name, reads))) == chosen else names
        )
    except pl.exceptions.PolarsError:
        return names


def _selections(expression: pl.Expr) -> Iterator[pl.Expr]:
    """The parts of an expression, such as `pl.all()`, that select columns without naming them."""
    if expression.meta.has_multiple_outputs():
        if parts := expression.meta.pop():
            for part in parts:
                yield from _selections(part)
        elif expression.meta.is_column_selection():
            yield expression


def _copy(old: str, new: str, batch: Batch) -> Mapping[str, pa.Array]:
    return {new: batch.columns[old]}


def _evaluate(
    expression: pl.Expr, reads: Sequence[str], adds: Sequence[Column], batch: Batch
) -> Mapping[str, pa.Array]:
    # Polars gives the rows of a frame with columns, so one that reads none is lent the row ids.
    inputs = batch.select(reads).to_arrow() if reads else pa.table([batch.row_ids], ["\0"])
    try:
        results = from_polars(to_polars(inputs).with_columns(expression))
    except pl.exceptions.PolarsError as error:
        raise DataError(f"Polars cannot compute {expression}: {error}") from None
    return {column.name: conform(only_chunk(results[column.name]), column.type) for column in adds}


def _evaluate_whole(
    source: Plan, reads: Sequence[str], results: Schema, evaluate: partial[Mapping[str, pa.Array]]
) -> Batch:
    everything = collect(source, reads, title="Reading")
    if not len(everything):
        return Batch.empty(results, results.names)
    return Batch(results, evaluate(everything), everything.row_ids)
