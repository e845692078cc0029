"""Encoded training rows, kept for many passes and dealt out in shuffled windows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array, frozen
from rowview.factorization.fm_encoding import Encoding
from rowview.factorization.fm_encoding_kernel import ENTRY, count_slots
from rowview.factorization.fm_labels import Labelled, LabelReader, LabelScale
from rowview.schema import VARIABLE, Batch, Column, Dense, Ragged, Schema, Vector
from rowview.schema.buffers import offsets_of
from rowview.steps.stopping import held_out
from rowview.views import schedule
from rowview.views.running import map_batches
from rowview.views.store import Kept, Store
from rowview.views.view import View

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


class Chunk(NamedTuple):
    """A receipt for rows in a store, with their size in bytes and their total weight."""

    kept: Kept
    size: int
    weight: float


class Examples:
    """Chunks in a store. If they fit in one window, they are joined once for all passes."""

    def __init__(self, store: Store, chunks: Sequence[Chunk]) -> None:
        self._store, self._chunks = store, chunks
        self.rows = sum(chunk.kept.rows for chunk in chunks)
        self.weight = sum(chunk.weight for chunk in chunks)
        self._whole: Block | None = None

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(self._store, [*self._chunks, *other._chunks])

    def release(self) -> None:
        """Let go of the joined rows."""
        self._whole = None

    def slot_counts(self, slots: int) -> Array:
        """The entries that each slot has. Every row has the intercept's."""
        counts = np.zeros(slots, np.int64)
        for block, _ in self.in_order():
            count_slots(block.entries, counts)
        counts[0] = self.rows
        return counts

    def in_order(self) -> Iterator[tuple[Block, Array]]:
        """Blocks, each with the order in which to visit its rows."""
        for chunk in self._chunks:
            yield self._read(chunk), np.arange(chunk.kept.rows, dtype=np.int32)

    def shuffled(self, seed: int, epoch: int) -> Iterator[tuple[Block, Array]]:
        sizes = [chunk.size for chunk in self._chunks]
        windows = schedule.windows(sizes, schedule.WINDOW_BYTES, seed, epoch)
        for number, window in enumerate(windows):
            block = self._whole or self._join([self._chunks[i] for i in window])
            self._whole = block if len(windows) == 1 else None
            yield block, schedule.permutation(len(block.offsets) - 1, seed, epoch, number)
            del block

    def _read(self, chunk: Chunk) -> Block:
        batch = self._store.get(chunk.kept)
        rows = batch.get("entries", Ragged)
        assert isinstance(rows.items, Dense)
        entries = rows.items.values.reshape(-1).view(ENTRY)
        return Block(
            *map(frozen, (rows.offsets, entries, batch.get("labels", Dense).values.ravel()))
        )

    def _join(self, chunks: Sequence[Chunk]) -> Block:
        """The chunks as one block. Those on disk are read one at a time."""
        words = np.empty(sum(chunk.size for chunk in chunks) // 4, np.int32)
        lengths, labels, used = [], [], 0
        for block in map(self._read, chunks):
            own = block.entries.view(np.int32)
            words[used : used + len(own)] = own
            used += len(own)
            lengths.append(np.diff(block.offsets))
            labels.append(block.labels.copy())
        offsets = offsets_of(np.concatenate(lengths))
        return Block(*map(frozen, (offsets, words[:used].view(ENTRY), np.concatenate(labels))))


def encode_examples(
    rows: View, store: Store, usable: LabelReader, scale: LabelScale, encoding: Encoding,
    fraction: float = 0, seed: int = 0,
) -> tuple[Examples, Examples]:  # fmt: skip
    """The usable rows in two parts: those to train on, and a `fraction` that is held out."""

    def keep(part: Labelled) -> list[Chunk]:
        if not len(part.batch):
            return []
        (offsets, entries), (targets, weights) = encoding.encode(part.batch), scale(part)
        words = Dense(entries.view(np.int32).reshape(-1, _WORDS))
        labels = np.stack([targets, weights], axis=1, dtype=np.float32)
        columns = {"entries": Ragged(offsets, words), "labels": Dense(labels)}
        kept = store.put(Batch(_SCHEMA, columns, part.batch.row_ids))
        return [Chunk(kept, entries.nbytes + offsets.nbytes + labels.nbytes, float(weights.sum()))]

    def divide(batch: Batch) -> tuple[list[Chunk], list[Chunk]]:
        labelled = usable(batch)
        if not fraction:
            return keep(labelled), []
        classes = labelled.targets.astype(np.intp) if len(scale.factors) > 1 else None
        held = held_out(labelled.batch.row_ids, fraction, seed, classes)
        return keep(labelled.filter(~held)), keep(labelled.filter(held))

    parts = list(map_batches(rows.plan, usable.columns, divide, title="Encoding"))
    training, held = ([chunk for part in parts for chunk in part[i]] for i in (0, 1))
    return Examples(store, training), Examples(store, held)
