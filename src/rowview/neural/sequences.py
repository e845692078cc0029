"""What the steps that write tokens share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import polars as pl
import pyarrow as pa
from torch import Tensor

from rowview.compute.kernels import Array
from rowview.errors import SchemaError
from rowview.neural import codings
from rowview.neural.bodies import Layer
from rowview.neural.codings import Tokens, is_sequence
from rowview.neural.decoders import Decoder
from rowview.neural.encoder import MAKING_LISTS
from rowview.neural.evaluation import Evaluated, Evaluation
from rowview.neural.inputs import Embedding
from rowview.neural.layout import Layout
from rowview.schema import VARIABLE, Batch, Column, Dense, Key, Ragged, Schema, Type, Vector
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.arrow_types import read_type, storage_type
from rowview.schema.types import can_stand_for, describe, is_category, is_integer
from rowview.steps.estimator import Fit
from rowview.steps.step import derived
from rowview.steps.training import Training, labelled
from rowview.views.view import View


class SequenceModel(Evaluated):
    """A step whose label is a list of tokens."""

    vocabulary_: tuple[Any, ...]

    @derived
    def vocabulary(self) -> Tokens:
        return codings.from_plain(self.vocabulary_)

    @property
    def token_type(self) -> Type:
        return read_type(self.vocabulary.values.type) if hasattr(self, "vocabulary_") else pa.null()

    def predict(self, X: Any) -> Array:
        """The `prediction` column, as an array of objects."""
        self.require_fitted()
        return self.build(self.view_of(X)).to_numpy("prediction")

    def evaluate(self, X: Any, y: Any = None) -> Evaluation:
        return super().evaluate(self._with_lists(labelled(self.view_of(X), y), frozenset()))

    def check(self, schema: Schema, reserved: frozenset[str]) -> Schema:
        return super().check(schema.with_columns(self._lists(schema, reserved)), reserved)

    def fitted(self, rows: View, fit: Fit) -> tuple[Self, Batch | None]:
        with_lists = partial(self.starting_point(fit.partial)._with_lists, reserved=fit.reserved)
        validation = fit.validation and with_lists(fit.validation)
        return super().fitted(with_lists(rows), replace(fit, validation=validation))

    def _lists(self, schema: Schema, reserved: frozenset[str]) -> list[Column]:
        """The vectors of integers that must be lists. Equally long Python lists arrive so."""
        names = [self.label_in(schema)]
        if hasattr(self, "label") and not self.is_fitted:
            with self._named_in_errors():
                inputs = self._inputs(schema, reserved)
            names += [] if any(is_sequence(column.type) for column in inputs) else inputs.names
        return [
            Column(column.name, Vector(type.item, (VARIABLE,)))
            for column in schema
            if column.name in names and isinstance(type := column.type, Vector)
            if is_integer(type.item) and len(type.shape) == 1 and type.size and not type.sparse
        ]

    def _with_lists(self, rows: View, reserved: frozenset[str]) -> View:
        names = [column.name for column in self._lists(rows.schema, reserved)]
        return rows.with_columns(pl.selectors.by_name(names).arr.to_list()) if names else rows

    def score(self, X: Any, y: Any = None) -> float:
        """One minus the error rate."""
        return 1 - self.evaluate(X, y).error_rate

    def feature_columns(self, schema: Schema) -> list[str]:
        return ["prediction"]

    def check_label(self, label: Column) -> None:
        item = codings.item_type(label.type)
        if not (is_sequence(label.type) and is_category(item)):
            raise SchemaError(
                f"It needs a list of tokens a row, but {label.name!r} is {describe(label.type)}. "
                + MAKING_LISTS
            )
        meanings = self._meanings(label)
        given = storage_type(item) if meanings is None else meanings.type
        if self.is_fitted and not can_stand_for(read_type(given), self.token_type):
            raise SchemaError(f"Its tokens are {describe(self.token_type)}, but here is {label}.")

    def learn_tokens(self, data: Training, min_frequency: int = 1) -> Tokens:
        label = data.view.schema[str(data.label)]
        tokens, meanings = Tokens.learn(data.view, label.name, min_frequency), self._meanings(label)
        return tokens if meanings is None else replace(tokens, values=meanings.take(tokens.values))

    def token_ids(self, batch: Batch, label: str) -> tuple[Array, Array]:
        """The offsets of a label's rows, and the id of each token."""
        column = batch.get(label, Ragged)
        items = column.items
        if (meanings := self._meanings(batch.schema[label])) is not None:
            items = to_buffers(
                meanings.take(batch.arrow(label).flatten()), read_type(meanings.type)
            )
        return column.offsets, self.vocabulary.encode(items, label).values

    def _meanings(self, label: Column) -> pa.Array | None:
        """What a label's keys stand for. Keys that are also the input stay keys."""
        is_key = isinstance(codings.item_type(label.type), Key) and hasattr(self, "label")
        return label.list_keys() if is_key and label.list_keys else None

    def decoder_layers(self, sizes: Sequence[int]) -> list[Layer]:
        return [Layer(int(size), "tanh", self.cell) for size in sizes]

    def decoder(
        self, size: int, guide: int, layers: Sequence[Layer], source: int = 0, **options: Any
    ) -> Decoder:
        """A decoder that embeds the previous token in `size` numbers, beside a guide."""
        embedding = Embedding(self.vocabulary, size, extra=1)
        return Decoder(embedding, self.stack(size + guide, layers, **options), source)

    def written(self, ids: Ragged) -> pa.Array:
        """Lists of ids as lists of the user's tokens."""
        return pa.LargeListArray.from_arrays(ids.offsets, self.vocabulary.decode(ids.items.values))  # type: ignore[union-attr]


def by_step(values: Tensor, layout: Layout) -> Ragged:
    return Ragged(layout.offsets, Dense(values.cpu().numpy()))
