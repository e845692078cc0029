"""Steps that learn from a label: the columns they add, and scikit-learn's `predict` family."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from rowview.compute.kernels import Array
from rowview.errors import DataError, SchemaError
from rowview.schema import Batch, Column, Dense, Schema, Vector
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.arrow_types import read_type
from rowview.schema.batch import Values
from rowview.schema.keys import KeyIndex
from rowview.schema.roles import weights_of
from rowview.schema.types import can_stand_for, describe, is_category, is_number
from rowview.steps.step import Step, derived
from rowview.steps.training import Training, labelled
from rowview.views.formulas import OnDemand
from rowview.views.running import collect, fold
from rowview.views.tables import to_array
from rowview.views.view import View


class Model(Step):
    """A step that adds `prediction`. If it classifies, it also adds `probability` and `score`.

    With two classes those are numbers that speak for the second class. With more they are vectors,
    whose slots are named by class. A subclass's `apply` passes its scores to `classified`.
    """

    input_parameter = "features"
    label: str | None
    labels_: pa.Array
    """A classifier's classes, as the user wrote them."""

    @property
    def predicts(self) -> bool:
        return True

    @property
    def classifies(self) -> bool:
        return False

    @property
    def gives_probability(self) -> bool:
        return self.classifies

    @property
    def classes_(self) -> Array:
        return self.labels_.to_numpy(zero_copy_only=False)

    @available_if(lambda self: self.predicts)
    def predict(self, X: Any) -> Array:
        """The `prediction` column, as an array."""
        return self._column(X, "prediction")

    @available_if(lambda self: self.gives_probability)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`."""
        probability = self._column(X, "probability")
        return (
            np.column_stack([1 - probability, probability])
            if probability.ndim == 1
            else probability
        )

    @available_if(lambda self: self.classifies)
    def decision_function(self, X: Any) -> Array:
        """The `score` column, as an array."""
        return self._column(X, "score")

    @available_if(lambda self: self.predicts)
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """A classifier's accuracy, or a regressor's R², over the rows that have a label."""
        from sklearn.metrics import accuracy_score, r2_score

        self.require_fitted()
        rows = self.build(labelled(self.view_of(X), y, sample_weight))
        label, weight = self.roles(rows.schema)
        if label is None:
            raise SchemaError(f"{type(self).__name__}.score needs y, or a label column.")
        weighted = [weight] if weight is not None and weight in rows.schema else []
        found = collect(rows.plan, ["prediction", label, *weighted], title="Scoring")
        found = found.filter(
            ~found.arrow(label).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        )
        weights = weights_of(found, weighted[0]) if weighted else None
        if self.classifies:
            guesses = self.class_keys(found, "prediction")
            return float(
                accuracy_score(self.class_keys(found, label), guesses, sample_weight=weights)
            )
        truth, guesses = (found.get(name, Dense).values for name in (label, "prediction"))
        return float(r2_score(truth, guesses, sample_weight=weights))

    def adds(self, inputs: Schema) -> Sequence[Column]:
        if not self.classifies:
            return [Column("prediction", pa.float64())]
        labels = getattr(self, "labels_", None)
        names = ["probability", "score"] if self.gives_probability else ["score"]
        if labels is None:
            return [
                Column("prediction", pa.null()),
                *(Column(n, Vector(pa.float64(), (None,))) for n in names),
            ]
        per_class = len(labels) > 2
        type = Vector(pa.float64(), (len(labels),)) if per_class else pa.float64()
        slots = partial(_class_names, labels) if per_class else None
        scores = (Column(name, type, slots, partial(pa.array, labels)) for name in names)
        return [Column("prediction", read_type(labels.type)), *scores]

    def feature_columns(self, schema: Schema) -> list[str]:
        return [
            "probability"
            if self.gives_probability
            else "score"
            if self.classifies
            else "prediction"
        ]

    def check_roles(self, schema: Schema) -> None:
        super().check_roles(schema)
        if (label := self.roles(schema)[0]) is not None:
            type = schema[label].type
            if not (
                is_number(type) if self.predicts and not self.classifies else is_category(type)
            ):
                kind = "one class" if self.classifies else "one number"
                raise SchemaError(
                    f"The label must be {kind} a row, but {label!r} is {describe(type)}."
                )

    def learn_classes(self, data: Training) -> None:
        """Set `labels_`, sorted, from one pass over the label. A resumed fit keeps its own."""
        assert data.label is not None
        found = distinct_labels(data.view, data.label)
        if data.classes is not None:
            found = _union([found, to_array(data.classes, "classes").cast(found.type)])
        if pa.types.is_floating(found.type) and not all(x.is_integer() for x in found.to_pylist()):
            raise DataError(
                f"Unknown label type: continuous. {type(self).__name__} needs classes, and "
                f"{data.label!r} holds fractions or infinities. Use a regressor, or bin the label."
            )
        if data.resume:
            if new := found.filter(self._keys_of(found) < 0).to_pylist():
                raise DataError(
                    f"The classes {new[:5]} are new. List all in the first partial_fit's classes=."
                )
        elif len(found) < 2:
            raise DataError(
                f"{type(self).__name__} needs two classes or more, and the label has "
                f"{len(found)} class{'es' * (not found)}: {found.to_pylist()}."
            )
        else:
            self.labels_ = found.sort()

    def class_keys(self, batch: Batch, label: str) -> Array:
        """Each row's position in `classes_`, or -1 if its label is null or is no class."""
        return self._keys_of(batch.decoded(label))

    def classified(self, log_odds: Array) -> Mapping[str, Values]:
        """A classifier's columns, from scores: (rows,) for two classes, else (rows, classes)."""
        scores = log_odds.astype(np.float64, copy=False)
        return OnDemand(
            {
                "prediction": lambda: _taken(self.labels_, _best(scores)),
                "probability": lambda: Dense(_from_log_odds(scores)),
                "score": lambda: Dense(scores),
            }
        )

    def check_state(self) -> None:
        if self.classifies and len(self._class_index) < 2:
            raise ValueError("a classifier needs two classes")

    @derived
    def _class_index(self) -> KeyIndex:
        return KeyIndex.of(self.labels_)

    def _keys_of(self, labels: pa.Array) -> Array:
        return class_positions(self._class_index, labels, "the label")

    def _column(self, X: Any, name: str) -> Array:
        self.require_fitted()
        return self.build(self.view_of(X)).to_numpy(name)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.label is not None
        if self.classifies:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def class_positions(classes: KeyIndex, values: pa.Array, what: str) -> Array:
    """Each value's position among the classes, or -1. `what` names the values in errors."""
    if not can_stand_for(given := read_type(values.type), classes.type):
        raise SchemaError(
            f"The classes are {describe(classes.type)}, but {what} is {describe(given)}."
        )
    return classes.find(to_buffers(values, given))


def distinct_labels(rows: View, label: str) -> pa.Array:
    """The values of a label column, without nulls and NaN, in no particular order."""
    return fold(rows.plan, [label], partial(_distinct, label), _union, title="Finding the classes")


def _distinct(label: str, batch: Batch) -> pa.Array:
    values = pc.unique(batch.decoded(label))
    return values.filter(pc.invert(values.is_null(nan_is_null=True)))


def _union(parts: list[pa.Array]) -> pa.Array:
    return pc.unique(pa.concat_arrays(parts))


def _class_names(labels: pa.Array) -> list[str]:
    return [str(label) for label in labels.to_pylist()]


def _best(scores: Array) -> Array:
    return (scores > 0).astype(np.int32) if scores.ndim == 1 else scores.argmax(axis=1)


def _taken(labels: pa.Array, keys: Array) -> pa.Array:
    """For one row, Arrow's `take` would cost more than the model does."""
    return labels.slice(int(keys[0]), 1) if len(keys) == 1 else labels.take(keys)


def _from_log_odds(scores: Array) -> Array:
    if scores.ndim == 1:
        return expit(scores)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
