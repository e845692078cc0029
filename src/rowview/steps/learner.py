"""Any scikit-learn-style estimator, as a step."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import Tags, get_tags

from rowview.compute.kernels import Array
from rowview.compute.progress import Progress
from rowview.errors import ParameterError, SchemaError
from rowview.schema import Batch, Column, Dense, Schema, Sparse, Type, Vector
from rowview.schema.batch import Values
from rowview.schema.matrices import Matrix, from_csr, stack_rows, to_matrix, to_numpy
from rowview.schema.types import is_numeric
from rowview.steps.model import Model
from rowview.steps.parameters import bad_parameter, require_integer
from rowview.steps.training import Training, report_skipped, row_weights
from rowview.views.formulas import OnDemand
from rowview.views.running import map_batches, rebatch, stream

_STREAMED_ROWS = 8192
_TINY = 1e-15


@dataclass(frozen=True)
class _Sample:
    """Training rows, as the estimator takes them."""

    X: Matrix
    y: Array
    weights: Array
    skipped: int


class Learner(Model):
    """Puts a scikit-learn-style estimator in a chain, and hands it CSR or dense arrays.

    A classifier adds `prediction`, `score` and, if it has `predict_proba`, `probability`. A
    regressor or a clusterer adds `prediction`. A transformer adds the vector `output`. Missing
    numbers reach the estimator as NaN. Rows with no label are skipped, and counted.

    Args:
        estimator: It is cloned, and the fitted clone is `estimator_`. A classifier sees each class
            as its position in `classes_`.
        features: Numbers and vectors of numbers. By default, all but the label and the weight.
        label: The column to predict.
        weight: A column to pass as `sample_weight`.
        output: The name of a transformer's column.
        passes: Stream the rows through `partial_fit` this many times, shuffled, and never load them
            all. By default the estimator gets one matrix.
        random_state: Seeds that shuffle. The estimator has its own.
    """

    estimator_: Any
    wants = "numbers or vectors of numbers"
    fix = "Turn text into vectors with NGrams, and categories with OneHot."

    def __init__(
        self,
        estimator: Any,
        features: str | Sequence[str] | None = None,
        *,
        label: str | None = "label",
        weight: str | None = None,
        output: str = "features",
        passes: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.label = label
        self.weight = weight
        self.output = output
        self.passes = passes
        self.random_state = random_state

    @property
    def predicts(self) -> bool:
        return hasattr(self._in_use, "predict")

    @property
    def classifies(self) -> bool:
        return get_tags(self._in_use).estimator_type == "classifier"

    @property
    def gives_probability(self) -> bool:
        return self.classifies and hasattr(self._in_use, "predict_proba")

    @property
    def incremental(self) -> bool:  # type: ignore[override]
        return hasattr(self.estimator, "partial_fit")

    def check_parameters(self) -> None:
        is_usable = self.predicts or hasattr(self.estimator, "transform")
        if isinstance(self.estimator, type) or not (is_usable and hasattr(self.estimator, "fit")):
            raise bad_parameter(self, "estimator", "an object with fit, and predict or transform")
        require_integer(self, "passes", optional=True)
        require_integer(self, "random_state", low=0)
        if self.passes and not self.incremental:
            raise ParameterError(f"passes= needs partial_fit, which {self.estimator!r} lacks.")

    def suits(self, type: Type) -> bool:
        return is_numeric(type)

    def check_roles(self, schema: Schema) -> None:
        if self._is_supervised:
            if self.roles(schema)[0] is None:
                raise SchemaError(f"{self.estimator!r} needs a label. Pass y, or set label=.")
            super().check_roles(schema)

    def adds(self, inputs: Schema) -> Sequence[Column]:
        if not self.predicts:
            return [Column(self.output, getattr(self, "output_", Vector(pa.float64(), (None,))))]
        return super().adds(inputs) if self._is_supervised else [Column("prediction", pa.int64())]

    def feature_columns(self, schema: Schema) -> list[str]:
        return super().feature_columns(schema) if self.predicts else [self.output]

    def learn(self, data: Training) -> None:
        # A transformer does not say whether it wants a label, so it gets one if there is one.
        may_want = not self.predicts and data.label in data.view.schema
        label = data.label if self._is_supervised or may_want else None
        data = replace(data, label=label)
        if self.classifies:
            self.learn_classes(data)
        self.estimator_ = copy.deepcopy(self.estimator_) if data.resume else self._new_estimator()
        columns = [*data.inputs.names, *(name for name in (label, data.weight) if name is not None)]
        extract = partial(self._sample, label, data.weight)
        learn = self._stream if self.passes or data.partial else self._load
        X = learn(data, columns, extract)
        if not self.predicts:
            row = self.estimator_.transform(X[:1])
            item = pa.from_numpy_dtype(np.asarray(row.data if sp.issparse(row) else row).dtype)
            self.output_ = Vector(item, row.shape[1:], sp.issparse(row))

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        X = self._matrix(batch).copy()  # estimators may work in place
        if not self.predicts:
            return {self.output: _as_buffers(self.estimator_.transform(X), self.output_)}
        if not self.classifies:
            dtype = np.float64 if self._is_supervised else np.int64
            return {
                "prediction": Dense(self.estimator_.predict(X).astype(dtype).reshape(len(batch)))
            }
        return OnDemand(
            {
                "prediction": lambda: self.labels_.take(
                    self.estimator_.predict(X).astype(int).ravel()
                ),
                "probability": lambda: Dense(self._probability(X)),
                "score": lambda: Dense(self._score(X)),
            }
        )

    @property
    def _in_use(self) -> Any:
        """What was fitted, whatever `set_params` has put in its place since."""
        return getattr(self, "estimator_", self.estimator)

    @property
    def _is_supervised(self) -> bool:
        return bool(get_tags(self._in_use).target_tags.required)

    def _matrix(self, batch: Batch) -> Matrix:
        """Sparse only if the first fit was: to XGBoost, a zero that is not stored is missing."""
        X: Any = to_matrix(batch, self.inputs_.names)
        if sp.issparse(X) == any(getattr(column.type, "sparse", False) for column in self.inputs_):
            return X
        return X.toarray() if sp.issparse(X) else sp.csr_array(X)

    def _new_estimator(self) -> Any:
        """A clone whose `class_weight` speaks of positions, as the labels that it will see do."""
        estimator = clone(self.estimator)
        for name, weights in estimator.get_params().items():
            if self.classifies and name.endswith("class_weight") and isinstance(weights, dict):
                positions = {label: i for i, label in enumerate(self.labels_.to_pylist())}
                if unknown := [label for label in weights if label not in positions]:
                    raise ParameterError(f"{name} names {unknown}, which are not in the label.")
                estimator.set_params(**{name: {positions[k]: w for k, w in weights.items()}})
        return estimator

    def _sample(self, label: str | None, weight: str | None, batch: Batch) -> _Sample:
        y, usable = np.zeros(len(batch)), np.ones(len(batch), bool)
        if label is not None and self.classifies:
            usable = (y := self.class_keys(batch, label)) >= 0
        elif label is not None and self.predicts:
            usable = np.isfinite(y := to_numpy(batch, label).astype(np.float64))
        elif label is not None:
            y = batch.decoded(label).to_numpy(zero_copy_only=False)
            usable = ~batch.arrow(label).is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        kept = batch.filter(usable)
        X = self._matrix(kept)
        return _Sample(X, y[usable], row_weights(kept, weight), len(batch) - len(kept))

    def _load(self, data: Training, columns: list[str], extract: partial[_Sample]) -> Matrix:
        parts = list(map_batches(data.view.plan, columns, extract, title="Reading"))
        self._report(sum(part.skipped for part in parts), sum(len(part.y) for part in parts))
        y, weights = (
            np.concatenate([p.y for p in parts]),
            np.concatenate([p.weights for p in parts]),
        )
        X = stack_rows([part.X for part in parts])
        parts.clear()
        self._call(self.estimator_.fit, data, _Sample(X, y, weights, 0))
        return X

    def _stream(self, data: Training, columns: list[str], extract: partial[_Sample]) -> Matrix:
        options = {"classes": np.arange(len(self.labels_))} if self.classifies else {}
        learn = partial(self.estimator_.partial_fit, **options)
        rows = data.view.select(dict.fromkeys(columns)).cache()
        # What fits in one call of partial_fit reaches the estimator just as the caller gave it.
        in_order = data.partial and rows.count() <= _STREAMED_ROWS
        passes = 1 if data.partial else self.passes or 1
        with Progress("Fitting", passes, "passes") as progress:
            for epoch in range(passes):
                mixed = rows if in_order else rows.shuffle(self.random_state, epoch=epoch)
                skipped = used = 0
                for sample in map(extract, rebatch(stream(mixed.plan, columns), _STREAMED_ROWS)):
                    skipped, used = skipped + sample.skipped, used + len(sample.y)
                    if len(sample.y):
                        X = sample.X.copy()
                        self._call(learn, data, _Sample(X, sample.y, sample.weights, 0))
                progress.advance()
        self._report(skipped, used)
        return X

    def _call(self, learn: Any, data: Training, sample: _Sample) -> None:
        weighted = {} if data.weight is None else {"sample_weight": sample.weights}
        learn(sample.X, None if data.label is None else sample.y, **weighted)

    def _report(self, skipped: int, used: int) -> None:
        self.n_skipped_ = report_skipped(self, skipped, used, "a missing or non-finite label")

    def _probability(self, X: Matrix) -> Array:
        probability = np.asarray(self.estimator_.predict_proba(X), np.float64)
        return probability[:, 1].copy() if len(self.labels_) == 2 else probability

    def _score(self, X: Matrix) -> Array:
        """The estimator's own score for each class if it has one, or else log-odds."""
        classes = len(self.labels_)
        if hasattr(self.estimator_, "decision_function"):
            scores = np.asarray(self.estimator_.decision_function(X), np.float64)
            if scores.shape[1:] == ((classes,) if classes > 2 else ()):
                return scores
        if self.gives_probability:
            probability = self.estimator_.predict_proba(X)
        else:
            probability = self.estimator_.predict(X)[:, None] == np.arange(classes)
        logs = np.log(np.maximum(probability, _TINY, dtype=np.float64))
        return logs[:, 1] - logs[:, 0] if classes == 2 else logs

    def __sklearn_tags__(self) -> Tags:
        tags = copy.deepcopy(get_tags(self.estimator))
        tags.transformer_tags = super().__sklearn_tags__().transformer_tags
        tags.target_tags.multi_output = tags.array_api_support = False
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        return tags


def _as_buffers(matrix: Any, type: Vector) -> Dense | Sparse:
    dtype = pa.array([], type.item).to_numpy(zero_copy_only=False).dtype
    if not type.sparse:
        return Dense(np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, dtype))
    return from_csr(sp.csr_array(matrix, dtype=dtype))
