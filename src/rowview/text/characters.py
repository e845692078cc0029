"""What each character becomes and what kind it is, as flat tables indexed by code point.

`normalize` is the definition. The tables cache its answer for single characters, and are filled as
characters are met, so nothing is built for scripts that the data does not hold. An entry is zero
until then, and never changes afterwards, so threads share the tables without a lock.
"""

import functools
import unicodedata

import numpy as np

from rowview.compute.kernels import Array

CODES = 1 << 21
"""Every number that four bytes of UTF-8 can spell, so that no text indexes outside a table."""

# The bits of a kind.
KNOWN, WORD, HAN, SPACE, REGEX_WORD = 1, 2, 4, 8, 16

# A fold is the code point that a character becomes, its combining class, and three flags.
CLASS_SHIFT = 21
SIMPLE = 1 << 29  # it becomes at most one character, no longer than itself, wherever it stands
JOINS = 1 << 30  # it may compose with the character before it...
OPEN = 1 << 31  # ...if that one has this flag
DROPPED = CODES - 1

_HAN = (
    (0x2E80, 0x2FD5), (0x3005, 0x3005), (0x3007, 0x3007), (0x3021, 0x3029), (0x3038, 0x303B),
    (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF),
)  # fmt: skip
_JAMO = range(0x1100, 0x1200)
_LAST_COMPOSED = 0x1D200


class Alphabet:
    """The tables for one way of normalizing text."""

    def __init__(self, lowercase: bool, strip_accents: bool) -> None:
        self.lowercase, self.strip_accents = lowercase, strip_accents
        self.kinds = np.zeros(CODES, np.uint8)
        self.folds = np.zeros(CODES, np.uint32)
        for code in range(128):
            self.kinds[code] = _kind(chr(code))
            self.folds[code] = ord(self.normalize(chr(code))) | SIMPLE | OPEN

    def normalize(self, text: str) -> str:
        if self.strip_accents:
            parts = unicodedata.normalize("NFKD", text)
            text = "".join([part for part in parts if not unicodedata.combining(part)])
        return unicodedata.normalize("NFC", text.lower() if self.lowercase else text)

    def learn(self, text: str, normalized: str) -> None:
        """Fill the tables for the characters of a text and of its normal form."""
        for code in _absent(normalized, self.kinds):
            self.kinds[code] = _kind(chr(code))
        for code in _absent(text, self.folds):
            self.folds[code] = self._fold(chr(code))

    def _fold(self, char: str) -> int:
        folded = self.normalize(char)
        if not folded:
            return DROPPED | SIMPLE
        by_context = self.lowercase and self.normalize(f"a{char}").endswith("ς") and folded != "ς"
        if by_context or len(folded) > 1 or len(folded.encode()) > len(char.encode()):
            return DROPPED
        code, rank = ord(folded), unicodedata.combining(folded)
        self.kinds[code] = _kind(folded)
        firsts, seconds = _composing()
        parts = unicodedata.normalize("NFD", folded)
        joins = parts[0] in seconds or code in _JAMO
        is_open = rank > 0 or len(parts) > 1 or folded in firsts or code in _JAMO
        return code | rank << CLASS_SHIFT | SIMPLE | JOINS * joins | OPEN * is_open


alphabet = functools.cache(Alphabet)


def _absent(text: str, table: Array) -> set[int]:
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    absent = codes[table[codes] == 0]
    return set(np.flatnonzero(np.bincount(absent)).tolist()) if len(absent) else set()


def _kind(char: str) -> int:
    code = ord(char)
    is_han = any(first <= code <= last for first, last in _HAN)
    is_word = not is_han and (unicodedata.category(char)[0] in "LMN" or char == "_")
    in_regex = char.isalnum() or char == "_"
    return KNOWN | WORD * is_word | HAN * is_han | SPACE * char.isspace() | REGEX_WORD * in_regex


@functools.cache
def _composing() -> tuple[set[str], set[str]]:
    """The first and the second characters of the pairs that NFC may compose, Hangul apart."""
    recipes = filter(None, map(unicodedata.decomposition, map(chr, range(_LAST_COMPOSED))))
    pairs = [recipe.split() for recipe in recipes if " " in recipe and "<" not in recipe]
    return {chr(int(a, 16)) for a, _ in pairs}, {chr(int(b, 16)) for _, b in pairs}
