"""Bags of word or character n-grams."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils import Tags

from rowview.compute.kernels import Array
from rowview.compute.once import Once
from rowview.compute.settings import on_gpu, require_memory
from rowview.errors import DataError
from rowview.schema import TEXT, Batch, Column, Key, OnGpu, Schema, Sparse, Type, Vector
from rowview.schema.types import is_text
from rowview.steps.step import Step, derived
from rowview.steps.training import Training
from rowview.text import options, vocabulary
from rowview.text.dictionary import Dictionary, Hashing
from rowview.text.grams import NO_SLOTS, Weights, idf_of
from rowview.text.reader import Reader, key_words_of
from rowview.text.survey import Survey

if TYPE_CHECKING:
    from rowview.text.tokens_gpu import GpuReader

_WITH_IDF = ("idf", "tfidf")


class NGrams(Step):
    """Counts or TF-IDF weights of n-grams, as one sparse float32 vector a row.

    >>> step = NGrams(ngram_range=(1, 2)).fit(["red fox", None, "Red"])
    >>> step.get_feature_names_out().tolist()
    ['red', 'fox', 'red fox']

    Null or empty text gives an empty row. A gram that was not learnt is left out.

    Args:
        column: One or more columns of text, token lists or key vectors. They share one vector, and
            no gram spans two of them. The default is every such column.
        output: The new column's name.
        analyzer: "word" or "char". A word is a run of letters, marks, digits and underscores, or
            one Han character.
        ngram_range: The fewest and the most tokens in a gram.
        skip: The most tokens that a gram may pass over, in all.
        weighting: "tf" for counts, "binary" for presence, and "tfidf" or "idf" for those times idf.
        sublinear_tf: Use 1 + ln(count) for the count.
        norm: "l1", "l2" or None. "auto" is "l2" with idf and None without.
        idf: "sklearn" for ln((1 + N) / (1 + df)) + 1, or "mlnet" for ln(N / df).
        smooth_idf: False turns scikit-learn's idf into ln(N / df) + 1.
        min_df: Drop grams in fewer rows than this: a count or, as a float, a share.
        max_df: Drop grams in more rows than this, likewise.
        max_features: Keep only this many of the commonest grams.
        stop_words: Words to remove before grams are formed, or "english".
        lowercase: Lower-case the text, the given tokens, the stop words and the vocabulary.
        strip_accents: Remove their combining marks, after Unicode's NFKD.
        vocabulary: The grams to count, in the order of their slots.
        token_pattern: A Python regular expression whose matches are the words.
        hash_bits: Hash the grams into 2 ** hash_bits slots, and keep no dictionary.
        hash_names: Name each hashed slot by up to this many of the grams that `fit` saw in it.

    Attributes:
        n_slots_: The size of the vector.
        idf_: The idf of each slot, or None.
    """

    input_parameter = "column"
    learns_in_parts = True
    has_gpu_form = True
    wants = "text or, for words, a list of tokens or keys"
    fix = "Cast it to text, or name another column."

    def __init__(
        self,
        column: str | Sequence[str] | None = None,
        *,
        output: str = "ngrams",
        analyzer: Literal["word", "char"] = "word",
        ngram_range: tuple[int, int] = (1, 1),
        skip: int = 0,
        weighting: Literal["tf", "binary", "idf", "tfidf"] = "tf",
        sublinear_tf: bool = False,
        norm: Literal["auto", "l1", "l2"] | None = "auto",
        idf: Literal["sklearn", "mlnet"] = "sklearn",
        smooth_idf: bool = True,
        min_df: float = 1,
        max_df: float = 1.0,
        max_features: int | None = None,
        stop_words: Literal["english"] | Collection[str] | None = None,
        lowercase: bool = True,
        strip_accents: bool | Literal["unicode"] | None = False,
        vocabulary: Collection[str | Sequence[str]] | None = None,
        token_pattern: str | None = None,
        hash_bits: int | None = None,
        hash_names: int = 0,
    ) -> None:
        self.column = column
        self.output = output
        self.analyzer = analyzer
        self.ngram_range = ngram_range
        self.skip = skip
        self.weighting = weighting
        self.sublinear_tf = sublinear_tf
        self.norm = norm
        self.idf = idf
        self.smooth_idf = smooth_idf
        self.min_df = min_df
        self.max_df = max_df
        self.max_features = max_features
        self.stop_words = stop_words
        self.lowercase = lowercase
        self.strip_accents = strip_accents
        self.vocabulary = vocabulary
        self.token_pattern = token_pattern
        self.hash_bits = hash_bits
        self.hash_names = hash_names

    @property
    def needs_fit(self) -> bool:
        knows_slots = self.hash_bits is not None or self.vocabulary is not None
        return not knows_slots or self.weighting in _WITH_IDF or bool(self.hash_names)

    @derived
    def vocabulary_(self) -> dict[str, int]:
        """The slot of each name, as in scikit-learn."""
        return {name: slot for slot, name in enumerate(self.get_feature_names_out())}

    def check_parameters(self) -> None:
        options.check(self)

    def suits(self, type: Type) -> bool:
        if isinstance(type, Vector) and len(type.shape) == 1 and not type.sparse:
            return self.analyzer == "word" and (is_text(type.item) or isinstance(type.item, Key))
        return is_text(type)

    def adds(self, inputs: Schema) -> Sequence[Column]:
        if self.is_fitted:
            size, weighting, names = self.n_slots_, self.options_["weighting"], self._slot_namer()
        else:
            size, weighting, names = None, self.weighting, None
            if self.hash_bits is not None:
                size = 1 << int(self.hash_bits)
            elif self.vocabulary is not None:
                size = len(self.vocabulary)
        tags = frozenset({"idf"} if weighting in _WITH_IDF else ())
        return [Column(self.output, Vector(pa.float32(), (size,), sparse=True), names, tags=tags)]

    @property
    def growth(self) -> int:
        """Each character starts a gram of every length, where words are several bytes apart."""
        low, high = self.options_["ngram_range"]
        return min(high - low + 1, 16) if self.options_["analyzer"] == "char" else 1

    def apply(self, batch: Batch) -> Mapping[str, Sparse | OnGpu]:
        if on_gpu():
            there = self._gpu_reader
            counts = there.counter.count_there(there.read(batch), self._numbering())
            return {self.output: self._gpu_weigher()(counts)}
        reader = self._reader
        counts = reader.counter.count(reader.read(batch), self._numbering())
        return {self.output: self._weights.apply(counts, self.slots_)}

    def learn(self, data: Training) -> Batch | None:
        self.options_ = options.fixed_by_fit(self)
        listed = {column.name: key_words_of(column) for column in data.inputs}
        self.key_words_ = {name: words for name, words in listed.items() if words is not None}
        self.idf_: Array | None = None
        self.hashed_names_: pl.DataFrame | None = None
        survey = Survey(data, self._gpu_reader if on_gpu() else self._reader)
        if self.hash_bits is not None:
            slots = self._learn_hashed(survey, int(self.hash_bits))
        elif self.vocabulary is not None:
            slots = self._learn_fixed(survey)
        else:
            slots = self._learn_dictionary(survey)
        if (kept := survey.weighted(self._weights, slots)) is None:
            return None
        return Batch(Schema(self.adds(data.inputs)), {self.output: kept[0]}, kept[1])

    def _learn_dictionary(self, survey: Survey) -> Array:
        by_count = self.max_features is not None and self.weighting in ("tf", "tfidf")
        tally = survey.tally(occurrences=by_count)
        rows_with = tally.measure(0)
        kept = vocabulary.within(rows_with, tally.rows, self.min_df, self.max_df)
        if self.max_features is not None:
            kept = tally.commonest(kept, int(self.max_features))
        slots = vocabulary.slots_for(kept)
        if options.prunes(self):
            dictionary, remaining = tally.dictionary.only(kept)
            self._keep(dictionary, slots[remaining])
        else:
            self._keep(tally.dictionary, slots)
        if self.weighting in _WITH_IDF:
            self._learn_idf(tally.rows, rows_with if kept.all() else rows_with[kept])
        return slots

    def _learn_fixed(self, survey: Survey) -> Array:
        dictionary, slots = vocabulary.fixed(self.vocabulary, self._reader)
        self._keep(dictionary, slots)
        if self.weighting in _WITH_IDF:
            rows, rows_with = survey.frequencies(dictionary, len(slots))
            self._learn_idf(rows, rows_with[vocabulary.indices_of(slots)])
        return slots

    def _learn_hashed(self, survey: Survey, bits: int) -> Array:
        self.n_slots_, self.slots_ = 1 << bits, NO_SLOTS
        hashing = Hashing(bits, self._reader.counter.longest)
        if self.weighting in _WITH_IDF:
            require_memory(16 << bits, f"Learning the idf of 2^{bits} slots", "Lower hash_bits.")
            self._learn_idf(*survey.frequencies(hashing, self.n_slots_))
        if self.hash_names:
            tally = survey.again().tally(occurrences=False)
            names = vocabulary.hashed_names(tally, hashing, self.hash_names, self._separator)
            self.hashed_names_ = names
        return NO_SLOTS

    def _keep(self, dictionary: Dictionary, slots: Array) -> None:
        self.words_, self.grams_ = dictionary.contents
        self.slots_, self.n_slots_ = slots, int(slots.max()) + 1
        for name, words in self.key_words_.items():
            self.key_words_[name] = pc.if_else(
                self._reader.needed(name, dictionary.words), words, None
            ).take(np.arange(len(words)))  # `take` leaves behind the bytes under the nulls

    def _learn_idf(self, rows: int, rows_with: Array) -> None:
        if not rows:
            raise DataError("NGrams: there are no rows to learn the idf from.")
        is_sklearn = self.idf == "sklearn"
        self.idf_ = idf_of(rows, rows_with, int(is_sklearn and self.smooth_idf), int(is_sklearn))

    def check_state(self) -> None:
        NGrams(**self.options_).check_parameters()
        for name, words in self.key_words_.items():
            type = self.inputs_[name].type
            if words.type != TEXT or getattr(type, "item", None) != Key(len(words)):
                raise ValueError(f"the keys of {name!r} do not match its type")
        if (self.idf_ is None) == (self.options_["weighting"] in _WITH_IDF):
            raise ValueError("the idf does not match the weighting")
        if self.idf_ is not None:
            vocabulary.require_flat(self.idf_, np.float32, self.n_slots_)
            if not (np.isfinite(self.idf_) & (self.idf_ >= 0)).all():
                raise ValueError("an idf is negative or not finite")
        if (bits := self.options_["hash_bits"]) is not None:
            vocabulary.require_flat(self.slots_, np.int32, 0)
            if self.n_slots_ != 1 << int(bits):
                raise ValueError("the slots do not match hash_bits")
            return
        longest = self.options_["ngram_range"][1]
        vocabulary.require_sound(self.words_, self.grams_, self.slots_, longest, self.n_slots_)
        if self._numbering().bases[-1] != len(self.slots_):
            raise ValueError("a gram is empty or repeated")

    def _slot_namer(self) -> Callable[[], Sequence[str]] | None:
        # What is returned holds the arrays and not this step, which may be fitted again.
        if self.options_["hash_bits"] is None:
            return functools.partial(
                vocabulary.names, self._numbering, self.slots_, self._separator
            )
        if self.hashed_names_ is not None:
            return functools.partial(vocabulary.every_name, self.hashed_names_, self.n_slots_)
        return None

    @property
    def _separator(self) -> str:
        return "" if self.options_["analyzer"] == "char" else " "

    @derived
    def _reader(self) -> Reader:
        return Reader(self.inputs_.names, self.options_, self.key_words_)

    @derived
    def _gpu_reader(self) -> "GpuReader":
        from rowview.text.tokens_gpu import GpuReader

        return GpuReader(self.inputs_.names, self.options_, self.key_words_)

    @derived
    def _gpu_weigher(self) -> Once[Callable[[Sparse], OnGpu]]:
        from rowview.text.grams_gpu import weigher

        return Once(functools.partial(weigher, self._weights, self.slots_))

    @derived
    def _weights(self) -> Weights:
        return Weights.of(self.options_, self.n_slots_, self.idf_)

    @derived
    def _numbering(self) -> Once[Any]:
        """Built by the first thread that needs it, and never for a schema alone."""
        bits, (_, longest) = self.options_["hash_bits"], self.options_["ngram_range"]
        if bits is not None:
            return Once(functools.partial(Hashing, int(bits), longest))
        return Once(functools.partial(Dictionary.of, self.words_, self.grams_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
