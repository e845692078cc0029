"""Side data by key, carried inside the model."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from rowview.columns.each import Names
from rowview.errors import DataError, SchemaError
from rowview.schema import Batch, Column, Schema, Type
from rowview.schema.types import can_stand_for, is_category
from rowview.steps.step import Step, derived
from rowview.steps.training import Training
from rowview.views.formulas import OnDemand
from rowview.views.join import Matches
from rowview.views.opening import view
from rowview.views.running import collect
from rowview.views.view import View


class Lookup(Step):
    """Adds the columns of a small table, matched by key. The table is saved with the model.

    Every row stays, in its place: one with no match, or with a null key, gets nulls.

    Args:
        on: The key's columns, under the same names in the data and in the table.
        table: A frame or a view, with one row for each key.
        values: The table's columns to add. By default, all but the key.
    """

    input_parameter = "on"
    wants = "text, numbers or times"
    fix = "Look up the raw values, before ToKey."
    learns_in_parts = True  # it reads only its table
    table_: pl.DataFrame

    def __init__(self, on: str | Sequence[str], table: Any, *, values: Names = None) -> None:
        self.on = on
        self.table = table
        self.values = values

    def suits(self, type: Type) -> bool:
        return isinstance(type, pa.DataType) and is_category(type)

    def adds(self, inputs: Schema) -> Sequence[Column]:
        side = self._rows.schema if hasattr(self, "table_") else self._chosen().schema
        for column in inputs:
            if not can_stand_for(column.type, side[column.name].type):
                raise SchemaError(f"The data has {column}, but the table has {side[column.name]}.")
        return [column for column in side if column.name not in inputs]

    def learn(self, data: Training) -> None:
        self.table_ = self._chosen().to_polars()
        keys = self.table_.select(pl.selectors.by_name(data.inputs.names)).drop_nulls()
        if len(repeated := keys.filter(keys.is_duplicated())):
            raise DataError(
                f"Lookup: the table has several rows for {repeated.row(0, named=True)}."
            )

    def apply(self, batch: Batch) -> Mapping[str, pa.Array]:
        starts, counts = self._matches.find(batch)
        found = self._matches.order.take(pa.array(starts, mask=counts == 0))
        return OnDemand(
            {name: partial(self._rows.arrow(name).take, found) for name in self._rows.columns}
        )

    def saved_parameters(self) -> dict[str, Any]:
        """Whatever the table came from, the file holds its rows."""
        table = self.table_ if self.is_fitted else self._chosen().to_polars()
        return super().saved_parameters() | {"table": table}

    def _chosen(self) -> View:
        table = view(self.table)
        return table if self.values is None else table.select(self.on, self.values)

    @derived
    def _rows(self) -> Batch:
        plan = view(self.table_).plan
        return collect(plan, plan.schema.names)

    @derived
    def _matches(self) -> Matches:
        return Matches(view(self.table_).plan, self.inputs_.names)
