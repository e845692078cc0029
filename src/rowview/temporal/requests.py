"""The columns that are wanted of each window, as orders for one call of the gather kernel."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rowview.compute.kernels import CACHE_LINE, Array, frozen
from rowview.schema import Batch, Dense, Schema
from rowview.schema.batch import Values
from rowview.schema.buffers import recycled
from rowview.schema.clock import Clock
from rowview.temporal import gather_kernel
from rowview.temporal.encoding import Catalog
from rowview.temporal.roles import Shape
from rowview.temporal.windows_kernel import READING, SERIES

if TYPE_CHECKING:
    from rowview.temporal.panel import Panel

NUMBERS = ("target", "numeric", "categorical")
MASKS = ("target_mask", "numeric_mask", "mask")
"""The tables of a panel's grid."""

_DTYPES: tuple[Any, ...] = (np.float32, np.float32, np.int32, np.bool_, np.bool_, np.bool_)


def _period(name: str, shape: Shape) -> tuple[int, int]:
    """A column's first step, counted from the origin, and how many it has."""
    return (-shape.history, shape.history) if name.startswith("historical") else (0, shape.horizon)


class Block(NamedTuple):
    """Room for some windows, as `gather_kernel` fills it. `columns` are views of `out`."""

    found: Array
    row_ids: Array
    parts: Array
    out: Array
    columns: dict[str, Array]


class Request:
    """Some columns of windows. Those that are copied from the grid share one allocation.

    Masks that are `all_true` are not copied: every batch gets the same read-only array.
    """

    block_bytes = 8 << 20

    def __init__(
        self, schema: Schema, names: Sequence[str], shape: Shape, clock: Clock, all_true: set[str]
    ) -> None:
        self._schema, self.names, self._shape, self._clock = schema, names, shape, clock
        self._parts: list[list[int]] = []
        self._arrays: list[tuple[str, tuple[int, ...], np.dtype[Any]]] = []
        self._constant: dict[str, tuple[int, ...]] = {}
        self._layouts: dict[int, Any] = {}
        self.row_bytes = 8
        dtypes = dict(zip(NUMBERS + MASKS, _DTYPES, strict=True))
        if clock.kind == "elapsed":  # the readings are then the times themselves
            dtypes["time"] = clock.as_numpy(np.zeros(0, np.int64)).dtype
        for name in names:
            size = getattr(schema[name].type, "shape", ())
            table = name.removeprefix("historical_").removeprefix("future_")
            self.row_bytes += math.prod(size) * np.dtype(dtypes.get(table, np.int64)).itemsize
            if size and table in all_true:
                self._constant[name] = size
            elif size and table in dtypes:
                whole = getattr(schema[f"historical_{table}"].type, "shape", ())
                columns, width = math.prod(whole[1:]), math.prod(size[1:])
                self._parts.append([[*dtypes].index(table), columns, *_period(name, shape), width])
                self._arrays.append((name, size, np.dtype(dtypes[table])))

    def allocate(self, count: int) -> Block:
        if count not in self._layouts:
            self._layouts[count] = self._lay_out(count)
        parts, arrays, size, constants = self._layouts[count]
        out = recycled(size, np.uint8)
        columns: dict[str, Array] = {n: np.ndarray(s, dtype, out, at) for n, s, dtype, at in arrays}
        found, row_ids = np.empty((5, count), np.int64), np.empty(count, np.uint64)
        return Block(found, row_ids, parts, out, columns | constants)

    def gather(self, panel: "Panel", windows: Array, chosen: Array, block: Block) -> None:
        """Fill the `chosen` rows of a block with a panel's windows `windows[chosen]`."""
        panel.locate(windows, chosen, block)
        tables = panel.numbers, panel.masks, self._clock.size
        gather_kernel.gather(*tables, block.found, chosen, block.parts, block.out)

    def batch(self, block: Block, catalog: Catalog) -> Batch:
        """A filled block, with the columns that do not come from the grid."""
        series, clock = block.found[SERIES], self._clock

        def column(name: str) -> Values:
            if name in block.columns:
                return Dense(block.columns[name])
            if name in catalog.ids.columns:
                return catalog.ids.arrow(name).take(series)
            if name in catalog.static:
                return Dense(catalog.static[name].take(series, axis=0))
            shift, steps = _period(name, self._shape)
            first = block.found[READING] + shift * clock.size
            return Dense(clock.as_numpy(clock.runs(first, steps)))

        return Batch(self._schema, {name: column(name) for name in self.names}, block.row_ids)

    def _lay_out(self, count: int) -> tuple[Array, list[tuple[Any, ...]], int, dict[str, Array]]:
        """The kernel's `parts`, the arguments of each view, the bytes in all, and the constants."""
        parts, arrays, at = [], [], 0
        for part, (name, size, dtype) in zip(self._parts, self._arrays, strict=True):
            if part[-1]:  # it has columns
                parts.append([*part, at // dtype.itemsize])
            arrays.append((name, (count, *size), dtype, at))
            at += -(-count * math.prod(size) * dtype.itemsize // CACHE_LINE) * CACHE_LINE
        ones = {n: frozen(np.ones((count, *size), bool)) for n, size in self._constant.items()}
        return np.array(parts, np.int64).reshape(-1, 6), arrays, at, ones
