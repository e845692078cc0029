"""The words that a topic model takes from raw text."""

import string
from collections.abc import Sequence

from rowview.errors import DataError
from rowview.steps.estimator import Fit
from rowview.text.ngrams import NGrams
from rowview.views.view import View

_MOST_WORDS = 50_000
_ENOUGH_ROWS = 100  # to tell a very common word from the subject of half of the rows

# What is left of contractions, lone letters and small numbers say nothing of a subject either.
_FRAGMENTS = (
    *("ll", "ve", "don", "doesn", "didn", "isn", "aren", "wasn", "weren", "hasn", "haven", "hadn"),
    *("couldn", "wouldn", "shouldn", "did", "does", "just"),
    *string.ascii_lowercase,
    *map(str, range(100)),
    *(f"0{digit}" for digit in range(10)),
)


def counted_words(rows: View, names: Sequence[str]) -> tuple[NGrams, View]:
    """A fitted `NGrams`, and `rows` with its counts in place of the first of the text columns.

    It drops stop words, rare words and very common ones, unless that would leave none.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    rows = rows.cache()
    count = rows.count()
    whole = NGrams(list(names), output=names[0], max_features=_MOST_WORDS)
    pruned = NGrams(**whole.get_params()).set_params(
        stop_words=sorted(ENGLISH_STOP_WORDS.union(_FRAGMENTS)),
        min_df=1 if count < _ENOUGH_ROWS else min(5, 2 + count // 2000),
        max_df=1.0 if count < _ENOUGH_ROWS else 0.5,
    )
    try:
        return _counted(pruned, rows)
    except DataError:
        return _counted(whole, rows)


def _counted(step: NGrams, rows: View) -> tuple[NGrams, View]:
    """As a chain does it, because `fit_transform` would drop the column of `sample_weight`."""
    fitted, counts = step.fitted(rows, Fit(frozenset(), keep=True))
    return fitted, fitted.build(rows, counts)
