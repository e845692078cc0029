"""Steps one after another, exchanging views."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, overload

import polars as pl
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils._repr_html.estimator import _VisualBlock
from sklearn.utils.metaestimators import available_if

from rowview.compute.kernels import Array
from rowview.errors import ParameterError, SchemaError
from rowview.schema import Batch, Schema
from rowview.schema.types import is_null
from rowview.steps.estimator import Estimator, Fit
from rowview.steps.step import Step
from rowview.steps.training import labelled
from rowview.views.view import View


def chain(*steps: Estimator) -> "Chain":
    """A `Chain` of these steps, named by their classes as `make_pipeline` names them."""
    names = [type(step).__name__.lower() for step in steps]
    counts, seen = Counter(names), Counter[str]()
    for i, name in enumerate(names):
        seen[name] += 1
        names[i] = name if counts[name] == 1 else f"{name}-{seen[name]}"
    built = Chain(list(zip(names, steps, strict=True)))
    built.leaves()  # a step of the wrong kind fails here, and not at fit
    return built


def _last_has(method: str) -> Callable[["Chain"], bool]:
    return lambda chain: hasattr(chain.leaves()[-1], method)


class Chain(Estimator):
    """Named steps, with `Pipeline`'s parameter names. Only the two ends convert data.

    The whole chain checks its schema before any step reads a row. Steps that come before one that
    goes on from an earlier fit (`partial_fit`, `warm_start`) stay as they are, since refitting them
    would change the meaning of its inputs.
    """

    def __init__(self, steps: list[tuple[str, Any]]) -> None:
        self.steps = steps

    def leaves(self) -> list[Step]:
        """The steps in order, with inner chains opened and "passthrough" left out."""
        leaves: list[Step] = []
        for name, step in self.steps:
            if isinstance(step, Chain):
                leaves += step.leaves()
            elif isinstance(step, Step):
                leaves.append(step)
            elif step not in (None, "passthrough"):
                raise ParameterError(f"{name!r} is not a rowview step. Wrap it: Learner({step!r}).")
        if not leaves or len(set(map(id, leaves))) < len(leaves):
            raise ParameterError("A chain needs at least one step, and each step only once.")
        return leaves

    @property
    def named_steps(self) -> Bunch:
        return Bunch(**dict(self.steps))

    @overload
    def __getitem__(self, which: slice) -> "Chain": ...
    @overload
    def __getitem__(self, which: int | str) -> Any: ...
    def __getitem__(self, which: int | str | slice) -> Any:
        if isinstance(which, slice):
            return Chain(self.steps[which])
        return self.named_steps[which] if isinstance(which, str) else self.steps[which][1]

    def __len__(self) -> int:
        return len(self.steps)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = {"steps": self.steps}
        for name, step in self.steps if deep else ():
            inner = step.get_params() if hasattr(step, "get_params") else {}
            params |= {name: step} | {f"{name}__{key}": value for key, value in inner.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        steps = params.pop("steps", self.steps)
        self.steps = [(name, params.pop(name, step)) for name, step in steps]
        return super().set_params(**params)

    @available_if(_last_has("predict"))
    def predict(self, X: Any) -> Array:
        return self._call_last("predict", X)

    @available_if(_last_has("predict_proba"))
    def predict_proba(self, X: Any) -> Array:
        return self._call_last("predict_proba", X)

    @available_if(_last_has("decision_function"))
    def decision_function(self, X: Any) -> Array:
        return self._call_last("decision_function", X)

    @available_if(_last_has("score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        return self._call_last("score", labelled(self.view_of(X), y, sample_weight))

    @property
    def classes_(self) -> Array:
        return self.leaves()[-1].classes_

    @property
    def incremental(self) -> bool:  # type: ignore[override]
        return self.leaves()[-1].incremental

    @property
    def returns_frame(self) -> bool:  # type: ignore[override]
        return self.leaves()[-1].returns_frame

    @property
    def needs_fit(self) -> bool:
        return any(step.needs_fit for step in self.leaves())

    @property
    def is_fitted(self) -> bool:
        return all(step.is_fitted for step in self.leaves())

    @property
    def inputs_(self) -> Schema:  # type: ignore[override]
        """The columns that come from outside the chain."""
        self.require_fitted()
        outside, inside = Schema([]), Schema([])
        for step in self.leaves():
            new = [column for column in step.inputs_ if column.name not in inside]
            outside = outside.with_columns(new)
            inside = step.schema_after(inside.with_columns(new), frozenset())
        return outside

    def input_names(self) -> Sequence[str] | None:
        return self.leaves()[0].input_names()

    def names_for(self, X: Any) -> Sequence[str]:
        return self.leaves()[0].names_for(X)

    def reserved(self) -> frozenset[str]:
        """Labels and weights, and what a label is made from, which would give it away."""
        steps, labels = self.leaves(), set[str]()
        for step in reversed(steps):
            labels.update(*map(step.sources_of, labels.copy()))
            labels.update(filter(None, step.roles(Schema([]))[:1]))
        return frozenset(labels).union(*(step.reserved() for step in steps))

    def schema_after(self, schema: Schema, reserved: frozenset[str]) -> Schema:
        for step in self.leaves():
            schema = step.schema_after(schema, reserved)
        return schema

    def feature_columns(self, schema: Schema) -> list[str]:
        """A final model's own, or else the new columns that no later step reads."""
        names: list[str] = []
        for step in self.leaves():
            own = step.feature_columns(schema)
            unread = (name for name in names if name not in step.inputs_ and name not in own)
            names = own if hasattr(step, "predict") else [*unread, *own]
            schema = step.schema_after(schema, frozenset())
        return [name for name in names if name not in self.reserved()] or names

    def fitted(self, rows: View, fit: Fit) -> tuple[Self, Batch | None]:
        steps = self.leaves()
        last = len(steps) - 1
        partial = [fit.partial and i == last for i in range(len(steps))]
        starts = [step.starting_point(flag) for step, flag in zip(steps, partial, strict=True)]
        fixed = max((i for i, step in enumerate(starts) if step.is_fitted), default=0)
        for step in steps[:fixed]:
            step.require_fitted()
        starts[:fixed] = steps[:fixed]
        self._check(starts, rows.schema, fit)

        done, outputs = [], None
        for i, step in enumerate(starts):
            if i >= fixed:
                step, outputs = step.fitted(
                    rows, replace(fit, partial=partial[i], keep=fit.keep or i < last)
                )
            done.append(step)
            if i < last:
                rows = step.build(rows, outputs)
                fit = replace(fit, validation=fit.validation and step.build(fit.validation))
        return self._with_leaves(iter(done)), outputs

    def build(self, rows: View, outputs: Batch | None = None) -> View:
        return self.leaves()[-1].build(self._lead(rows), outputs)

    def adopt(self, fitted: Self) -> None:
        for ours, theirs in zip(self.leaves(), fitted.leaves(), strict=True):
            ours.adopt(theirs)

    def restored(self) -> None:
        if self.is_fitted:
            self.schema_after(self.inputs_, frozenset())

    def _check(self, steps: list[Step], schema: Schema, fit: Fit) -> None:
        held_out = fit.validation and fit.validation.schema
        given = schema
        for number, step in enumerate(steps, 1):
            unknown = {c.name for c in schema if is_null(c.type) and c not in given}
            if unknown.intersection(step.input_names() or unknown):
                return  # their types depend on a fit, so the rest are checked as they are fitted
            try:
                schema = step.check(schema, fit.reserved)
                held_out = held_out and step.schema_after(held_out, fit.reserved)
            except SchemaError as error:
                raise type(error)(f"Step {number} of the chain, {error}") from None

    def _lead(self, rows: View) -> View:
        """`rows` after every step but the last, without what would be made of an absent label."""
        reserved, steps = self.reserved(), self.leaves()
        for i, step in enumerate(steps[:-1]):
            absent = [n for n in step.inputs_.names if n in reserved and n not in rows.schema]
            if not absent:
                rows = step.build(rows)
                continue
            formulas = step.formulas(added := step.new_columns(step.inputs_))
            lost = {c.name for f in formulas if set(f.reads) & set(absent) for c in f.adds}
            if any(name in later.inputs_ for later in steps[i + 1 :] for name in lost - reserved):
                rows.schema.select(absent)  # it is a feature too, so this is an error
            if len(lost) < len(added):
                padded = rows.with_columns([pl.lit(None).alias(name) for name in absent])
                rows = step.build(padded).drop(lost.union(absent))
        return rows

    def _call_last(self, method: str, X: Any) -> Any:
        self.require_fitted()
        return getattr(self.leaves()[-1], method)(self._lead(self.view_of(X)))

    def _with_leaves(self, leaves: Iterator[Step]) -> Self:
        twin = copy.copy(self)
        twin.steps = [
            (name, step._with_leaves(leaves) if isinstance(step, Chain) else next(leaves))
            for name, step in self.steps
            if isinstance(step, Estimator)
        ]
        return twin

    def _sk_visual_block_(self) -> _VisualBlock:
        """What scikit-learn's diagram draws: the steps in series, as for a `Pipeline`."""
        steps = [step for _, step in self.steps]
        names = [f"{name}: {type(step).__name__}" for name, step in self.steps]
        return _VisualBlock(
            "serial", steps, names=names, name_details=[*map(str, steps)], dash_wrapped=False
        )

    def __sklearn_tags__(self) -> Tags:
        steps = self.leaves()
        tags = replace(get_tags(steps[-1]), requires_fit=self.needs_fit)
        return replace(tags, input_tags=get_tags(steps[0]).input_tags)
