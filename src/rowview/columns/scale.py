"""Bringing numbers to a common scale."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
from sklearn.utils import Tags

from rowview.columns.each import EachColumn, Names
from rowview.columns.statistics import as_floats, is_dense_numeric, moments, quantiles
from rowview.compute.kernels import Array
from rowview.compute.moments import COUNT, HIGH, LOW, MEAN, SPREAD
from rowview.schema import Batch, Buffers, Column, Dense, Sparse, Type, Vector
from rowview.schema.matrices import to_numpy
from rowview.schema.types import is_numeric, item_of, same
from rowview.steps.parameters import require_choice
from rowview.steps.training import Training


class Scale(EachColumn):
    """Gives (x - center) / scale for each number, or each slot of a vector.

    Nulls stay null. A slot that never varies is centred and not scaled. Sparse vectors are never
    centred, so that they stay sparse: "minmax" divides them by their greatest magnitude.

    Args:
        columns: Numbers or vectors of numbers. By default, all of those.
        output: A name for each result. By default it replaces its input.
        method: "standard" for the mean and the deviation, "minmax" for the range 0 to 1, or
            "robust" for the median and the interquartile range, of dense columns only.

    Attributes:
        center_, scale_: An array for each column.
    """

    wants = "numbers or vectors of numbers (dense ones, if robust)"

    def __init__(
        self,
        columns: Names = None,
        *,
        output: Names = None,
        method: Literal["standard", "minmax", "robust"] = "standard",
    ) -> None:
        self.columns = columns
        self.output = output
        self.method = method

    def check_parameters(self) -> None:
        require_choice(self, "method", "standard", "minmax", "robust")

    def suits(self, type: Type) -> bool:
        return is_dense_numeric(type) if self.method == "robust" else is_numeric(type)

    def learn(self, data: Training) -> None:
        self.center_: dict[str, Array] = {}
        self.scale_: dict[str, Array] = {}
        plan, names = data.view.plan, data.inputs.names
        if self.method == "robust":
            quartiles = quantiles(plan, names, np.array([0.25, 0.5, 0.75]))
            for name, (low, middle, high) in quartiles.items():
                self._keep(name, middle, high - low)
            return
        for name, found in moments(plan, names).items():
            low, high, is_sparse = found[LOW], found[HIGH], _is_sparse(self.inputs_[name].type)
            if self.method == "standard":
                deviation = np.sqrt(found[SPREAD] / np.maximum(found[COUNT], 1))
                is_rounding = deviation < 1e-14 * np.abs(found[MEAN])
                self._keep(name, found[MEAN] * (not is_sparse), deviation * ~is_rounding)
            elif is_sparse:
                self._keep(name, np.zeros_like(low), np.maximum(-low, high))
            else:
                self._keep(name, low, high - low)

    def result(self, column: Column) -> Column:
        item = pa.float32() if same(item_of(column.type), pa.float32()) else pa.float64()
        if not isinstance(column.type, Vector):
            return Column(column.name, item)
        return replace(
            column, type=replace(column.type, item=item, sparse=self._stays_sparse(column))
        )

    def convert(self, batch: Batch, name: str) -> Buffers:
        column, center, scale = batch[name], self.center_[name], self.scale_[name]
        if isinstance(column, Sparse) and self._stays_sparse(batch.schema[name]):
            values = column.values / scale[column.indices]
            return replace(column, values=_narrowed(values, column.values))
        column = column if isinstance(column, Dense) else Dense(to_numpy(batch, name))
        values = as_floats(column) - center
        values *= 1 / scale
        return Dense(_narrowed(values, column.values).reshape(column.values.shape), column.valid)

    def _keep(self, name: str, center: Array, scale: Array) -> None:
        self.center_[name] = np.where(np.isfinite(center), center, 0)  # a slot may have no values
        self.scale_[name] = np.where(scale > 0, scale, 1)

    def _stays_sparse(self, column: Column) -> bool:
        """Sparse rows that stand in for the dense ones of training are centred as those were."""
        return _is_sparse(column.type) and (
            not self.is_fitted or _is_sparse(self.inputs_[column.name].type)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, self.method != "robust"
        return tags


def _is_sparse(type: Type) -> bool:
    return isinstance(type, Vector) and type.sparse


def _narrowed(values: Array, like: Array) -> Array:
    return values.astype(np.float32) if like.dtype == np.float32 else values
