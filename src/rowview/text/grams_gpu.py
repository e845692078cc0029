"""Numbering, counting and weighting grams on the GPU, with the same result as on the CPU.

A finished dictionary is copied to the GPU once, and searched there. One that is growing stays on
the host: the GPU sorts a batch's grams, and sends it only the first of each kind.
"""

import weakref
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import uint64 as u64

from rowview.compute.cuda import GpuArray, by_thread, closed_up, cp, to_gpu
from rowview.compute.kernels import Array
from rowview.compute.once import Once
from rowview.schema import OnGpu, Sparse
from rowview.schema.buffers import offsets_of
from rowview.text.dictionary import Dictionary, Grams, Hashing, Words
from rowview.text.dictionary_kernel import (
    LONG,
    digest_of,
    find_gram,
    find_word,
    number_at,
    same_long_word,
    word_key,
)
from rowview.text.grams import Counter, Weights
from rowview.text.grams_kernel import count_row, extend_run, weigh_row
from rowview.text.tokens import Tokens

_copies: weakref.WeakKeyDictionary[Grams, Once[list[GpuArray]]] = weakref.WeakKeyDictionary()


@by_thread
def key_words(i: int, data: Array, spans: Array, keys: Array) -> None:
    keys[i] = word_key(data, u64(spans[i, 0]), u64(spans[i, 1] - spans[i, 0]))


@by_thread
def part_collisions(i: int, keys: Array, data: Array, spans: Array, firsts: Array) -> None:
    """A long word that differs from the first with its hash becomes a first itself."""
    start, stop = u64(spans[i, 0]), u64(spans[i, 1])
    at, end = u64(spans[firsts[i], 0]), u64(spans[firsts[i], 1])
    if keys[i] >= LONG and not same_long_word(data, start, stop, data, at, end):
        firsts[i] = i


@by_thread
def find_words(
    i: int, keys: Array, numbers: Array, data: Array, spans: Array, table: Array, known: Array,
    text: Array, ends: Array,
) -> None:  # fmt: skip
    at, _ = find_word(keys[i], table, known, data, u64(spans[i, 0]), u64(spans[i, 1]), text, ends)
    numbers[i] = number_at(table, at)


@by_thread
def find_grams(i: int, keys: Array, numbers: Array, table: Array, known: Array) -> None:
    numbers[i] = number_at(table, find_gram(keys[i], table, known)[0])


@by_thread
def digest(i: int, keys: Array, numbers: Array, length: int) -> None:
    numbers[i] = digest_of(keys[i], length)


@by_thread
def extend(
    run: int, words: Array, runs: Array, prefixes: Array, width: int, shapes: Array, keys: Array
) -> None:
    extend_run(words, u64(runs[run]), u64(runs[run + 1]), prefixes, u64(width), shapes, keys)


@by_thread
def count(
    row: int, numbers: Array, rows: Array, blocks: Array, bases: Array, mask: int, seen: Array,
    tables: Array, bits: Array, firsts: Array, lasts: Array, indices: Array, counts: Array,
) -> None:  # fmt: skip
    lasts[row] = count_row(
        numbers, rows[len(rows) - 1], rows[row], rows[row + 1], blocks, bases, mask,
        seen[tables[row] :], bits[row], indices, counts, u64(firsts[row]),
    )  # fmt: skip


@by_thread
def weigh(
    row: int, offsets: Array, indices: Array, counts: Array, slots: Array, idf: Array, tf: int,
    norm: int, values: Array, lasts: Array,
) -> None:  # fmt: skip
    start, stop = u64(offsets[row]), u64(offsets[row + 1])
    lasts[row] = weigh_row(indices, counts, start, stop, slots, idf, tf, norm, values, start)


