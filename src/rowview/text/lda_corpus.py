"""Columns as documents, and training documents as shuffled blocks that are read many times."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from rowview.errors import DataError
from rowview.schema import Batch, Column, Dense, Schema, Sparse, Vector
from rowview.schema.batch import Values
from rowview.schema.matrices import as_sparse, from_csr, to_csr
from rowview.steps.training import row_weights
from rowview.text.lda_model import Block
from rowview.views import schedule
from rowview.views.locating import RowError
from rowview.views.plan import Plan
from rowview.views.running import map_batches, rebatch
from rowview.views.store import Kept, Store

LARGEST_COUNT = 1e12
"""Sums of counts and their reciprocals then stay within float32."""

BLOCKS = 8
"""The blocks in a corpus, unless they would be too small or too large."""

_FEWEST_DOCUMENTS = 64  # in a block
_BLOCK_ENTRIES = 1 << 18
_WINDOW_ENTRIES = 1 << 23
_CHUNK_DOCUMENTS = 1024


def counts_in(batch: Batch, names: Sequence[str]) -> Sparse:
    """Columns of numbers side by side, as float32 counts. A null counts as zero."""
    parts = [_counts_of(batch, name) for name in names]
    if len(parts) == 1:
        return parts[0]
    return from_csr(sp.hstack([to_csr(part) for part in parts], format="csr"))


def _counts_of(batch: Batch, name: str) -> Sparse:
    buffers = batch[name]
    if isinstance(buffers, Dense) and buffers.valid is not None:
        buffers = Dense(np.where(buffers.valid, buffers.values, 0))
    found = as_sparse(buffers)
    values = found.values
    if len(values) and not (values.min() >= 0 and values.max() <= LARGEST_COUNT):
        entry = np.argmin((values >= 0) & (values <= LARGEST_COUNT))
        row = batch.row_ids[np.searchsorted(found.offsets, entry, "right") - 1]
        kind = "Negative values in data" if values[entry] < 0 else "NaN, inf or huge values in data"
        raise RowError(
            f"{kind} passed to LDA: {name!r} holds {values[entry]} in",
            int(row),
            f", slot {found.indices[entry]}, counting from 0. A count is 0 to {LARGEST_COUNT:g}.",
        )
    return Sparse(found.offsets, found.indices, values.astype(np.float32, copy=False), found.size)


class Corpus:
    """The documents that hold a word and have weight, read once, shuffled once, and kept.

    Every pass takes the blocks in one order. So the topics that a document meets have had the
    longest time to forget it, which stands in for leaving it out of them.

    Nothing here depends on the size of the source's batches or on the count of threads.
    """

    def __init__(
        self, plan: Plan, names: Sequence[str], weight: str | None, words: int, seed: int
    ) -> None:
        self.words = words
        self._schema = Schema(
            [
                Column("counts", Vector(pa.float32(), (words,), sparse=True)),
                Column("weight", pa.float32()),
            ]
        )
        columns = [*names, *([weight] if weight else [])]
        batches = map_batches(
            plan, columns, lambda batch: self._usable(batch, names, weight), title="Reading"
        )
        unshuffled, chunks, sizes = Store(), [], []
        self.tokens = 0.0
        for chunk in rebatch(batches, _CHUNK_DOCUMENTS):
            counts, weights = chunk.get("counts", Sparse), chunk.get("weight", Dense).values
            chunks.append(unshuffled.put(chunk))
            sizes.append(len(counts.indices))
            lengths = np.add.reduceat(counts.values, counts.offsets[:-1])
            self.tokens += (weights * lengths).sum(dtype=float)
        self._store = Store()
        self._kept = [*map(self._store.put, self._shuffled(unshuffled, chunks, sizes, seed))]

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[Block]:
        for batch in map(self._store.get, self._kept):
            yield Block(batch.get("counts", Sparse), batch.get("weight", Dense).values)

    def _usable(self, batch: Batch, names: Sequence[str], weight: str | None) -> Batch:
        counts = counts_in(batch, names)
        weights = row_weights(batch, weight)
        if weights.max() > LARGEST_COUNT:
            raise DataError(f"LDA: a weight is at most {LARGEST_COUNT:g}, not {weights.max()}.")
        weights = weights.astype(np.float32)
        usable = to_csr(counts).sum(axis=1) * weights > 0
        columns: dict[str, Values] = {"counts": counts, "weight": Dense(weights)}
        return Batch(self._schema, columns, batch.row_ids).filter(usable)

    def _shuffled(
        self, store: Store, chunks: list[Kept], sizes: list[int], seed: int
    ) -> Iterator[Batch]:
        # A step costs as much as the vocabulary, however few its documents.
        most = max(_BLOCK_ENTRIES, 4 * self.words)
        windows = schedule.windows(sizes, max(_WINDOW_ENTRIES, most), seed)
        for number, window in enumerate(windows):
            rows = Batch.concat([store.get(chunks[i]) for i in window])
            wanted = min(BLOCKS // len(windows), len(rows) // _FEWEST_DOCUMENTS)
            count = max(wanted, math.ceil(sum(sizes[i] for i in window) / most))
            order = schedule.permutation(len(rows), seed, window=number)
            yield from map(rows.take, np.array_split(order, min(count, len(rows))))
