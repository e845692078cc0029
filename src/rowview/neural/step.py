"""What the neural steps share: reading columns, building the network, and running it."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import torch
from sklearn.utils import Tags

from rowview.compute.kernels import Array
from rowview.compute.settings import settings
from rowview.errors import DataError, ParameterError, SchemaError
from rowview.neural import codings, fitting
from rowview.neural.bodies import Body
from rowview.neural.codings import Coding, Numbers, SparseNumbers, Tokens, is_sequence, items_of
from rowview.neural.examples import Examples, in_first_order, joined_rows
from rowview.neural.feeding import Feed, Rows, kept
from rowview.neural.inputs import Inputs
from rowview.neural.layout import Memory
from rowview.neural.network import Network
from rowview.neural.options import Options
from rowview.neural.runtime import chosen_device, torch_threads
from rowview.neural.trainer import Trainer
from rowview.schema import Batch, Buffers, Column, Dense, Ragged, Schema, Type, Vector
from rowview.schema.batch import Values
from rowview.schema.schema import as_names
from rowview.steps.step import Step, derived
from rowview.steps.stopping import held_out
from rowview.steps.training import Training, row_weights
from rowview.views.view import View

STEPS_AT_ONCE = 2048
"""The size of a minibatch outside training."""

Reading: TypeAlias = Callable[[Network, Examples, Memory | None], Buffers]
"""Computes one result for each row of a minibatch."""
Runner: TypeAlias = Callable[[Reading], Any]
"""Gives a reading's results for every row of a batch."""


