"""Your own function, on batches."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.kernels import frozen
from rowview.errors import DataError, ParameterError, SchemaError
from rowview.schema import Batch, Column, Key, Schema, Type, Vector
from rowview.schema.arrow_types import conform, read_type, storage_type
from rowview.schema.casting import cast
from rowview.schema.matrices import to_matrix, to_numpy
from rowview.schema.types import can_stand_for, describe, is_category, is_null, item_of
from rowview.steps.json_values import sample
from rowview.steps.parameters import bad_parameter, require_choice
from rowview.steps.step import Step
from rowview.steps.training import Training
from rowview.views.store import only_chunk
from rowview.views.tables import to_array


class Map(Step):
    """Adds one column, computed by your function from a batch of each input column.

    The function is called from several threads, with batches of any size, so each row's result must
    depend on that row alone. A saved model holds only its name: see `load`.

    Args:
        columns: The function's arguments, in order.
        function: Returns an array, a series or a matrix, with a row for each row.
        output: The new column's name. By default it replaces the only input.
        format: The arguments' form: "numpy" (SciPy for sparse vectors), "polars" or "arrow".
        type: The result's type. By default, what the function gives for a made-up row.
    """

    needs_fit = False

    def __init__(
        self,
        columns: str | Sequence[str],
        function: Callable[..., Any],
        *,
        output: str | None = None,
        format: Literal["numpy", "polars", "arrow"] = "numpy",
        type: Type | None = None,
    ) -> None:
        self.columns = columns
        self.function = function
        self.output = output
        self.format = format
        self.type = type

    def check_parameters(self) -> None:
        require_choice(self, "format", "numpy", "polars", "arrow")
        if not callable(self.function):
            raise bad_parameter(self, "function", "callable")
        if not isinstance(self.type, pa.DataType | Key | Vector | None):
            raise bad_parameter(self, "type", "an Arrow type, a Key or a Vector")
        if self.output is None and len(self.input_names() or ()) != 1:
            raise ParameterError(
                "Map: name the result with output=, as it has no one input to replace."
            )

    def suits(self, type: Type) -> bool:
        return True

    def adds(self, inputs: Schema) -> Sequence[Column]:
        type = self.type_ if hasattr(self, "type_") else self._result_type(inputs)
        return [Column(self._name(inputs), type)]

    def learn(self, data: Training) -> None:
        self.type_ = self._result_type(data.inputs)

    def apply(self, batch: Batch) -> Mapping[str, pa.Array]:
        result, name = self._call(batch, self.inputs_), self._name(self.inputs_)
        if len(result) != len(batch):
            raise DataError(f"Map: the function gave {len(result):,} rows for {len(batch):,}.")
        try:
            if not is_category(self.type_):
                return {name: conform(result, self.type_)}
            if self.type is None and not can_stand_for(read_type(result.type), self.type_):
                raise DataError(f"Some rows give {describe(read_type(result.type))}.")
            return {name: cast(result, self.type_, "The result")}
        except (pa.ArrowException, DataError) as error:
            raise DataError(
                f"Map: {name!r} is not all {describe(self.type_)}. Set type=. {error}"
            ) from None

    def _name(self, inputs: Schema) -> str:
        return inputs.names[0] if self.output is None else self.output

    def _result_type(self, inputs: Schema) -> Type:
        if self.type is not None:
            return read_type(self.type) if isinstance(self.type, pa.DataType) else self.type
        if any(isinstance(c.type, Vector) and None in c.type.shape for c in inputs):
            return pa.null()  # not known until an earlier step is fitted
        # No rows come second, as NumPy takes an empty list of anything for floats.
        failure = None
        for rows in (1, 0):
            try:
                with warnings.catch_warnings(action="ignore"):
                    type = read_type(self._call(_made_up(inputs, rows), inputs).type)
                if not is_null(item_of(type)):
                    return type
            except Exception as error:
                failure = error
        why = f"The function fails with {failure!r}" if failure else "The result has no type"
        raise SchemaError(
            f"{why} when it is tried on no real rows, so give its type=."
        ) from failure

    def _call(self, batch: Batch, inputs: Schema) -> pa.Array:
        result = self.function(*(self._argument(batch, name) for name in inputs.names))
        array = to_array(result, self._name(inputs))
        if isinstance(result, list) and isinstance(array, pa.FixedSizeListArray) and not self.type:
            array = pa.array(result)  # other rows' lists may be of other lengths
        return only_chunk(array) if isinstance(array, pa.ChunkedArray) else array

    def _argument(self, batch: Batch, name: str) -> Any:
        if self.format != "numpy":
            return (
                batch.arrow(name) if self.format == "arrow" else pl.Series(name, batch.arrow(name))
            )
        type = batch.schema[name].type
        if isinstance(type, Vector) and type.sparse:
            return to_matrix(batch, [name]).copy()
        return frozen(to_numpy(batch, name))


def _made_up(inputs: Schema, rows: int) -> Batch:
    columns = {c.name: pa.array([sample(c.type)] * rows, storage_type(c.type)) for c in inputs}
    return Batch(inputs, columns, np.arange(rows, dtype=np.uint64))
