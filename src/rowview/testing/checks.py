"""One small check for each promise."""

import copy
import json
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import clone

from rowview.compute.settings import using
from rowview.errors import ColumnNotFoundError, DataError
from rowview.schema.arrow_types import storage_schema
from rowview.steps import json_values
from rowview.steps.estimator import Estimator, NotFittedError
from rowview.steps.saving import load
from rowview.testing.comparing import assert_same_rows, assert_same_values, has_nan
from rowview.views.opening import read, view
from rowview.views.running import collect
from rowview.views.store import serialize
from rowview.views.view import View

_IN_A_NEW_PROCESS = """
import sys, rowview
model, rows, results = sys.argv[1:]
rowview.load(model).transform(rowview.read(rows)).write(results)
"""


@dataclass(frozen=True)
class Case:
    """A step, its data, and what it gave when first fitted on that."""

    unfitted: Estimator
    fitted: Estimator
    table: pa.Table
    expected: pa.Table
    tolerance: float
    custom: Mapping[str, Any] | None

    @property
    def is_rowwise(self) -> bool:
        return not any(step.returns_frame for step in self.fitted.leaves())

    def result(self, table: pa.Table) -> pa.Table:
        return self.fitted.transform(view(table)).to_arrow()

    def expect(self, found: pa.Table, expected: pa.Table | None = None) -> None:
        assert_same_rows(found, self.expected if expected is None else expected, self.tolerance)


def check_step(
    step: Estimator, data: Any, *, tolerance: float = 0.0, custom: Mapping[str, Any] | None = None
) -> None:
    """Fit copies of a step or a chain on `data`, and raise if it breaks a promise.

    Args:
        step: An unfitted step. Give it a `random_state` if it has one.
        data: A small table with its inputs and its label.
        tolerance: The relative error allowed between batch sizes, for a step that computes through
            BLAS, torch or another library's model.
        custom: What `load` needs. The model is then loaded in this process, and not in a new one.
    """
    table = view(data).to_arrow()
    before = serialize(table)
    fitted = clone(step).fit(view(table))
    case = Case(step, fitted, table, fitted.transform(view(table)).to_arrow(), tolerance, custom)
    for check in CHECKS:
        try:
            check(case)
        except Exception as error:
            error.add_note(
                f"{type(step).__name__} broke the promise: {check.__name__.replace('_', ' ')}"
            )
            raise
    assert serialize(table).equals(before), f"{type(step).__name__} modified its input"


def the_schema_is_known_before_the_rows(case: Case) -> None:
    rows = view(case.table)
    assert case.expected.schema == storage_schema(case.fitted.transform(rows).schema)
    foreseen = clone(case.unfitted).schema_after(rows.schema, case.fitted.reserved())
    assert foreseen.names == case.expected.column_names
    case.expected.validate(full=True)


def columns_are_found_by_name(case: Case) -> None:
    names = case.table.column_names
    shuffled = case.table.select(names[::-1]).add_column(0, "a stranger", case.table[0])
    case.expect(case.result(shuffled).select(case.expected.column_names))
    with _raises(ColumnNotFoundError):
        case.fitted.transform(view(case.table).drop(case.fitted.inputs_.names))


def batches_and_threads_change_nothing(case: Case) -> None:
    for threads, batch_rows in ((1, 1), (3, 7)):
        with using(threads=threads, batch_rows=batch_rows):
            case.expect(case.result(case.table))


def a_row_does_not_depend_on_other_rows(case: Case) -> None:
    if case.is_rowwise:
        some = np.arange(len(case.table))[::-2]
        case.expect(case.result(case.table.take(some)), case.expected.take(some))
        case.expect(case.result(case.table.slice(1)), case.expected.slice(1))


def a_seeded_fit_is_the_same_on_any_threads(case: Case) -> None:
    for threads in (1, 3):
        with using(threads=threads):
            case.expect(clone(case.unfitted).fit_transform(view(case.table)).to_arrow())


def no_rows_give_no_rows(case: Case) -> None:
    if case.is_rowwise:
        case.expect(case.result(case.table.slice(0, 0)), case.expected.slice(0, 0))


def nulls_give_a_result_or_a_clear_error(case: Case) -> None:
    if not case.is_rowwise:
        return
    positions = np.arange(len(case.table))
    first_is_null = pa.array(positions, mask=positions == 0)
    for name in case.fitted.inputs_.names:
        at = case.table.column_names.index(name)
        try:
            found = case.result(
                case.table.set_column(at, name, case.table[name].take(first_is_null))
            )
        except DataError:
            continue
        case.expect(found.slice(1), case.expected.slice(1))
        for result, column in zip(found.column_names, found.columns, strict=True):
            assert has_nan(case.expected[result]) or not has_nan(column), f"NaN in {result!r}"


def the_predictor_gives_what_transform_does(case: Case) -> None:
    if not case.is_rowwise:
        return
    predictor, table = case.fitted.predictor(), case.table.slice(0, 20)
    names = predictor.output_schema.names
    batch = collect(case.fitted.transform(view(table)).plan, names)
    rows = table.select(predictor.input_schema.names).to_pylist()
    for served in (predictor(rows), [predictor(row) for row in rows]):
        json.dumps(served, allow_nan=False)
        for name in names:
            expected = json_values.write(batch, name, None)
            assert_same_values([row[name] for row in served], expected, case.tolerance)


def it_must_be_fitted_first(case: Case) -> None:
    if case.unfitted.needs_fit:
        with _raises(NotFittedError):
            clone(case.unfitted).transform(view(case.table))


def a_view_keeps_the_model_it_was_made_with(case: Case) -> None:
    step = copy.deepcopy(case.fitted)
    earlier = step.transform(view(case.table))
    doubled = view(pa.concat_tables([case.table.slice(len(case.table) // 2), case.table]))
    again = doubled if case.is_rowwise else view(case.table)
    (step.partial_fit if step.incremental else step.fit)(again)
    case.expect(earlier.to_arrow())


def it_survives_pickling(case: Case) -> None:
    case.expect(pickle.loads(pickle.dumps(case.fitted)).transform(view(case.table)).to_arrow())


def it_survives_saving(case: Case) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, rows, results = (Path(folder, name) for name in ("step.rv", "in.arrow", "out.arrow"))
        case.fitted.save(model)
        loaded = load(model, custom=case.custom).transform(view(case.table))
        assert _annotations(loaded) == _annotations(case.fitted.transform(view(case.table)))
        if case.custom is None:
            view(case.table).write(rows)
            subprocess.run(
                [sys.executable, "-c", _IN_A_NEW_PROCESS, model, rows, results], check=True
            )
            loaded = read(results)
        case.expect(loaded.to_arrow())


CHECKS: list[Callable[[Case], None]] = [
    the_schema_is_known_before_the_rows,
    columns_are_found_by_name,
    batches_and_threads_change_nothing,
    a_row_does_not_depend_on_other_rows,
    a_seeded_fit_is_the_same_on_any_threads,
    no_rows_give_no_rows,
    nulls_give_a_result_or_a_clear_error,
    the_predictor_gives_what_transform_does,
    it_must_be_fitted_first,
    a_view_keeps_the_model_it_was_made_with,
    it_survives_pickling,
    it_survives_saving,
]


def _annotations(rows: View) -> list[object]:
    return [(column, column.slot_names, column.key_values) for column in rows.schema]


@contextmanager
def _raises(expected: type[Exception]) -> Iterator[None]:
    try:
        yield
    except expected:
        return
    raise AssertionError(f"Expected {expected.__name__}")
