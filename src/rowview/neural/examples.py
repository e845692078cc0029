"""Encoded rows, and cutting them into minibatches that need little padding."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rowview.compute.kernels import Array
from rowview.schema import Buffers, Dense, Ragged, Sparse
from rowview.schema.buffers import offsets_of


@dataclass(slots=True)
class Examples:
    """Rows as a network reads them. Inputs that are sequences all have the same offsets."""

    row_ids: Array
    inputs: list[Buffers]
    target: Buffers | None = None
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.row_ids)

    def __getitem__(self, rows: slice | Array) -> "Examples":
        return Examples(
            self.row_ids[rows],
            [_rows(column, rows) for column in self.inputs],
            None if self.target is None else _rows(self.target, rows),
            None if self.weights is None else self.weights[rows],
        )

    @property
    def offsets(self) -> Array | None:
        """Those of the inputs that are sequences, if any are."""
        return next((each.offsets for each in self.inputs if isinstance(each, Ragged)), None)

    def lengths(self) -> Array:
        """The steps that each row costs: those of its longest sequence, and at least one."""
        columns = (each for each in (*self.inputs, self.target) if isinstance(each, Ragged))
        return np.maximum.reduce([np.ones(len(self), int), *(np.diff(c.offsets) for c in columns)])

    def minibatches(self, steps: int, random: np.random.Generator | None) -> Iterator["Examples"]:
        """Rows of like length together, up to `steps` with their padding. Longest first, or not."""
        lengths = self.lengths()
        ordered = self[longest_first(lengths)] if lengths.max() > lengths.min() else self
        cuts = list(_cuts(np.sort(lengths)[::-1], steps))
        for cut in range(len(cuts)) if random is None else random.permutation(len(cuts)):
            yield ordered[cuts[cut]] if len(cuts) > 1 else ordered


def known_rows(target: Buffers) -> Array:
    """Whether each row's label is free of unknown classes."""
    items = target.items if isinstance(target, Ragged) else target
    assert isinstance(items, Dense)
    if items.values.dtype.kind == "f":
        return np.ones(len(target), bool)
    if isinstance(target, Ragged):
        return np.diff(offsets_of(items.values < 0)[target.offsets]) == 0
    return items.values >= 0


def longest_first(lengths: Array) -> Array:
    return np.argsort(-lengths, kind="stable")


def in_first_order(parts: Iterable[Buffers], lengths: Array) -> Buffers:
    """Join the results for `minibatches` that were not shuffled, and undo their order."""
    joined = joined_rows(list(parts))
    if lengths.max() == lengths.min():
        return joined
    return _rows(joined, np.argsort(longest_first(lengths)))


def joined_rows(parts: list[Buffers]) -> Buffers:
    if len(parts) == 1:
        return parts[0]
    if sequences := [part for part in parts if isinstance(part, Ragged)]:
        lengths = np.concatenate([np.diff(part.offsets) for part in sequences])
        return Ragged(offsets_of(lengths), joined_rows([part.items for part in sequences]))
    return Dense(np.concatenate([part.values for part in parts if isinstance(part, Dense)]))


def _cuts(descending: Array, steps: int) -> Iterator[slice]:
    start = 0
    while start < len(descending):
        stop = min(start + max(steps // int(descending[start]), 1), len(descending))
        yield slice(start, stop)
        start = stop


def _rows(column: Buffers, rows: slice | Array) -> Buffers:
    if isinstance(column, Dense):
        return Dense(column.values[rows])
    assert isinstance(column, Ragged | Sparse)
    starts, stops = column.offsets[:-1][rows], column.offsets[1:][rows]
    offsets = offsets_of(stops - starts)
    items = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
    if isinstance(column, Sparse):
        return Sparse(offsets, column.indices[items], column.values[items], column.size)
    return Ragged(offsets, _rows(column.items, items))
