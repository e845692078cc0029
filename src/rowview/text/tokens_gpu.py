"""Tokens on the GPU. A thread takes a row, and writes it to a place that is sure to be enough.

`data` and `spans` are CuPy arrays. `runs` stays on the host, which sizes the work from it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64

from rowview.compute.cuda import GpuArray, by_thread, closed_up, cp, offsets_from, to_gpu
from rowview.compute.kernels import Array
from rowview.schema import Batch, Text
from rowview.schema.types import is_text
from rowview.text.grams_gpu import GpuCounter, look_up_words
from rowview.text.reader import Reader
from rowview.text.tokens import Tokens, padded_size
from rowview.text.tokens_kernel import (
    UNUSUAL,
    cut_characters,
    cut_words,
    drop_single_characters,
    fold_row,
)


@by_thread
def fold(row: int, offsets: Array, data: Array, folds: Array, out: Array, spans: Array) -> None:
    start = u64(offsets[row])
    spans[row, 0], spans[row, 1] = start, fold_row(data, start, u64(offsets[row + 1]), folds, out)


@by_thread
def split_words(
    row: int, data: Array, rows: Array, kinds: Array, firsts: Array, edges: Array, lasts: Array,
    joined: int, alone: int, singles: int,
) -> None:  # fmt: skip
    first = u64(2 * firsts[row])
    last = cut_words(data, u64(rows[row, 0]), u64(rows[row, 1]), kinds, joined, alone, edges, first)
    lasts[row] = (last if singles else drop_single_characters(data, edges, first, last)) >> u64(1)


@by_thread
def split_characters(
    row: int, data: Array, rows: Array, kinds: Array, firsts: Array, edges: Array, lasts: Array
) -> None:
    first = u64(2 * firsts[row])
    last = cut_characters(data, u64(rows[row, 0]), u64(rows[row, 1]), kinds, edges, first)
    lasts[row] = last >> u64(1)


class GpuReader(Reader):
    """Token lists, keys and a user's own pattern are still read by the CPU, and then copied."""

    counter: GpuCounter

    def __init__(
        self, columns: Sequence[str], options: Mapping[str, Any], key_words: Mapping[str, pa.Array]
    ) -> None:
        super().__init__(columns, options, key_words)
        shortest, longest = options["ngram_range"]
        self.counter = GpuCounter(shortest, longest, int(options["skip"]))
        self._tables = self._copy_tables()

    def read(self, batch: Batch) -> Tokens:
        if self._tokenizer.pattern or not all(is_text(batch.schema[n].type) for n in self.columns):
            tokens = super().read(batch)
            data, spans = to_gpu(tokens.data, tokens.spans)
            return dataclasses.replace(tokens, data=data, spans=spans)
        tokens = self._split(*self._normalize(batch))
        if not len(self._stop_words):
            return tokens
        kept = cp.flatnonzero(look_up_words(self._stop_words, tokens) < 0)
        runs = cp.searchsorted(kept, cp.asarray(tokens.runs)).get()
        return dataclasses.replace(tokens, spans=tokens.spans[kept], runs=runs)

    def _normalize(self, batch: Batch) -> tuple[GpuArray, GpuArray, GpuArray]:
        """All the text, the span of each column of each row in it, and its characters' kinds."""
        (folds, kinds), texts, spans, size = self._tables, [], [], 0
        for name in self.columns:
            text = batch.on_gpu(name)
            texts.append(cp.zeros(padded_size(len(text.data)), np.uint8))
            rows = cp.empty((len(text), 2), np.uint32)
            fold(len(text), text.offsets, text.data, folds, texts[-1], rows)
            if len(unusual := cp.flatnonzero(rows[:, 1] == UNUSUAL)):
                added = self._tokenizer.normalize_unusual(batch.get(name, Text), unusual.get())
                rows[unusual] = cp.asarray(added.spans + len(texts[-1]))
                texts.append(cp.asarray(added.data))
                folds, kinds = self._tables = self._copy_tables()
            spans.append(rows + np.uint32(size))
            padded_size(size := sum(map(len, texts)))
        return cp.concatenate(texts), cp.stack(spans, axis=1).reshape(-1, 2), kinds

    def _split(self, data: GpuArray, rows: GpuArray, kinds: GpuArray) -> Tokens:
        sizes = (rows[:, 1] - rows[:, 0]).astype(np.int64)
        firsts = offsets_from(sizes if self.by_character else sizes // 2 + 2)
        edges, lasts = cp.empty(2 * int(firsts[-1]), np.uint32), cp.empty(len(rows), np.int64)
        arrays = data, rows, kinds, firsts, edges, lasts
        if self.by_character:
            split_characters(len(rows), *arrays)
        else:
            split_words(len(rows), *arrays, *map(int, self._tokenizer.rule or ()))
        runs, places = closed_up(firsts[:-1], lasts)
        return Tokens(data, edges.reshape(-1, 2)[places], runs.get(), len(self.columns))

    def _copy_tables(self) -> list[GpuArray]:
        # Folds first: another thread may be adding characters, and it writes their kinds first.
        return to_gpu(self.alphabet.folds, self.alphabet.kinds)
