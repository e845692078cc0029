"""Changing the type of columns."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from rowview.columns.each import EachColumn, Names
from rowview.errors import DataError, SchemaError
from rowview.schema import TEXT, Batch, Column, Key, Sparse, Type, Vector
from rowview.schema.arrow_arrays import with_items
from rowview.schema.arrow_types import read_type, storage_type
from rowview.schema.batch import Values
from rowview.schema.casting import cast
from rowview.schema.types import describe, is_category, is_null, is_number, item_of
from rowview.steps.parameters import bad_parameter
from rowview.steps.training import Training

_PYTHON_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: TEXT}


class Cast(EachColumn):
    """Converts scalars, or the items of vectors, to another type.

    A value that does not fit or cannot be parsed is an error; only floats may round. Blank text
    and, for a type that has none, NaN become null.

    Args:
        columns: By default, every column that could be converted.
        to: An Arrow type or its name; `bool`, `int`, `float` or `str`; or a `Key`.
        output: A name for each result. By default it replaces its input.
    """

    wants = "numbers, text, times or keys, or vectors of them"
    needs_fit = False

    def __init__(self, columns: Names = None, *, to: Any = "float32", output: Names = None) -> None:
        self.columns = columns
        self.to = to
        self.output = output

    def check_parameters(self) -> None:
        self._asked_for()

    def suits(self, type: Type) -> bool:
        return is_category(item_of(type)) or is_null(type)

    def learn(self, data: Training) -> None:
        self.type_ = self._asked_for()

    def result(self, column: Column) -> Column:
        item = self.type_ if hasattr(self, "type_") else self._asked_for()
        try:
            cast(pa.nulls(1, storage_type(item_of(column.type))), item, repr(column.name))
        except DataError as error:
            raise SchemaError(str(error)) from None
        if not isinstance(column.type, Vector):
            return Column(column.name, item)
        if column.type.sparse and not is_number(item):
            raise SchemaError(f"A sparse vector holds numbers, not {describe(item)}.")
        return replace(column, type=replace(column.type, item=item), list_keys=None)

    def convert(self, batch: Batch, name: str) -> Values:
        def items(array: pa.Array) -> pa.Array:
            return cast(array, self.type_, f"Column {name!r}")

        type = batch.schema[name].type
        if isinstance(type, Vector) and type.sparse:
            sparse = batch.get(name, Sparse)
            return replace(
                sparse, values=items(pa.array(sparse.values)).to_numpy(zero_copy_only=False)
            )
        return with_items(batch.arrow(name), items)

    def _asked_for(self) -> Type:
        type = self.to
        try:
            if isinstance(type, str):
                type = TEXT if type == "text" else pa.type_for_alias(type)
            elif not isinstance(type, pa.DataType | Key):
                type = _PYTHON_TYPES.get(type) or pa.from_numpy_dtype(type)
        except (TypeError, ValueError, pa.ArrowException):
            type = None
        type = read_type(type) if isinstance(type, pa.DataType) else type
        if not is_category(type) or (isinstance(type, Key) and not type.count):
            raise bad_parameter(self, "to", "a type of numbers, text, times or keys")
        return type
