"""What the classification metrics share: which class a score speaks for, and the log-loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.errors import DataError, ParameterError, SchemaError
from rowview.schema import Batch, Column
from rowview.schema.keys import KeyIndex
from rowview.schema.matrices import to_numpy
from rowview.schema.types import is_category, is_number, is_numeric, width
from rowview.steps.model import class_positions, distinct_labels
from rowview.steps.training import row_weights
from rowview.views.view import View

_LEAST_PROBABILITY = 1e-15


class Scored:
    """A view's label, scores and weight, with the class that each score speaks for."""

    def __init__(
        self,
        rows: View,
        label: str,
        probability: str,
        weight: str | None,
        classes: Sequence[Any] | None,
    ) -> None:
        # A classifier without probabilities still ranks by its scores.
        self.is_probability = (
            probability != "probability" or probability in rows.schema or "score" not in rows.schema
        )
        self.column = rows.schema[probability if self.is_probability else "score"]
        if not is_numeric(self.column.type):
            raise SchemaError(f"Probabilities must be numbers, not {self.column}.")
        if not is_category(rows.schema[label].type):
            raise SchemaError(f"A label must be one class a row, not {rows.schema[label]}.")
        if weight is not None and not is_number(rows.schema[weight].type):
            raise SchemaError(f"A weight must be a number, not {rows.schema[weight]}.")
        self.label, self.weight = label, weight
        self.columns = [label, self.column.name, *([] if weight is None else [weight])]
        self.classes = _classes(rows, label, self.column, classes)
        self._index = KeyIndex.of(self.classes)
        self._order = _reordering(self.column.key_values, self.classes.to_pylist())

    def read(self, batch: Batch) -> tuple[Batch, Array, Array]:
        """The rows that have a label and scores, then their (rows, slots) scores and weights."""
        scores = to_numpy(batch, self.column.name).astype(np.float64)
        scores = scores.reshape(len(batch), width(self.column.type) or 0)
        unlabelled = (
            batch.arrow(self.label).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        )
        usable = ~(unlabelled | np.isnan(scores).any(axis=1))
        batch, scores = batch.filter(usable), scores[usable]
        if self.is_probability and (outside := scores[(scores < 0) | (scores > 1 + 1e-6)]).size:
            raise DataError(f"{self.column.name!r} holds {outside[0]}, which is no probability.")
        if self._order is not None:
            scores = scores[:, self._order] if scores.shape[1] > 1 else self.is_probability - scores
        return batch, scores, row_weights(batch, self.weight)

    def keys(self, batch: Batch, name: str) -> Array:
        """Each value's position among the classes, or -1."""
        return class_positions(self._index, batch.decoded(name), repr(name))


def surprise(probability: Array) -> Array:
    """The log-loss of each row, given the probability of its true class."""
    return -np.log(np.clip(probability, _LEAST_PROBABILITY, 1))


def _reordering(own: list[Any] | None, given: list[Any]) -> list[int] | None:
    """Where each class is among a model's own, if the user has listed those in another order."""
    if own is None or own == given or set(own) != set(given):
        return None
    places = {label: i for i, label in enumerate(own)}
    return [places[label] for label in given]


def _classes(rows: View, label: str, scores: Column, given: Sequence[Any] | None) -> pa.Array:
    count = max(2, width(scores.type) or 0)
    if given is not None:
        if len(given) != count:
            raise ParameterError(
                f"{scores} speaks for {count} classes, and {len(given)} are given."
            )
        return pa.array(given)
    if scores.list_keys is not None:
        return scores.list_keys()
    found = distinct_labels(rows, label).sort()
    if len(found) == count:
        return found
    if count == 2 and is_number(found.type) and set(found.to_pylist()) <= {0, 1}:
        return pa.array([0, 1])
    raise DataError(
        f"{scores} speaks for {count} classes, and {label!r} holds {len(found):,}. "
        "Say which class each score is for, in order, with classes=."
    )
