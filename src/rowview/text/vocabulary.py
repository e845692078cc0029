"""Which grams get a slot, and what the slots are called."""

from collections.abc import Callable, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.settings import require_memory
from rowview.errors import DataError, ParameterError
from rowview.schema import TEXT
from rowview.schema.buffers import offsets_of
from rowview.text.dictionary import Dictionary, Hashing
from rowview.text.reader import Reader
from rowview.text.tally import Tally
from rowview.text.tokens import Tokens, as_text


def within(rows_with: Array, rows: int, min_df: float, max_df: float) -> Array:
    """A mask of the grams that are in neither too few nor too many of the rows."""
    low, high = (df if isinstance(df, Integral) else df * rows for df in (min_df, max_df))
    if not rows_with.any():
        raise DataError(
            f"NGrams: the vocabulary is empty, as none of the {rows:,} rows holds a gram. "
            "They are empty, shorter than ngram_range, or nothing but stop words."
        )
    kept = (rows_with >= max(low, 1)) & (rows_with <= high)
    if not kept.any():
        raise DataError(
            f"NGrams: the vocabulary is empty, as no gram is in at least {low:g} and at most "
            f"{high:g} of the {rows:,} rows. Lower min_df or raise max_df."
        )
    return kept


def slots_for(kept: Array) -> Array:
    """Slots from 0 where a mask is true, and -1 elsewhere."""
    if kept.all():
        return np.arange(len(kept), dtype=np.int32)
    return np.cumsum(kept, dtype=np.int32) * kept - 1


def indices_of(slots: Array) -> Array:
    """The index that has each slot."""
    used = np.flatnonzero(slots >= 0)
    indices = np.empty_like(used)
    indices[slots[used]] = used
    return indices


def fixed(terms: Any, reader: Reader) -> tuple[Dictionary, Array]:
    """The dictionary of a user's terms, and the slot of each of its indices."""
    if isinstance(terms, Mapping):
        terms = sorted(terms, key=terms.__getitem__)
    terms = sorted(terms, key=str) if isinstance(terms, Set) else list(terms)
    grams = [_words_of(term, reader) for term in terms]
    lengths = np.array([*map(len, grams)])
    starts = offsets_of(lengths)

    dictionary = Dictionary.empty(reader.counter.longest)
    words = np.empty(starts[-1], np.int32)
    dictionary.number_words(Tokens.of(as_text([word for gram in grams for word in gram])), words)
    numbers = words[starts[:-1]]
    for length in range(2, reader.counter.longest + 1):
        longer = np.flatnonzero(lengths >= length)
        keys = numbers[longer].astype(np.int64) << 32 | words[starts[longer] + length - 1]
        dictionary.number_grams(length, keys, found := np.empty(len(keys), np.int32))
        numbers[longer] = found
    dictionary.growing = False

    indices = dictionary.bases[lengths - 1] + numbers
    slots = np.full(dictionary.bases[-1], -1, np.int32)
    slots[indices] = np.arange(len(terms))
    for slot in np.flatnonzero(slots[indices] != np.arange(len(terms)))[:1]:
        raise ParameterError(
            f"NGrams: the vocabulary's {terms[slot]!r} and {terms[slots[indices[slot]]]!r} are the "
            "same gram once normalized. Remove one, or check lowercase and strip_accents."
        )
    return dictionary, slots


def names(dictionary: Callable[[], Dictionary], slots: Array, separator: str) -> list[str]:
    return dictionary().spell(indices_of(slots), separator).to_pylist()


def every_name(named: pl.DataFrame, size: int) -> list[str]:
    """Names for all hashed slots, given `hashed_names`. A slot that has none goes by its number."""
    require_memory(100 * size, f"Naming {size:,} slots", "Read hashed_names_ instead.")
    known = dict(named.iter_rows())
    return [known.get(slot) or f"#{slot}" for slot in range(size)]


def hashed_names(tally: Tally, hashing: Hashing, limit: int, separator: str) -> pl.DataFrame:
    """Each slot that a gram fell in, with the names of its `limit` commonest joined by "|"."""
    rows_with = tally.measure(0)
    counted = np.flatnonzero(rows_with)
    grams = pl.DataFrame(
        {
            "slot": hashing.indices_of(tally.dictionary)[counted],
            "name": tally.dictionary.spell(counted, separator),
            "rows": rows_with[counted],
        }
    ).sort("slot", -pl.col("rows"), "name")
    return grams.group_by("slot", maintain_order=True).agg(pl.col("name").head(limit).str.join("|"))


def require_sound(words: Any, grams: Any, slots: Any, longest: int, size: int) -> None:
    """Raise ValueError unless every number in a stored dictionary is in range."""
    if not (isinstance(words, pa.Array) and words.type == TEXT and len(grams) == longest - 1):
        raise ValueError("the dictionary has the wrong form")
    shorter = len(words)
    for keys in grams:
        require_flat(keys, np.int64, len(keys))
        if ((keys < 0) | (keys >> 32 >= shorter) | (keys & 0xFFFFFFFF >= len(words))).any():
            raise ValueError("a gram is made of words that the dictionary lacks")
        shorter = len(keys)
    require_flat(slots, np.int32, len(words) + sum(map(len, grams)))
    used = np.sort(slots[slots != -1])
    if not size or len(used) != size or (used != np.arange(size)).any():
        raise ValueError("the grams do not fill the slots")


def require_flat(array: Any, dtype: type, size: int) -> None:
    if not (isinstance(array, np.ndarray) and array.dtype == dtype and array.shape == (size,)):
        raise ValueError(f"an array is not {size} of {dtype.__name__}")


def _words_of(term: Any, reader: Reader) -> list[str]:
    normalize, counter = reader.alphabet.normalize, reader.counter
    if not isinstance(term, str):
        words = [*map(normalize, term)]
    else:
        words = list(normalize(term)) if reader.by_character else normalize(term).split(" ")
    if not (all(words) and counter.shortest <= len(words) <= counter.longest):
        raise ParameterError(
            f"NGrams: the vocabulary's {term!r} is not a gram of {counter.shortest} to "
            f"{counter.longest} tokens, so it could never be found. Remove it or widen ngram_range."
        )
    return words
