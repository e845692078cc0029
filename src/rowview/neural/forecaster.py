"""A network from the history of a window to its horizon."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.errors import ColumnNotFoundError, SchemaError
from rowview.neural import codings
from rowview.neural.codings import Numbers
from rowview.neural.examples import Examples
from rowview.neural.feeding import Feed, Rows
from rowview.neural.rows import Regressor
from rowview.neural.trainer import Trainer
from rowview.schema import (
    VARIABLE,
    Batch,
    Buffers,
    Column,
    Dense,
    Key,
    Ragged,
    Schema,
    Type,
    Vector,
)
from rowview.schema.batch import Values
from rowview.schema.matrices import to_numpy
from rowview.schema.types import is_number
from rowview.steps.parameters import require_number
from rowview.steps.training import Training
from rowview.temporal.feeding import Replay
from rowview.views.formulas import Computed, Formula
from rowview.views.running import map_batches
from rowview.views.view import View

_HISTORY, _KNOWN = "historical_target", "historical_target_mask"
_LEVEL = "level"
_COVARIATES = [
    f"{part}_{kind}"
    for part in ("historical", "future", "static")
    for kind in ("numeric", "categorical")
]


@dataclass(eq=False, repr=False, kw_only=True)
class Forecaster(Regressor):
    """Reads the rows of `Windows`, and adds a `prediction` for each step of the horizon.

    `Windows.to_long` gives that back as series, times and unscaled values. The network sees each
    target as its distance from the mean of the window's history, so it follows a series that
    drifts. It is dense, over all steps at once, unless `cell` has it read the history in order.

    Args:
        replay: The share of each minibatch that is drawn again from the windows with the worst
            recent losses. See `rowview.temporal.Replay`.

    The other arguments are those of `rowview.neural.options.Options`.
    """

    features: None = field(default=None, init=False)
    label: str = field(default="target", init=False)
    replay: float = 0.0
    hidden_layer_sizes: Sequence[int] = (128,)
    cell: str | None = None
    direct: bool = True
    embedding_size: int | dict[str, int] = 4
    dropout: float = 0.2
    learning_rate: float = 0.001
    n_iter_no_change: int = 3

    wants = "the vectors that Windows makes"
    fix = "Put Windows before it."

    def suits(self, type: Type) -> bool:
        is_fixed = isinstance(type, Vector) and not type.is_variable and not type.sparse
        return is_fixed and (isinstance(type.item, Key) or is_number(type.item))  # type: ignore[union-attr]

    def input_names(self) -> list[str]:
        return [_HISTORY, _KNOWN, *_COVARIATES]

    def schema_after(self, schema: Schema, reserved: frozenset[str]) -> Schema:
        if _HISTORY not in schema:
            raise ColumnNotFoundError(f"Forecaster: There is no column {_HISTORY!r}. {self.fix}")
        return super().schema_after(schema, reserved)

    def check_parameters(self) -> None:
        super().check_parameters()
        require_number(self, "replay", high=0.99)

    def check_inputs(self, inputs: Schema, schema: Schema) -> None:
        if self.categorical or self.look_back or self.look_ahead:
            raise SchemaError("Windows decides the categories and the steps that it sees.")
        if not self.cell:
            super().check_inputs(inputs, schema)

    def adds(self, inputs: Schema) -> Sequence[Column]:
        return [
            Column("prediction", getattr(self, "label_type_", Vector(pa.float64(), (None, None))))
        ]

    def label_columns(self, label: str) -> list[str]:
        return [label, "target_mask", "future_time"]

    def usable(self, rows: View, label: str, weight: str | None) -> tuple[View, int]:
        # Overlapping windows would fill a cache many times over, and a masked step costs no loss.
        return rows, 0

    def hold_out(self, rows: View, label: str, seed: int) -> tuple[Rows, Rows]:
        """The latest windows. Random ones would overlap the others, and so hide overfitting."""

        def times(batch: Batch) -> Array:
            return batch.get("future_time", Dense).values

        starts = np.concatenate(
            [*map_batches(rows.plan, ["future_time"], lambda b: times(b)[:, 0].copy())]
        )
        place = int(len(starts) * (1 - self.validation_fraction))
        cut = np.partition(starts, place)[place]
        return Rows(rows, lambda b: times(b)[:, -1] < cut), Rows(
            rows, lambda b: times(b)[:, 0] >= cut
        )

    def teacher(
        self, trainer: Trainer, feed: Feed, random: np.random.Generator
    ) -> Callable[[Rows], float]:
        if not self.replay:
            return super().teacher(trainer, feed, random)
        sampler = cache(partial(Replay, share=self.replay, seed=int(random.integers(2**32))))
        return lambda rows: _replayed_pass(trainer, feed, rows, sampler(rows.view))

    def network_inputs(self) -> Schema:
        """The history as one column of numbers, its level, and the covariates that there are."""
        steps, targets = _shape(self.inputs_[_HISTORY])
        along = VARIABLE if getattr(self, "design_", vars(self))["cell"] else steps
        columns = [
            Column(_HISTORY, Vector(pa.float64(), (along, 2 * targets))),
            Column(_LEVEL, Vector(pa.float64(), (targets,))),
        ]
        for column in self.inputs_.select(_COVARIATES):
            if math.prod(shape := _shape(column)):
                item = Key(2**31 - 1) if column.name.endswith("categorical") else pa.float64()
                shape = (along, *shape[1:]) if column.name.startswith("historical") else shape
                columns.append(Column(column.name, Vector(item, shape)))
        return Schema(columns)

    def learn_features(self, rows: View) -> None:
        formula = Formula(self.inputs_.names, list(self.network_inputs()), self._arranged)
        super().learn_features(View(Computed(rows.plan, [formula], "arrange windows")))

    def examples(self, batch: Batch, label: str | None = None) -> Examples:
        examples = super().examples(Batch(batch.schema, self._arranged(batch), batch.row_ids))
        examples.target = None if label is None else self.target(batch, label)
        return examples

    def _arranged(self, batch: Batch) -> Mapping[str, Buffers]:
        history, known, level = _history(batch)
        arrays = {
            _HISTORY: np.concatenate([np.where(known, history - level, 0), known], axis=2),
            _LEVEL: level[:, 0],
        }
        columns: dict[str, Buffers] = {}
        for column in self.network_inputs():
            values = arrays[column.name] if column.name in arrays else to_numpy(batch, column.name)
            if column.name.endswith("categorical"):  # each column's keys get a range of their own
                slots = np.arange(values.shape[-1], dtype=np.int32)
                values = np.where(values < 0, -1, values * len(slots) + slots)
            rows, steps, *_ = values.shape
            columns[column.name] = (
                Ragged(np.arange(rows + 1) * steps, Dense(values.reshape(rows * steps, -1)))
                if codings.is_sequence(column.type)
                else Dense(values)
            )
        return columns

    def learn_label(self, data: Training) -> None:
        if not data.resume:
            column = data.view.schema[str(data.label)]
            self.label_type_ = Vector(pa.float64(), _shape(column))
            formula = Formula(
                [column.name, "target_mask", _HISTORY, _KNOWN],
                [Column(column.name, self.label_type_)],
                lambda batch: {column.name: self._changes(batch, column.name)},
            )
            changes = View(Computed(data.view.plan, [formula], "subtract the level"))
            self.label_coding_ = codings.plain(Numbers.learn(changes, column.name))

    def truth(self, batch: Batch, label: str) -> Dense:
        return Dense(np.where(to_numpy(batch, "target_mask") == 1, to_numpy(batch, label), np.nan))

    def _changes(self, batch: Batch, label: str) -> Dense:
        return Dense(self.truth(batch, label).values - _history(batch)[2])

    def target(self, batch: Batch, label: str) -> Buffers:
        return self.label_scale.encode(self._changes(batch, label), label, missing=np.nan)

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        changes: Any = super().apply(batch)["prediction"]
        return {"prediction": Dense(changes.values + _history(batch)[2])}


def _replayed_pass(trainer: Trainer, feed: Feed, rows: Rows, replay: Replay) -> float:
    chosen = np.zeros(0, bool)

    def minibatches() -> Iterator[Examples]:
        nonlocal chosen
        for drawn in replay.batches(math.ceil(feed.batch_rows), format="arrow"):
            columns = dict(zip(drawn.schema.names, drawn.columns, strict=True))
            batch = Batch(rows.view.schema, columns, np.arange(len(drawn), dtype=np.uint64))
            chosen = np.ones(len(batch), bool) if rows.choice is None else rows.choice(batch)
            if chosen.any():
                yield feed.encode(batch.filter(chosen))

    def report(losses: Array) -> None:
        of_drawn = np.zeros(len(chosen))  # a held-out window is never a hard one
        of_drawn[chosen] = np.nan_to_num(losses)  # the pass as a whole reports divergence
        replay.report(of_drawn)

    return trainer.train(minibatches(), report)


def _shape(column: Column) -> Any:
    assert isinstance(column.type, Vector)
    return column.type.shape


def _history(batch: Batch) -> tuple[Array, Array, Array]:
    """The targets' history, where it is known, and its mean there as (windows, 1, targets)."""
    history = to_numpy(batch, _HISTORY)
    known = (to_numpy(batch, _KNOWN) == 1) & ~np.isnan(history)
    total = np.where(known, history, 0).sum(axis=1, keepdims=True, dtype=np.float64)
    return history, known, total / np.maximum(known.sum(axis=1, keepdims=True), 1)
