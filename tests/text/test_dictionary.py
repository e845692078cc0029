import pickle

import numpy as np
import pytest

from rowview.text import dictionary
from rowview.text.characters import alphabet
from rowview.text.dictionary import Grams, Words
from rowview.text.dictionary_kernel import LONG
from rowview.text.grams import Counter
from rowview.text.tally import Tally
from rowview.text.tokens import Tokenizer, Tokens, as_text


def first_sight(values):
    numbers = {}
    return [numbers.setdefault(value, len(numbers)) for value in values]


def number(words, strings, add):
    numbers = np.empty(len(strings), np.int32)
    words.number_tokens(Tokens.of(as_text(strings)), numbers, add)
    return numbers.tolist()


def test_keys_are_numbered_in_order_of_first_sight_as_the_table_grows():
    keys = np.random.default_rng(0).integers(0, 200, (2, 50_000)).T @ [1 << 32, 1]
    numbers = np.empty(len(keys), np.int32)
    Grams().number(keys, numbers, add=True)
    assert numbers.tolist() == first_sight(keys.tolist())


@pytest.mark.parametrize("collide", [False, True])
def test_words_that_differ_in_one_byte_never_merge(collide, monkeypatch):
    if collide:  # every long word gets the same hash
        real = dictionary.word_keys
        monkeypatch.setattr(dictionary, "word_keys", lambda t: np.minimum(real(t), LONG))
    strings = [("a" * i + c).ljust(n, "a") for n in range(1, 27) for i in range(n) for c in "ab\0"]
    words = Words()
    assert number(words, strings, add=True) == first_sight(strings)
    assert number(words, [*strings, "c" * 9, ""], add=False) == [*first_sight(strings), -1, -1]


def test_tallies_merge_in_any_grouping_and_across_processes():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcdefgh"), rng.integers(9))) for _ in range(60)]
    tokenizer = Tokenizer(alphabet(True, False), False, None)

    def tally(rows):
        found, _ = Tally.of(tokenizer.split(as_text(rows)), Counter(1, 3, 1), occurrences=True)
        return pickle.loads(pickle.dumps(found))

    def contents(found):
        names = found.dictionary.spell(np.arange(found.dictionary.bases[-1]), " ")
        return found.rows, names.to_pylist(), found.measure(0).tolist(), found.measure(1).tolist()

    left, right = tally(texts[:5]), tally(texts[20:21])
    left.dictionary.rest()
    left.merge(tally(texts[5:20]))
    right.merge(tally(texts[21:]))
    left.merge(right)
    assert contents(left) == contents(tally(texts))
