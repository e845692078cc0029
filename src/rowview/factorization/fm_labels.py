"""A factorization machine's labels and weights, as the targets that its kernel learns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rowview.compute.kernels import Array
from rowview.errors import DataError
from rowview.schema import Batch
from rowview.schema.matrices import to_numpy


class Labelled(NamedTuple):
    """Rows, each with a weight and a target: a number, or the position of its class."""

    batch: Batch
    targets: Array
    weights: Array
    skipped: int = 0

    def filter(self, keep: Array) -> "Labelled":
        if keep.all():
            return self
        return Labelled(self.batch.filter(keep), self.targets[keep], self.weights[keep])


@dataclass(frozen=True)
class LabelReader:
    """Finds the rows that can be learnt from.

    Attributes:
        columns: The inputs, the label and the weight.
        targets: Gives a batch's targets, with NaN for those that are missing.
        finite: Says which rows have usable inputs.
    """

    columns: list[str]
    targets: Callable[[Batch], Array]
    weight: str | None
    finite: Callable[[Batch], Array]

    def __call__(self, batch: Batch) -> Labelled:
        """Rows that weigh nothing are left out too, but do not count as skipped."""
        targets, weights = self.targets(batch), np.ones(len(batch))
        if self.weight is not None:
            weights = to_numpy(batch, self.weight).astype(np.float64)
        sound = np.isfinite(targets) & np.isfinite(weights) & self.finite(batch)
        if (negative := weights[sound & (weights < 0)]).size:
            raise DataError(f"Weights cannot be negative, and {self.weight!r} holds {negative[0]}.")
        usable = Labelled(batch, targets, weights).filter(sound & (weights > 0))
        return usable._replace(skipped=len(batch) - int(sound.sum()))


class Tally:
    """Running totals of the rows, and of each class's weight or the targets' mean and variance."""

    def __init__(self, classes: int) -> None:
        self.rows = self.skipped = 0
        self.weight = self.mean = self._squares = 0.0
        self.class_weights = np.zeros(classes)

    def add(self, labelled: Labelled) -> None:
        batch, targets, weights, skipped = labelled
        self.rows, self.skipped = self.rows + len(batch), self.skipped + skipped
        before, weight = self.weight, float(weights.sum())
        self.weight += weight
        if classes := len(self.class_weights):
            self.class_weights += np.bincount(targets.astype(np.intp), weights, classes)
        elif weight:
            mean = float((weights * targets).sum()) / weight
            shift = mean - self.mean
            self.mean += shift * weight / self.weight
            self._squares += float((weights * (targets - mean) ** 2).sum())
            self._squares += shift * shift * before * weight / self.weight

    @property
    def deviation(self) -> float:
        """The targets' standard deviation, or 1 if they are all the same, within rounding."""
        deviation = math.sqrt(self._squares / self.weight)
        return deviation if deviation > 1e-14 * abs(self.mean) else 1.0


class LabelScale(NamedTuple):
    """The kernel learns (target - centre) / unit, so that one learning rate suits any label.

    A row's weight is multiplied by its class's factor. A regressor has one factor for all rows.
    """

    centre: float
    unit: float
    factors: Array

    def __call__(self, labelled: Labelled) -> tuple[Array, Array]:
        """The targets and the weights."""
        classes = labelled.targets.astype(np.intp) if len(self.factors) > 1 else 0
        targets = (labelled.targets - self.centre) / self.unit
        return targets, labelled.weights * self.factors[classes]
