"""The probability of each token, given those before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from rowview.errors import SchemaError
from rowview.neural.bodies import Body
from rowview.neural.codings import is_sequence
from rowview.neural.evaluation import count_mistakes
from rowview.neural.examples import Examples
from rowview.neural.inputs import Inputs
from rowview.neural.layout import Layout, Memory, Pass
from rowview.neural.network import Network
from rowview.neural.sequences import by_step
from rowview.neural.step import Runner
from rowview.neural.writer import Writer
from rowview.schema import VARIABLE, Batch, Column, Dense, Ragged, Schema, Vector
from rowview.schema.batch import Values
from rowview.schema.schema import as_names
from rowview.views.formulas import OnDemand


@dataclass(eq=False, repr=False, kw_only=True)
class LanguageModel(Writer):
    """Predicts each token from those before it.

    It adds each token's `log_probability`, the `end_log_probability` that the sequence stops there,
    and the next token's `probability` and likeliest value, `prediction`, which is null for the end.

    Args:
        column: A column with a list of tokens.
        features: Columns that hold for the whole row, which the model is conditioned on.

    The other arguments are those of `Writer` and of `rowview.neural.options.Options`.
    """

    column: str = field(default="tokens", kw_only=False)
    features: str | Sequence[str] = ()
    hidden_layer_sizes: Sequence[int] = (256,)

    def input_names(self) -> list[str]:
        return [self.column, *as_names(self.features)]

    def network_inputs(self) -> Schema:
        return self.inputs_.select(self.inputs_.names[1:])

    def label_in(self, schema: Schema) -> str:
        return self.inputs_.names[0] if self.is_fitted else self.column

    def check_inputs(self, inputs: Schema, schema: Schema) -> None:
        for column in list(inputs)[1:]:
            if is_sequence(column.type):
                raise SchemaError(f"Its features hold for a whole row, and {column} is a list.")

    def adds(self, inputs: Schema) -> Sequence[Column]:
        fitted = hasattr(self, "vocabulary_")
        names = partial(_output_names, self.vocabulary.values) if fitted else None
        type = Vector(pa.float32(), (self.end + 1 if fitted else None,))
        return [
            Column("prediction", self.token_type),
            Column("probability", type, names, names and partial(_as_array, names)),
            Column("log_probability", Vector(pa.float32(), (VARIABLE,))),
            Column("end_log_probability", pa.float32()),
        ]

    def feature_columns(self, schema: Schema) -> list[str]:
        return ["probability"]

    def assemble(self, inputs: Inputs) -> Network:
        decoder = self.decoder(
            self.embedding_width(self.column),
            inputs.width,
            self.layers(has_steps=True),
            context=(self.look_back, 0),
            direct=self.direct,
        )
        return Network(inputs, Body(inputs.width), self.token_head(decoder.width), decoder)

    def unlabelled(self, batch: Batch) -> Examples:
        return self.examples(batch, self.inputs_.names[0])

    def outputs(self, run: Runner) -> Mapping[str, Values]:
        logs = cache(partial(run, _log_probabilities))

        def of_tokens() -> Ragged:
            offsets, values = logs().offsets, logs().items.values
            kept = np.delete(values, offsets[1:] - 1)
            return Ragged(offsets - np.arange(len(offsets)), Dense(kept))

        return OnDemand(
            {
                "prediction": lambda: self.vocabulary.decode(run(self._likeliest).values),
                "probability": lambda: run(_next_probabilities),
                "log_probability": of_tokens,
                "end_log_probability": lambda: Dense(logs().items.values[logs().offsets[1:] - 1]),
            }
        )

    def mistakes(self, network: Network, examples: Examples, memory: Memory | None) -> Dense:
        """As in `prediction`, it never guesses the unknown token, so that is always missed."""
        hidden, target, run = network.given_targets(examples)
        logs = network.head.log_probabilities(hidden, run)
        logs[:, self.vocabulary.unknown] = -torch.inf
        return count_mistakes((logs.argmax(dim=1) != target).cpu().numpy(), run.layout.offsets)

    def _likeliest(self, network: Network, examples: Examples, memory: Memory | None) -> Dense:
        probabilities = _next_probabilities(network, examples, memory).values
        probabilities[:, self.vocabulary.unknown] = 0  # it has no value to write
        return Dense(probabilities.argmax(axis=1))


def _read_tokens(
    network: Network, examples: Examples, memory: Memory | None
) -> tuple[Tensor, Tensor, Pass]:
    """Like `given_targets`, but the end that follows a piece leaves no trace in the memory."""
    if memory is None:
        return network.given_targets(examples)
    assert network.decoder is not None
    encoded = network.encode(examples)
    guide, device = encoded.values, encoded.run.layout.device
    target = encoded.run.layout.tensor(examples.target.items.values)  # type: ignore[union-attr]
    count = len(target) - 1
    tokens = Pass(Layout(np.array([0, count]), device), memory=memory)
    hidden = network.decoder.given(target[:-1], guide.expand(count, -1), None, tokens)
    last = network.decoder.given(
        target[-1:], guide, None, replace(encoded.run, memory=dict(memory))
    )
    return torch.cat([hidden, last]), target, Pass(Layout(np.array([0, count + 1]), device))


def _log_probabilities(network: Network, examples: Examples, memory: Memory | None) -> Ragged:
    hidden, target, run = _read_tokens(network, examples, memory)
    return by_step(-network.head.loss(hidden, target, run), run.layout)


def _next_probabilities(network: Network, examples: Examples, memory: Memory | None) -> Dense:
    hidden, _, run = _read_tokens(network, examples, memory)
    logs = network.head.log_probabilities(hidden[run.layout.remaining == 0], run)
    return Dense(logs.exp().cpu().numpy())


def _output_names(tokens: pa.Array) -> list[str]:
    return [*map(str, tokens.to_pylist()), "<unknown token>", "<end of sequence>"]


def _as_array(names: Any) -> pa.Array:
    return pa.array(names())
