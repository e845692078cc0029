"""Two ways to number grams: exactly, in order of first sight, or by a hash."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.schema import TEXT, Text
from rowview.schema.arrow_arrays import to_arrow
from rowview.text import dictionary_kernel as kernels
from rowview.text.tokens import Tokens, as_text

_LAST_WORD = 0xFFFFFFFF


class Grams:
    """The grams of one length, by key. Many threads may look up, or one may add."""

    def __init__(self, room: int = 0) -> None:
        room = 1 << max(room - 1, 63).bit_length()
        self._count = 0
        self._known, self._table = np.empty(room, np.int64), np.zeros(2 * room, np.uint32)

    @classmethod
    def of(cls, keys: Array) -> Self:
        grams = cls(len(keys))
        grams.number(np.array(keys, np.int64), np.empty(len(keys), np.int32), add=True)
        return grams

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> Array:
        return self._known[: self._count]

    @property
    def nbytes(self) -> int:
        return self._table.nbytes + self._known.nbytes

    @property
    def arrays(self) -> list[Array]:
        """What a lookup reads."""
        if not len(self._table):
            self._make_room()
        return [self._table, self._known]

    def number(self, keys: Array, numbers: Array, add: bool) -> None:
        """Fill `numbers`. A key not seen before gets the next number if `add`, and -1 if not."""
        done = 0
        if not len(self._table):
            self._make_room()
        while True:
            done, self._count = kernels.number_grams(
                keys, numbers, done, self._table, self._known, self._count, add
            )
            if done == len(keys):
                return
            self._make_room()

    def rest(self) -> None:
        """Free the table, until a key is next numbered."""
        self._table = np.zeros(0, np.uint32)

    def _make_room(self) -> None:
        if self._count == len(self._known):
            self.rest()
            self._known = _lengthened(self._known, 2 * self._count)
        if not len(self._table):
            self._table = np.zeros(2 * len(self._known), np.uint32)
            kernels.fill_table(self.keys, self._table)


class Words(Grams):
    """The grams of one word, with their text."""

    def __init__(self, room: int = 0) -> None:
        super().__init__(room)
        self._ends = np.zeros(len(self._known) + 1, np.int64)
        self._text = np.empty(8 * len(self._known), np.uint8)

    @classmethod
    def spelt(cls, words: Sequence[str] | pa.Array) -> Self:
        known, tokens = cls(len(words)), Tokens.of(as_text(words))
        known.number_tokens(tokens, np.empty(len(words), np.int32), add=True)
        return known

    @property
    def text(self) -> Text:
        ends = self._ends[: self._count + 1]
        return Text(ends, self._text[: ends[-1]])

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._ends.nbytes + self._text.nbytes

    @property
    def arrays(self) -> list[Array]:
        return [*super().arrays, self._text, self._ends]

    def number_tokens(self, tokens: Tokens, numbers: Array, add: bool) -> None:
        keys, done = word_keys(tokens), 0
        while True:
            done, self._count = kernels.number_words(
                keys, numbers, done, self._table, self._known, self._count, add,
                tokens.data, tokens.spans, self._text, self._ends,
            )  # fmt: skip
            if done == len(keys):
                return
            self._make_room()
            text, (start, stop) = self.text, tokens.spans[done].tolist()
            self._ends = _lengthened(text.offsets, len(self._known) + 1)
            self._text = _lengthened(text.data, 2 * (len(text.data) + stop - start) + 8)


class Dictionary:
    """Grams of every length as a trie, so that no two can be confused and none is spelt out.

    A gram's *index* is its number plus the count of all shorter grams.
    """

    mask = -1

    def __init__(self, words: Words, longer: Sequence[Grams], growing: bool = False) -> None:
        self.words, self.levels, self.growing = words, [words, *longer], growing

    @classmethod
    def empty(cls, longest: int, tokens: int = 0) -> Self:
        """One that adds whatever it is asked to number, with room for a text of this size."""
        longer = [Grams(tokens // 2) for _ in range(1, longest)]
        return cls(Words(tokens // 16), longer, growing=True)

    @classmethod
    def of(cls, words: pa.Array, grams: Sequence[Array], growing: bool = False) -> Self:
        """The one with these `contents`."""
        return cls(Words.spelt(words), [*map(Grams.of, grams)], growing)

    @property
    def contents(self) -> tuple[pa.Array, list[Array]]:
        """The words and, for each greater length, the keys."""
        return to_arrow(self.words.text, TEXT), [level.keys for level in self.levels[1:]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Dictionary.of, (*self.contents, self.growing)

    @property
    def bases(self) -> Array:
        """The first index of each length, and then the count of all grams."""
        return np.array([0, *itertools.accumulate(map(len, self.levels))], np.int64)

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self.levels)

    def number_words(self, tokens: Tokens, numbers: Array) -> None:
        self.words.number_tokens(tokens, numbers, self.growing)

    def number_grams(self, length: int, keys: Array, numbers: Array) -> None:
        self.levels[length - 1].number(keys, numbers, self.growing)

    def rest(self) -> None:
        """Free the largest tables, for as long as grams are only read by their numbers."""
        for level in self.levels[1:]:
            level.rest()

    def absorb(self, other: "Dictionary") -> list[Array]:
        """Add another's grams. Returns, for each length, their numbers here."""
        return _translate(other, self)

    def only(self, wanted: Array) -> tuple["Dictionary", Array]:
        """The grams that a mask wants and the parts that they are made of; and a mask of those."""
        kept = wanted.copy()
        masks = np.split(kept, self.bases[1:-1])
        keys: list[Array] = []
        for i in range(len(masks) - 1, 0, -1):
            keys.insert(0, self.levels[i].keys[masks[i]])
            masks[i - 1][keys[0] >> 32] = masks[0][keys[0] & _LAST_WORD] = True
        numbers = [np.cumsum(mask, dtype=np.int32) - 1 for mask in masks[:-1]]
        for i, level in enumerate(keys):
            kernels.renumber(level, numbers[i], numbers[0], level)
        return Dictionary.of(self.contents[0].filter(masks[0]), keys), kept

    def parts(self, length: int, numbers: Array) -> list[Array]:
        """The number of the first word of each of these grams, then of the second, and so on."""
        words: list[Array] = []
        for level in self.levels[length - 1 : 0 : -1]:
            keys = level.keys[numbers]
            words.insert(0, keys & _LAST_WORD)
            numbers = keys >> 32
        return [numbers, *words]

    def spell(self, indices: Array, separator: str) -> pa.Array:
        """The names of the grams that have these indices."""
        (words, _), bases = self.contents, self.bases
        order = np.argsort(indices, kind="stable")
        groups = np.split(indices[order], indices[order].searchsorted(bases[1:-1]))
        names = [
            pc.binary_join_element_wise(
                *map(words.take, self.parts(i + 1, group - bases[i])), pa.scalar(separator, TEXT)
            )
            for i, group in enumerate(groups)
        ]
        return pa.concat_arrays(names).take(np.argsort(order, kind="stable"))


