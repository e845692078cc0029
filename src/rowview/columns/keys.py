"""From raw values to keys, and back."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from sklearn.utils import Tags

from rowview.columns.categories import (
    as_keys,
    commonest,
    count_categories,
    holds_categories,
    map_items,
)
from rowview.columns.each import EachCategory, EachColumn, Names
from rowview.compute.hashing import salted
from rowview.compute.kernels import Array
from rowview.errors import SchemaError
from rowview.schema import Batch, Buffers, Column, Dense, Key, Text, Type, Vector
from rowview.schema.arrow_arrays import with_items
from rowview.schema.arrow_types import read_type
from rowview.schema.keys import KeyIndex, hash_values, present
from rowview.schema.types import can_stand_for, item_of
from rowview.steps.parameters import require_integer
from rowview.steps.step import derived
from rowview.steps.training import Training


class ToKey(EachCategory):
    """Numbers each column's distinct values from 0, in sorted order.

    Nulls, NaN, and values that were unseen or too rare get a missing key. A list of values becomes
    a list of keys.

    Args:
        columns: Text, numbers or times, or lists of them. By default, all of those.
        output: A name for each result. By default it replaces its input.
        min_frequency: Keep only values that occur this often.
        max_categories: Keep only this many of the commonest values.

    Attributes:
        categories_: The value of each key, as an Arrow array for each column.
    """

    wants = "text, numbers or times, or lists of them"

    def __init__(
        self,
        columns: Names = None,
        *,
        output: Names = None,
        min_frequency: int = 1,
        max_categories: int | None = None,
    ) -> None:
        self.columns = columns
        self.output = output
        self.min_frequency = min_frequency
        self.max_categories = max_categories

    def check_parameters(self) -> None:
        require_integer(self, "min_frequency")
        require_integer(self, "max_categories", optional=True)

    def suits(self, type: Type) -> bool:
        return holds_categories(type) and not isinstance(item_of(type), Key)

    def learn(self, data: Training) -> None:
        raw = [column.name for column in data.inputs if not isinstance(item_of(column.type), Key)]
        self.categories_ = {
            name: commonest(counts, self.min_frequency, self.max_categories)
            for name, counts in (count_categories(data.view, raw) if raw else {}).items()
        }

    def result(self, column: Column) -> Column:
        if not self.is_fitted:
            return Column(column.name, as_keys(column.type, None))
        values = self.categories_[column.name]
        keys = as_keys(column.type, len(values))
        return Column(column.name, keys, column.name_slots, partial(pa.array, values))

    def convert(self, batch: Batch, name: str) -> Buffers:
        return map_items(batch[name], self._indexes[name].find)

    def check_state(self) -> None:
        for name, index in self._indexes.items():
            if not can_stand_for(index.type, item_of(self.inputs_[name].type)):
                raise ValueError(f"the categories of {name!r} are of another type")

    @derived
    def _indexes(self) -> dict[str, KeyIndex]:
        return {name: KeyIndex.of(values) for name, values in self.categories_.items()}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.allow_nan = True
        return tags


class FromKey(EachColumn):
    """Gives back the values that keys stand for. A missing key gives a null."""

    wants = "keys"
    needs_fit = False

    def __init__(self, columns: Names = None, *, output: Names = None) -> None:
        self.columns = columns
        self.output = output

    def suits(self, type: Type) -> bool:
        return holds_categories(type) and isinstance(item_of(type), Key)

    def learn(self, data: Training) -> None:
        self.values_ = {column.name: self._values(column) for column in data.inputs}

    def result(self, column: Column) -> Column:
        if column.list_keys is None and item_of(column.type) == Key(None):
            return Column(column.name, pa.null())  # not known until an earlier step is fitted
        item = read_type(self._values(column).type)
        type = replace(column.type, item=item) if isinstance(column.type, Vector) else item
        return Column(column.name, type, column.name_slots)

    def convert(self, batch: Batch, name: str) -> pa.Array:
        return with_items(batch.arrow(name), self._values(batch.schema[name]).take)

    def _values(self, column: Column) -> pa.Array:
        """The column's own or, for bare keys such as a predictor's, those of training."""
        if column.list_keys is not None:
            return column.list_keys()
        if column.name not in getattr(self, "values_", ()):
            raise SchemaError(
                f"The keys of {column.name!r} stand for no values, as hashed ones do not."
            )
        return self.values_[column.name]


class Hash(EachCategory):
    """Turns values into keys by a hash, with no fit and no dictionary. Values may share a key.

    A whole number gets one key whatever its type. Nulls and NaN get a missing key.

    Args:
        columns: Text, numbers or times, or lists of them. By default, all of those.
        output: A name for each result. By default it replaces its input.
        hash_bits: There are 2 ** hash_bits keys.
        seed: Chooses which values collide.
    """

    wants = ToKey.wants
    needs_fit = False

    def __init__(
        self, columns: Names = None, *, output: Names = None, hash_bits: int = 20, seed: int = 0
    ) -> None:
        self.columns = columns
        self.output = output
        self.hash_bits = hash_bits
        self.seed = seed

    def check_parameters(self) -> None:
        require_integer(self, "hash_bits", 1, 30)
        require_integer(self, "seed", 0)

    def suits(self, type: Type) -> bool:
        return holds_categories(type) and not isinstance(item_of(type), Key)

    def learn(self, data: Training) -> None:
        self.bits_, self.seed_ = int(self.hash_bits), int(self.seed)

    def result(self, column: Column) -> Column:
        count = 1 << getattr(self, "bits_", int(self.hash_bits))
        return Column(column.name, as_keys(column.type, count), column.name_slots)

    def convert(self, batch: Batch, name: str) -> Buffers:
        return map_items(batch[name], self._keys)

    def check_state(self) -> None:
        require_integer(self, "bits_", 1, 30)

    def _keys(self, items: Buffers) -> Array:
        assert isinstance(items, Dense | Text)
        keys = (salted(hash_values(items), self.seed_) >> np.uint64(64 - self.bits_)).astype(
            np.int32
        )
        if (valid := present(items)) is not None:
            keys[~valid] = -1
        return keys.reshape(items.values.shape) if isinstance(items, Dense) else keys
