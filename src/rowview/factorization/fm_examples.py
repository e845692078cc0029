"""Encoded training rows, kept for many passes and dealt out in shuffled windows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array, frozen
from rowview.factorization.fm_encoding import Encoding
from rowview.factorization.fm_encoding_kernel import ENTRY, count_slots
from rowview.factorization.fm_labels import Labelled, LabelReader, LabelScale
from rowview.schema import VARIABLE, Batch, Buffers, Column, Dense, Ragged, Schema, Vector
from rowview.schema.buffers import offsets_of
from rowview.steps.stopping import held_out
from rowview.views import schedule
from rowview.views.running import map_batches
from rowview.views.store import Kept, Store
from rowview.views.view import View

_FEWEST_TO_DIVIDE = 30
_WORDS = ENTRY.itemsize // 4
_SCHEMA = Schema(
    [
        Column("entries", Vector(pa.int32(), (VARIABLE, _WORDS))),
        Column("labels", Vector(pa.float32(), (2,))),
    ]
)


class Block(NamedTuple):
    """Rows, and in `labels` each one's target and weight, flat."""

    offsets: Array
    entries: Array
    labels: Array

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self)


class _Window:
    """Blocks, one after another in one buffer. It takes memory only as it fills, and is reused."""

    def __init__(self, size: int) -> None:
        self._words = np.empty(size // 4, np.int32)
        self.blocks: list[Block] = []
        self._used = 0

    def clear(self) -> None:
        self.blocks, self._used = [], 0

    def append(self, block: Block) -> None:
        words = block.entries.view(np.int32)
        copy = self._words[self._used : self._used + len(words)]
        copy[:] = words
        self._used += len(words)
        self.blocks.append(
            Block(block.offsets, frozen(copy.view(ENTRY)), frozen(block.labels.copy()))
        )

    def joined(self) -> Block:
        offsets = offsets_of(np.concatenate([np.diff(block.offsets) for block in self.blocks]))
        labels = np.concatenate([block.labels for block in self.blocks])
        return Block(*map(frozen, (offsets, self._words[: self._used].view(ENTRY), labels)))


class Examples:
    """Blocks that stay in one shuffle window while they fit, and otherwise move to a store.

    Rows that are only measured need no window, and go straight to the store.
    """

    def __init__(self, shuffles: bool = False) -> None:
        self.rows, self.weight = 0, 0.0
        self._sizes: list[int] = []
        self._window = _Window(schedule.WINDOW_BYTES) if shuffles else None
        self._whole: Block | None = None
        self._store = Store()
        self._kept: list[Kept] = []

    def add(self, block: Block) -> None:
        self.rows += block.rows
        self.weight += float(block.labels[1::2].sum(dtype=np.float64))
        self._sizes.append(block.size)
        self._whole = None
        if self._window and sum(self._sizes) > schedule.WINDOW_BYTES:
            for earlier in self._window.blocks:
                self._put(earlier._replace(entries=earlier.entries.copy()))
            self._window = None
        if self._window:
            self._window.append(block)
        else:
            self._put(block)

    def blocks(self) -> Iterable[Block]:
        return self._window.blocks if self._window else map(self._get, self._kept)

    def slot_counts(self, slots: int) -> Array:
        """The entries that each slot has. Every row has the intercept's."""
        counts = np.zeros(slots, np.int64)
        for block in self.blocks():
            count_slots(block.entries, counts)
        counts[0] = self.rows
        return counts

    def shuffled(self, seed: int, epoch: int) -> Iterator[tuple[Block, Array]]:
        """Each window of a pass, which lasts until the next, and the order of its rows."""
        if self._window:
            self._whole = self._whole or self._window.joined()
            yield self._whole, schedule.permutation(self.rows, seed, epoch)
            return
        window = _Window(max(schedule.WINDOW_BYTES, *self._sizes))
        dealt = schedule.windows(self._sizes, schedule.WINDOW_BYTES, seed, epoch)
        for number, chunks in enumerate(dealt):
            window.clear()
            for chunk in chunks:
                window.append(self._get(self._kept[chunk]))
            block = window.joined()
            yield block, schedule.permutation(block.rows, seed, epoch, number)

    def _put(self, block: Block) -> None:
        words = Dense(block.entries.view(np.int32).reshape(-1, _WORDS))
        columns: dict[str, Buffers] = {
            "entries": Ragged(block.offsets, words),
            "labels": Dense(block.labels.reshape(-1, 2)),
        }
        ids = np.arange(block.rows, dtype=np.uint64)
        self._kept.append(self._store.put(Batch(_SCHEMA, columns, ids)))

    def _get(self, kept: Kept) -> Block:
        batch = self._store.get(kept)
        rows, labels = batch.get("entries", Ragged), batch.get("labels", Dense).values
        assert isinstance(rows.items, Dense)
        entries = rows.items.values.reshape(-1).view(ENTRY)
        return Block(*map(frozen, (rows.offsets, entries, labels.ravel())))


def hold_out_share(rows: int, asked: float) -> float:
    """The share to hold out. Few rows give a larger one, or chance would choose the passes."""
    return max(asked, min(100 / rows, 0.3)) if rows >= _FEWEST_TO_DIVIDE else 0


def encode_examples(
    rows: View, usable: LabelReader, scale: LabelScale, encoding: Encoding,
    fraction: float = 0, seed: int = 0, shuffles: bool = True,
) -> tuple[Examples, Examples]:  # fmt: skip
    """The usable rows in two parts: those to train on, and a `fraction` that is held out."""

    def encode(part: Labelled) -> Block | None:
        if not len(part.batch):
            return None
        labels = np.stack(scale(part), axis=1, dtype=np.float32)
        return Block(*encoding.encode(part.batch), frozen(labels.ravel()))

    def divide(batch: Batch) -> tuple[Block | None, Block | None]:
        labelled = usable(batch)
        if not fraction:
            return encode(labelled), None
        classes = labelled.targets.astype(np.intp) if len(scale.factors) > 1 else None
        held = held_out(labelled.batch.row_ids, fraction, seed, classes)
        return encode(labelled.filter(~held)), encode(labelled.filter(held))

    parts = Examples(shuffles), Examples()
    for blocks in map_batches(rows.plan, usable.columns, divide, title="Encoding"):
        for examples, block in zip(parts, blocks, strict=True):
            if block:
                examples.add(block)
    return parts
