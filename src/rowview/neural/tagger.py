"""A class for every step of a sequence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
from torch import Tensor

from rowview.compute.kernels import Array
from rowview.errors import DataError, ParameterError
from rowview.neural import codings
from rowview.neural.crf import CRF
from rowview.neural.encoder import Encoding, require_sequence
from rowview.neural.evaluation import count_mistakes
from rowview.neural.examples import Examples, known_rows
from rowview.neural.heads import Head, Logistic, Softmax
from rowview.neural.inputs import Inputs
from rowview.neural.layout import Memory
from rowview.neural.network import Encoded, Network
from rowview.neural.options import is_size, require_list
from rowview.neural.search import beam_search
from rowview.neural.sequences import SequenceModel, by_step
from rowview.neural.step import Runner
from rowview.schema import VARIABLE, Batch, Column, Dense, Ragged, Schema, Vector
from rowview.schema.batch import Values
from rowview.steps.parameters import require_choice, require_integer
from rowview.steps.training import Training
from rowview.views.formulas import OnDemand

_HEADS: dict[str, type[Head]] = {"softmax": Softmax, "logistic": Logistic, "crf": CRF}


@dataclass(eq=False, repr=False, kw_only=True)
class Tagger(SequenceModel, Encoding):
    """Tags each step of a sequence. It adds `prediction`, and every tag's `probability` there.

    Args:
        features: Columns of lists, read side by side, and columns that hold for the whole row.
        label: A column with a list of tags, one for each step.
        head: "softmax", "logistic", or "crf" to score whole paths and decode them by Viterbi.
        decoder_layer_sizes: Further recurrent layers, which also read the previous tag. They make
            the network a transducer.
        beam_width: The candidates that a transducer keeps as it decodes. 1 is greedy.
        priors: Also add `scaled_log_likelihood`, which is ln p(tag | sequence) - ln p(tag).

    The other arguments are those of `rowview.neural.options.Options`.
    """

    features: str | Sequence[str] | None = field(default=None, kw_only=False)
    label: str = "label"
    head: str = "softmax"
    decoder_layer_sizes: Sequence[int] = ()
    beam_width: int = 4
    priors: bool = False
    bidirectional: bool = True
    embedding_size: int | dict[str, int] = 64
    dropout: float = 0.3
    max_grad_norm: float | None = 1.0

    @property
    def classes_(self) -> Array:
        """The tags, most frequent first, as in `probability`."""
        return self.vocabulary.values.to_numpy(zero_copy_only=False)

    def check_parameters(self) -> None:
        super().check_parameters()
        require_choice(self, "head", *_HEADS)
        require_choice(self, "priors", True, False)
        require_integer(self, "beam_width")
        require_list(self, "decoder_layer_sizes", "a list of positive integers", is_size)
        if self.head == "crf" and self.decoder_layer_sizes:
            raise ParameterError('Tagger: choose head="crf" or decoder_layer_sizes, not both.')

    def check_inputs(self, inputs: Schema, schema: Schema) -> None:
        require_sequence(inputs, "It")

    def adds(self, inputs: Schema) -> Sequence[Column]:
        count = self.vocabulary.unknown if hasattr(self, "vocabulary_") else None
        names = ["probability", "scaled_log_likelihood"][: 1 + self.priors]
        return [
            Column("prediction", Vector(self.token_type, (VARIABLE,))),
            *(Column(name, Vector(pa.float32(), (VARIABLE, count))) for name in names),
        ]

    def has_label(self, batch: Batch, label: str) -> Array:
        tags = batch.arrow(label)
        nulls = tags.flatten().is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        whole = known_rows(Ragged(batch.get(label, Ragged).offsets, Dense(-nulls.astype(int))))
        return whole & super().has_label(batch, label)

    def learn_label(self, data: Training) -> None:
        tags = self.learn_tokens(data)
        if not data.resume:
            if tags.unknown < 2:
                raise DataError(f"Tagger needs two tags or more, not {tags.values.to_pylist()}.")
            self.vocabulary_ = codings.plain(tags)
        elif new := set(tags.values.to_pylist()) - set(self.vocabulary.values.to_pylist()):
            raise DataError(f"The tags {sorted(new)[:5]} are new. Fit again without warm_start.")

    def target(self, batch: Batch, label: str) -> Ragged:
        ids = self.token_ids(batch, label)[1]
        return self.beside_steps(
            batch, label, Dense(np.where(ids < self.vocabulary.unknown, ids, -1))
        )

    def assemble(self, inputs: Inputs) -> Network:
        body, decoder = self.encoder(inputs), None
        if self.decoder_layer_sizes:
            layers = self.decoder_layers(self.decoder_layer_sizes)
            decoder = self.decoder(self.embedding_width(self.label), body.width, layers)
        head = _HEADS[self.head]((decoder or body).width, self.vocabulary.unknown)
        return Network(inputs, body, head, decoder, aligned=True)

    def why_not_in_pieces(self) -> str | None:
        if isinstance(self.network.head, CRF):
            return 'head="crf"'
        if self.network.decoder and self.beam_width > 1:
            return "a beam_width above 1"
        return super().why_not_in_pieces()

    def outputs(self, run: Runner) -> Mapping[str, Values]:
        logs = cache(partial(run, self._log_probabilities))
        counts = self.vocabulary.counts[:-1]
        log_priors = np.log(counts / counts.sum()).astype(np.float32)
        return OnDemand(
            {
                "prediction": lambda: self.written(run(self._tags)),
                "probability": lambda: replace(logs(), items=Dense(np.exp(logs().items.values))),
                "scaled_log_likelihood": lambda: replace(
                    logs(), items=Dense(logs().items.values - log_priors)
                ),
            }
        )

    def mistakes(self, network: Network, examples: Examples, memory: Memory | None) -> Dense:
        tags, truth = self._tags(network, examples, None), examples.target
        return count_mistakes(tags.items.values != truth.items.values, tags.offsets)  # type: ignore[union-attr]

    def _tags(self, network: Network, examples: Examples, memory: Memory | None) -> Ragged:
        encoded = network.encode(examples, memory=memory)
        if network.decoder is None:
            return by_step(network.head.best(encoded.values, encoded.run), encoded.run.layout)
        path = self._search(network, encoded)
        if memory is not None:  # a search leaves no trace in the memory
            network.decoder.given(path, encoded.values, None, encoded.run)
        return by_step(path, encoded.run.layout)

    def _log_probabilities(
        self, network: Network, examples: Examples, memory: Memory | None
    ) -> Ragged:
        encoded = network.encode(examples, memory=memory)
        hidden, run = encoded.values, encoded.run
        if network.decoder:
            hidden = network.decoder.given(self._search(network, encoded), hidden, None, run)
        return by_step(network.head.log_probabilities(hidden, run), run.layout)

    def _search(self, network: Network, encoded: Encoded) -> Tensor:
        layout = encoded.run.layout
        paths, _, _ = beam_search(network, encoded, self.beam_width, layout.lengths)
        return paths[layout.row_of_step, layout.position]
