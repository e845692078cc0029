"""Training rows as keys and values: read once, sorted into the cells of a grid, and kept."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array, frozen
from rowview.compute.threads import ordered_map
from rowview.errors import DataError
from rowview.factorization import mf_pairs_kernel as kernels
from rowview.factorization.mf_ids import ids
from rowview.factorization.mf_rows import NO_VALUES, Rows, grouped
from rowview.schema import Batch, Buffers, Column, Dense, Schema
from rowview.schema.buffers import offsets_of
from rowview.schema.matrices import to_numpy
from rowview.steps.training import row_weights
from rowview.views.running import map_batches
from rowview.views.store import Kept, Store
from rowview.views.view import View

BLOCK_ROWS = 1 << 19
_LARGEST_BLOCK = 1 << 23
_LARGEST_VALUE = 1e30  # leaves float32 room for sums
_STORED = Schema(
    [Column(name, pa.int32()) for name in ("user", "item")]
    + [Column(name, pa.float32()) for name in ("value", "weight")]
)
_NO_IDS = np.zeros(0, np.uint64)  # row ids would take more room than the keys

Columns = dict[str, Array]
"""Some of the columns of `_STORED`: the two keys, and any values and weights."""


@dataclass(frozen=True)
class Block:
    """Receipts for columns in which cell c is the rows from `starts[c]` to `starts[c + 1]`."""

    starts: Array
    store: Store
    kept: dict[str, Kept]

    def __getitem__(self, name: str) -> Array:
        if name not in self.kept:
            return frozen(NO_VALUES)
        return frozen(self.store.get(self.kept[name]).get(name, Dense).values)


@dataclass
class Pairs:
    """Blocks of observations, at four bytes a column. Past the memory budget they are on disk."""

    blocks: list[Block] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(int(block.starts[-1]) for block in self.blocks)

    def has(self, name: str) -> bool:
        return any(name in block.kept for block in self.blocks)

    def drop(self, *names: str) -> None:
        """Free columns that are no longer needed."""
        for block in self.blocks:
            for name in names:
                block.kept.pop(name, None)

    def totals(self, name: str, count: int, weight: str = "") -> Array:
        """The number of rows that have each user or item, or the sum of a column over them."""
        totals = np.zeros(count)
        for block in self.blocks:
            kernels.tally(block[name], block[weight], totals)
        return totals

    def mix(self, seed: int) -> None:
        """Deal the rows out again, so that every block samples all of them, in the same room."""
        store, count = Store(), len(self.blocks)
        hands: list[list[Kept]] = [[] for _ in range(count)]
        names = list(self.blocks[0].kept)
        while self.blocks:
            block = self.blocks.pop()
            columns = {name: block[name] for name in names}
            for first, hand in enumerate(hands):
                dealt = {name: Dense(x[first::count].copy()) for name, x in columns.items()}
                hand.append(store.put(Batch(_STORED, dealt, _NO_IDS)))
        while hands:
            parts = [store.get(kept) for kept in hands.pop()]
            columns = {n: np.concatenate([p.get(n, Dense).values for p in parts]) for n in names}
            self.blocks.append(_arranged(store, seed, (0, columns))[1])

    def by_user(self, users: int) -> Rows:
        """Each user's items, and values if there are any. This uses up `self`."""

        def pieces(name: str) -> Iterator[tuple[Array, Array]]:
            return ((block["user"], block[name]) for block in self.blocks)

        offsets = offsets_of(self.totals("user", users).astype(np.int64))
        items, values = grouped(partial(pieces, "item"), offsets, np.int32), NO_VALUES
        self.drop("item")
        if self.has("value"):
            values = grouped(partial(pieces, "value"), offsets, np.float32, items.nbytes)
        self.blocks.clear()
        return Rows(offsets, items, values)


