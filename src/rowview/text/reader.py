"""A batch's text, token lists and key vectors as one stream of tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.schema import TEXT, Batch, Column, Dense, Ragged, Text
from rowview.text.characters import alphabet
from rowview.text.dictionary import Words
from rowview.text.grams import Counter
from rowview.text.tokens import Tokenizer, Tokens, as_text

_ONE_RUN = np.zeros(2, np.int64)


class Reader:
    """Tokenizes the input columns under a fit's options.

    A key stands for the word that `key_words[column]` lists for it, or else for its own number.
    """

    def __init__(
        self, columns: Sequence[str], options: Mapping[str, Any], key_words: Mapping[str, pa.Array]
    ) -> None:
        self.columns = columns
        self.alphabet = alphabet(bool(options["lowercase"]), bool(options["strip_accents"]))
        self.by_character = options["analyzer"] == "char"
        shortest, longest = options["ngram_range"]
        self.counter = Counter(shortest, longest, int(options["skip"]))
        self._tokenizer = Tokenizer(self.alphabet, self.by_character, options["token_pattern"])
        self._stop_words = Words.spelt([*map(self.alphabet.normalize, options["stop_words"] or ())])
        self._key_words = {name: self._listed(words) for name, words in key_words.items()}

    def read(self, batch: Batch) -> Tokens:
        tokens = Tokens.side_by_side([self._column(batch, name) for name in self.columns])
        if len(self._stop_words):
            tokens = tokens.where(_absent(tokens, self._stop_words))
        return tokens

    def needed(self, column: str, words: Words) -> Array:
        """Which of a column's keys mean anything to a dictionary of these words."""
        tokens = self._key_words[column]
        return ~(_absent(tokens, words) & _absent(tokens, self._stop_words))[:-1]

    def _column(self, batch: Batch, name: str) -> Tokens:
        match batch[name]:
            case Text() as text:
                return self._tokenizer.split(text)
            case Ragged(offsets, Text() as words):
                return self._tokenizer.given(words, offsets)
            case Ragged(offsets, Dense(keys)):
                offsets = offsets.copy()
            case Dense(keys):
                offsets, keys = np.arange(len(keys) + 1) * keys.shape[1], keys.ravel()
        if keys.dtype.kind != "i":  # lists of nothing but nulls
            keys = np.full(len(keys), -1)
        if name in self._key_words:
            listed = self._key_words[name]
            return Tokens(listed.data, listed.spans.take(keys, axis=0), offsets)
        return self._tokenizer.given(as_text(pa.array(keys, mask=keys < 0).cast(TEXT)), offsets)

    def _listed(self, words: pa.Array) -> Tokens:
        """A token for each key, then a missing one, which the key -1 finds."""
        return self._tokenizer.given(
            as_text(pa.concat_arrays([words, pa.nulls(1, TEXT)])), _ONE_RUN
        )


def key_words_of(column: Column) -> pa.Array | None:
    return None if column.list_keys is None else column.list_keys().cast(TEXT)


def _absent(tokens: Tokens, words: Words) -> Array:
    numbers = np.empty(len(tokens.spans), np.int32)
    words.number_tokens(tokens, numbers, add=False)
    return numbers < 0
