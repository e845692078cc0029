"""What the four factorization machines share: checks, the fit, and scoring."""

import secrets
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import polars as pl
from sklearn.utils import Tags

from rowview.compute.kernels import Array, frozen
from rowview.compute.once import Once
from rowview.compute.settings import on_gpu
from rowview.errors import DataError, ParameterError, SchemaError
from rowview.factorization import fm_importances
from rowview.factorization.fm_encoding import Encoding, is_readable
from rowview.factorization.fm_examples import Examples, encode_examples, hold_out_share
from rowview.factorization.fm_kernel import Rates, score_rows
from rowview.factorization.fm_labels import LabelReader, LabelScale, Tally
from rowview.factorization.fm_layout import (
    LINEAR,
    Shape,
    copy_slots,
    new_scratch,
    require_room,
    shape_of,
)
from rowview.factorization.fm_trainer import Recipe, train
from rowview.schema import Batch, Schema, Type, Vector
from rowview.schema.schema import as_names
from rowview.schema.types import is_numeric
from rowview.steps.model import Model
from rowview.steps.parameters import require_choice, require_integer, require_number
from rowview.steps.step import derived
from rowview.steps.stopping import Stopping
from rowview.steps.training import Training, report_skipped
from rowview.views.frames import Table
from rowview.views.running import map_batches
from rowview.views.store import Stored
from rowview.views.view import View

_PATIENCE_ROWS = 20_000
_LAYOUT = ("n_components", "categorical", "fields", "normalize", "hash_bits", "min_frequency")


