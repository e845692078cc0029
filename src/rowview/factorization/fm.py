"""Factorization machines (Rendle 2010) and field-aware ones (Juan et al. 2016)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.errors import DataError, ParameterError
from rowview.factorization.fm_base import FactorizationMachine
from rowview.factorization.fm_labels import LabelScale, Tally
from rowview.schema import Batch, Dense
from rowview.schema.batch import Values
from rowview.schema.matrices import to_numpy
from rowview.steps.parameters import bad_parameter
from rowview.steps.training import Training


class FMClassifier(FactorizationMachine):
    """A linear model, plus a learned weight for every pair of features, for two or more classes.

    Each feature has a short vector, and a pair's weight is the dot product of their vectors. It
    reads a table as it is, and adds the columns `prediction`, `probability` and `score`.

    Args:
        features: The input columns, each one field. The default is all but the label and weight.
        label: The column of classes.
        weight: A column of row weights. Only their ratios matter.
        categorical: Columns of numbers to read as categories.
        fields: For a matrix, the name or number of each of its columns' field.
        class_weight: A dict from class to weight, or "balanced" to give all the same total.
        n_components: The length of the vectors. With 0 the model is linear.
        learning_rate: AdaGrad's rate.
        alpha: The L2 penalty on a linear weight, in each row that holds its feature.
        latent_alpha: The same for the vectors.
        normalize: Whether to scale each row to a length of about 1.
        min_frequency: Categories that occur fewer times in a fit are treated as unseen.
        hash_bits: Hash all categories into `2 ** hash_bits` slots, and keep no list of them.
        max_iter: The most passes in a `fit`. `partial_fit` makes one.
        early_stopping: Whether to keep the pass with the least validation loss. With no validation
            data, a hold-out chooses the number of passes, and the final model trains on all rows.
        validation_fraction: The share of the rows in that hold-out. Small data gives more.
        n_iter_no_change: Stop after this many passes in a row that do not improve. Small data
            gets as many as add up to 20,000 rows.
        tol: The share of the validation loss that a pass must gain to improve.
        warm_start: Whether `fit` goes on from the earlier fit.
        random_state: Makes the fit repeatable, and has one thread take the steps.

    Attributes:
        fields_: How each column was read.
        history_: The training and validation loss of each pass.
        n_iter_: The passes that the last fit kept.
        n_skipped_: The rows that the last fit could not use.
    """

    classifies = True
    class_totals_: Array
    weight_unit_: float

    def __init__(
        self,
        features: str | Sequence[str] | None = None,
        *,
        label: str = "label",
        weight: str | None = None,
        categorical: str | Sequence[str] = (),
        fields: Sequence[Any] | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        n_components: int = 8,
        learning_rate: float = 0.2,
        alpha: float = 1e-5,
        latent_alpha: float = 1e-5,
        normalize: bool = True,
        min_frequency: int = 1,
        hash_bits: int | None = None,
        max_iter: int = 100,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 2,
        tol: float = 1e-3,
        warm_start: bool = False,
        random_state: int | None = None,
    ) -> None:
        super().__init__(
            features, label=label, weight=weight, categorical=categorical, fields=fields,
            n_components=n_components, learning_rate=learning_rate, alpha=alpha,
            latent_alpha=latent_alpha, normalize=normalize, min_frequency=min_frequency,
            hash_bits=hash_bits, max_iter=max_iter, early_stopping=early_stopping,
            validation_fraction=validation_fraction, n_iter_no_change=n_iter_no_change, tol=tol,
            warm_start=warm_start, random_state=random_state,
        )  # fmt: skip
        self.class_weight = class_weight

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        scores = self.scores(batch)
        return self.classified(scores[:, 0] if scores.shape[1] == 1 else scores)

    def check_parameters(self) -> None:
        super().check_parameters()
        chosen = self.class_weight
        if isinstance(chosen, Mapping):
            is_valid = all(isinstance(w, Real) and 0 <= w < np.inf for w in chosen.values())
        else:
            is_valid = chosen is None or (isinstance(chosen, str) and chosen == "balanced")
        if not is_valid:
            expected = "None, 'balanced' or a dict from class to a weight of at least 0"
            raise bad_parameter(self, "class_weight", expected)

    def _find_classes(self, data: Training) -> int:
        assert data.label is not None
        type = data.view.schema[data.label].type
        if isinstance(type, pa.DataType) and pa.types.is_floating(type):  # an infinity is no class
            data = replace(
                data, view=data.view.filter(pl.selectors.by_name(data.label).is_finite())
            )
        self.learn_classes(data)
        return len(self.labels_)

    def _targets(self, label: str, batch: Batch) -> Array:
        keys = self.class_keys(batch, label)
        return np.where(keys < 0, np.nan, keys)

    def _label_scale(self, tally: Tally, resume: bool) -> LabelScale:
        self.class_totals_ = tally.class_weights + (self.class_totals_ if resume else 0)
        factors = self._class_factors()
        if not (weight := float(factors @ tally.class_weights)):
            raise DataError("class_weight gives every row a weight of zero.")
        if not resume:
            self.label_unit_, self.weight_unit_ = 1.0, weight / tally.rows
        return LabelScale(0.0, 1.0, factors / self.weight_unit_)

    def _class_factors(self) -> Array:
        totals, classes = self.class_totals_, self.labels_.to_pylist()
        if isinstance(self.class_weight, str):
            return totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
        chosen = self.class_weight or {}
        if unknown := [name for name in chosen if name not in classes]:
            raise ParameterError(f"class_weight names {unknown}, but the classes are {classes}.")
        return np.array([chosen.get(name, 1) for name in classes], np.float64)

    def _prior(self) -> Array:
        logs = np.log(self.class_totals_ * self._class_factors() / self.weight_unit_ + 1)
        return logs - logs.mean() if len(logs) > 2 else logs[1:] - logs[0]


class FMRegressor(FactorizationMachine):
    """`FMClassifier`'s model for a number, fitted by squared error. It adds `prediction`.

    It has the same parameters and attributes, but for `class_weight`.
    """

    label_centre_: float
    weight_unit_: float

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        predictions = self.label_centre_ + self.label_unit_ * self.scores(batch)[:, 0]
        return {"prediction": Dense(predictions)}

    def _find_classes(self, data: Training) -> int:
        return 0

    def _targets(self, label: str, batch: Batch) -> Array:
        return to_numpy(batch, label).astype(np.float64)

    def _label_scale(self, tally: Tally, resume: bool) -> LabelScale:
        if not resume:
            self.label_centre_, self.label_unit_ = tally.mean, tally.deviation
            self.weight_unit_ = tally.weight / tally.rows
        return LabelScale(self.label_centre_, self.label_unit_, np.array([1 / self.weight_unit_]))

    def _prior(self) -> float:
        return 0.0


class FFMClassifier(FMClassifier):
    """An `FMClassifier` whose features have a separate vector to face each field.

    That is usually more accurate on categories, and multiplies time and memory by the fields.
    """

    field_aware = True


class FFMRegressor(FMRegressor):
    """An `FMRegressor` whose features have a separate vector to face each field."""

    field_aware = True
