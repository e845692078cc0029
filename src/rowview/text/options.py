"""The parameters of `NGrams`: which values are allowed, and which of them a fit fixes."""

import re
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from rowview.errors import ParameterError
from rowview.steps.parameters import bad_parameter, require_choice, require_integer, require_number

if TYPE_CHECKING:
    from rowview.text.ngrams import NGrams

MAX_LENGTH = 16
MAX_SKIP_SPAN = 10
"""The most words that a skip-gram may span. The number of its shapes grows exponentially."""

_FIXED_BY_FIT = (
    "analyzer", "ngram_range", "skip", "weighting", "sublinear_tf", "norm", "stop_words",
    "lowercase", "strip_accents", "token_pattern", "hash_bits",
)  # fmt: skip


def fixed_by_fit(step: "NGrams") -> dict[str, Any]:
    """The parameters that `transform` depends on, as they are now."""
    options = {name: getattr(step, name) for name in _FIXED_BY_FIT}
    if isinstance(step.stop_words, str):
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        options["stop_words"] = sorted(ENGLISH_STOP_WORDS)
    elif step.stop_words is not None:
        options["stop_words"] = sorted(map(str, step.stop_words))
    return options | {"ngram_range": tuple(map(int, step.ngram_range))}


def prunes(step: "NGrams") -> bool:
    keeps_rare = step.min_df == 1 and isinstance(step.min_df, Integral)
    keeps_common = step.max_df == 1 and not isinstance(step.max_df, Integral)
    return not (keeps_rare and keeps_common and step.max_features is None)


def check(step: "NGrams") -> None:
    require_choice(step, "analyzer", "word", "char")
    require_choice(step, "weighting", "tf", "binary", "idf", "tfidf")
    require_choice(step, "norm", "auto", "l1", "l2", None)
    require_choice(step, "idf", "sklearn", "mlnet")
    require_choice(step, "strip_accents", False, True, None, "unicode")
    for name in ("lowercase", "sublinear_tf", "smooth_idf"):
        require_choice(step, name, True, False, np.True_, np.False_)
    require_integer(step, "skip", 0)
    require_integer(step, "max_features", optional=True)
    require_integer(step, "hash_bits", 1, 30, optional=True)
    require_integer(step, "hash_names", 0)
    for name in ("min_df", "max_df"):
        if isinstance(getattr(step, name), Integral):
            require_integer(step, name, 0)
        else:
            require_number(step, name, 0, 1)
    if not isinstance(step.output, str):
        raise bad_parameter(step, "output", "a column's name")
    _check_lengths(step)
    _check_words(step)

    hashes, fixed = step.hash_bits is not None, step.vocabulary is not None
    word_options = step.stop_words is not None or step.token_pattern is not None
    conflicts = {
        "give hash_bits or a vocabulary, not both": hashes and fixed,
        "min_df, max_df and max_features prune a learnt dictionary, so they cannot go with "
        "hash_bits or a vocabulary": prunes(step) and (hashes or fixed),
        "hash_names needs hash_bits": step.hash_names and not hashes,
        "stop_words and token_pattern need analyzer='word'": word_options
        and step.analyzer == "char",
    }
    for message, applies in conflicts.items():
        if applies:
            raise ParameterError(f"NGrams: {message}.")


def _check_lengths(step: "NGrams") -> None:
    lengths: Any = step.ngram_range
    is_pair = _is_list(lengths) and [isinstance(n, Integral) for n in lengths] == [True, True]
    shortest, longest = lengths if is_pair else (0, 0)
    if not 1 <= shortest <= longest <= MAX_LENGTH:
        expected = f"a pair of lengths from 1 to {MAX_LENGTH}, such as (1, 2)"
        raise bad_parameter(step, "ngram_range", expected)
    most = 0 if longest == 1 else max(MAX_SKIP_SPAN - longest, 0)
    if step.skip > most:
        raise bad_parameter(step, "skip", f"at most {most} with ngram_range={step.ngram_range}")


def _check_words(step: "NGrams") -> None:
    stop_words: Any = step.stop_words
    is_english = isinstance(stop_words, str) and stop_words == "english"
    if not (stop_words is None or is_english or _are_strings(stop_words)):
        raise bad_parameter(step, "stop_words", "'english', a list of words, or None")
    terms: Any = step.vocabulary
    if terms is not None:
        if not (_is_list(terms) and len(terms) and all(map(_is_term, terms))):
            raise bad_parameter(step, "vocabulary", "a list of one or more terms, or None")
        if isinstance(terms, Mapping) and set(terms.values()) != set(range(len(terms))):
            raise ParameterError("NGrams: a vocabulary's slots must count from 0, each used once.")
    if step.token_pattern is not None:
        try:
            fits = re.compile(step.token_pattern).groups <= 1
        except (re.error, TypeError):
            fits = False
        if not (fits and isinstance(step.token_pattern, str) and step.token_pattern):
            raise bad_parameter(step, "token_pattern", "a regex with at most one capturing group")


def _is_list(value: object) -> bool:
    return hasattr(value, "__len__") and isinstance(value, Iterable) and not isinstance(value, str)


def _are_strings(value: Collection[object]) -> bool:
    return _is_list(value) and all(isinstance(item, str) for item in value)


def _is_term(term: Any) -> bool:
    return isinstance(term, str) or _are_strings(term)
