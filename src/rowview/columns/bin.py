"""Cutting numbers into ranges."""

from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa
from sklearn.utils import Tags

from rowview.columns.bin_kernel import find_bins
from rowview.columns.each import EachCategory, Names
from rowview.columns.statistics import as_floats, moments, quantiles
from rowview.compute.kernels import Array, frozen
from rowview.compute.moments import COUNT, HIGH, LOW
from rowview.schema import TEXT, Batch, Column, Dense, Key, Type
from rowview.schema.types import is_number
from rowview.steps.parameters import require_choice, require_integer
from rowview.steps.training import Training


class Bin(EachCategory):
    """Turns each number into the key of its range, such as "[2.5, 7)".

    The first and the last range are open-ended, and ranges that would be empty are left out. Nulls
    and NaN get a missing key.

    Args:
        columns: Numbers. By default, all of those.
        output: A name for each result. By default it replaces its input.
        n_bins: The most ranges.
        strategy: "quantile" for ranges with equally many rows, or "uniform" for equal widths.

    Attributes:
        thresholds_: For each column, where each range but the first begins.
    """

    wants = "numbers"

    def __init__(
        self,
        columns: Names = None,
        *,
        output: Names = None,
        n_bins: int = 5,
        strategy: Literal["quantile", "uniform"] = "quantile",
    ) -> None:
        self.columns = columns
        self.output = output
        self.n_bins = n_bins
        self.strategy = strategy

    def check_parameters(self) -> None:
        require_integer(self, "n_bins", 2, 2**20)
        require_choice(self, "strategy", "quantile", "uniform")

    def suits(self, type: Type) -> bool:
        return is_number(type)

    def learn(self, data: Training) -> None:
        plan, names, count = data.view.plan, data.inputs.names, self.n_bins + 1
        if self.strategy == "quantile":
            edges = quantiles(plan, names, np.linspace(0, 1, count))
        else:
            edges = {}
            for name, found in moments(plan, names).items():
                low, high = found[[LOW, HIGH], 0] if found[COUNT, 0] else (0, 0)
                edges[name] = np.linspace(low, high, count)
        self.thresholds_ = {name: _inner(each.ravel()) for name, each in edges.items()}

    def result(self, column: Column) -> Column:
        if not self.is_fitted:
            return Column(column.name, Key(None))
        thresholds = self.thresholds_[column.name]
        return Column(column.name, Key(len(thresholds) + 1), list_keys=partial(_ranges, thresholds))

    def convert(self, batch: Batch, name: str) -> Dense:
        values = np.ascontiguousarray(as_floats(batch.get(name, Dense)), np.float64).ravel()
        return Dense(find_bins(frozen(values), frozen(self.thresholds_[name])))

    def check_state(self) -> None:
        if any(t.dtype != np.float64 or t.ndim != 1 for t in self.thresholds_.values()):
            raise ValueError("thresholds must be flat arrays of float64")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _inner(edges: Array) -> Array:
    """An edge at the greatest value stays, so that a column of mostly 0 and some 1 is divided."""
    return np.unique(edges[1:-1][edges[1:-1] > edges[0]])


def _ranges(thresholds: Array) -> pa.Array:
    for digits in (4, 8, 17):
        edges = ["-inf", *(f"{edge:.{digits}g}" for edge in thresholds), "inf"]
        if len(set(edges)) == len(edges):
            break
    return pa.array([f"[{low}, {high})" for low, high in pairwise(edges)], TEXT)
