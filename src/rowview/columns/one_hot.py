"""Categories as indicator vectors."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from rowview.columns.categories import holds_categories
from rowview.columns.each import Names
from rowview.columns.keys import ToKey
from rowview.compute.kernels import Array
from rowview.schema import Batch, Buffers, Column, Dense, Key, Ragged, Sparse, Type, Vector
from rowview.schema.buffers import offsets_of
from rowview.schema.matrices import to_csr
from rowview.schema.types import item_of
from rowview.steps.parameters import require_choice


class OneHot(ToKey):
    """A float32 vector for each column, with a slot for each category, named "column_value".

    Nulls, NaN, and values that were unseen or too rare give zeros. A list gives the count of each
    of its values. Keys are taken as they are, with a slot for each.

    Args:
        columns: Keys, text, numbers or times, or lists of them. By default, all of those.
        output: A name for each result. By default it replaces its input.
        min_frequency: Keep only values that occur this often.
        max_categories: Keep only this many of the commonest values.
        sparse_output: False gives dense vectors.
    """

    wants = "keys, text, numbers or times, or lists of them"

    def __init__(
        self,
        columns: Names = None,
        *,
        output: Names = None,
        min_frequency: int = 1,
        max_categories: int | None = None,
        sparse_output: bool = True,
    ) -> None:
        super().__init__(
            columns, output=output, min_frequency=min_frequency, max_categories=max_categories
        )
        self.sparse_output = sparse_output

    def check_parameters(self) -> None:
        super().check_parameters()
        require_choice(self, "sparse_output", True, False)

    def suits(self, type: Type) -> bool:
        return holds_categories(type)

    def result(self, column: Column) -> Column:
        keys = column if isinstance(item_of(column.type), Key) else super().result(column)
        names = (
            None if keys.list_keys is None else partial(_slot_names, column.name, keys.list_keys)
        )
        size = getattr(item_of(keys.type), "count", None)
        return Column(column.name, Vector(pa.float32(), (size,), self.sparse_output), names)

    def convert(self, batch: Batch, name: str) -> Buffers:
        if isinstance(item := item_of(self.inputs_[name].type), Key):
            keys, size = batch[name], item.count or 0
        else:
            keys, size = super().convert(batch, name), len(self.categories_[name])
        counts = _counts(keys, size)
        return counts if self.sparse_output else Dense(to_csr(counts).toarray())


def _counts(keys: Buffers, size: int) -> Sparse:
    items = keys.items if isinstance(keys, Ragged) else keys
    assert isinstance(items, Dense)
    slots: Array = items.values.ravel()
    known = slots >= 0
    if items is keys and items.values.ndim == 1:
        slots = slots[known]
        return Sparse(offsets_of(known), slots, np.ones(len(slots), np.float32), size)
    lengths = np.diff(keys.offsets) if isinstance(keys, Ragged) else items.values.shape[1]
    rows = np.repeat(np.arange(len(keys)), lengths)
    cells, times = np.unique((rows << 32 | slots)[known], return_counts=True)
    offsets = offsets_of(np.bincount(cells >> 32, minlength=len(keys)))
    return Sparse(offsets, cells.astype(np.int32), times.astype(np.float32), size)


def _slot_names(name: str, list_keys: Callable[[], pa.Array]) -> list[str]:
    return [f"{name}_{value}" for value in list_keys().to_pylist()]