class Hashing:
    """Stands in for a dictionary. A gram's index is the low bits of its number."""

    growing = False

    def __init__(self, bits: int, longest: int) -> None:
        self.mask = (1 << bits) - 1
        self.bases = np.zeros(longest + 1, np.int64)

    def number_words(self, tokens: Tokens, numbers: Array) -> None:
        kernels.digest(word_keys(tokens), 1, numbers)

    def number_grams(self, length: int, keys: Array, numbers: Array) -> None:
        kernels.digest(keys, length, numbers)

    def indices_of(self, dictionary: Dictionary) -> Array:
        return np.concatenate(_translate(dictionary, self)) & self.mask


def word_keys(tokens: Tokens) -> Array:
    keys = np.empty(len(tokens.spans), np.int64)
    kernels.word_keys(tokens.data, tokens.spans, keys)
    return keys


def _translate(source: Dictionary, target: Dictionary | Hashing) -> list[Array]:
    numbers = [np.empty(len(level), np.int32) for level in source.levels]
    target.number_words(Tokens.of(source.words.text), numbers[0])
    for i, level in enumerate(source.levels[1:], 1):
        keys = np.empty_like(level.keys)
        kernels.renumber(level.keys, numbers[i - 1], numbers[0], keys)
        target.number_grams(i + 1, keys, numbers[i])
    return numbers


def _lengthened(array: Array, size: int) -> Array:
    longer = np.empty(size, array.dtype)
    longer[: len(array)] = array
    return longer
