"""Networks that give one answer for a row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.errors import SchemaError
from rowview.neural import codings
from rowview.neural.codings import Numbers, is_sequence, items_of
from rowview.neural.encoder import Encoding, require_sequence
from rowview.neural.evaluation import Evaluated
from rowview.neural.examples import Examples
from rowview.neural.heads import Logistic, Softmax, SquaredError
from rowview.neural.inputs import Inputs
from rowview.neural.layout import Memory
from rowview.neural.network import Network
from rowview.neural.step import Runner
from rowview.schema import Batch, Buffers, Column, Dense, Ragged, Schema, Type, Vector
from rowview.schema.batch import Values
from rowview.schema.types import describe, is_category, is_numeric
from rowview.steps.model import Model
from rowview.steps.parameters import require_choice
from rowview.steps.step import derived
from rowview.steps.training import Training, labelled, row_weights
from rowview.views.running import collect, fold


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(Evaluated, Encoding, Model):
    """A network that classifies rows. Features that are sequences go through a recurrent body.

    Args:
        features: The input columns. By default, all that it can read.
        label: The column of classes.
        head: "softmax", or "logistic" for each class against the rest.
        priors: Also add `scaled_log_likelihood`, which is ln p(class | row) - ln p(class).

    The other arguments are those of `rowview.neural.options.Options`.
    """

    features: str | Sequence[str] | None = field(default=None, kw_only=False)
    label: str | None = "label"
    hidden_layer_sizes: Sequence[int] = (128, 128)
    head: str = "softmax"
    priors: bool = False

    @property
    def classifies(self) -> bool:
        return True

    def check_parameters(self) -> None:
        super().check_parameters()
        require_choice(self, "head", "softmax", "logistic")
        require_choice(self, "priors", True, False)

    def check_label(self, label: Column) -> None:
        if not is_category(label.type):
            raise SchemaError(
                f"The label must be one class a row, but {label.name!r} is {describe(label.type)}."
            )

    def adds(self, inputs: Schema) -> Sequence[Column]:
        columns = list(super().adds(inputs))
        if self.priors:
            classes = len(self.labels_) if hasattr(self, "labels_") else None
            type, names = Vector(pa.float64(), (classes,)), columns[-1].name_slots
            columns.append(Column("scaled_log_likelihood", type, names))
        return columns

    def learn_label(self, data: Training) -> None:
        self.learn_classes(data)
        label = str(data.label)

        def count(batch: Batch) -> Array:
            weights = row_weights(batch, data.weight)
            return np.bincount(self.class_keys(batch, label), weights, len(self.labels_))

        if not data.resume:
            counts = fold(data.view.plan, data.view.schema.names, count, np.add.reduce)
            self.priors_ = counts / counts.sum()

    def target(self, batch: Batch, label: str) -> Dense:
        return Dense(self.class_keys(batch, label).astype(np.int64))

    def strata(self, batch: Batch, label: str) -> Array:
        return self.class_keys(batch, label)

    def assemble(self, inputs: Inputs) -> Network:
        body, head = self.encoder(inputs), Softmax if self.head == "softmax" else Logistic
        return Network(inputs, body, head(self.summary_width(body), len(self.labels_)))

    def outputs(self, run: Runner) -> Mapping[str, Values]:
        logs = run(_log_probabilities).values.astype(np.float64)
        columns = self.classified(logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs)
        if not self.priors:
            return columns
        return {**columns, "scaled_log_likelihood": Dense(logs - np.log(self.priors_))}


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(Encoding, Model):
    """A network that predicts numbers, by squared error.

    Args:
        features: The input columns. By default, all that it can read.
        label: A column of numbers or vectors. A list of those gets an output at each input step.

    The other arguments are those of `rowview.neural.options.Options`.
    """

    features: str | Sequence[str] | None = field(default=None, kw_only=False)
    label: str | None = "label"
    hidden_layer_sizes: Sequence[int] = (128, 128)

    def check_label(self, label: Column) -> None:
        if not is_numeric(codings.item_type(label.type)):
            raise SchemaError(
                f"The label must hold numbers, but {label.name!r} is {describe(label.type)}."
            )
        if self.is_fitted and _as_floats(label.type) != self.label_type_:
            raise SchemaError(f"It predicts {describe(self.label_type_)}, but here is {label}.")

    def check_inputs(self, inputs: Schema, schema: Schema) -> None:
        super().check_inputs(inputs, schema)
        if is_sequence(schema[self.label_in(schema)].type):
            require_sequence(inputs, "A label that is a list")

    def adds(self, inputs: Schema) -> Sequence[Column]:
        return [Column("prediction", getattr(self, "label_type_", pa.float64()))]

    def learn_label(self, data: Training) -> None:
        if not data.resume:
            self.label_type_ = _as_floats(data.view.schema[str(data.label)].type)
            self.label_coding_ = codings.plain(Numbers.learn(data.view, str(data.label)))

    @derived
    def label_scale(self) -> Numbers:
        return codings.from_plain(self.label_coding_)

    def truth(self, batch: Batch, label: str) -> Buffers:
        return batch[label]

    def target(self, batch: Batch, label: str) -> Buffers:
        column = batch[label]
        scaled = self.label_scale.encode(items_of(column), label, missing=np.nan)
        return self.beside_steps(batch, label, scaled) if isinstance(column, Ragged) else scaled

    def assemble(self, inputs: Inputs) -> Network:
        body, aligned = self.encoder(inputs), is_sequence(self.label_type_)
        hidden = body.width if aligned else self.summary_width(body)
        return Network(
            inputs, body, SquaredError(hidden, len(self.label_scale.mean)), aligned=aligned
        )

    def outputs(self, run: Runner) -> Mapping[str, Values]:
        return {"prediction": run(self._predictions)}

    def _predictions(self, network: Network, examples: Examples, memory: Memory | None) -> Buffers:
        encoded, item = network.encode(examples, memory=memory), codings.item_type(self.label_type_)
        values = self.label_scale.decode(network.head.output(encoded.values).cpu().numpy())
        items = Dense(
            values.reshape(len(values), *(item.shape if isinstance(item, Vector) else ()))
        )
        return Ragged(encoded.run.layout.offsets, items) if network.aligned else items

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², over the rows or steps that have the whole label, averaged over its slots."""
        from sklearn.metrics import r2_score

        self.require_fitted()
        rows = self.build(labelled(self.view_of(X), y, sample_weight))
        label, weight = self.label_in(rows.schema), self.roles(rows.schema)[1]
        weight = weight if weight in rows.schema else None
        self.check_label(rows.schema[label])
        found = collect(
            rows.plan, ["prediction", *self.label_columns(label), *filter(None, [weight])]
        )
        found = found.filter(self.has_label(found, label))
        columns, weights = (
            (self.truth(found, label), found["prediction"]),
            row_weights(found, weight),
        )
        if isinstance(columns[0], Ragged):
            weights = weights.repeat(np.diff(columns[0].offsets))
        truth, guess = (codings.as_matrix(items_of(column)) for column in columns)
        whole = ~np.isnan(truth).any(axis=1)
        return float(r2_score(truth[whole], guess[whole], sample_weight=weights[whole]))


def _as_floats(type: Type) -> Type:
    return Vector(pa.float64(), type.shape) if isinstance(type, Vector) else pa.float64()


def _log_probabilities(network: Network, examples: Examples, memory: Memory | None) -> Dense:
    encoded = network.encode(examples, memory=memory)
    return Dense(network.head.log_probabilities(encoded.values, encoded.run).cpu().numpy())