class FactorizationMachine(Model):
    """A subclass says what a label means. See `FMClassifier` for the parameters."""

    field_aware: ClassVar[bool] = False
    incremental = True
    has_gpu_form = True
    wants = "categories, numbers, lists of categories or vectors of numbers"
    table_: Array
    encoding_: dict[str, Any]
    label_unit_: float
    total_passes_: int

    def __init__(
        self,
        features: str | Sequence[str] | None = None,
        *,
        label: str = "label",
        weight: str | None = None,
        categorical: str | Sequence[str] = (),
        fields: Sequence[Any] | None = None,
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
        self.features, self.label, self.weight = features, label, weight
        self.categorical, self.fields = categorical, fields
        self.n_components, self.learning_rate = n_components, learning_rate
        self.alpha, self.latent_alpha, self.normalize = alpha, latent_alpha, normalize
        self.min_frequency, self.hash_bits = min_frequency, hash_bits
        self.max_iter, self.early_stopping = max_iter, early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change, self.tol = n_iter_no_change, tol
        self.warm_start, self.random_state = warm_start, random_state

    @property
    def fields_(self) -> pl.DataFrame:
        """How the columns were read: a row for each field, with its column, kind and slots."""
        self.require_fitted()
        return self._encoding.describe(self.inputs_)

    def importances(self, X: Any) -> pl.DataFrame:
        """How much each field, and each pair of fields, moves the score over the rows of `X`.

        The columns are `field`, `partner`, which is null for a field's own effect, and
        `importance`: the standard deviation of that part of the score. The largest come first.
        """
        self.require_fitted()
        rows = self.view_of(X)
        self.schema_after(rows.schema, frozenset())
        found = fm_importances.measure(
            self._with_nulls_typed(rows), self._encoding, self.table_, self._shape
        )
        return found.with_columns(pl.col("importance") * self.label_unit_)

    def suits(self, type: Type) -> bool:
        return is_readable(type)

    def check_parameters(self) -> None:
        require_integer(self, "n_components", low=0)
        require_integer(self, "hash_bits", high=29, optional=True)
        require_integer(self, "random_state", low=0, optional=True)
        for name in ("min_frequency", "max_iter", "n_iter_no_change"):
            require_integer(self, name)
        for name in ("alpha", "latent_alpha", "tol"):
            require_number(self, name)
        require_number(self, "learning_rate", above=True)
        require_number(self, "validation_fraction", high=0.5, above=True)
        for name in ("normalize", "early_stopping", "warm_start"):
            require_choice(self, name, True, False)
        if self.hash_bits and self.min_frequency > 1:
            raise ParameterError(
                "Hashing keeps no counts: set hash_bits or min_frequency, not both."
            )

    def output_schema(self, schema: Schema, inputs: Schema) -> Schema:
        if not self.is_fitted:
            self._check_layout(inputs)
        return super().output_schema(schema, inputs)

    def check_state(self) -> None:
        super().check_state()
        self._encoding.check(self.inputs_)
        shape, table = self._shape, self.table_
        expected = (self._encoding.slots, shape.outputs, shape.stride)
        if self.n_components_ < 0 or table.dtype != np.float32 or table.shape != expected:
            raise ValueError("the weights do not fit the fields")
        if not np.isfinite([table.min(initial=0), table.max(initial=0)]).all():
            raise ValueError("a weight is not finite")

    def learn(self, data: Training) -> None:
        before = self._encoding_so_far(data)
        seed = secrets.randbits(63) if self.random_state is None else int(self.random_state) % 2**63
        encoding, training, held, validation = self._read(data, before, seed)
        shape = self._shape_of(encoding, self._outputs)
        require_room(encoding.slots, shape, copies=1 + data.resume + bool(validation.rows))
        rates = (self.learning_rate, 2 * self.learning_rate, self.alpha, self.latent_alpha)

        def fill(table: Array) -> None:
            if data.resume:
                copy_slots(self.table_, before.bounds, table, encoding.bounds)
            else:
                table[0, :, LINEAR] = self._prior()

        recipe = Recipe(
            encoding.slots, shape, self.n_components_, Rates(*map(np.float32, rates)),
            self.classifies, seed, self.random_state is None, self.total_passes_, fill,
        )  # fmt: skip
        # A pass over few rows moves the model little, so such data is given more of them.
        patience = max(self.n_iter_no_change, _PATIENCE_ROWS // training.rows)
        passes = 1 if data.partial else self.max_iter
        stopping = Stopping(passes, patience if self.early_stopping else None, self.tol)
        self.table_ = train(recipe, training, held, validation, stopping)
        self.encoding_, self.n_iter_ = encoding.state, stopping.best_pass
        self.total_passes_ += self.n_iter_
        self.history_ = stopping.history.with_columns(pl.exclude("pass") * self.label_unit_**2)

    def scores(self, batch: Batch) -> Array:
        """(rows, outputs), before the label's scaling is undone."""
        rows, shape = self._encoding.encode(batch), self._shape
        if on_gpu():
            return self._gpu_scorer()(*rows)
        return score_rows(*rows, self._flat_table, shape, new_scratch(shape))

    @abstractmethod
    def _find_classes(self, data: Training) -> int:
        """Learn the classes, if there are any, and give their number."""

    @abstractmethod
    def _targets(self, label: str, batch: Batch) -> Array:
        """Each row's label as a float64, or NaN."""

    @abstractmethod
    def _label_scale(self, tally: Tally, resume: bool) -> LabelScale: ...

    @abstractmethod
    def _prior(self) -> Array | float:
        """The intercepts that a new model starts with."""

    def _encoding_so_far(self, data: Training) -> Encoding:
        layout = {name: np.asarray(getattr(self, name)).tolist() for name in _LAYOUT}
        if not data.resume:
            self.layout_, self.n_components_, self.total_passes_ = layout, int(self.n_components), 0
            options = self.normalize, self.hash_bits, self.min_frequency
            blank = Encoding.blank(data.inputs, as_names(self.categorical), self.fields, *options)
            require_room(blank.slots, self._shape_of(blank, outputs=1), copies=1)
            return blank
        for name, value in layout.items():
            if value != self.layout_[name]:
                raise ParameterError(
                    f"{type(self).__name__} cannot go on from its earlier fit, as {name} has "
                    "changed. Set it back, or fit afresh without warm_start."
                )
        return self._encoding

    def _read(
        self, data: Training, before: Encoding, seed: int
    ) -> tuple[Encoding, Examples, Examples, Examples]:
        """The new encoding, and in it the rows to train on, to hold out and to validate on."""
        assert data.label is not None
        columns = [*dict.fromkeys([*data.inputs.names, data.label, data.weight or data.label])]
        rows = data.view
        if not isinstance(rows.plan, Table):
            rows = View(Stored(rows.plan, columns))
        tally = Tally(self._find_classes(replace(data, view=rows)))
        usable = LabelReader(
            columns, partial(self._targets, data.label), data.weight, before.finite
        )

        def tallied() -> Iterator[Batch]:
            for labelled in map_batches(rows.plan, columns, usable, title="Finding the values"):
                tally.add(labelled)
                yield labelled.batch
            why = "a missing or non-finite label or weight, or a non-finite value"
            if not tally.rows and not tally.skipped and data.weight and rows.count():
                raise DataError(
                    f"{type(self).__name__} has nothing to learn: all weights are zero."
                )
            self.n_skipped_ = report_skipped(self, tally.skipped, tally.rows, why)

        encoding = before.extended(filter(len, tallied()))
        how = usable, self._label_scale(tally, data.resume), encoding
        if data.validation is None:
            automatic = self.early_stopping and not data.partial
            fraction = hold_out_share(tally.rows, self.validation_fraction) if automatic else 0
            return encoding, *encode_examples(rows, *how, fraction, seed), Examples()
        validation, _ = encode_examples(data.validation, *how, shuffles=False)
        if not validation.weight:
            raise DataError("The validation data has no row with a known label and finite values.")
        return encoding, *encode_examples(rows, *how), validation

    def _check_layout(self, inputs: Schema) -> None:
        for name in as_names(self.categorical):
            if getattr(inputs[name].type, "sparse", False):
                raise SchemaError(f"{inputs[name]} cannot be categorical. Its slots already are.")
            if len(inputs) == 1 and _is_matrix(inputs[name].type):
                raise SchemaError(
                    f"{inputs[name]} is a matrix, whose columns' codes would be mixed up. Pass it "
                    "as text, X.astype(str), or as a table with its columns named in categorical."
                )
        for column in inputs:
            if isinstance(column.type, Vector) and column.type.size == 0:
                raise SchemaError(f"{column} has no slots.")
        if self.fields is None:
            return
        type = next(iter(inputs)).type
        if len(inputs) > 1 or not (isinstance(type, Vector) and is_numeric(type)):
            raise SchemaError(
                "fields= is for one matrix or vector column. In a table, each column is a field."
            )
        if np.ndim(self.fields) != 1 or type.size not in (None, len(self.fields)):
            raise SchemaError(f"fields= must name a field for each of the {type.size} columns.")

    def _shape_of(self, encoding: Encoding, outputs: int) -> Shape:
        fields = len(encoding.names) if self.field_aware else 1
        return shape_of(outputs, fields, self.n_components_)

    @property
    def _outputs(self) -> int:
        return len(self.labels_) if self.classifies and len(self.labels_) > 2 else 1

    @derived
    def _encoding(self) -> Encoding:
        return Encoding.from_state(self.encoding_)

    @derived
    def _shape(self) -> Shape:
        return self._shape_of(self._encoding, self._outputs)

    @derived
    def _flat_table(self) -> Array:
        return frozen(np.ascontiguousarray(self.table_).reshape(-1))

    @derived
    def _gpu_scorer(self) -> Once[Callable[[Array, Array], Array]]:
        from rowview.factorization.fm_gpu import scorer

        return Once(partial(scorer, self._flat_table, self._shape))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _is_matrix(type: Type) -> bool:
    return isinstance(type, Vector) and is_numeric(type) and (type.size or 0) > 1
