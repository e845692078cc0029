"""Between the ids that people use and the keys of a fitted model."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.errors import SchemaError
from rowview.factorization.mf_factors import Factors
from rowview.schema import Batch, Buffers, Dense, Key, Vector
from rowview.schema.arrow_arrays import to_arrow, to_buffers
from rowview.schema.arrow_types import read_type
from rowview.schema.keys import KeyIndex
from rowview.schema.types import can_stand_for, describe, is_null
from rowview.views.frames import to_polars
from rowview.views.opening import view
from rowview.views.running import collect


def ids(batch: Batch, name: str) -> Buffers:
    """A column of ids for a `KeyIndex`, to which a missing key, -1, would be a value."""
    column = batch[name]
    if isinstance(column, Dense) and isinstance(batch.schema[name].type, Key):
        return Dense(column.values, column.values >= 0)
    return column


class Ids:
    """A model's users or items. If it was fitted on keys, these are the values they stand for."""

    def __init__(self, name: str, index: KeyIndex, key_values: pa.Array | None) -> None:
        self._name = name
        self.values = index.values if key_values is None else key_values.take(index.values)
        self._index = index if key_values is None else KeyIndex.of(self.values)

    def look_up(self, given: Any) -> tuple[pa.Array, Array]:
        """The distinct ids among those given, in order, and their keys. None gives all."""
        if given is None:
            return self.values, np.arange(len(self.values), dtype=np.int32)
        values = pc.unique(self._column(given))
        type, fitted = read_type(values.type), read_type(self.values.type)
        if not can_stand_for(type, fitted):
            raise SchemaError(
                f"The model was fitted on {self._name!r} as {describe(fitted)}, "
                f"but these ids are {describe(type)}. Cast them."
            )
        values = values.cast(self.values.type) if is_null(type) else values
        return values, self._index.find(to_buffers(values, read_type(values.type)))

    def beside(self, factors: Factors) -> pl.DataFrame:
        vectors = to_arrow(Dense(factors.vectors), Vector(pa.float32(), factors.vectors.shape[1:]))
        return frame((self._name, self.values), ("factors", vectors), ("bias", factors.biases))

    def _column(self, given: Any) -> pa.Array:
        if isinstance(given, set | frozenset):
            given = sorted(given)
        elif isinstance(given, str | np.generic) or not any(
            hasattr(given, way) for way in ("__iter__", "__arrow_c_stream__", "collect")
        ):
            given = [given]
        rows = view(given, [self._name])
        return collect(rows.plan, [self._name]).decoded(self._name)


def frame(*columns: tuple[str, Any]) -> pl.DataFrame:
    """A table of results, some of whose columns have the user's names."""
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        raise SchemaError(f"The result's columns would be {names}. Rename the ids, and fit again.")
    return to_polars(pa.table([values for _, values in columns], names))