@dataclass
class Reader:
    """Turns views into `Pairs`.

    Attributes:
        implicit: Whether a value is a strength, the label times the weight. If not, it is a rating
            less `origin`, so that ratings far from zero keep their digits in float32.
        skipped: The rows so far that had a null id or an unusable label.
    """

    user: str
    item: str
    label: str | None
    weight: str | None
    implicit: bool
    seed: int
    origin: float | None = None
    skipped: int = 0

    def read(
        self,
        rows: View,
        user_keys: Callable[[Buffers], Array],
        item_keys: Callable[[Buffers], Array],
        hold_out: Callable[[Array], Array] | None = None,
    ) -> tuple[Pairs, Pairs]:
        """The rows, and those that `hold_out` picks by row id. An item of -1 skips its row."""
        names = [n for n in (self.user, self.item, self.label, self.weight) if n is not None]
        parts = Pairs(), Pairs()
        cutters = _Cutter(), _Cutter()

        def cut(batches: Iterable[tuple[Batch, Columns, int]]) -> Iterator[tuple[int, Columns]]:
            for batch, numbers, skipped in batches:
                self.skipped += skipped
                if not len(batch):
                    continue
                items = item_keys(ids(batch, self.item))
                if items.min() < 0:  # first, so that a user with no other rows stays unknown
                    known = items >= 0
                    self.skipped += int((~known).sum())
                    if not known.any():
                        continue
                    batch, items = batch.filter(known), items[known]
                    numbers = {name: x[known] for name, x in numbers.items()}
                users = user_keys(ids(batch, self.user))
                columns = {"user": users, "item": items, **self._narrowed(numbers)}
                picks: list[Any] = [slice(None)]
                if hold_out:
                    held = hold_out(batch.row_ids)
                    picks = [~held, held]
                for part, pick in enumerate(picks):
                    picked = {name: column[pick] for name, column in columns.items()}
                    yield from ((part, block) for block in cutters[part].add(picked))
            for part, cutter in enumerate(cutters):
                yield from ((part, block) for block in cutter.rest())

        with contextlib.closing(map_batches(rows.plan, names, self._usable, title="Reading")) as b:
            for part, block in ordered_map(partial(_arranged, Store(), self.seed), cut(b)):
                parts[part].blocks.append(block)
        return parts

    def _usable(self, batch: Batch) -> tuple[Batch, Columns, int]:
        """The rows to learn from, their numbers, and how many were unusable."""
        usable = np.ones(len(batch), bool)
        for name in (self.user, self.item):
            usable &= _present(ids(batch, name))
        numbers: Columns = {}
        if self.label is not None:
            numbers["value"] = labels = to_numpy(batch, self.label).astype(np.float64, copy=False)
            usable &= np.isfinite(labels)
            if self.implicit:
                usable &= labels >= 0
        skipped = len(batch) - int(np.count_nonzero(usable))
        if not usable.all():
            batch, numbers = batch.filter(usable), {n: x[usable] for n, x in numbers.items()}
        if self.weight is not None:
            numbers["weight"] = weights = row_weights(batch, self.weight)
            counts = weights > 0
            batch, numbers = batch.filter(counts), {n: x[counts] for n, x in numbers.items()}
        return batch, numbers, skipped

    def _narrowed(self, numbers: Columns) -> Columns:
        if self.implicit and numbers:
            numbers = {"value": numbers.get("value", 1) * numbers.get("weight", 1)}  # type: ignore[dict-item]
        elif numbers:
            self.origin = float(numbers["value"][0]) if self.origin is None else self.origin
            numbers = numbers | {"value": numbers["value"] - self.origin}
        if any(max(x.max(), -x.min()) > _LARGEST_VALUE for x in numbers.values()):
            raise DataError(f"Labels and weights must span at most {_LARGEST_VALUE}. Rescale them.")
        return {name: x.astype(np.float32) for name, x in numbers.items()}


class _Cutter:
    """Cuts rows into blocks whose sizes do not depend on how the rows arrive.

    Blocks grow with the data, because more threads can share a large one.
    """

    def __init__(self) -> None:
        self._pieces: list[Columns] = []
        self._waiting = self._done = 0

    def add(self, columns: Columns) -> Iterator[Columns]:
        while rows := len(columns["user"]):
            size = min(max(BLOCK_ROWS, self._done // 32), _LARGEST_BLOCK)
            taken = min(rows, size - self._waiting)
            self._pieces.append({name: x[:taken] for name, x in columns.items()})
            columns = {name: x[taken:] for name, x in columns.items()}
            self._waiting += taken
            if self._waiting == size:
                yield from self.rest()

    def rest(self) -> Iterator[Columns]:
        pieces, self._pieces = self._pieces, []
        self._done, self._waiting = self._done + self._waiting, 0
        if pieces:
            yield {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _arranged(store: Store, seed: int, job: tuple[int, Columns]) -> tuple[int, Block]:
    part, columns = job
    users, items = frozen(columns["user"]), frozen(columns["item"])
    starts, order = np.zeros(kernels.STRIPES**2 + 1, np.int64), np.empty(len(users), np.uint32)
    kernels.order_by_cell(users, items, np.uint64(seed), starts, order)
    kept = {}
    for name, column in columns.items():
        out = np.empty_like(column)
        kernels.gather(frozen(column.view(np.int32)), order, out.view(np.int32))
        kept[name] = store.put(Batch(_STORED, {name: Dense(out)}, _NO_IDS))
    return part, Block(starts, store, kept)


def _present(column: Any) -> Any:
    if isinstance(column, Dense) and column.values.dtype.kind in "fmM":
        return ~np.isnan(column.values)
    return True if column.valid is None else column.valid
