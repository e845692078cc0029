"""Several columns as one vector."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from rowview.columns.each import Names
from rowview.columns.statistics import as_floats
from rowview.compute.kernels import Array
from rowview.errors import DataError
from rowview.schema import Batch, Buffers, Column, Dense, Schema, Type, Vector
from rowview.schema.matrices import as_sparse, feature_names, side_by_side
from rowview.schema.types import is_numeric, item_of, same, width
from rowview.steps.step import Step


class Concat(Step):
    """Puts numbers and vectors side by side, keeping their slot names.

    The vector is sparse if any input is. It is float32 if that holds every input exactly,
    and float64 otherwise. A null stays null in a dense vector; a sparse one cannot hold it, so
    there it is an error.

    Args:
        columns: Numbers or vectors of numbers. By default, all of those.
        output: The new column's name.
    """

    wants = "numbers or vectors of numbers"
    fix = "Turn text into vectors with NGrams, and categories with OneHot."
    needs_fit = False

    def __init__(self, columns: Names = None, *, output: str = "features") -> None:
        self.columns = columns
        self.output = output

    def suits(self, type: Type) -> bool:
        return is_numeric(type)

    def adds(self, inputs: Schema) -> Sequence[Column]:
        widths = [width(column.type) for column in inputs]
        size = None if None in widths else sum(filter(None, widths))
        is_sparse = any(isinstance(column.type, Vector) and column.type.sparse for column in inputs)
        type = Vector(pa.float32() if _is_narrow(inputs) else pa.float64(), (size,), is_sparse)
        tags = frozenset[str]().union(*(column.tags for column in inputs))
        return [Column(self.output, type, partial(_slot_names, inputs), tags=tags)]

    def apply(self, batch: Batch) -> Mapping[str, Buffers]:
        inputs = batch.schema.select(self.inputs_.names)
        dtype = np.float32 if _is_narrow(inputs) else np.float64
        columns = {name: batch[name] for name in inputs.names}
        dense = {name: column for name, column in columns.items() if isinstance(column, Dense)}
        with_nulls = [name for name, column in dense.items() if column.valid is not None]
        if len(dense) == len(columns):
            values = np.concatenate(
                [as_floats(column) for column in dense.values()], 1, dtype=dtype
            )
            valid = np.concatenate([*map(_valid, dense.values())], 1) if with_nulls else None
            return {self.output: Dense(values, valid)}
        if with_nulls:
            raise DataError(
                f"Concat: a sparse vector cannot hold nulls. Impute {with_nulls} first."
            )
        return {
            self.output: side_by_side([as_sparse(column) for column in columns.values()], dtype)
        }


def _valid(column: Dense) -> Array:
    valid = np.ones(column.values.shape, bool) if column.valid is None else column.valid
    return valid.reshape(len(column), -1)


def _is_narrow(inputs: Schema) -> bool:
    exact = (pa.float32(), pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16())
    return all(any(same(item_of(column.type), type) for type in exact) for column in inputs)


def _slot_names(inputs: Schema) -> list[str]:
    return [name for column in inputs for name in feature_names(column)]