class NeuralStep(Options, Step):
    """A subclass says how to read its label, which parts make its network, and what it adds."""

    input_parameter = "features"
    has_gpu_form = True
    wants = "numbers, text, vectors or sequences"
    fix = "A step of several numbers must be a vector of fixed size, such as a Polars Array."
    design_: dict[str, Any]
    """The parameters as they were when it was fitted."""
    codings_: dict[str, tuple[Any, ...]]
    weights_: dict[str, Array]
    history_: pl.DataFrame
    n_iter_: int
    n_skipped_: int

    def suits(self, type: Type) -> bool:
        return codings.is_readable(type)

    @abstractmethod
    def check_label(self, label: Column) -> None:
        """Raise SchemaError if this cannot be the label, or is unlike the fitted one."""

    @abstractmethod
    def learn_label(self, data: Training) -> None:
        """Set what `target` needs, or check it against the data if `data.resume`."""

    @abstractmethod
    def target(self, batch: Batch, label: str) -> Buffers:
        """The label as the head takes it. An unknown class is -1."""

    @abstractmethod
    def assemble(self, inputs: Inputs) -> Network:
        """The network that reads these inputs."""

    @abstractmethod
    def outputs(self, run: Runner) -> Mapping[str, Values]:
        """The new columns."""

    def has_label(self, batch: Batch, label: str) -> Array:
        return ~batch.arrow(label).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)

    def label_columns(self, label: str) -> list[str]:
        return [label]

    def usable(self, rows: View, label: str, weight: str | None) -> tuple[View, int]:
        """The rows to learn from, fit for many passes, and how many others have no label."""
        given = rows.cache()
        if weight is not None:
            given = kept(given, lambda batch: row_weights(batch, weight) > 0).cache()
        labelled = kept(given, partial(self.has_label, label=label))
        skipped = given.count() - labelled.count()
        return (labelled.cache() if skipped else given), skipped

    def hold_out(self, rows: View, label: str, seed: int) -> tuple[Rows, Rows]:
        """The rows to train on, and those to stop on."""

        def is_held(batch: Batch) -> Array:
            return held_out(
                batch.row_ids, self.validation_fraction, seed, self.strata(batch, label)
            )

        return Rows(kept(rows, lambda b: ~is_held(b)).cache()), Rows(kept(rows, is_held).cache())

    def strata(self, batch: Batch, label: str) -> Array | None:
        """The classes that the automatic hold-out keeps in proportion."""
        return None

    def why_not_in_pieces(self) -> str | None:
        """The setting that makes an output depend on later steps, if one does."""
        return None

    def network_inputs(self) -> Schema:
        """The columns that the network's `Inputs` read."""
        return self.inputs_

    @property
    def has_steps(self) -> bool:
        return any(is_sequence(column.type) for column in self.network_inputs())

    def learn(self, data: Training) -> None:
        fitting.fit(self, data)

    def teacher(
        self, trainer: Trainer, feed: Feed, random: np.random.Generator
    ) -> Callable[[Rows], float]:
        """The function that makes one pass over some rows, and gives its loss."""
        return lambda rows: trainer.train(feed.minibatches(rows, random))

    def learn_features(self, rows: View) -> None:
        names = self.network_inputs().names
        self.codings_ = {name: codings.plain(self._learn_coding(rows, name)) for name in names}

    def _learn_coding(self, rows: View, name: str) -> Coding:
        type = rows.schema[name].type
        item = codings.item_type(type)
        if codings.is_tokens(type) or name in as_names(self.categorical):
            return Tokens.learn(rows, name, self.min_frequency)
        if not (isinstance(item, Vector) and item.sparse):
            return Numbers.learn(rows, name, self.standardize)
        # One stray index in a file sets the size, and even the coding takes memory by it.
        slots = item.size or 0
        fitting.require_room(slots * self.embedding_width(name), f"{name!r}, of {slots:,} slots,")
        return SparseNumbers.learn(rows, name, self.standardize)

    def check(self, schema: Schema, reserved: frozenset[str]) -> Schema:
        after = super().check(schema, reserved)
        inputs = self._inputs(schema, reserved)
        with self._named_in_errors():
            for column in inputs.select(as_names(self.categorical)):
                if isinstance(codings.item_type(column.type), Vector):
                    raise SchemaError(f"A category is one value, not {column}.")
            if isinstance(self.embedding_size, dict):
                schema.select(self.embedding_size)
            self.check_inputs(inputs, schema)
        return after

    def check_roles(self, schema: Schema) -> None:
        Step.check_roles(self, schema)
        self.check_label(schema[self.label_in(schema)])

    def label_in(self, schema: Schema) -> str:
        if (label := self.roles(schema)[0]) is None:
            raise SchemaError("It requires y to be passed, but the target y is None. Set label=.")
        return label

    def check_inputs(self, inputs: Schema, schema: Schema) -> None:
        """Raise SchemaError if these columns do not suit the settings."""

    def examples(self, batch: Batch, label: str | None = None) -> Examples:
        inputs: list[Buffers] = []
        sequences: dict[str, Array] = {}
        for name, coding in self.input_codings.items():
            column = batch[name]
            items = coding.encode(items_of(column), name)
            if isinstance(column, Ragged):
                sequences[name] = column.offsets
            inputs.append(Ragged(column.offsets, items) if isinstance(column, Ragged) else items)
        require_aligned(sequences)
        return Examples(batch.row_ids, inputs, None if label is None else self.target(batch, label))

    def beside_steps(self, batch: Batch, label: str, items: Dense) -> Ragged:
        """The encoded items of a label that has one for each step of the input."""
        source = next(column.name for column in self.inputs_ if is_sequence(column.type))
        offsets = {name: batch.get(name, Ragged).offsets for name in (source, label)}
        require_aligned(offsets)
        return Ragged(offsets[label], items)

    def blueprint(self) -> Network:
        """The network as it was trained, with no memory behind its weights."""
        trained = copy.copy(self)
        trained.set_params(**self.design_)
        trained.check_parameters()
        sizes = [trained.embedding_width(name) for name in self.input_codings]
        with torch.device("meta"):
            inputs = Inputs([*self.input_codings.values()], sizes, trained.dropout)
            return trained.assemble(inputs)

    def stack(self, inputs: int, layers: Any, **options: Any) -> Body:
        return Body(
            inputs, layers, dropout=self.dropout, initial_state=self.initial_state, **options
        )

    @derived
    def input_codings(self) -> dict[str, Coding]:
        return {name: codings.from_plain(saved) for name, saved in self.codings_.items()}

    @derived
    def _networks(self) -> dict[torch.device, Network]:
        return {}

    @property
    def network(self) -> Network:
        """The fitted `torch.nn.Module`, on the device in use."""
        self.require_fitted()
        return self._network_on(chosen_device())

    def _network_on(self, device: torch.device) -> Network:
        if device not in self._networks:
            network = self.blueprint()
            network.adopt(self.weights_)
            self._networks[device] = network.requires_grad_(False).to(device)
        return self._networks[device]

    def check_state(self) -> None:
        super().check_state()
        if list(self.codings_) != self.network_inputs().names:
            raise ValueError("the codings are not those of the inputs")
        self._network_on(torch.device("cpu"))

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        return self.outputs(partial(self.read, self.unlabelled(batch)))

    def unlabelled(self, batch: Batch) -> Examples:
        return self.examples(batch)

    def read(self, examples: Examples, reading: Reading) -> Any:
        network, lengths = self.network, examples.lengths()
        threads = settings().threads if lengths.sum() > STEPS_AT_ONCE else 1
        with torch_threads(threads), torch.inference_mode():
            parts = [reading(network, e, None) for e in examples.minibatches(STEPS_AT_ONCE, None)]
        return in_first_order(parts, lengths)

    def serving(self, stateful: bool) -> Callable[[Batch], Mapping[str, Values]]:
        if not (stateful and any(is_sequence(column.type) for column in self.inputs_)):
            return self.apply
        if reason := self.why_not_in_pieces():
            raise ParameterError(
                f"{type(self).__name__} needs each sequence whole, because of {reason}. "
                "Change that, or leave out stateful=True."
            )
        return partial(self._go_on, {})

    def _go_on(self, memory: Memory, batch: Batch) -> Mapping[str, Values]:
        """Take each row for the next piece of one sequence."""
        examples, before = self.unlabelled(batch), dict(memory)

        def run(reading: Reading) -> Buffers:
            state = dict(before)  # each column that is asked for starts from the same place
            with torch_threads(1), torch.inference_mode():
                pieces = (examples[i : i + 1] for i in range(len(examples)))
                parts = [reading(self.network, piece, state) for piece in pieces]
            memory.update(state)
            return joined_rows(parts)

        return self.outputs(run)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = True
        return tags


def require_aligned(offsets: Mapping[str, Array]) -> None:
    """Sequences that are read side by side must be equally long in every row."""
    names = list(offsets)
    for name in names[1:]:
        expected, found = np.diff(offsets[names[0]]), np.diff(offsets[name])
        if (differ := np.flatnonzero(expected != found)).size:
            raise DataError(
                f"A row has {expected[differ[0]]} steps of {names[0]!r} and {found[differ[0]]} of "
                f"{name!r}. They are read side by side, so they must be equally long."
            )
