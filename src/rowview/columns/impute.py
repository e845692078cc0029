"""Filling in what is missing."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils import Tags

from rowview.columns.categories import commonest, count_categories
from rowview.columns.each import EachCategory, EachColumn, Names
from rowview.columns.statistics import as_floats, is_dense_numeric, moments, quantiles
from rowview.compute.moments import COUNT, MEAN
from rowview.errors import DataError, ParameterError
from rowview.schema import Batch, Column, Dense, Schema, Type, Vector
from rowview.schema.batch import Values
from rowview.schema.casting import cast
from rowview.schema.matrices import to_numpy
from rowview.schema.types import is_category, item_of, same
from rowview.steps.parameters import require_choice
from rowview.steps.training import Training
from rowview.views.formulas import Formula, OnDemand

_AVERAGES = ("mean", "median")


class Impute(EachCategory):
    """Replaces nulls and NaN.

    Args:
        columns: By default, all that the strategy suits.
        output: A name for each result. By default it replaces its input.
        strategy: "mean" or "median" for numbers and dense vectors, which become floats.
            "most_frequent" or "constant" for any scalar, which keeps its type.
        fill_value: The constant. With another strategy, it fills a column that had no value at all
            in training, which is otherwise an error.
        add_indicator: Also add "<name>_missing", which is true where a value was filled in.

    Attributes:
        statistics_: What each column is filled with.
    """

    wants = "numbers or dense vectors for an average, or else a scalar"

    def __init__(
        self,
        columns: Names = None,
        *,
        output: Names = None,
        strategy: Literal["mean", "median", "most_frequent", "constant"] = "mean",
        fill_value: Any = None,
        add_indicator: bool = False,
    ) -> None:
        self.columns = columns
        self.output = output
        self.strategy = strategy
        self.fill_value = fill_value
        self.add_indicator = add_indicator

    def check_parameters(self) -> None:
        require_choice(self, "strategy", *_AVERAGES, "most_frequent", "constant")
        require_choice(self, "add_indicator", True, False)
        if self.strategy == "constant" and self.fill_value is None:
            raise ParameterError("Impute: strategy='constant' needs a fill_value.")
        if self.strategy in _AVERAGES and not isinstance(self.fill_value, Real | None):
            raise ParameterError(
                f"Impute: an average cannot be {self.fill_value!r}. Use strategy='constant'."
            )

    def suits(self, type: Type) -> bool:
        return is_dense_numeric(type) if self.strategy in _AVERAGES else is_category(type)

    def names_for(self, X: Any) -> Sequence[str]:
        return EachColumn.names_for(self, X) if self.strategy in _AVERAGES else super().names_for(X)

    def learn(self, data: Training) -> None:
        plan, names = data.view.plan, data.inputs.names
        self.statistics_: dict[str, Any] = {}
        if self.strategy in _AVERAGES:
            if self.strategy == "mean":
                found = {
                    n: np.where(m[COUNT], m[MEAN], np.nan) for n, m in moments(plan, names).items()
                }
            else:
                found = {n: q[0] for n, q in quantiles(plan, names, np.array([0.5])).items()}
            for name, averages in found.items():
                if (unknown := np.isnan(averages)).any():
                    averages[unknown] = self._constant(name)
                self.statistics_[name] = averages
            return
        counts = count_categories(data.view, names) if self.strategy == "most_frequent" else {}
        for column in data.inputs:
            best = commonest(counts[column.name], 1, 1) if counts else []
            value = best if len(best) else pa.array([self._constant(column.name)])
            self.statistics_[column.name] = cast(
                value, column.type, f"fill_value for {column.name!r}"
            )

    def adds(self, inputs: Schema) -> Sequence[Column]:
        flags = [
            Column(
                f"{c.name}_missing",
                replace(c.type, item=pa.bool_(), sparse=False)
                if isinstance(c.type, Vector)
                else pa.bool_(),
            )
            for c in inputs
        ]
        return [*super().adds(inputs), *(flags if self.add_indicator else ())]

    def result(self, column: Column) -> Column:
        if not self._averages(column.name):
            return column
        item = pa.float32() if same(item_of(column.type), pa.float32()) else pa.float64()
        is_vector = isinstance(column.type, Vector)
        return replace(
            column, type=replace(column.type, item=item, sparse=False) if is_vector else item
        )

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        flags = {
            f"{name}_missing": partial(self._missing, batch, name) for name in self.inputs_.names
        }
        return ChainMap(super().apply(batch), OnDemand(flags))  # type: ignore[arg-type]

    def formulas(self, adds: Sequence[Column]) -> list[Formula]:
        inputs = self.inputs_.names
        return [Formula([inputs[i % len(inputs)]], [new], self.apply) for i, new in enumerate(adds)]

    def convert(self, batch: Batch, name: str) -> Values:
        fill = self.statistics_[name]
        if self._averages(name):
            column = _dense(batch, name)
            values = as_floats(column)
            filled = np.where(np.isnan(values), fill.astype(values.dtype), values)
            return Dense(filled.reshape(column.values.shape))
        array = batch.arrow(name)
        fill = cast(fill, batch.schema[name].type, f"The filling of {name!r}")
        return pc.if_else(array.is_null(nan_is_null=True), fill[0], array)

    def _missing(self, batch: Batch, name: str) -> Values:
        if not isinstance(batch.schema[name].type, Vector):
            return batch.arrow(name).is_null(nan_is_null=True)
        column = _dense(batch, name)
        return Dense(np.isnan(as_floats(column)).reshape(column.values.shape))

    def _averages(self, name: str) -> bool:
        fitted = getattr(self, "statistics_", None)
        return isinstance(fitted[name], np.ndarray) if fitted else self.strategy in _AVERAGES

    def _constant(self, name: str) -> Any:
        if self.fill_value is None:
            raise DataError(f"Impute: {name!r} has no values to learn from. Give a fill_value.")
        return self.fill_value

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _dense(batch: Batch, name: str) -> Dense:
    column = batch[name]
    return column if isinstance(column, Dense) else Dense(to_numpy(batch, name))
