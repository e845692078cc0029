"""Passes over a factorization machine's examples, on one thread or racing on several.

Racing threads share the table without locks. But a slot that most rows hold would bounce between
their caches, so each thread has its own copy of the hot slots, and after every short round the
copies are averaged.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rowview.compute.kernels import Array, frozen
from rowview.compute.progress import Progress
from rowview.compute.settings import on_gpu
from rowview.compute.threads import Team
from rowview.factorization.fm_examples import Block, Examples
from rowview.factorization.fm_kernel import Rates, start_slots, visit_rows
from rowview.factorization.fm_layout import LINEAR_SUM, Shape, aligned_copy, new_scratch, new_table
from rowview.steps.stopping import Stopping, diverged
from rowview.views.plan import runs

_IN_PLACE = frozen(np.zeros(0, np.int32))
_HOT_SHARE = 1 / 256
# One thread's share of a round: long enough to hide the hand-over, and a few milliseconds.
_ROUND_ROWS = 1 << 14
_ROUND_FLOATS = 1 << 26
# Vectors start small, and with a far larger AdaGrad sum than linear weights have. So the linear
# terms explain what they can first, and a rare feature's vectors do not memorize its rows.
_SPREAD = 0.02
_SUMS = (0.01, 5.0)


@dataclass(frozen=True)
class Recipe:
    """What is the same in every run of one fit.

    Attributes:
        races: Whether threads may race, which no seed can repeat.
        first_pass: The passes of earlier fits, so that this one shuffles in new ways.
        fill: Writes the starting weights into a table of zeros.
    """

    slots: int
    shape: Shape
    components: int
    rates: Rates
    classifies: bool
    seed: int
    races: bool
    first_pass: int
    fill: Callable[[Array], None]


def train(
    recipe: Recipe, training: Examples, held: Examples, validation: Examples, stopping: Stopping
) -> Array:
    """The table after the best pass. Rows that are `held` out choose it, then join a new run."""
    judges, best = validation if validation.weight else held, None
    start = Run
    if on_gpu():
        from rowview.factorization.fm_gpu import GpuRun

        start = GpuRun
    with Team() as team, Progress("Training") as progress:
        run = start(recipe, training, team, progress)
        while not stopping.done:
            loss = run.make_pass()
            is_best = stopping.record(loss, run.measure(judges) if judges.weight else None)
            if is_best and validation.weight:
                del best
                best = run.table if stopping.done else aligned_copy(run.table)
        if held.rows:
            del run
            for block in held.blocks():
                training.add(block)
            run = start(recipe, training, team, progress)
            for _ in range(stopping.best_pass):
                run.make_pass()
    table = run.table if best is None else best
    if not np.isfinite([table.min(), table.max()]).all():
        raise diverged(stopping.best_pass)
    return table


class Run:
    """One table, and what it takes to train it on some examples."""

    def __init__(self, recipe: Recipe, examples: Examples, team: Team, progress: Progress) -> None:
        self._recipe, self._examples, self._team = recipe, examples, team
        self._progress, self._passes = progress, recipe.first_pass
        slots, shape = recipe.slots, recipe.shape
        self._counts = examples.slot_counts(slots)
        floats = self._counts.sum() / examples.rows * shape.outputs * (shape.stride + 32)
        self._share = int(np.clip(_ROUND_FLOATS // floats, 1, _ROUND_ROWS))
        threads = int(
            np.clip(examples.rows // (2 * self._share), 1, team.size if recipe.races else 1)
        )

        self._hot = np.flatnonzero(self._counts >= _HOT_SHARE * examples.rows)
        copies = threads * len(self._hot) if threads > 1 else 0
        whole = new_table(slots + copies, shape)
        self._table, self._flat = whole[:slots], whole.reshape(-1)
        self._copies = whole[slots:].reshape(threads, -1, *whole.shape[1:]) if copies else None
        self._places = [self._places_of(t) for t in range(threads)] if copies else [_IN_PLACE]
        self._scratch = [new_scratch(shape) for _ in range(threads)]
        recipe.fill(self._table)
        self._start_new_slots()

    @property
    def table(self) -> Array:
        return self._table

    def _start_new_slots(self) -> None:
        """Give vectors to the slots that are about to be trained for the first time.

        All others stay zero, so that what training never saw contributes nothing.
        """
        recipe = self._recipe
        present = np.flatnonzero(self._counts)
        new = present[self._table[present, 0, LINEAR_SUM] == 0]
        seed = np.uint64(recipe.seed)

        def start(slots: Array) -> None:
            start_slots(slots, self._flat, recipe.shape, recipe.components, _SPREAD, _SUMS, seed)

        floats = len(new) * self._table[0].size
        self._team.map(start, np.array_split(new, 1 + floats // (1 << 22)))

    def make_pass(self) -> float:
        """Make one shuffled pass, and give the mean loss that rows had just before their step."""
        loss = 0.0
        for block, order in self._examples.shuffled(self._recipe.seed, self._passes):
            rounds = -(-len(order) // (self._share * len(self._places)))
            for rows in np.array_split(order, rounds):
                loss += self._round(block, rows)
                self._progress.advance(len(rows))
        self._passes += 1
        return loss / self._examples.weight

    def measure(self, examples: Examples) -> float:
        """The mean loss."""
        loss = sum(
            self._visit(block, np.arange(run.start, run.stop, dtype=np.int32), 0, learn=False)
            for block in examples.blocks()
            for run in runs(block.rows, self._share)
        )
        return loss / examples.weight

    def _round(self, block: Block, order: Array) -> float:
        if self._copies is None:
            return self._visit(block, order, 0, learn=True)
        self._copies[:] = self._table[self._hot]
        shares = np.array_split(order, len(self._copies))

        def visit(thread: int) -> float:
            return self._visit(block, shares[thread], thread, learn=True)

        others = [self._team.submit(visit, thread) for thread in range(1, len(shares))]
        loss = visit(0) + sum(other.result() for other in others)
        with np.errstate(all="ignore"):  # divergence is reported after the pass
            self._table[self._hot] = self._copies.mean(axis=0)
        return loss

    def _visit(self, block: Block, order: Array, thread: int, learn: bool) -> float:
        recipe, places = self._recipe, self._places[thread] if learn else _IN_PLACE
        return visit_rows(
            order, *block, recipe.classifies, learn,
            self._flat, places, recipe.shape, recipe.rates, self._scratch[thread],
        )  # fmt: skip

    def _places_of(self, thread: int) -> Array:
        places = np.arange(self._recipe.slots, dtype=np.int32)
        places[self._hot] = len(places) + thread * len(self._hot) + np.arange(len(self._hot))
        return frozen(places)
