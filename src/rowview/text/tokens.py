"""Columns as tokens. A token is a span of normalized bytes, never a Python string."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array, frozen
from rowview.errors import DataError
from rowview.schema import TEXT, Text
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.buffers import offsets_of
from rowview.text import tokens_kernel
from rowview.text.characters import HAN, REGEX_WORD, WORD, Alphabet
from rowview.text.dictionary_kernel import PADDING

# Patterns that the kernel knows: (the kind that joins, the kind that stands alone, keep singles).
_BUILT_IN = {
    None: (WORD, HAN, True),
    r"\w+": (REGEX_WORD, 0, True),
    r"\b\w+\b": (REGEX_WORD, 0, True),
    r"\w\w+": (REGEX_WORD, 0, False),
    r"\b\w\w+\b": (REGEX_WORD, 0, False),
}


@dataclasses.dataclass(slots=True)
class Tokens:
    """Token i is `data[spans[i, 0] : spans[i, 1]]`; an empty one is missing, and holds its place.

    Grams lie within a *run*: the tokens of one row in one column. `runs` are their offsets, row by
    row, so a row has as many runs as there are `columns`.
    """

    data: Array
    spans: Array
    runs: Array
    columns: int = 1

    @property
    def rows(self) -> Array:
        return np.ascontiguousarray(self.runs[:: self.columns])

    def where(self, keep: Array) -> Self:
        """These tokens, closed up over the ones not kept."""
        kept = np.flatnonzero(keep)
        spans = self.spans.take(kept, axis=0)
        return dataclasses.replace(self, spans=spans, runs=kept.searchsorted(self.runs))

    def pieces(self, size: int) -> Iterator["Tokens"]:
        """Whole rows, in about `size` tokens at a time."""
        if len(self.spans) <= size:
            yield self
            return
        rows = self.rows
        count = -(-len(self.spans) // size)
        cuts = rows.searchsorted(np.arange(count) * len(self.spans) // count)
        cuts = np.unique(np.append(cuts, len(rows) - 1)) * self.columns
        for first, last in itertools.pairwise(cuts):
            runs = self.runs[first : last + 1]
            yield Tokens(self.data, self.spans[runs[0] : runs[-1]], runs - runs[0], self.columns)

    @staticmethod
    def of(words: Text) -> "Tokens":
        """Words as they are, in one run."""
        data = _room_for(len(words.data))
        data[: len(words.data)] = words.data
        spans = np.empty((len(words), 2), np.uint32)
        spans[:, 0], spans[:, 1] = words.offsets[:-1], words.offsets[1:]
        return Tokens(data, spans, np.array([0, len(words)], np.int64))

    @staticmethod
    def side_by_side(columns: Sequence["Tokens"]) -> "Tokens":
        if len(columns) == 1:
            return columns[0]
        starts = offsets_of(np.array([len(column.data) for column in columns]))
        data = _room_for(starts[-1])
        runs = offsets_of(np.stack([np.diff(column.runs) for column in columns], axis=1).ravel())
        spans = np.empty((runs[-1], 2), np.uint32)
        for i, column in enumerate(columns):
            data[starts[i] : starts[i + 1]] = column.data
            moves = np.repeat(runs[i : -1 : len(columns)] - column.runs[:-1], np.diff(column.runs))
            moved = column.spans + np.uint32(starts[i])
            spans.view(np.uint64)[moves + np.arange(len(moves))] = moved.view(np.uint64)
        return Tokens(data, spans, runs, len(columns))


class Tokenizer:
    """Normalizes text, and cuts it into words, characters or the matches of a pattern."""

    def __init__(self, alphabet: Alphabet, characters: bool, pattern: str | None) -> None:
        self.alphabet, self._characters = alphabet, characters
        self.rule = _BUILT_IN.get(pattern and pattern.removeprefix("(?u)"))
        self.pattern = re.compile(pattern) if pattern and not self.rule else None

    def split(self, text: Text) -> Tokens:
        """One run of tokens for each row of text."""
        data, rows = self._normalize(text)
        if self.pattern:
            return _matches(self.pattern, data, rows)
        kinds, runs = self.alphabet.kinds, np.zeros(len(text) + 1, np.int64)
        if self._characters:
            edges = np.empty(2 * len(data), np.uint32)
            tokens_kernel.split_characters(data, rows, kinds, edges, runs)
        else:
            assert self.rule
            edges = np.empty(len(data) + 2 * len(text), np.uint32)
            tokens_kernel.split_words(data, rows, kinds, *self.rule, edges, runs)
        edges.resize((runs[-1], 2), refcheck=False)
        return Tokens(data, edges, runs)

    def given(self, words: Text, runs: Array) -> Tokens:
        """Tokens that someone else has cut."""
        return Tokens(*self._normalize(words), runs.copy())

    def normalize_unusual(self, text: Text, rows: Array) -> Tokens:
        """Some rows, normalized in Python, as a token each. The tables learn their characters."""
        originals = _strings(text.data, text.offsets[rows], text.offsets[rows + 1])
        normalized = [*map(self.alphabet.normalize, originals)]
        self.alphabet.learn("".join(originals), "".join(normalized))
        return Tokens.of(as_text(normalized))

    def _normalize(self, text: Text) -> tuple[Array, Array]:
        data, spans = _room_for(len(text.data)), np.empty((len(text), 2), np.uint32)
        offsets, folds = frozen(text.offsets), self.alphabet.folds
        if not tokens_kernel.fold_rows(offsets, frozen(text.data), folds, data, spans):
            return data, spans
        # The few rows that the tables cannot do go through Python, and are put after the others.
        unusual = np.flatnonzero(spans[:, 1] == tokens_kernel.UNUSUAL)
        added = self.normalize_unusual(text, unusual)
        spans[unusual] = added.spans + len(data)
        both = _room_for(len(data) + int(added.spans[-1, 1]))
        return np.concatenate([data, added.data], out=both), spans


def as_text(strings: Sequence[str] | pa.Array) -> Text:
    array = strings if isinstance(strings, pa.Array) else pa.array(strings, TEXT)
    text = to_buffers(array, TEXT)
    assert isinstance(text, Text)
    return text


def _matches(pattern: re.Pattern[str], data: Array, rows: Array) -> Tokens:
    found = [*map(pattern.findall, _strings(data, rows[:, 0], rows[:, 1]))]
    lists = pa.array(found, pa.large_list(TEXT))
    tokens = Tokens.of(as_text(lists.values))
    tokens.runs = lists.offsets.to_numpy().copy()
    return tokens.where(tokens.spans[:, 0] < tokens.spans[:, 1])


def _strings(data: Array, starts: Array, stops: Array) -> list[str]:
    raw = data.data
    try:
        return [
            str(raw[i:j], "utf-8") for i, j in zip(starts.tolist(), stops.tolist(), strict=True)
        ]
    except UnicodeDecodeError as error:
        raise DataError(f"A text is not valid UTF-8: {error.object[:60]!r}.") from None


def padded_size(size: int) -> int:
    """The length of an array for so many bytes of text."""
    if size >= 2**31:
        raise DataError(f"NGrams cannot take {size:,} bytes at once. Split the longest texts.")
    return size + PADDING


def _room_for(size: int) -> Array:
    return np.empty(padded_size(size), np.uint8)
