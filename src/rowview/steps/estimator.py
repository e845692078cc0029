"""The face that steps and chains share: scikit-learn's methods, and the view-or-matrix rule.

A view in gives a lazy view out. Anything else in gives what scikit-learn expects.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import sklearn.exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, TransformerTags, estimator_html_repr
from sklearn.utils.metaestimators import available_if

from rowview.compute.files import PathLike
from rowview.compute.kernels import Array
from rowview.errors import ParameterError, RowviewError, SchemaError
from rowview.schema import Batch, Schema
from rowview.schema.matrices import feature_names
from rowview.schema.types import width
from rowview.steps import archive, eager
from rowview.steps.predictor import Predictor
from rowview.steps.training import SAMPLE_WEIGHT, Y, columns_given_as, labelled, validation_view
from rowview.views.glance import before_naming, glance
from rowview.views.opening import view
from rowview.views.view import View

if TYPE_CHECKING:
    from rowview.steps.step import Step


class NotFittedError(RowviewError, sklearn.exceptions.NotFittedError):
    """A step was used before `fit`."""


@dataclass(frozen=True)
class Fit:
    """How a step is being fitted. `reserved` names labels and weights, which are never features."""

    reserved: frozenset[str]
    validation: View | None = None
    partial: bool = False
    keep: bool = False
    classes: Any = None


class Estimator(BaseEstimator, ABC):
    """A fit builds a new object, which is adopted once it is whole. So a fit that fails changes
    nothing, and a view that was made before it goes on using the model that it was made with."""

    inputs_: Schema
    incremental: bool = False
    """Whether it has `partial_fit`."""
    returns_frame: bool = False
    """Whether data that is not a view gives a frame of every column, and not a matrix."""

    @property
    def needs_fit(self) -> bool:
        return True

    @property
    def is_fitted(self) -> bool:
        return hasattr(self, "inputs_")

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, validation: Any = None
    ) -> Self:
        """Learn from a view, a frame, a matrix or a list.

        `y` and `sample_weight` take the place of the label and weight columns. `validation` is
        held-out data that holds its labels, or a tuple `(X, y)`.
        """
        self._fit(X, y, sample_weight, validation)
        return self

    @available_if(lambda self: self.incremental)
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        classes: Any = None,
        validation: Any = None,
    ) -> Self:
        """Go on learning, from more rows. `classes` lists those that later calls may bring."""
        self._fit(X, y, sample_weight, validation, partial=True, classes=classes)
        return self

    @overload
    def transform(self, X: View) -> View: ...
    @overload
    def transform(self, X: Any) -> Any: ...
    def transform(self, X: Any) -> Any:
        """For a view, a lazy view with the new columns. For other data, the new features."""
        rows = self.view_of(X)
        fitted = self.ready_for(rows)
        result = fitted.build(rows)
        return result if isinstance(X, View) else eager.convert(fitted, result, X)

    @overload
    def fit_transform(
        self, X: View, y: Any = ..., sample_weight: Any = ..., *, validation: Any = ...
    ) -> View: ...
    @overload
    def fit_transform(
        self, X: Any, y: Any = ..., sample_weight: Any = ..., *, validation: Any = ...
    ) -> Any: ...
    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, validation: Any = None
    ) -> Any:
        """`fit`, then `transform`, without doing twice what the two share."""
        result, outputs = self._fit(X, y, sample_weight, validation, keep=True)
        if attached := [name for name in (Y, SAMPLE_WEIGHT) if name in result.schema]:
            result = result.drop(attached)
        return result if isinstance(X, View) else eager.convert(self, result, X, outputs)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Return features as a "polars" or "pandas" frame, or as a matrix ("default")."""
        if transform not in (None, *eager.CONTAINERS):
            raise ParameterError(f"transform is one of {eager.CONTAINERS}, not {transform!r}.")
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # `clone` copies this name
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A name for each column of the matrix that `transform` gives."""
        self.require_fitted()
        schema = self.schema_after(self.inputs_, frozenset())
        columns = schema.select(self.feature_columns(self.inputs_))
        before_naming(sum(width(column.type) or 1 for column in columns))
        return np.array([name for column in columns for name in feature_names(column)], object)

    @property
    def n_features_in_(self) -> int:
        self.require_fitted()
        return sum(width(column.type) or 1 for column in self.inputs_)

    def save(self, path: PathLike) -> None:
        """Write everything to one file, for `rowview.load`."""
        archive.save(self, Estimator, path)

    def saved_parameters(self) -> dict[str, Any]:
        """The constructor's arguments, as a model file holds them."""
        return self.get_params(deep=False)

    def predictor(
        self,
        outputs: str | Sequence[str] | None = None,
        *,
        top_k: int | None = None,
        stateful: bool = False,
    ) -> Predictor:
        """A function from one row to its results, compiled and warm.

        Args:
            outputs: The columns to give. By default a final model's, or else the new features.
            top_k: Give only this many of the likeliest classes.
            stateful: Let steps such as `Lags` remember earlier calls, until `reset()`.
        """
        self.require_fitted()
        steps, inputs = self.leaves(), self.inputs_
        if outputs is None and hasattr(self, "predict"):
            outputs = [column.name for column in steps[-1].new_columns(steps[-1].inputs_)]
        names = self.feature_columns(inputs) if outputs is None else outputs
        return Predictor(steps, inputs, names, top_k, stateful)

    def require_fitted(self) -> None:
        if not self.is_fitted:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def view_of(self, X: Any) -> View:
        """`X` as a view. Data without column names is taken for the columns that this reads."""
        names = self.names_for(X)
        if not self.is_fitted:
            return view(X, names)
        fitted = self.inputs_.names
        if names and self.input_names() is None and len(names) != self.n_features_in_:
            raise SchemaError(wrong_width(self, len(names), self.n_features_in_))
        return view(X, names or (fitted if len(fitted) == 1 and fitted != ["features"] else ()))

    def names_for(self, X: Any) -> Sequence[str]:
        """What to call the columns of `X`, if it has no names of its own."""
        return self.input_names() or ()

    def ready_for(self, rows: View) -> Self:
        """This estimator if it is fitted, or a copy bound to `rows` if it has nothing to learn."""
        if self.is_fitted or self.needs_fit:
            self.require_fitted()
            return self
        return self.fitted(rows, Fit(self.reserved()))[0]

    def reserved(self) -> frozenset[str]:
        """The columns that hold labels and weights."""
        return frozenset({Y, SAMPLE_WEIGHT})

    @abstractmethod
    def leaves(self) -> list["Step"]:
        """The steps that this is made of, in order."""

    @abstractmethod
    def input_names(self) -> Sequence[str] | None:
        """The columns that the user named as inputs, or None to take all that suit."""

    @abstractmethod
    def schema_after(self, schema: Schema, reserved: frozenset[str]) -> Schema:
        """Check a schema without reading a row, and give the one that `transform` would."""

    @abstractmethod
    def feature_columns(self, schema: Schema) -> list[str]:
        """The new columns that make up the matrix, when this fitted estimator reads `schema`."""

    @abstractmethod
    def fitted(self, rows: View, fit: Fit) -> tuple[Self, Batch | None]:
        """A fitted copy and, if they were computed on the way, its new columns for `rows`."""

    @abstractmethod
    def build(self, rows: View, outputs: Batch | None = None) -> View:
        """The lazy result for `rows`, using `outputs` that `fitted` gave for the same rows."""

    @abstractmethod
    def restored(self) -> None:
        """Check what `load` has just built."""

    def adopt(self, fitted: Self) -> None:
        self.__dict__ = dict(vars(fitted))

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        validation: Any,
        *,
        partial: bool = False,
        classes: Any = None,
        keep: bool = False,
    ) -> tuple[View, Batch | None]:
        if sample_weight is not None and not any(hasattr(s, "weight") for s in self.leaves()):
            raise ParameterError(
                f"{type(self).__name__} cannot weigh rows. Leave out sample_weight."
            )
        names = self.names_for(X)
        rows = labelled(view(X, names), y, sample_weight)
        reserved = self.reserved()
        if any(hasattr(step, "label") for step in self.leaves()):
            reserved |= columns_given_as(y, rows)
        fit = Fit(reserved, validation_view(validation, names), partial, keep, classes)
        fitted, outputs = self.fitted(rows, fit)
        result = fitted.build(rows, outputs) if keep else rows
        self.adopt(fitted)
        return result, outputs

    def _html_repr(self) -> str:
        # The diagram asks for every feature's name to show 100, and does without if that fails.
        with glance(0):
            return estimator_html_repr(self)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(vars(self))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return self.is_fitted or not self.needs_fit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.needs_fit
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags


def wrong_width(step: Estimator, given: int | None, fitted: int) -> str:
    """scikit-learn's own words, which its users and its checks know."""
    name = type(step).__name__
    return f"X has {given} features, but {name} is expecting {fitted} features as input."
