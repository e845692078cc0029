"""A neural step's `fit`: from a view to shuffled minibatches, and from those to weights."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.progress import Progress
from rowview.compute.settings import require_memory, settings
from rowview.errors import DataError, ParameterError
from rowview.neural.codings import items_of
from rowview.neural.examples import Examples, known_rows
from rowview.neural.network import Network, initial_weights
from rowview.neural.runtime import chosen_device, torch_threads
from rowview.neural.trainer import Trainer, mean_loss
from rowview.schema import Batch, Column, Dense
from rowview.steps.stopping import Stopping, diverged, held_out
from rowview.steps.training import Training, report_skipped, row_weights
from rowview.views.formulas import Computed, Formula
from rowview.views.relational import Filtered, unused_name
from rowview.views.running import fold, rebatch, stream
from rowview.views.view import View

if TYPE_CHECKING:
    from rowview.neural.step import NeuralStep

# The loss of a smaller hold-out is too noisy to stop on.
_FEWEST_HELD_OUT = 20
# Rows are sorted by length within this many minibatches.
_POOL = 64


@dataclass(frozen=True)
class Feed:
    """Turns views into minibatches of about `batch_size` steps."""

    step: "NeuralStep"
    label: str
    weight: str | None
    mean_weight: float
    batch_size: int
    pool_rows: int

    def ordered(self, rows: View) -> Iterator[Examples]:
        return self._cut(rows, None)

    def shuffled(self, rows: View, random: np.random.Generator) -> Iterator[Examples]:
        return self._cut(rows.shuffle(seed=int(random.integers(2**32))), random)

    def encode(self, batch: Batch) -> Examples:
        examples = self.step.examples(batch, self.label)
        if self.weight is not None:
            examples.weights = row_weights(batch, self.weight) / self.mean_weight
        return examples

    def _cut(self, rows: View, random: np.random.Generator | None) -> Iterator[Examples]:
        with closing(stream(rows.plan, rows.schema.names)) as batches:
            for pool in rebatch(batches, self.pool_rows):
                yield from self.encode(pool).minibatches(self.batch_size, random)


def fit(step: "NeuralStep", data: Training) -> None:
    device, random = chosen_device(), np.random.default_rng(step.random_state)
    label = step.label_in(data.view.schema)
    columns = [*dict.fromkeys([*data.inputs.names, label, *filter(None, [data.weight])])]
    given = _with_weight(data.view.select(columns).cache(), data.weight)
    rows = kept(given, partial(step.has_label, label=label))
    count = rows.count()
    step.n_skipped_ = report_skipped(step, given.count() - count, count, "no label")

    step.learn_label(replace(data, view=rows, label=label))
    if not data.resume:
        step.learn_features(rows)
    step.design_ = copy.deepcopy(step.get_params(deep=False))
    network = _starting_network(step, data.resume, random).to(device)
    feed, trainer = _prepare(step, network, rows, label, data.weight, random)

    training, validation = rows, None
    if data.validation is not None:
        validation = _with_weight(data.validation.select(columns).cache(), data.weight)
        validation = kept(validation, partial(step.has_label, label=label))
        validation = kept(validation, lambda batch: known_rows(step.target(batch, label)))
        if not validation.count():
            raise DataError("No validation row has a label that training saw.")
    elif step.early_stopping and count * step.validation_fraction >= _FEWEST_HELD_OUT:
        is_held = partial(_is_held, step, label, int(random.integers(2**32)))
        if (held := kept(rows, is_held)).count():
            training, validation = kept(rows, lambda batch: ~is_held(batch)), held

    # torch splits a sum among its threads, so their number changes the last digits of a gradient.
    with torch_threads(settings().threads if step.random_state is None else 1):
        one_pass = step.teacher(trainer, feed, random)
        stopping = Stopping(
            step.max_iter, step.n_iter_no_change if step.early_stopping else None, step.tol
        )
        with Progress("Training", step.max_iter, "passes") as progress:
            while not stopping.done:
                loss = one_pass(training)
                held_loss = (
                    None
                    if validation is None
                    else mean_loss(trainer.averaged, feed.ordered(validation))
                )
                if stopping.record(loss, held_loss):
                    step.weights_ = trainer.averaged.weights()
                progress.advance()
        if training is not rows:
            # The held-out rows must reach the model too. A few more passes cost less than a refit.
            trainer.restart_from(step.weights_)
            for _ in range(math.ceil(stopping.best_pass / 4)):
                one_pass(rows)
            step.weights_ = trainer.averaged.weights()
    if not all(np.isfinite(weights).all() for weights in step.weights_.values()):
        raise diverged(stopping.passes)
    step.history_, step.n_iter_ = stopping.history, stopping.best_pass


def kept(rows: View, keep: Callable[[Batch], Array]) -> View:
    """The rows that a function of each batch chooses, cached."""
    flag = unused_name(rows.schema)
    formula = Formula(
        rows.schema.names, [Column(flag, pa.bool_())], lambda batch: {flag: Dense(keep(batch))}
    )
    return View(Filtered(Computed(rows.plan, [formula], "choose rows"), flag)).cache()


def _with_weight(rows: View, weight: str | None) -> View:
    if weight is None:
        return rows
    weighed = kept(rows, lambda batch: row_weights(batch, weight) > 0)
    if rows.count() and not weighed.count():
        raise DataError(f"Every weight in {weight!r} is zero.")
    return weighed


def _is_held(step: "NeuralStep", label: str, seed: int, batch: Batch) -> Array:
    return held_out(batch.row_ids, step.validation_fraction, seed, step.strata(batch, label))


def _starting_network(step: "NeuralStep", resume: bool, random: np.random.Generator) -> Network:
    network, name = step.blueprint(), type(step).__name__
    size = sum(parameter.numel() for parameter in network.parameters())
    # The weights, their gradient, Adam's two moments, their running mean, and the best so far.
    require_memory(
        6 * 4 * size,
        f"{name} with {size:,} weights",
        "Use smaller layers or embeddings, or raise min_frequency.",
    )
    if not resume:
        step.weights_ = initial_weights(
            network, random, step.init, step.init_scale, step.gate_biases
        )
    try:
        network.adopt(step.weights_)
    except ValueError:
        raise ParameterError(f"{name}: warm_start cannot change the network's shape.") from None
    return network


def _prepare(
    step: "NeuralStep",
    network: Network,
    rows: View,
    label: str,
    weight: str | None,
    random: np.random.Generator,
) -> tuple[Feed, Trainer]:
    def measure(batch: Batch) -> Array:
        examples = step.examples(batch, label)
        assert examples.target is not None
        outputs, weights = len(items_of(examples.target)), row_weights(batch, weight)
        return np.array([len(batch), examples.lengths().sum(), outputs, weights.sum()])

    count, steps, outputs, weights = fold(rows.plan, rows.schema.names, measure, np.add.reduce)
    length = steps / count
    # Small data needs small minibatches, to get enough updates out of a pass.
    batch_size = step.batch_size or int(np.clip(count / 64, 16, max(256 / length, 32)) * length)
    pool_rows = math.ceil(_POOL * batch_size / length)
    return Feed(step, label, weight, weights / count, batch_size, pool_rows), Trainer(
        network,
        learning_rate=step.learning_rate,
        decay=step.alpha,
        max_grad_norm=step.max_grad_norm,
        outputs_per_step=outputs * min(batch_size / steps, 1),
        steps_per_pass=math.ceil(steps / batch_size),
        seed=int(random.integers(2**63)),
    )
