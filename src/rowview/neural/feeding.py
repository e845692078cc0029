"""From views to minibatches."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.neural.examples import Examples
from rowview.schema import Batch, Column, Dense
from rowview.views.formulas import Computed, Formula
from rowview.views.relational import Filtered, unused_name
from rowview.views.running import rebatch, stream
from rowview.views.view import View

# Rows are sorted by length within this many minibatches.
_POOL = 64

Choice: TypeAlias = Callable[[Batch], Array]
"""Says of each row of a batch whether it is wanted."""


@dataclass(frozen=True)
class Rows:
    """A view, or some of it. Choosing after the shuffle lets a view that can seek go on seeking."""

    view: View
    choice: Choice | None = None

    def chosen(self, batch: Batch) -> Batch:
        return batch if self.choice is None else batch.filter(self.choice(batch))

    def batches(self, random: np.random.Generator | None = None) -> Iterator[Batch]:
        """In order, or shuffled."""
        view = self.view if random is None else self.view.shuffle(seed=int(random.integers(2**32)))
        with closing(stream(view.plan, view.schema.names)) as batches:
            yield from map(self.chosen, batches)


@dataclass(frozen=True)
class Feed:
    """Cuts rows into minibatches of about `batch_size` steps, which is about `batch_rows` rows."""

    encode: Callable[[Batch], Examples]
    batch_size: int
    batch_rows: float

    def minibatches(
        self, rows: Rows, random: np.random.Generator | None = None
    ) -> Iterator[Examples]:
        for pool in rebatch(rows.batches(random), math.ceil(_POOL * self.batch_rows)):
            yield from self.encode(pool).minibatches(self.batch_size, random)


def kept(rows: View, choice: Choice) -> View:
    """The rows that are wanted, as a lazy view."""
    flag = unused_name(rows.schema)
    formula = Formula(
        rows.schema.names, [Column(flag, pa.bool_())], lambda batch: {flag: Dense(choice(batch))}
    )
    return View(Filtered(Computed(rows.plan, [formula], "choose rows"), flag))