class GpuCounter(Counter):
    """Counts the tokens that a `GpuReader` gives."""

    def count(self, tokens: Tokens, numbering: Dictionary | Hashing) -> Sparse:
        counts = OnGpu(self.count_there(tokens, numbering)).to_host()
        assert isinstance(counts, Sparse)
        return counts

    def count_there(self, tokens: Tokens, numbering: Dictionary | Hashing) -> Sparse:
        """`count`, with the result left on the GPU."""
        self._require_room(len(tokens.spans))
        numbers, rows = self._numbers(tokens, numbering), tokens.rows
        bases, room = numbering.bases, rows * self._counted
        bits = np.frexp(np.diff(room))[1].astype(np.int64) + 1  # a table at most half full
        tables = offsets_of(1 << bits)
        (firsts,), lasts = to_gpu(room[:-1]), cp.empty(len(bits), np.int64)
        indices, counts = (cp.empty(int(room[-1]), np.int32) for _ in range(2))
        count(
            len(bits), numbers, *to_gpu(rows, self._blocks, bases[self.shortest - 1 :]),
            numbering.mask, cp.zeros(int(tables[-1]), np.uint32), *to_gpu(tables, bits),
            firsts, lasts, indices, counts,
        )  # fmt: skip
        offsets, places = closed_up(firsts, lasts)
        size = max(int(bases[-1]), numbering.mask + 1)
        return Sparse(offsets, indices[places], counts[places], size)

    def _numbers(self, tokens: Tokens, numbering: Dictionary | Hashing) -> GpuArray:
        blocks, (runs,), width = [_number_words(numbering, tokens)], to_gpu(tokens.runs), 1
        for length, shapes in enumerate(self._shapes, 2):
            keys = cp.empty(len(tokens.spans) * len(shapes), np.int64)
            extend(len(runs) - 1, blocks[0], runs, blocks[-1], width, *to_gpu(shapes), keys)
            blocks.append(_number_grams(numbering, length, keys))
            width = len(shapes)
        return cp.concatenate(blocks)


def weigher(weights: Weights, slots: Array) -> Callable[[Sparse], OnGpu]:
    """`weights.apply`, for counts on the GPU."""
    tables = to_gpu(slots, weights.idf)

    def apply(counts: Sparse) -> OnGpu:
        offsets, indices = counts.offsets, counts.indices
        values, lasts = cp.empty(len(indices), np.float32), cp.empty(len(counts), np.int64)
        how = weights.tf, weights.norm
        weigh(len(counts), offsets, indices, counts.values, *tables, *how, values, lasts)
        offsets, places = closed_up(offsets[:-1], lasts)
        return OnGpu(Sparse(offsets, indices[places], values[places], weights.size))

    return apply


def look_up_words(words: Words, tokens: Tokens) -> GpuArray:
    """The number of each token among words that no longer grow, or -1."""
    return _each_key(find_words, _keys(tokens), tokens.data, tokens.spans, *_copy(words))


def _number_words(numbering: Dictionary | Hashing, tokens: Tokens) -> GpuArray:
    if isinstance(numbering, Hashing):
        return _each_key(digest, _keys(tokens), 1)
    if not numbering.growing:
        return look_up_words(numbering.words, tokens)
    keys = _keys(tokens)
    firsts = _first_places(keys)
    part_collisions(len(keys), keys, tokens.data, tokens.spans, firsts)

    def add(spans: Array, numbers: Array) -> None:
        numbering.number_words(Tokens(tokens.data.get(), spans, tokens.runs), numbers)  # type: ignore[attr-defined]

    return _through_host(add, tokens.spans, firsts)


def _number_grams(numbering: Dictionary | Hashing, length: int, keys: GpuArray) -> GpuArray:
    if isinstance(numbering, Hashing):
        return _each_key(digest, keys, length)
    if not numbering.growing:
        return _each_key(find_grams, keys, *_copy(numbering.levels[length - 1]))
    return _through_host(partial(numbering.number_grams, length), keys, _first_places(keys))


def _keys(tokens: Tokens) -> GpuArray:
    keys = cp.empty(len(tokens.spans), np.int64)
    key_words(len(keys), tokens.data, tokens.spans, keys)
    return keys


def _each_key(kernel: Callable[..., None], keys: GpuArray, *arguments: object) -> GpuArray:
    numbers = cp.empty(len(keys), np.int32)
    kernel(len(keys), keys, numbers, *arguments)
    return numbers


def _first_places(keys: GpuArray) -> GpuArray:
    """Where each key first occurs."""
    order = cp.argsort(keys, kind="stable")
    return order[cp.searchsorted(keys[order], keys)]


def _through_host(
    number: Callable[[Array, Array], None], items: GpuArray, firsts: GpuArray
) -> GpuArray:
    """Have the host number the first item of each kind, in order, and give the rest the same."""
    new = cp.flatnonzero(firsts == cp.arange(len(firsts)))
    number(items[new].get(), numbers := np.empty(len(new), np.int32))
    return cp.asarray(numbers)[cp.searchsorted(new, firsts)]


def _copy(level: Grams) -> list[GpuArray]:
    return _copies.setdefault(level, Once(partial(to_gpu, *level.arrays)))()
