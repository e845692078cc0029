"""Factorization machines on the GPU.

Thousands of rows run at once, and most share their commonest slots, so racing would lose nearly
every step of those. Instead each row of a *round* takes the CPU's step on its own copies of its
records, and each slot then adds up its copies' changes in a fixed order.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rowview.compute.cuda import GpuArray, by_lanes, by_thread, closed_up, cp, rows_of, to_gpu
from rowview.compute.kernels import Array
from rowview.compute.progress import Progress
from rowview.compute.threads import Team
from rowview.factorization.fm_encoding_kernel import ENTRY
from rowview.factorization.fm_examples import Block, Examples
from rowview.factorization.fm_kernel import Rates, score_row, step_row, take_loss
from rowview.factorization.fm_layout import (
    LATENT_SUM,
    LINEAR,
    LINEAR_SUM,
    QUAD,
    Scratch,
    Shape,
    new_scratch,
)
from rowview.factorization.fm_trainer import Recipe, Run

_WORDS = ENTRY.itemsize // 4
_ROUND_FLOATS = 1 << 27
_ROUND_ROWS = 8192
_FEWEST_ROUNDS = 128  # in a pass
_WARM_UP = 16  # a round has at most one row for this many that the run has seen
_SCORE, _MEASURE, _LEARN = range(3)
_NO_RATES = Rates(*np.zeros(4, np.float32))


@by_lanes(QUAD)
def visit(
    i: int, task: int, order: Array, offsets: Array, words: Array, labels: Array, classifies: int,
    table: Array, firsts: Array, shape: Shape, rates: Rates, losses: Array, partners: Array,
    members: Array, scores: Array, energies: Array, own: Array, marks: Array,
) -> None:  # fmt: skip
    """Row `order[i]`, whose slots count from `firsts[i]` in `table`."""
    r, places = order[i], offsets[:0]
    row = words[_WORDS * offsets[r] : _WORDS * offsets[r + 1]].view(ENTRY)
    records = table[firsts[i] * shape.outputs * shape.stride :]
    scratch = Scratch(partners[i], members[i], scores[i], energies[i], own, marks[i])
    short = score_row(row, records, places, shape, scratch)
    if task != _SCORE:
        weight = labels[2 * r + 1]
        losses[i] = weight * take_loss(scratch.scores, labels[2 * r], classifies != 0)
        for output in range(shape.outputs if task == _LEARN else 0):
            step_row(row, short, output, weight, records, places, shape, rates, scratch)


@by_thread
def add_changes(
    i: int, slots: Array, runs: Array, order: Array, table: Array, copies: Array, changes: Array
) -> None:
    """One float of one slot, whose copies are `order[runs[n] : runs[n + 1]]`."""
    n, k = i // table.shape[1], i % table.shape[1]
    before, change = table[slots[n], k], np.float32(0)
    for copy in range(runs[n], runs[n + 1]):
        change += copies[order[copy], k] - before
    changes[n, k] = change


@by_thread
def apply_changes(
    i: int, slots: Array, runs: Array, changes: Array, table: Array, shape: Shape, rates: Rates
) -> None:
    """One record. Many rows that pull one way are a single large gradient, and are damped as one.

    With d the summed change over its rate, d is divided by sqrt(1 + mean d²), and the AdaGrad sum
    grows at least by the square of that.
    """
    n, start = i // shape.outputs, i % shape.outputs * shape.stride
    record, change = table[slots[n], start:], changes[n, start:]
    crowded, floats = runs[n + 1] - runs[n] > 1, shape.fields * shape.rank
    linear = shape.stride + LINEAR
    _settle(record, change, 0, floats, shape.stride + LATENT_SUM, rates.latent, crowded)
    _settle(record, change, linear, linear + 1, shape.stride + LINEAR_SUM, rates.linear, crowded)


def _settle(
    record: Array, change: Array, start: int, stop: int, sum_at: int, rate: Any, crowded: bool
) -> None:
    growth = np.float32(1)
    for k in range(start, stop if crowded else start):
        growth += (change[k] / rate) ** 2 / np.float32(stop - start)
    for k in range(start, stop):
        record[k] += change[k] / np.float32(math.sqrt(growth))
    record[sum_at] = max(record[sum_at] + change[sum_at], record[sum_at] * growth)


class _Rows(NamedTuple):
    offsets: GpuArray
    words: GpuArray
    labels: GpuArray

    @classmethod
    def of(cls, offsets: Array, entries: Array, labels: Array) -> "_Rows":
        return cls(*to_gpu(offsets, entries.view(np.int32), labels))


def scorer(table: Array, shape: Shape) -> Callable[[Array, Array], Array]:
    """`fm_kernel.score_rows`, as a function of the offsets and the entries."""
    (there,) = to_gpu(table)

    def score(offsets: Array, entries: Array) -> Array:
        rows = _Rows.of(offsets, entries, np.zeros(0, np.float32))
        orders = _in_order(len(offsets) - 1, shape)
        parts = [_visit(_SCORE, order, rows, False, there, shape)[1].get() for order in orders]
        return np.concatenate(parts, dtype=np.float64)

    return score


class GpuRun(Run):
    """A run whose table stays on the GPU. Rows are copied there a window at a time."""

    def __init__(self, recipe: Recipe, examples: Examples, team: Team, progress: Progress) -> None:
        super().__init__(replace(recipe, races=False), examples, team, progress)
        (self._there,) = to_gpu(self._table.reshape(recipe.slots, -1))
        self._seen = recipe.first_pass * examples.rows
        self._window: tuple[Block, _Rows, GpuArray, GpuArray] | None = None

    @property
    def table(self) -> Array:
        self._table[:] = self._there.get().reshape(self._table.shape)
        return self._table

    def make_pass(self) -> float:
        loss, examples = cp.zeros((), np.float64), self._examples
        for block, order in examples.shuffled(self._recipe.seed, self._passes):
            if self._window is None or self._window[0] is not block:
                self._window = None  # or two would be held at once
                self._window = block, *_with_own_slots(block)
            (order_there,) = to_gpu(order.astype(np.int64))
            for start, stop in self._rounds(np.diff(block.offsets)[order] + 1):
                loss += self._learn(order_there[start:stop], *self._window[1:])
                self._progress.advance(stop - start)
        self._passes += 1
        return float(loss) / examples.weight

    def measure(self, examples: Examples) -> float:
        recipe, loss = self._recipe, 0.0
        for block in examples.blocks():
            how = _Rows.of(*block), recipe.classifies, self._there, recipe.shape
            for order in _in_order(block.rows, recipe.shape):
                loss += float(_visit(_MEASURE, order, *how)[0])
        return loss / examples.weight

    def _rounds(self, records: Array) -> Iterator[tuple[int, int]]:
        """Ranges of rows that have these many records."""
        shape, start = self._recipe.shape, 0
        ends = np.cumsum(records * self._there.shape[1] + _scratch_floats(shape))
        while start < len(records):
            fit = int(ends.searchsorted(ends[start] + _ROUND_FLOATS)) - start
            most = min(_ROUND_ROWS, self._examples.rows // _FEWEST_ROUNDS, len(records) - start)
            rows = max(min(self._seen // _WARM_UP, most, fit), 1)
            yield start, start + rows
            start, self._seen = start + rows, self._seen + rows

    def _learn(self, order: GpuArray, rows: _Rows, bounds: GpuArray, owned: GpuArray) -> GpuArray:
        recipe, table = self._recipe, self._there
        firsts, places = closed_up(bounds[order], bounds[order + 1])
        copies = table[(owners := owned[places])]
        how = recipe.shape, recipe.rates
        loss, _ = _visit(_LEARN, order, rows, recipe.classifies, copies, *how, firsts)

        by_slot = cp.argsort(owners, kind="stable")
        fenced = cp.concatenate(
            [cp.full(1, -1, np.int32), owners[by_slot], cp.full(1, -1, np.int32)]
        )
        runs = cp.flatnonzero(fenced[1:] != fenced[:-1])
        slots = fenced[runs[1:]]
        changes = cp.empty((len(slots), table.shape[1]), np.float32)
        add_changes(changes.size, slots, runs, by_slot, table, copies, changes)
        apply_changes(len(slots) * recipe.shape.outputs, slots, runs, changes, table, *how)
        return loss


def _with_own_slots(block: Block) -> tuple[_Rows, GpuArray, GpuArray]:
    """Rows whose slots count from 1 in each; and as sparse rows, 0 and then the real slots."""
    rows = _Rows.of(*block)
    row = rows_of(rows.offsets)
    entry, bounds = cp.arange(len(row)), rows.offsets + cp.arange(block.rows + 1)
    owned = cp.zeros(len(row) + block.rows, np.int32)
    owned[entry + row + 1] = rows.words[::_WORDS]
    rows.words[::_WORDS] = (entry - rows.offsets[row] + 1).astype(np.int32)
    return rows, bounds, owned


def _visit(
    task: int, order: GpuArray, rows: _Rows, classifies: bool, table: GpuArray, shape: Shape,
    rates: Rates = _NO_RATES, firsts: GpuArray = None,
) -> tuple[GpuArray, GpuArray]:  # fmt: skip
    """The rows' loss in all, and their scores."""
    count, like = len(order), new_scratch(shape)
    scratch = Scratch(*(cp.zeros((count, len(array)), array.dtype) for array in like))
    scratch, losses = scratch._replace(own=cp.asarray(like.own)), cp.zeros(count, np.float64)
    firsts = cp.zeros(count, np.int64) if firsts is None else firsts
    how = int(classifies), table.reshape(-1), firsts, shape, rates
    visit(count, task, order, *rows, *how, losses, *scratch)
    return losses.sum(), scratch.scores


def _in_order(rows: int, shape: Shape) -> Iterator[GpuArray]:
    size = _ROUND_FLOATS // _scratch_floats(shape) + 1
    return (cp.arange(start, min(start + size, rows)) for start in range(0, rows, size))


def _scratch_floats(shape: Shape) -> int:
    return sum(array.nbytes for array in new_scratch(shape)) // 4
