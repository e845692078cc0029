"""One column of a batch, as flat arrays in Arrow's layout. This is all that a kernel sees.

Offsets are int64, start at 0 and end at the length of what they index. `valid` is None when nothing
is null. Arrays may be read-only and shared with the user's data: never write to them.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from rowview.compute.kernels import Array


@dataclass(slots=True)
class Dense:
    """Numbers, times or keys: `values` is (rows,), or (rows, *shape) for a vector.

    `valid` has the shape of `values`. Under a null lies NaN for floats, NaT for times, -1 for keys
    and 0 for the rest. Keys are int32, and -1 alone is enough to mark one as missing.
    """

    values: Array
    valid: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Dense":
        valid = None if self.valid is None else self.valid[rows]
        return Dense(self.values[rows], None if valid is None or valid.all() else valid)


@dataclass(slots=True)
class Text:
    """UTF-8 text: row i is `data[offsets[i] : offsets[i + 1]]`. A null row is empty."""

    offsets: Array
    data: Array
    valid: Array | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1


@dataclass(slots=True)
class Ragged:
    """Vectors of varying length, or of text: row i is `items[offsets[i] : offsets[i + 1]]`."""

    offsets: Array
    items: "Buffers"
    valid: Array | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1


@dataclass(slots=True)
class Sparse:
    """Compressed sparse rows. A row's int32 `indices` lie in [0, size), in any order."""

    offsets: Array
    indices: Array
    values: Array
    size: int

    def __len__(self) -> int:
        return len(self.offsets) - 1


Buffers: TypeAlias = Dense | Text | Ragged | Sparse


def recycled(size: int, dtype: DTypeLike) -> Array:
    """Like `np.empty`, from Arrow's allocator, which keeps pages that malloc would give back."""
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def offsets_of(lengths: Array) -> Array:
    """The offsets of rows with these lengths."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
