"""The step: an estimator that says which columns it reads and which it adds."""

import copy
import dataclasses
import functools
import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeVar

import polars as pl

from rowview.compute.cluster import on_one_worker
from rowview.compute.settings import using
from rowview.errors import SchemaError
from rowview.schema import Batch, Column, Schema, Type, Vector
from rowview.schema.arrow_types import conform
from rowview.schema.batch import Values
from rowview.schema.keys import key_digest
from rowview.schema.schema import as_names
from rowview.schema.types import VARIABLE, can_stand_for, describe, is_null, is_number, same
from rowview.steps.estimator import Estimator, Fit, wrong_width
from rowview.steps.training import SAMPLE_WEIGHT, Training, Y
from rowview.views.formulas import Computed, Formula, recalled
from rowview.views.spreading import can_travel, is_remote
from rowview.views.view import View

T = TypeVar("T")
S = TypeVar("S", bound="Step")


class Step(Estimator):
    """Maps each batch to new columns, row for row.

    A subclass stores its constructor's arguments untouched, as scikit-learn asks, and implements
    `suits`, `adds`, `apply` and usually `learn`. What it learns goes in attributes that end in an
    underscore. They are what `save` stores, so they hold plain values: see `steps.codec`.
    """

    input_parameter: ClassVar[str] = "columns"
    """The constructor's argument that names the input columns."""
    wants: ClassVar[str] = "a column of another type"
    """What `suits` accepts, for messages. `fix` then says how to get it."""
    fix: ClassVar[str] = "Convert it first, or name another column."
    learns_in_parts: bool = False
    """True if `learn` only maps and merges (`fold`, `map_parts`), so that a cluster can share it.
    Any other fit runs whole on one worker."""
    has_gpu_form: ClassVar[bool] = False
    """True if `learn` and `apply` use the GPU when `on_gpu()` says to."""
    key_digests_: dict[str, int]
    _derived: dict[str, Any]

    @abstractmethod
    def suits(self, type: Type) -> bool:
        """Whether a column of this type can be an input."""

    @abstractmethod
    def adds(self, inputs: Schema) -> Sequence[Column]:
        """The new columns, given the input ones. Before `fit`, sizes not yet learnt are None."""

    @abstractmethod
    def apply(self, batch: Batch) -> Mapping[str, Values]:
        """The new columns for a batch, which is never empty. Many threads call this at once.

        Sizes that a kernel relies on come from fitted attributes, as parameters can change later.
        """

    def learn(self, data: Training) -> Batch | None:
        """Set the fitted attributes. `inputs_` is already there.

        If `data.keep` and the new columns of every row were computed anyway, and fit in memory,
        return them, in order and with their row ids.
        """
        return None

    def serving(self, stateful: bool) -> Callable[[Batch], Mapping[str, Values]]:
        """The function that a predictor calls for each batch.

        If `stateful`, a step that can remember earlier calls returns a new function that holds that
        memory itself, and starts with none. The predictor asks again whenever it is reset.
        """
        return self.apply

    def check_parameters(self) -> None:
        """Raise ParameterError for a bad argument. This runs before any row is read."""

    def check_state(self) -> None:
        """Raise ValueError if fitted attributes that came from a file could mislead a kernel."""

    def check_roles(self, schema: Schema) -> None:
        """Raise SchemaError if the label or the weight is missing or of the wrong type."""
        label, weight = self.roles(schema)
        if label is not None and label not in schema:
            try:
                schema[label]
            except SchemaError as error:
                hint = (
                    "It requires y to be passed, but the target y is None; pass it or set label=."
                )
                raise type(error)(f"{error} {hint}") from None
        if weight is not None and not is_number(schema[weight].type):
            raise SchemaError(f"A weight must be a number, not {schema[weight]}.")

    def roles(self, schema: Schema) -> tuple[str | None, str | None]:
        """The label's and the weight's columns, for a step with `label` and `weight` parameters."""
        label, weight = (
            attached if attached in schema and hasattr(self, role) else getattr(self, role, None)
            for role, attached in (("label", Y), ("weight", SAMPLE_WEIGHT))
        )
        return label, weight

    def input_names(self) -> Sequence[str] | None:
        names = getattr(self, self.input_parameter)
        return None if names is None else as_names(names)

    def default_inputs(self, offered: Sequence[Column]) -> list[str]:
        """The columns to read when the user names none."""
        return [column.name for column in offered if self.suits(column.type)]

    def reserved(self) -> frozenset[str]:
        return super().reserved() | {name for name in self.roles(Schema([])) if name is not None}

    def sources_of(self, name: str) -> Sequence[str]:
        """The named inputs from which this step computes the column `name`, if it does."""
        inputs, outputs = self.input_names() or (), as_names(getattr(self, "output", None) or ())
        if name not in outputs:
            return ()
        return [inputs[outputs.index(name)]] if len(inputs) == len(outputs) else inputs

    def schema_after(self, schema: Schema, reserved: frozenset[str]) -> Schema:
        with self._named_in_errors():
            return self.output_schema(schema, self._inputs(schema, reserved))

    def output_schema(self, schema: Schema, inputs: Schema) -> Schema:
        added = self.adds(inputs)
        for column in added:
            if column.name in self.roles(Schema([])):
                raise SchemaError(
                    f"It would overwrite its own label or weight, {column.name!r}. Rename that."
                )
        return schema.with_columns(added)

    def feature_columns(self, schema: Schema) -> list[str]:
        return [column.name for column in self.new_columns(schema)]

    def new_columns(self, schema: Schema) -> Sequence[Column]:
        """What this fitted step adds to `schema`."""
        return self.adds(self._inputs(schema, frozenset()))

    def leaves(self) -> list["Step"]:
        return [self]

    def starting_point(self, partial: bool) -> Self:
        """A copy to fit, which holds the earlier fit only if this one goes on from it."""
        step = copy.copy(self)
        if not (partial or getattr(self, "warm_start", False)):
            step.__dict__ = {k: v for k, v in vars(self).items() if not k.endswith("_")}
        step._derived = {}
        return step

    def check(self, schema: Schema, reserved: frozenset[str]) -> Schema:
        """Everything that can be checked before a fit reads a row. Gives the schema after it."""
        self.check_parameters()
        after = self.schema_after(schema, reserved)
        with self._named_in_errors():
            self.check_roles(schema)
        return after

    def fitted(self, rows: View, fit: Fit) -> tuple[Self, Batch | None]:
        step = self.starting_point(fit.partial)
        resume = step.is_fitted
        step.check(rows.schema, fit.reserved)
        inputs = step._inputs(rows.schema, fit.reserved)
        if not resume:
            step.inputs_ = inputs.bare()
            step.key_digests_ = {c.name: d for c in inputs if (d := key_digest(c)) is not None}
        label, weight = step.roles(rows.schema)
        validation = fit.validation and step._held_out(fit.validation, rows.schema)
        rows = step._with_nulls_typed(rows)
        data = Training(
            rows, inputs, label, weight, validation, resume, fit.partial, fit.keep, fit.classes
        )
        if is_remote(rows.plan) and step.needs_fit:
            return step._learn_on_cluster(dataclasses.replace(data, keep=False)), None
        with using(device="cuda" if step.has_gpu_form and rows.plan.starts_on_gpu() else None):
            outputs = step.learn(data)
        step._derived = {}
        return step, outputs

    def _learn_on_cluster(self, data: Training) -> Self:
        if self.learns_in_parts or (data.validation and not can_travel(data.validation.plan)):
            self.learn(data)
            self._derived = {}
            return self
        step, warned = on_one_worker(functools.partial(_learn_noting_warnings, self, data))
        for warning in warned:
            warnings.warn(warning, stacklevel=1)
        return step

    def build(self, rows: View, outputs: Batch | None = None) -> View:
        step = copy.copy(self)
        step.schema_after(rows.schema, frozenset())
        return step.extend(step._with_nulls_typed(rows), outputs)

    def extend(self, rows: View, outputs: Batch | None) -> View:
        """The plan for `rows`, whose schema has been checked."""
        adds = self.adds(rows.schema.select(self.inputs_.names))
        if outputs is None:
            formulas = self.formulas(adds)
        else:
            formulas = [recalled(adds, functools.partial(copy.copy, outputs))]
        reads, added = (", ".join(c.name for c in columns) for columns in (self.inputs_, adds))
        title = f"{type(self).__name__}: {reads} -> {added}"
        return View(Computed(rows.plan, formulas, title, self.has_gpu_form))

    def formulas(self, adds: Sequence[Column]) -> list[Formula]:
        """How the new columns are computed: by default all at once, from all the inputs."""
        return [Formula(self.inputs_.names, adds, self.apply, growth=self.growth)]

    @property
    def growth(self) -> int:
        """How many times smaller than usual a fitted step wants its batches, to bound memory."""
        return 1

    def restored(self) -> None:
        self._derived = {}
        if self.is_fitted:
            self.check_parameters()
            self.check_state()
            self.schema_after(self.inputs_, frozenset())

    def _inputs(self, schema: Schema, reserved: frozenset[str]) -> Schema:
        if self.is_fitted:
            inputs = Schema(self._as_fitted(schema[column.name], column) for column in self.inputs_)
            for name, digest in self.key_digests_.items():
                if key_digest(inputs[name]) not in (None, digest):
                    raise SchemaError(
                        f"The keys in {name!r} stand for other values than they did in training. "
                        "Make them with the same fitted step."
                    )
            return inputs
        if (names := self.input_names()) is None:
            names = self.default_inputs([c for c in schema if c.name not in reserved])
        if not names:
            raise SchemaError(f"It needs {self.wants}, and finds none to read in {schema}.")
        for column in (inputs := schema.select(names)):
            if column.name in self.roles(Schema([])):
                raise SchemaError(
                    f"{column.name!r} cannot be both an input and the label or weight."
                )
            if not self.suits(column.type):
                found = describe(column.type)
                raise SchemaError(
                    f"It needs {self.wants}, but {column.name!r} is {found}. {self.fix}"
                )
        return inputs

    def _as_fitted(self, given: Column, fitted: Column) -> Column:
        if is_null(given.type):
            return fitted
        if isinstance(given.type, Vector) and getattr(fitted.type, "is_variable", False):
            shape = (VARIABLE, *given.type.shape[1:])
            if not given.type.sparse:  # lists that happen to be equally long
                given = dataclasses.replace(given, type=Vector(given.type.item, shape))
        if can_stand_for(given.type, fitted.type):
            return given
        fix = "Cast it, or fit again."
        if isinstance(given.type, Vector) and isinstance(fitted.type, Vector) and fitted.type.size:
            fix = wrong_width(self, given.type.size, fitted.type.size)
        raise SchemaError(
            f"It was fitted on {given.name!r} as {describe(fitted.type)}, "
            f"but here that is {describe(given.type)}. {fix}"
        )

    def _with_nulls_typed(self, rows: View) -> View:
        """Nothing but nulls, or lists of one length, take the type that the fit saw."""
        wanted = (self._as_fitted(rows.schema[column.name], column) for column in self.inputs_)
        changed = [c for c in wanted if not same(c.type, rows.schema[c.name].type)]
        formula = Formula([c.name for c in changed], changed, functools.partial(_retyped, changed))
        return View(Computed(rows.plan, [formula], "take the fitted types")) if changed else rows

    def _held_out(self, validation: View, training: Schema) -> View:
        """Validation rows, checked, with their label and weight named as in training."""
        with self._named_in_errors(", in the validation data"):
            self._inputs(validation.schema, frozenset())
            (label, weight), (own_label, own_weight) = map(
                self.roles, (training, validation.schema)
            )
            if label is not None and own_label is not None:
                self._as_fitted(validation.schema[own_label], training[label])
                validation = validation.with_columns(pl.selectors.by_name(own_label).alias(label))
            if weight is not None:
                has_own = own_weight is not None and own_weight in validation.schema
                weights = pl.selectors.by_name(str(own_weight)) if has_own else pl.lit(1.0)
                validation = validation.with_columns(weights.alias(weight))
        return self._with_nulls_typed(validation)

    @contextmanager
    def _named_in_errors(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except SchemaError as error:
            raise type(error)(f"{type(self).__name__}{where}: {error}") from None

    def __dir__(self) -> list[str]:
        # scikit-learn's, and its diagram, get every attribute: even a table that is built on a GPU.
        def is_listed(name: str) -> bool:
            is_derived = isinstance(getattr(type(self), name, None), _Derived)
            return not (is_derived and name.startswith("_")) and hasattr(self, name)

        return [*filter(is_listed, object.__dir__(self))]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_derived": {}} if "_derived" in state else state


class SeriesStep(Step):
    """A step that needs more than one row at a time, and may change the number of rows.

    It implements `extend` with a plan of its own and, if it keeps only some of the input's columns,
    `output_schema`.
    """

    returns_frame = True

    @abstractmethod
    def extend(self, rows: View, outputs: Batch | None) -> View: ...

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        raise SchemaError(
            f"{type(self).__name__} needs whole series, and cannot take rows one by one."
        )


class _Derived(property):
    """What `derived` makes."""


def derived(compute: Callable[[Any], T]) -> T:
    """A property computed once from a step's fitted attributes, such as a hash table over them.

    It is neither saved nor pickled, and a new fit forgets it.
    """

    @functools.wraps(compute)
    def get(step: Any) -> T:
        known = step.__dict__.setdefault("_derived", {})
        if (name := compute.__name__) not in known:
            with known.setdefault(f"{name} lock", threading.Lock()):
                if name not in known:
                    known[name] = compute(step)
        return known[name]

    return _Derived(get)  # type: ignore[return-value]


def _learn_noting_warnings(step: S, data: Training) -> tuple[S, list[Warning | str]]:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as warned:
        step.learn(data)
    return step, [warning.message for warning in warned]


def _retyped(columns: Sequence[Column], batch: Batch) -> Mapping[str, Values]:
    return {column.name: conform(batch.arrow(column.name), column.type) for column in columns}
