"""From one sequence to another of any length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.neural.encoder import Encoding, require_sequence
from rowview.neural.examples import Examples
from rowview.neural.inputs import Inputs
from rowview.neural.layout import Memory
from rowview.neural.network import Network
from rowview.neural.options import is_size, require_list
from rowview.neural.search import beam_search
from rowview.neural.step import Runner
from rowview.neural.writer import Writer
from rowview.schema import VARIABLE, Batch, Column, Dense, Ragged, Schema, Vector
from rowview.schema.batch import Values
from rowview.schema.buffers import offsets_of
from rowview.steps.parameters import require_integer
from rowview.steps.training import Training
from rowview.views.running import map_batches


@dataclass(eq=False, repr=False, kw_only=True)
class SequenceToSequence(Writer, Encoding):
    """An encoder, and a decoder with attention.

    It adds the `prediction`, its `log_probability`, and whether it is `complete`: false if decoding
    reached `max_length` before the model ended it.

    Args:
        features: Columns of lists, read side by side, and columns that hold for the whole row.
        label: A column with a list of tokens.
        decoder_layer_sizes: The decoder's recurrent layers. `hidden_layer_sizes` are the encoder's.
        beam_width: The candidates kept while decoding. 1 is greedy.
        max_length: The most tokens to write. By default, twice the longest label in training.

    The other arguments are those of `Writer` and of `rowview.neural.options.Options`.
    """

    features: str | Sequence[str] | None = field(default=None, kw_only=False)
    label: str = "label"
    decoder_layer_sizes: Sequence[int] = (128,)
    beam_width: int = 4
    max_length: int | None = None
    bidirectional: bool = True
    embedding_size: int | dict[str, int] = 64
    n_iter_no_change: int = 5

    def check_parameters(self) -> None:
        super().check_parameters()
        require_integer(self, "beam_width")
        require_integer(self, "max_length", optional=True)
        require_list(self, "decoder_layer_sizes", "a list of positive integers", is_size)

    def check_inputs(self, inputs: Schema, schema: Schema) -> None:
        require_sequence(inputs, "It")

    def adds(self, inputs: Schema) -> Sequence[Column]:
        return [
            Column("prediction", Vector(self.token_type, (VARIABLE,))),
            Column("log_probability", pa.float64()),
            Column("complete", pa.bool_()),
        ]

    def learn_label(self, data: Training) -> None:
        super().learn_label(data)
        label = str(data.label)

        def longest(batch: Batch) -> int:
            return int(np.diff(batch.get(label, Ragged).offsets).max())

        earlier = self.longest_ if data.resume else 0
        self.longest_: int = max(earlier, *map_batches(data.view.plan, [label], longest))

    def assemble(self, inputs: Inputs) -> Network:
        body = self.encoder(inputs)
        layers = self.decoder_layers(self.decoder_layer_sizes)
        size, guide = self.embedding_width(self.label), self.summary_width(body)
        decoder = self.decoder(size, guide, layers, source=body.width)
        return Network(inputs, body, self.token_head(decoder.width), decoder)

    def why_not_in_pieces(self) -> str:
        return "its attention"

    def outputs(self, run: Runner) -> Mapping[str, Values]:
        found = run(self._search)
        ids, scores = found.items.values.T
        last = found.offsets[1:] - 1
        # The last output is the end, or one token too many.
        written = Ragged(
            found.offsets - np.arange(len(found.offsets)), Dense(np.delete(ids, last).astype(int))
        )
        return {
            "prediction": self.written(written),
            "log_probability": Dense(scores[last]),
            "complete": Dense(ids[last] == self.end),
        }

    def mistakes(self, network: Network, examples: Examples, memory: Memory | None) -> Dense:
        """A sequence counts as one prediction, which is right only if all of it is."""
        found: Any = self._search(network, examples, None)
        truth: Any = examples.target
        pairs = zip(
            np.split(found.items.values[:, 0], found.offsets[1:-1]),
            np.split(truth.items.values, truth.offsets[1:-1]),
            strict=True,
        )
        return Dense(np.array([(not np.array_equal(*pair), 1) for pair in pairs]))

    def _search(self, network: Network, examples: Examples, memory: Memory | None) -> Ragged:
        """Each output's id, beside the ln p of its whole sequence."""
        limits = np.full(len(examples), (self.max_length or 2 * self.longest_) + 1)
        found = beam_search(network, network.encode(examples), self.beam_width, limits, self.end)
        paths, lengths, scores = (tensor.cpu().numpy() for tensor in found)
        ids = paths[np.arange(paths.shape[1]) < lengths[:, None]]
        return Ragged(offsets_of(lengths), Dense(np.column_stack([ids, scores.repeat(lengths)])))
