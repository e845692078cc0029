"""Counting the grams of each row, and weighting the counts."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from rowview.compute.kernels import Array, frozen
from rowview.compute.settings import require_memory
from rowview.errors import TooLargeError
from rowview.schema import Sparse
from rowview.schema.buffers import offsets_of
from rowview.text import grams_kernel as kernels
from rowview.text.dictionary import Dictionary, Hashing
from rowview.text.tokens import Tokens

GRAMS_IN_CACHE = 1 << 17
_BLOCK = 1 << 15
NO_SLOTS = frozen(np.empty(0, np.int32))
NO_IDF = frozen(np.empty(0, np.float32))


class Counter:
    """Counts grams of `shortest` to `longest` words that skip at most `skip` words in all."""

    def __init__(self, shortest: int, longest: int, skip: int) -> None:
        self.shortest, self.longest = shortest, longest
        self._shapes = []  # from length 2: (the shape of the prefix, the place of the last word)
        reaches = [0]
        for length in range(2, longest + 1):
            shapes = [
                (prefix, further)
                for prefix, reach in enumerate(reaches)
                for further in range(reach + 1, length + skip)
            ]
            reaches = [reach for _, reach in shapes]
            self._shapes.append(np.array(shapes, np.int64))
        widths = np.array([1, *map(len, self._shapes)])
        self._blocks = np.stack([offsets_of(widths)[:-1], widths], axis=1)[shortest - 1 :]
        self._width, self._counted = int(widths.sum()), int(widths[shortest - 1 :].sum())

    def pieces(self, tokens: Tokens, grams: int) -> Iterator[Tokens]:
        """Whole rows, with about this many grams at a time."""
        return tokens.pieces(max(grams // self._width, 1))

    def count(self, tokens: Tokens, numbering: Dictionary | Hashing) -> Sparse:
        """Rows of int32 counts, by the numbering's indices."""
        size = len(tokens.spans)
        self._require_room(size)
        offsets = np.zeros((len(tokens.runs) - 1) // tokens.columns + 1, np.int64)
        indices = np.empty(size * self._counted, np.int32)
        counts = np.empty_like(indices)
        done = 0
        # A dictionary's indices move as it grows, so one that does must see all the rows first.
        for piece in [tokens] if numbering.growing else self.pieces(tokens, GRAMS_IN_CACHE):
            numbers, rows = self._numbers(piece, numbering), piece.rows
            longest_row = int(rows[-1] if len(rows) <= 2 else (rows[1:] - rows[:-1]).max())
            seen = np.zeros(2 << (longest_row * self._counted).bit_length(), np.uint32)
            bases = numbering.bases
            kernels.count_rows(
                numbers, rows, self._blocks, bases[self.shortest - 1 :], numbering.mask, seen,
                offsets[done:], indices, counts,
            )  # fmt: skip
            done += len(rows) - 1
        for array in (indices, counts):
            array.resize(offsets[-1], refcheck=False)
        return Sparse(offsets, indices, counts, max(int(bases[-1]), numbering.mask + 1))

    def _require_room(self, tokens: int) -> None:
        if (grams := tokens * self._width) > 1 << 24:
            what = f"Counting the {grams:,} grams of one batch"
            fix = "Split the longest texts, or lower ngram_range, skip or using(batch_rows=)."
            require_memory(24 * grams, what, fix)
            if grams >= 2**31:
                raise TooLargeError(f"{what} is too much at once. {fix}")

    def _numbers(self, tokens: Tokens, numbering: Dictionary | Hashing) -> Array:
        """The number of every gram: a block of (tokens, shapes) for each length."""
        size = len(tokens.spans)
        numbers = np.empty(size * self._width, np.int32)
        words = prefixes = numbers[:size]
        numbering.number_words(tokens, words)
        start, width = size, 1
        for length, shapes in enumerate(self._shapes, 2):
            keys = np.empty(size * len(shapes), np.int64)
            kernels.extend(words, tokens.runs, prefixes, width, shapes, keys)
            prefixes = numbers[start : start + len(keys)]
            numbering.number_grams(length, keys, prefixes)
            start, width = start + len(keys), len(shapes)
        return numbers


@dataclasses.dataclass(frozen=True)
class Weights:
    """How counts become values. See `grams_kernel.weigh_rows`."""

    size: int
    idf: Array
    tf: int
    norm: int

    @classmethod
    def of(cls, options: Mapping[str, Any], size: int, idf: Array | None) -> Self:
        tf = kernels.LOG_COUNT if options["sublinear_tf"] else kernels.COUNT
        if options["weighting"] in ("binary", "idf"):
            tf = kernels.PRESENCE
        norms = {None: kernels.NO_NORM, "l1": kernels.L1, "l2": kernels.L2}
        norms["auto"] = kernels.NO_NORM if idf is None else kernels.L2
        return cls(size, NO_IDF if idf is None else frozen(idf), tf, norms[options["norm"]])

    def apply(self, counts: Sparse, slots: Array) -> Sparse:
        """Weighted rows, in the memory of `counts`. `slots` holds the slot of each index."""
        offsets, indices, values = counts.offsets, counts.indices, counts.values.view(np.float32)
        kernels.weigh_rows(
            offsets, indices, counts.values, frozen(slots), self.idf, self.tf, self.norm, values
        )
        return Sparse(offsets, indices[: offsets[-1]], values[: offsets[-1]], self.size)


def idf_of(rows: int, rows_with: Array, extra: int, plus: int) -> Array:
    """ln((rows + extra) / (rows_with + extra)) + plus, or 0 where that would divide by 0."""
    idf = np.empty(len(rows_with), np.float32)
    for start in range(0, len(idf), _BLOCK):  # in blocks, so as to hold no float64 copy
        below = rows_with[start : start + _BLOCK] + float(extra)
        block = np.log((rows + extra) / np.maximum(below, 1)) + plus
        idf[start : start + _BLOCK] = block * (below > 0)
    return idf
