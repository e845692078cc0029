"""LDA on the GPU. The table of topics stays there for a whole fit, and documents stream past it."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rowview.compute.cuda import GpuArray, by_lanes, cp, offsets_from, rows_of, to_gpu
from rowview.compute.kernels import Array
from rowview.compute.lanes import WIDTH
from rowview.schema import Batch, Dense, OnGpu, Sparse
from rowview.text.lda_corpus import LARGEST_COUNT, counts_in
from rowview.text.lda_kernel import blend_run, count_word, infer_document, scratch_size
from rowview.text.lda_model import (
    THOROUGH,
    Block,
    Effort,
    Model,
    Statistics,
    document_sums,
    echoes_of,
)
from rowview.text.lda_training import Learner
from rowview.text.ngrams import NGrams

_SCRATCH_FLOATS = 1 << 28
_RUN = 16  # words that are blended by one item


@by_lanes(WIDTH)
def infer(
    i: int, first: int, offsets: Array, words: Array, counts: Array, table: Array, inverse: Array,
    prior: Array, sweeps: int, tolerance: Any, echoes: Array, thetas: Array, scales: Array,
    rooms: Array, scratch: Array,
) -> None:  # fmt: skip
    d = first + i
    start, stop = offsets[d], offsets[d + 1]
    infer_document(
        words[start:stop], counts[start:stop], table, inverse, prior, sweeps, tolerance, echoes[d],
        thetas[d], scales[start:stop], scratch[rooms[d] - rooms[first] :],
    )  # fmt: skip


@by_lanes(WIDTH)
def count(
    w: int, starts: Array, documents: Array, entries: Array, counts: Array, weights: Array,
    scales: Array, thetas: Array, table: Array, inverse: Array, prior: Array, echoes: Array,
    expected: Array,
) -> None:  # fmt: skip
    start, stop = starts[w], starts[w + 1]
    count_word(
        documents[start:stop], entries[start:stop], counts, weights, scales, thetas, table[w],
        inverse, prior, echoes, expected[w],
    )  # fmt: skip


@by_lanes(WIDTH)
def blend(
    run: int, words: int, table: Array, expected: Array, totals: Array, keep: float, gain: float,
    lift: float, sums: Array,
) -> None:  # fmt: skip
    first = run * _RUN
    blend_run(first, min(first + _RUN, words), table, expected, totals, keep, gain, lift, sums[run])


def inferrer(host: Model, names: Sequence[str], ngrams: NGrams | None) -> Callable[[Batch], OnGpu]:
    """`lda_model.proportions`, as a function of a batch of counts, or of text for `ngrams`."""
    model = Model(host.topics, *to_gpu(host.table, host.inverse, host.prior))

    def proportions(batch: Batch) -> OnGpu:
        found: Any = ngrams.apply(batch)[ngrams.output] if ngrams else _counts_there(batch, names)
        thetas, _ = _infer(model, found.buffers, THOROUGH, cp.ones(len(batch), np.float32))
        thetas = thetas[:, : model.topics]
        return OnGpu(Dense(thetas / thetas.sum(axis=1, keepdims=True)))

    return proportions


def _counts_there(batch: Batch, names: Sequence[str]) -> OnGpu:
    """`counts_in`, which need not copy sound counts that are on the GPU already."""
    column = batch.columns[names[0]]
    if len(names) == 1 and isinstance(column, OnGpu) and isinstance(column.buffers, Sparse):
        values = column.buffers.values
        if values.dtype == np.float32 and ((values >= 0) & (values <= LARGEST_COUNT)).all():
            return column
    return OnGpu.of(counts_in(batch, names))


class GpuLearner(Learner):
    """The host's `model` has the prior and the inverse, but its table only after `current`."""

    def current(self) -> Model:
        self.model.table[:] = self._table.get()
        return self.model

    def blank(self) -> GpuArray:
        return cp.zeros(self.model.table.shape, np.float32)

    def _adopt(self, components: Array, prior: Array) -> None:
        super()._adopt(components, prior)
        (self._table,) = to_gpu(self.model.table)

    def _statistics(self, block: Block, effort: Effort) -> Statistics:
        host, documents = self.model, OnGpu.of(block.documents).buffers
        inverse, prior, weights, echoes = to_gpu(
            host.inverse, host.prior, block.weights, echoes_of(block.documents, effort)
        )
        model = dataclasses.replace(host, table=self._table, inverse=inverse, prior=prior)
        thetas, scales = _infer(model, documents, effort, echoes)

        entries = cp.argsort(documents.indices, kind="stable")
        words = cp.arange(documents.size + 1, dtype=np.int32)
        by_word = (
            cp.searchsorted(documents.indices[entries], words),
            rows_of(documents.offsets)[entries],
        )
        count(
            documents.size, *by_word, entries, documents.values, weights, scales,
            thetas.reshape(-1), self._table, inverse, prior, echoes, self._expected,
        )  # fmt: skip
        sums = document_sums(host, block, thetas.get(), scales.get(), 0, len(documents))
        return Statistics(self._expected, *sums)

    def _blend(self, counts: GpuArray, totals: GpuArray | None, *mix: float) -> Array:
        words, width = self._table.shape
        sums = cp.zeros((-(-words // _RUN), width), np.float32)
        tables = self._table, counts, cp.zeros(0, np.float32) if totals is None else totals
        blend(len(sums), words, *(table.reshape(-1) for table in tables), *mix, sums)
        return sums.sum(axis=0, dtype=np.float64).get()


def _infer(
    model: Model, documents: Sparse, effort: Effort, echoes: GpuArray
) -> tuple[GpuArray, GpuArray]:
    """The thetas and the scales."""
    offsets, rows = documents.offsets, len(documents)
    thetas = cp.empty((rows, model.width), np.float32)
    scales = cp.empty(len(documents.indices), np.float32)
    lengths: GpuArray = offsets[1:] - offsets[:-1]
    rooms = offsets_from(scratch_size(lengths, model.width))
    ends = rooms.get()
    cuts = np.flatnonzero(np.diff(ends[:-1] // _SCRATCH_FLOATS, prepend=-1)).tolist()
    for first, last in itertools.pairwise([*cuts, rows]):
        infer(
            last - first, first, offsets, documents.indices, documents.values,
            model.table.reshape(-1), model.inverse, model.prior, effort.sweeps,
            np.float32(effort.tolerance), echoes, thetas, scales,
            rooms, cp.empty(int(ends[last] - ends[first]), np.float32),
        )  # fmt: skip
    return thetas, scales
