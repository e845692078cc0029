import itertools
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowview.errors import DataError
from rowview.schema import Text
from rowview.text.characters import Alphabet, alphabet
from rowview.text.tokens import Tokenizer, as_text

# Letters that change size or depend on context when lower-cased, marks of several classes, pairs
# that compose, Hangul parts, compatibility forms, and blanks.
AWKWARD = (
    "aAeEnNjJ_1 \n\t\u00a0\u3000=İıȺΣσςΑẞßÅ\u212b\u212aéñ\u0301\u0303\u030c\u0316\u0323\u0338\u0344"
    "\u0915\u0928\u093c\u094d\u0958\u0b95\u0bc6\u0bbe\u0e38\u0e48\u0f71\u0f73\u1100\u1161\u11a8가각"
    "か\u3099ﬁ™½我\uf900𠀀𐐀😀\0"
)
TEXTS = st.lists(st.text(AWKWARD, max_size=8) | st.text(max_size=8), max_size=6)


def split(texts, lowercase=True, strip=False, characters=False, pattern=None):
    tokens = Tokenizer(alphabet(lowercase, strip), characters, pattern).split(as_text(texts))
    words = [bytes(tokens.data[i:j]).decode() for i, j in tokens.spans]
    return [words[i:j] for i, j in itertools.pairwise(tokens.runs)]


def plain_words(text):
    def spaced(char):
        if unicodedata.name(char, "").startswith(("CJK UNIFIED", "CJK COMPATIBILITY IDEO")):
            return f" {char} "
        return char if unicodedata.category(char)[0] in "LMN" or char == "_" else " "

    return "".join(map(spaced, text)).split()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("मानक हिन्दी", ["मानक", "हिन्दी"]),
        ("เดี๋ยว ส่ง", ["เดี๋ยว", "ส่ง"]),
        ("a b", ["a", "b"]),
        ("我是学生", ["我", "是", "学", "生"]),
        ("x我y，々_1", ["x", "我", "y", "々", "_1"]),
        ("a\u00f1o an\u0303o", ["año", "año"]),
        ("ΟΔΟΣ Σ It's", ["οδος", "σ", "it", "s"]),
        ("", []),
    ],
)
def test_default_words(text, words):
    assert split([text]) == [words]
    assert split([text]) == [words], "now from the tables"


def test_accents_are_stripped_from_either_form_and_hangul_stays_whole():
    assert split(["a\u00f1o an\u0303o 한국"], strip=True) == [["ano", "ano", "한국"]]


@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("strip", [False, True])
def test_tables_normalize_every_awkward_triple_as_unicodedata_does(lowercase, strip):
    letters = Alphabet(lowercase, strip)
    letters.learn(AWKWARD, letters.normalize(AWKWARD))
    texts = ["".join(chars) for chars in itertools.product("aΑ가\u0928\u0301", AWKWARD, AWKWARD)]
    tokens = Tokenizer(letters, False, None).given(as_text(texts), np.array([0, len(texts)]))
    data = tokens.data.tobytes()
    found = [data[i:j].decode() for i, j in tokens.spans.tolist()]
    assert found == [letters.normalize(text) for text in texts]


@given(st.lists(st.text(AWKWARD, max_size=12), max_size=6))
def test_words_are_runs_of_letters_marks_and_digits_after_nfc(texts):
    assert split(texts) == [plain_words(unicodedata.normalize("NFC", t.lower())) for t in texts]


def test_short_and_long_rows_of_ascii_and_other_text_may_alternate():
    rng = np.random.default_rng(0)
    words = rng.choice(
        ["Ab", "", "Long" * 200, "ȺÉ", "\u212aK"], 3000, p=[0.9, 0.06, 0.02, 0.01, 0.01]
    )
    assert split(words.tolist()) == [word.lower().split() for word in words]


@given(TEXTS)
def test_characters_follow_scikit_learns_rule_for_blanks(texts):
    normal = [unicodedata.normalize("NFC", text) for text in texts]
    expected = [list(re.sub(r"\s\s+", " ", text)) for text in normal]
    assert split(texts, lowercase=False, characters=True) == expected


@given(TEXTS, st.sampled_from([r"(?u)\b\w\w+\b", r"\w+", r"\S+", r"a(\w*)"]))
def test_patterns_match_as_in_python(texts, pattern):
    normal = [unicodedata.normalize("NFC", text.lower()) for text in texts]
    expected = [[word for word in re.findall(pattern, text) if word] for text in normal]
    assert split(texts, pattern=pattern) == expected


@pytest.mark.parametrize("raw", [b"caf\xc3", b"\x80", b"\xff\xff\xff\xff", b"a\xe4\xb8"])
def test_broken_utf8_is_refused(raw):
    text = Text(np.array([0, len(raw)]), np.frombuffer(raw, np.uint8))
    with pytest.raises(DataError, match="not valid UTF-8"):
        Tokenizer(alphabet(True, False), False, None).split(text)
