"""What a step is given to learn from, and how `fit`'s arguments become that."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.errors import DataError, ParameterError, SchemaError, SkippedRowsWarning
from rowview.schema import Batch, Column, Schema
from rowview.schema.arrow_types import conform, read_type
from rowview.schema.roles import weights_of
from rowview.views.formulas import Computed, recalled
from rowview.views.frames import Table
from rowview.views.opening import view
from rowview.views.running import collect
from rowview.views.store import only_chunk
from rowview.views.tables import to_table
from rowview.views.view import View

# `y` and `sample_weight` travel through a chain as columns, so that they stay with their rows.
Y = "<y>"
SAMPLE_WEIGHT = "<sample_weight>"


@dataclass(frozen=True)
class Training:
    """The argument of `Step.learn`.

    Attributes:
        view: The training rows. Each pass over it runs the earlier steps again, so a step that
            makes several keeps what it needs in a `Store`.
        inputs: The columns that the step reads, with their annotations.
        label: The label's column, for a step that has one.
        weight: The weight's column, if there is one.
        validation: Held-out rows with the same inputs, label and weight.
        resume: True if the step holds an earlier fit, to go on from. Views made earlier share its
            arrays, so they must be copied before they are changed.
        partial: True for `partial_fit`, whose rows are only some of the data.
        keep: True if the caller is about to transform these same rows.
        classes: The classes that `partial_fit` was told to expect.
    """

    view: View
    inputs: Schema
    label: str | None = None
    weight: str | None = None
    validation: View | None = None
    resume: bool = False
    partial: bool = False
    keep: bool = False
    classes: Any = None


def labelled(rows: View, y: Any = None, sample_weight: Any = None) -> View:
    """`rows` with `y` and `sample_weight` as columns, matched by position."""
    for name, values in {Y: y, SAMPLE_WEIGHT: sample_weight}.items():
        if values is not None:
            rows = _with_array(rows, name, _one_column(values, name))
    return rows


def columns_given_as(y: Any, rows: View) -> set[str]:
    """The column of labelled `rows` that `y` was taken from, as in `fit(frame, frame["price"])`."""
    if not isinstance(name := getattr(y, "name", None), str) or name not in rows.schema:
        return set()
    own, given = rows.select(name, Y).to_polars()
    return {name} if own.equals(given) else set()


def validation_view(validation: Any, names: Sequence[str]) -> View | None:
    """Validation data: rows that hold their labels, or a tuple `(X, y)` or `(X, y, weights)`."""
    if validation is None:
        return None
    rows, *roles = validation if isinstance(validation, tuple) else (validation,)
    if len(roles) > 2:
        raise ParameterError("validation is a view, a frame, (X, y) or (X, y, sample_weight).")
    return labelled(view(rows, names), *roles)


def _one_column(values: Any, name: str) -> pa.Array:
    if isinstance(values, str):
        raise ParameterError(f"{name[1:-1]} takes values. Name a column when you make the step.")
    if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
        values = values[:, 0]
    table = to_table(values)
    if table.num_columns != 1:
        raise SchemaError(f"{name[1:-1]} must be one column, not {table.num_columns}.")
    array = only_chunk(table[0])
    return conform(array, read_type(array.type))


def _with_array(rows: View, name: str, array: pa.Array) -> View:
    plan = rows.plan
    if isinstance(plan, Table):
        _require_length(name, array, plan.table.num_rows)
        return View(Table(plan.table.append_column(name, array)))
    column = Column(name, read_type(array.type))
    formula = recalled([column], partial(_by_position, rows, column, array))
    return View(Computed(plan, [formula], f"attach {name}"))


def _by_position(rows: View, column: Column, array: pa.Array) -> Batch:
    ids = collect(rows.plan, []).row_ids
    _require_length(column.name, array, len(ids))
    return Batch(Schema([column]), {column.name: array}, ids)


def _require_length(name: str, array: pa.Array, rows: int) -> None:
    if len(array) != rows:
        raise DataError(f"{name[1:-1]} has {len(array):,} values for {rows:,} rows.")


def row_weights(batch: Batch, weight: str | None) -> Array:
    """Each row's weight as a float64: 1 without a weight column, and never negative or missing."""
    return np.ones(len(batch)) if weight is None else weights_of(batch, weight)


def report_skipped(step: object, skipped: int, used: int, why: str) -> int:
    """Warn of training rows that were left out, and give their count. No rows left is an error."""
    name = type(step).__name__
    if not used:
        reason = f": all {skipped:,} have {why}" if skipped else ""
        raise DataError(f"{name} has no rows to learn from{reason}.")
    if skipped:
        warnings.warn(f"{name} skipped {skipped:,} rows with {why}.", SkippedRowsWarning, 2)
    return skipped
