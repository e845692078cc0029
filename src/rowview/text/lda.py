"""Topic models by latent Dirichlet allocation."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn.utils import Tags

from rowview.compute.kernels import Array
from rowview.compute.once import Once
from rowview.compute.settings import on_gpu
from rowview.errors import DataError, ParameterError, SchemaError, require_count
from rowview.schema import TEXT, Batch, Column, Dense, OnGpu, Schema, Sparse, Type, Vector
from rowview.schema.matrices import feature_names
from rowview.schema.types import is_numeric, width
from rowview.steps.parameters import bad_parameter, require_choice, require_integer, require_number
from rowview.steps.step import Step, derived
from rowview.steps.training import Training, labelled, row_weights
from rowview.text import lda_training, topic_quality
from rowview.text.lda_corpus import Corpus, counts_in
from rowview.text.lda_model import Model, proportions
from rowview.text.ngrams import NGrams
from rowview.text.topic_words import counted_words
from rowview.views.locating import rows_located_in
from rowview.views.running import fold
from rowview.views.view import View

_PRIORS = (1e-6, 1e6)
_LEAST_STORED, _MOST_STORED = 1e-12, 1e38  # past these, the kernels' float32 would overflow


class LDA(Step):
    """Each document's share of each topic, as a dense float32 vector that sums to 1.

    >>> texts = ["cats chase mice", "mice flee cats", "banks lend money", "money leaves banks"]
    >>> LDA(n_components=2).fit_transform(texts * 5).shape
    (20, 2)

    An empty or null document gets the prior.

    Args:
        column: Counts, as vectors or as columns of numbers, or else text, whose words it counts.
            The default is the sparse vectors, or else the text, the dense vectors or the numbers.
        output: The new column's name.
        n_components: The count of topics.
        doc_topic_prior: The Dirichlet prior on a document's topics: one number, one for each
            topic, or "auto" to learn one for each.
        topic_word_prior: The Dirichlet prior on a topic's words. "auto" is from 0.01 to 0.05,
            by how many words each topic has to learn from.
        max_iter: The most passes over the documents.
        tol: Stop when a pass lowers the perplexity by less than this share. 0 never stops early.
        weight: A column that says how many times each document counts.
        warm_start: Make `fit` start from the topics that are there.
        random_state: Seeds the first topics and the shuffle.

    Attributes:
        components_: (topics, words): a word's expected count in a topic, plus `topic_word_prior`.
        doc_topic_prior_: The prior of each topic. `topic_word_prior_` is the other prior.
        words_: The name of each of the input's slots, if they have names.
        n_tokens_: The weighted count of words that were learnt from.
        history_: The log perplexity in each pass, of which there were `n_iter_`.
        ngrams_: The `NGrams` that counts the words of text, or None.
    """

    input_parameter = "column"
    wants = "text or counts"
    fix = "Count its items with NGrams first, or name another column."
    incremental = True
    has_gpu_form = True

    def __init__(
        self,
        column: str | Sequence[str] | None = None,
        *,
        output: str = "topics",
        n_components: int = 10,
        doc_topic_prior: float | Sequence[float] | Literal["auto"] = "auto",
        topic_word_prior: float | Literal["auto"] = "auto",
        max_iter: int = 200,
        tol: float = 2e-4,
        weight: str | None = None,
        warm_start: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.column = column
        self.output = output
        self.n_components = n_components
        self.doc_topic_prior = doc_topic_prior
        self.topic_word_prior = topic_word_prior
        self.max_iter = max_iter
        self.tol = tol
        self.weight = weight
        self.warm_start = warm_start
        self.random_state = random_state

    def topics(self, n: int = 10) -> pl.DataFrame:
        """Each topic's `n` likeliest words, in order, and the probability of each in it."""
        self.require_fitted()
        top = topic_quality.top_words(self.components_, require_count("n", n, 1))
        sums = self.components_.sum(axis=1, keepdims=True, dtype=np.float64)
        return pl.DataFrame(
            {
                "topic": np.arange(len(top)).repeat(top.shape[1]),
                "word": _words_at(self.words_, self.inputs_, top.ravel()),
                "weight": (np.take_along_axis(self.components_, top, axis=1) / sums).ravel(),
            }
        )

    def perplexity(self, X: Any) -> float:
        """How surprising half of each document's words are, given the rest. Lower is better."""
        return math.exp(-self.score(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a word, which is minus the log of `perplexity`."""
        rows = labelled(self._checked(X), None, sample_weight)
        weight = self.roles(rows.schema)[1]
        return -self._loss(self._model, rows, weight if weight in rows.schema else None)

    def coherence(self, X: Any, n: int = 10, *, by_topic: bool = False) -> Any:
        """The mean NPMI of a topic's top `n` words in the documents `X`: from -1 to 1, the best."""
        rows = self._checked(X)
        top = topic_quality.top_words(self.components_, require_count("n", n, 2))

        def count(batch: Batch) -> tuple[Array, int]:
            return topic_quality.together(self._counts(batch), top), len(batch)

        def merge(parts: list[tuple[Array, int]]) -> tuple[Array, int]:
            pairs, documents = map(sum, zip(*parts, strict=True))
            return pairs, documents  # type: ignore[return-value]

        with rows_located_in(rows.plan):
            pairs, documents = fold(rows.plan, self.inputs_.names, count, merge, title="Scoring")
        if not documents or top.shape[1] < 2:
            raise DataError("LDA: coherence needs a document, and a vocabulary of two words.")
        scores = topic_quality.npmi(pairs, documents)
        return scores if by_topic else float(scores.mean())

    def check_parameters(self) -> None:
        require_integer(self, "n_components")
        require_integer(self, "max_iter")
        require_integer(self, "random_state", low=0, optional=True)
        if not _is_auto(self.topic_word_prior):
            require_number(self, "topic_word_prior", *_PRIORS)
        require_number(self, "tol")
        require_choice(self, "warm_start", False, True)
        if not isinstance(self.output, str):
            raise bad_parameter(self, "output", "a column's name")
        self._given_prior()

    def suits(self, type: Type) -> bool:
        return is_numeric(type) or NGrams().suits(type)

    def default_inputs(self, offered: Sequence[Column]) -> list[str]:
        suitable = [column for column in offered if self.suits(column.type)]
        best = min((_preference(column.type) for column in suitable), default=0)
        return [column.name for column in suitable if _preference(column.type) == best]

    def adds(self, inputs: Schema) -> Sequence[Column]:
        if len({is_numeric(column.type) for column in inputs}) > 1:
            raise SchemaError(f"It reads either text or counts, and {inputs} has both.")
        for column in inputs:
            if "idf" in column.tags:
                raise SchemaError(
                    f"It models counts, but {column.name!r} is weighted by idf. "
                    'Make it with NGrams(weighting="tf"), or give LDA the text itself.'
                )
        if not self.is_fitted:
            return [Column(self.output, Vector(pa.float32(), (int(self.n_components),)))]
        if self.ngrams_ is not None:
            self.ngrams_.schema_after(inputs, frozenset())
        names = functools.partial(_topic_names, self.components_, self.words_, self.inputs_)
        return [Column(self.output, Vector(pa.float32(), (len(self.components_),)), names)]

    def apply(self, batch: Batch) -> Mapping[str, Dense | OnGpu]:
        if on_gpu():
            return {self.output: self._on_gpu()(batch)}
        return {self.output: Dense(proportions(self._model, self._counts(batch)))}

    def learn(self, data: Training) -> None:
        rows = self._learn_words(data)
        names = self.inputs_.names[: None if self.ngrams_ is None else 1]
        words = sum(width(rows.schema[name].type) or 0 for name in names)
        earlier = self._progress() if data.resume else None
        options = lda_training.Options(
            int(self.n_components),
            self._given_prior(),
            None if _is_auto(self.topic_word_prior) else float(self.topic_word_prior),
            int(self.max_iter),
            float(self.tol),
            np.random.SeedSequence(self.random_state).generate_state(1).item(),
        )
        lda_training.require_room(words, options.topics)
        with rows_located_in(rows.plan):
            corpus = Corpus(rows.plan, names, data.weight, words, options.seed)
        if not len(corpus):
            if data.resume and data.partial:  # a stream may well have a batch with no known word
                return
            raise DataError("LDA has no rows to learn from: each is empty or has zero weight.")

        validate: Callable[[Model], float] | None = None
        if data.validation is not None:
            validate = functools.partial(
                self._loss, rows=data.validation.cache(), weight=data.weight
            )
        if earlier is not None and data.partial:
            fit = lda_training.go_on(earlier, corpus, options, validate)
        else:
            fit = lda_training.train(earlier, corpus, options, validate)
        self.components_, self.doc_topic_prior_ = fit.components, fit.prior
        self.topic_word_prior_, self.n_tokens_ = fit.word_prior, fit.tokens
        self.history_, self.n_iter_ = fit.history, len(fit.history)

    def check_state(self) -> None:
        if self.ngrams_ is None:
            sizes = [width(c.type) if is_numeric(c.type) else None for c in self.inputs_]
            words = sum(sizes) if None not in sizes else None  # type: ignore[arg-type]
        elif isinstance(self.ngrams_, NGrams) and self.ngrams_.inputs_ == self.inputs_:
            words = self.ngrams_.n_slots_
        else:
            raise ValueError("the words are not counted from the inputs")
        table, prior = self.components_, self.doc_topic_prior_
        if not table.size or prior.ndim != 1 or table.shape != (len(prior), words):
            raise ValueError("the topics do not match the prior and the inputs")
        if self.words_ is not None and (self.words_.type, len(self.words_)) != (TEXT, words):
            raise ValueError("the words do not match the topics")
        for array in (table, prior):
            if array.dtype != np.float32 or not array.min() > _LEAST_STORED:
                raise ValueError("a topic or its prior is not positive")
        if table.sum(dtype=np.float64) > _MOST_STORED or prior.max() > _PRIORS[1]:
            raise ValueError("a topic or its prior is too large")
        if not (
            _PRIORS[0] <= self.topic_word_prior_ <= _PRIORS[1] and 0 < self.n_tokens_ < math.inf
        ):
            raise ValueError("the word prior or the count of words is out of range")

    def _learn_words(self, data: Training) -> View:
        """The training rows, with counts in place of any text."""
        if data.resume:
            return data.view if self.ngrams_ is None else self.ngrams_.transform(data.view)
        rows, columns = data.view, list(data.inputs)
        self.ngrams_: NGrams | None = None
        if not is_numeric(columns[0].type):
            self.ngrams_, rows = counted_words(rows, data.inputs.names)
            columns = [rows.schema[self.ngrams_.output]]
        self.words_: pa.Array | None = None
        if len(columns) > 1 or columns[0].name_slots is not None:
            self.words_ = pa.array([n for c in columns for n in feature_names(c)], TEXT)
        return rows

    def _progress(self) -> lda_training.Topics:
        if len(self.components_) != self.n_components:
            raise ParameterError(
                f"LDA cannot go on from {len(self.components_)} topics to {self.n_components}. "
                "Call fit, without warm_start."
            )
        return lda_training.Topics(
            self.components_,
            self.doc_topic_prior_,
            self.topic_word_prior_,
            self.n_tokens_,
            self.history_,
        )

    def _given_prior(self) -> Array | None:
        if _is_auto(self.doc_topic_prior):
            return None
        prior, (low, high) = np.asarray(self.doc_topic_prior), _PRIORS
        fits = prior.dtype.kind in "iuf" and prior.shape in ((), (self.n_components,))
        if not (fits and low <= prior.min() and prior.max() <= high):
            expected = f'"auto", a number from {low:g} to {high:g}, or one for each topic'
            raise bad_parameter(self, "doc_topic_prior", expected)
        return prior

    def _counts(self, batch: Batch) -> Sparse:
        if self.ngrams_ is None:
            return counts_in(batch, self.inputs_.names)
        counts = self.ngrams_.apply(batch)[self.ngrams_.output]
        return cast(Sparse, counts.to_host()) if isinstance(counts, OnGpu) else counts

    def _checked(self, X: Any) -> View:
        self.require_fitted()
        rows = self.view_of(X)
        self.schema_after(rows.schema, frozenset())
        return self._with_nulls_typed(rows)

    def _loss(self, model: Model, rows: View, weight: str | None) -> float:
        def measure(batch: Batch) -> Array:
            weights = row_weights(batch, weight)
            return topic_quality.completion(model, self._counts(batch), batch.row_ids, weights)

        columns = [*self.inputs_.names, *([weight] if weight else [])]
        with rows_located_in(rows.plan):
            likelihood, words = fold(rows.plan, columns, measure, functools.partial(np.sum, axis=0))
        if not words:
            raise DataError("LDA: the documents hold too few known words to measure perplexity.")
        return float(-likelihood / words)

    @derived
    def _model(self) -> Model:
        return Model.of(self.components_, self.doc_topic_prior_)

    @derived
    def _on_gpu(self) -> Once[Callable[[Batch], OnGpu]]:
        from rowview.text.lda_gpu import inferrer

        return Once(functools.partial(inferrer, self._model, self.inputs_.names, self.ngrams_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _preference(type: Type) -> int:
    if not is_numeric(type):
        return 1
    return (0 if type.sparse else 2) if isinstance(type, Vector) else 3


def _words_at(words: pa.Array | None, inputs: Schema, slots: Array) -> list[str]:
    if words is None:
        return [f"{inputs.names[0]}_{slot}" for slot in slots]
    return words.take(slots).to_pylist()


def _topic_names(components: Array, words: pa.Array | None, inputs: Schema) -> list[str]:
    top = topic_quality.top_words(components, 3)
    return [f"{k}: {', '.join(_words_at(words, inputs, slots))}" for k, slots in enumerate(top)]
