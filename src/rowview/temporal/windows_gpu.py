"""Windows gathered on the GPU, from a copy of the grid that lives as long as its panel.

The host finds each window's origin. Ids and times, which CuPy cannot hold, also stay there.
"""

import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np

from rowview.compute.cuda import GpuArray, by_thread, cp, to_gpu
from rowview.compute.kernels import Array
from rowview.compute.once import Once
from rowview.schema import Batch, Dense, OnGpu, Schema
from rowview.schema.clock import Clock
from rowview.temporal.encoding import Catalog
from rowview.temporal.gather_kernel import READINGS, copy_rows
from rowview.temporal.panel import Panel
from rowview.temporal.requests import Block, Request
from rowview.temporal.roles import Shape
from rowview.temporal.windows_kernel import FLOOR, ORIGIN

_grids: weakref.WeakKeyDictionary[Panel, Once[list[GpuArray]]] = weakref.WeakKeyDictionary()


@by_thread
def gather_steps(
    i: int, chosen: Array, found: Array, out: Array, table: Array, columns: int, shift: int,
    steps: int, width: int,
) -> None:  # fmt: skip
    """One step of one window, so that neighbouring threads copy neighbouring memory."""
    window, step = chosen[i // steps], i % steps
    row = found[ORIGIN, window] + shift + step
    floor = min(found[FLOOR, window], row + 1)
    copy_rows(table, columns, row, floor, 1, width, out, (window * steps + step) * width)


class GpuRequest(Request):
    block_bytes = 64 << 20

    def __init__(self, schema: Schema, names: Sequence[str], shape: Shape, clock: Clock) -> None:
        super().__init__(schema, names, shape, clock, all_true=set())
        pairs = zip(self._parts, self._arrays, strict=True)
        self._copied = [(part, *array) for part, array in pairs if part[0] != READINGS]

    def allocate(self, count: int) -> Block:
        columns = {name: cp.empty((count, *size), dtype) for _, name, size, dtype in self._copied}
        found, row_ids = np.empty((5, count), np.int64), np.empty(count, np.uint64)
        return Block(found, row_ids, np.empty(0), np.empty(0), columns)

    def gather(self, panel: Panel, windows: Array, chosen: Array, block: Block) -> None:
        panel.locate(windows, chosen, block)
        grid = _grids.setdefault(panel, Once(partial(to_gpu, *panel.numbers, *panel.masks)))()
        places = to_gpu(chosen, block.found)
        for (table, columns, shift, steps, width), name, _, _ in self._copied:
            if width:
                out = block.columns[name].reshape(-1).view(grid[table].dtype)
                how = grid[table], columns, shift, steps, width
                gather_steps(len(chosen) * steps, *places, out, *how)

    def batch(self, block: Block, catalog: Catalog) -> Batch:
        batch = super().batch(block, catalog)
        there = {name: OnGpu(Dense(array)) for name, array in block.columns.items()}
        return Batch(batch.schema, {**batch.columns, **there}, batch.row_ids)
