"""Serving: a fitted step or chain as a function of one row, with no plan and no thread pool."""

import copy
import functools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from rowview.compute.kernels import Array
from rowview.errors import DataError, MissingInputError, ParameterError, SchemaError
from rowview.schema import Batch, Column, Schema, Type
from rowview.schema.batch import Values
from rowview.schema.matrices import to_numpy
from rowview.schema.schema import as_names
from rowview.steps import json_values

if TYPE_CHECKING:
    from rowview.steps.step import Step

Row = Mapping[str, Any]


@dataclass(frozen=True)
class _Stage:
    step: "Step"
    reads: set[str]
    gives: list[str]
    """Those of its new columns that an output or a later stage needs."""


class Predictor:
    """Maps a dict to a dict that is ready for JSON, or a list of them to a list.

    It calls the same `apply` as `transform`, on only the steps that its outputs need. Unless it is
    stateful, any number of threads may share it.

    Attributes:
        input_schema: The keys that every row must have. Their values may be None.
        output_schema: The keys of every result.
    """

    def __init__(
        self,
        steps: Sequence["Step"],
        inputs: Schema,
        outputs: str | Sequence[str],
        top_k: int | None,
        stateful: bool,
    ) -> None:
        if top_k is not None and (not isinstance(top_k, Integral) or top_k < 1):
            raise ParameterError(f"top_k must be a positive integer, not {top_k!r}.")
        schemas = [inputs]
        for step in steps:
            schemas.append(step.schema_after(schemas[-1], frozenset()))
        self.output_schema = schemas[-1].select(as_names(outputs))

        needed, self._stages = set(self.output_schema.names), list[_Stage]()
        for step, schema in reversed(list(zip(steps, schemas, strict=False))):
            if gives := [c.name for c in step.new_columns(schema) if c.name in needed]:
                formulas = step.formulas(step.new_columns(schema))
                reads = {n for f in formulas for c in f.adds if c.name in gives for n in f.reads}
                self._stages.insert(0, _Stage(copy.copy(step), reads, gives))
                needed = needed.difference(gives) | reads
        self.input_schema = Schema(column for column in inputs if column.name in needed)
        self._top_k, self._stateful = top_k, stateful
        self._start()

    @overload
    def __call__(self, rows: Row) -> dict[str, Any]: ...
    @overload
    def __call__(self, rows: Sequence[Row]) -> list[dict[str, Any]]: ...
    def __call__(self, rows: Row | Sequence[Row]) -> Any:
        if isinstance(rows, dict | Mapping):
            return self([rows])[0]
        if not isinstance(rows, list | tuple) or not all(
            isinstance(r, dict | Mapping) for r in rows
        ):
            raise ParameterError(f"A row is a dict with the keys {self.input_schema.names}.")
        if not rows:
            return []
        inputs = [read([_required(row, name) for row in rows]) for name, read in self._readers]
        batch = self._run(inputs, len(rows))
        columns = [json_values.write(batch, name, self._top_k) for name in batch.columns]
        return [dict(zip(batch.columns, row, strict=True)) for row in zip(*columns, strict=True)]

    def into(self, inputs: Mapping[str, Any], outputs: Mapping[str, Array]) -> int:
        """Read whole columns from arrays, write the results into yours, and give the count of rows.

        An input is an array or a SciPy matrix, with a row for each row. An output is like one from
        `allocate`, with at least that many rows. If anything is wrong, nothing is written.
        """
        columns = [json_values.from_array(_required(inputs, c.name), c) for c in self.input_schema]
        if len(counts := {len(array) for _, array in columns}) != 1:
            raise DataError(f"The inputs must have one count of rows, not {sorted(counts)}.")
        rows = counts.pop()
        for name, blank in self.allocate(0).items():
            _check_buffer(name, outputs.get(name), blank, rows)
        if rows:
            batch = self._run(columns, rows)
            results = {name: to_numpy(batch, name) for name in batch.columns}
            for name, result in results.items():
                if not np.can_cast(result.dtype, outputs[name].dtype, "same_kind"):
                    raise DataError(f"{name!r} has nulls, which {outputs[name].dtype} cannot hold.")
            for name, result in results.items():
                outputs[name][:rows] = result
        return rows

    def allocate(self, rows: int) -> dict[str, Array]:
        """Outputs for `into`, with room for this many rows. Sparse vectors become dense."""
        return {n: np.zeros((rows, *a.shape[1:]), a.dtype) for n, a in self._blanks.items()}

    def reset(self) -> None:
        """Forget what a stateful predictor has seen."""
        self._functions = [stage.step.serving(self._stateful) for stage in self._stages]

    def _start(self) -> None:
        self._readers = [(c.name, json_values.reader(c)) for c in self.input_schema]
        self._schemas = functools.lru_cache(maxsize=64)(self._schemas_for)
        nothing = Batch.empty(self.output_schema, self.output_schema.names)
        self._blanks = {name: to_numpy(nothing, name) for name in nothing.columns}
        self.reset()
        with suppress(Exception):  # it only compiles the kernels, and a made-up row may be refused
            self({column.name: json_values.sample(column.type) for column in self.input_schema})
        self.reset()

    def _schemas_for(self, types: tuple[Type, ...]) -> list[Schema]:
        """The schema before each stage and after the last, checked, for inputs of these types."""
        schemas = [Schema(map(Column, self.input_schema.names, types))]
        for stage in self._stages:
            unread = (column for column in stage.step.inputs_ if column.name not in stage.reads)
            after = stage.step.schema_after(schemas[-1].with_columns(unread), frozenset())
            schemas.append(schemas[-1].with_columns(after.select(stage.gives)))
        return schemas

    def _run(self, inputs: list[tuple[Type, Values]], rows: int) -> Batch:
        schemas = self._schemas(tuple(type for type, _ in inputs))
        columns = {
            name: values for (name, _), (_, values) in zip(self._readers, inputs, strict=True)
        }
        ids = np.arange(rows, dtype=np.uint64)
        for stage, function, schema in zip(self._stages, self._functions, schemas, strict=False):
            new = function(Batch(schema, columns, ids))
            columns = columns | {name: new[name] for name in stage.gives}
        return Batch(schemas[-1], columns, ids).select(self._blanks)

    def __getstate__(self) -> dict[str, Any]:
        made_by_start = ("_readers", "_schemas", "_blanks", "_functions")
        return {name: value for name, value in vars(self).items() if name not in made_by_start}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self._start()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, s)) for s in (self.input_schema, self.output_schema))
        return f"Predictor({inputs} -> {outputs})"


def _required(row: Row, name: str) -> Any:
    if name not in row:
        raise MissingInputError(f"The input {name!r} is missing. For no value, pass None.")
    return row[name]


def _check_buffer(name: str, buffer: Any, blank: Array, rows: int) -> None:
    if not (
        isinstance(buffer, np.ndarray)
        and buffer.flags.writeable
        and (buffer.dtype, buffer.ndim, buffer.shape[1:])
        == (blank.dtype, blank.ndim, blank.shape[1:])
        and len(buffer) >= rows
    ):
        found = f"{buffer.dtype} {buffer.shape}" if isinstance(buffer, np.ndarray) else repr(buffer)
        raise SchemaError(
            f"The output {name!r} needs a writable {blank.dtype} array of shape "
            f"{(rows, *blank.shape[1:])} or longer, not {found:.60}. `allocate` makes one."
        )
