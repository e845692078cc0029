"""What the networks that write a sequence of their own share: a vocabulary, and its head."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rowview.errors import DataError
from rowview.neural import codings
from rowview.neural.heads import ClassSoftmax, Head, NoiseContrastive, Softmax
from rowview.neural.sequences import SequenceModel
from rowview.neural.word_classes import classes_by_count
from rowview.schema import Batch, Dense, Ragged
from rowview.steps.parameters import bad_parameter, require_choice, require_integer
from rowview.steps.training import Training

END = "</s>"
"""What a table of word classes calls the end of a sequence."""
# Below this many words, the plain softmax is the faster one.
_MANY_WORDS = 2000


@dataclass(eq=False, repr=False, kw_only=True)
class Writer(SequenceModel):
    """Its outputs are the known tokens, then one for any unknown token, then one for the end.

    Attributes:
        head: "softmax", "class_softmax" or "nce". "auto" takes the second for a large vocabulary.
        word_classes: For "class_softmax": how many to derive from counts, or a dict from token to
            class, as `read_word_classes` gives.
        noise_samples: For "nce": the noise words drawn for each minibatch.
    """

    head: str = "auto"
    word_classes: int | dict[Any, int] | None = None
    noise_samples: int = 256
    embedding_size: int | dict[str, int] = 128
    dropout: float = 0.2
    max_grad_norm: float | None = 1.0
    n_iter_no_change: int = 3

    def check_parameters(self) -> None:
        super().check_parameters()
        require_choice(self, "head", "auto", "softmax", "class_softmax", "nce")
        require_integer(self, "noise_samples")
        if not isinstance(self.word_classes, dict):
            require_integer(self, "word_classes", optional=True)
        if self.word_classes is not None and self.head not in ("auto", "class_softmax"):
            raise bad_parameter(self, "head", '"class_softmax" when word_classes is given')

    @property
    def end(self) -> int:
        return self.vocabulary.unknown + 1

    def learn_label(self, data: Training) -> None:
        if data.resume:
            return
        tokens = self.learn_tokens(data, self.min_frequency)
        if not tokens.unknown:
            raise DataError(f"No token occurs min_frequency={self.min_frequency} times or more.")
        self.vocabulary_ = codings.plain(tokens)
        self.counts_ = np.append(tokens.counts, data.view.count())

    def target(self, batch: Batch, label: str) -> Ragged:
        offsets, ids = self.token_ids(batch, label)
        ended = np.insert(ids, offsets[1:], self.end)
        return Ragged(offsets + np.arange(len(offsets)), Dense(ended))

    def token_head(self, inputs: int) -> Head:
        counts, classes = self.counts_, self.word_classes
        if self.head == "nce":
            return NoiseContrastive(inputs, counts, self.noise_samples)
        if isinstance(classes, dict):
            return ClassSoftmax(inputs, self._listed_classes(classes))
        if (
            self.head == "class_softmax"
            or classes
            or (self.head == "auto" and self.end > _MANY_WORDS)
        ):
            count = classes or math.ceil(math.sqrt(len(counts)) / 2)
            return ClassSoftmax(inputs, classes_by_count(counts, count))
        return Softmax(inputs, len(counts))

    def _listed_classes(self, classes: dict[Any, int]) -> Any:
        """Tokens that the table lacks share one more class."""
        tokens = self.vocabulary.values.to_pylist()
        if not any(token in classes for token in tokens):
            raise DataError(f"word_classes lists none of the tokens, such as {tokens[0]!r}.")
        other = max(classes.values()) + 1
        return np.array([classes.get(token, other) for token in [*tokens, None, END]])
