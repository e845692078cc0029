"""A neural step's `fit`: which rows it learns from and stops on, and the passes over them."""

import copy
import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rowview.compute.kernels import Array
from rowview.compute.progress import Progress
from rowview.compute.settings import require_memory, settings
from rowview.errors import DataError, ParameterError
from rowview.neural.codings import items_of
from rowview.neural.examples import Examples, known_rows
from rowview.neural.feeding import Feed, Rows
from rowview.neural.network import Network, initial_weights
from rowview.neural.runtime import chosen_device, torch_threads
from rowview.neural.trainer import Trainer, mean_loss
from rowview.schema import Batch
from rowview.steps.stopping import Stopping, diverged
from rowview.steps.training import Training, report_skipped, row_weights
from rowview.views.running import fold, map_batches
from rowview.views.view import View

if TYPE_CHECKING:
    from rowview.neural.step import NeuralStep

# The loss of a smaller hold-out is too noisy to stop on.
_FEWEST_HELD_OUT = 20


def fit(step: "NeuralStep", data: Training) -> None:
    device, random = chosen_device(), np.random.default_rng(step.random_state)
    label = step.label_in(data.view.schema)
    columns = [*data.inputs.names, *step.label_columns(label), *filter(None, [data.weight])]
    columns = list(dict.fromkeys(columns))
    rows, skipped = _usable(step, data.view.select(columns), label, data.weight)
    step.n_skipped_ = report_skipped(step, skipped, count := rows.count(), "no label")

    step.learn_label(replace(data, view=rows, label=label))
    if not data.resume:
        step.learn_features(rows)
    step.design_ = copy.deepcopy(step.get_params(deep=False))
    network = _starting_network(step, data.resume, random).to(device)
    feed, trainer = _prepare(step, network, rows, label, data.weight, random)

    everything = training = Rows(rows)
    validation = None
    if data.validation is not None:
        given, _ = _usable(step, data.validation.select(columns), label, data.weight)
        validation = Rows(given, lambda batch: known_rows(step.target(batch, label)))
        if not any(map(len, validation.batches())):
            raise DataError("No validation row has a label that training saw.")
    elif step.early_stopping and count * step.validation_fraction >= _FEWEST_HELD_OUT:
        parts = step.hold_out(rows, label, int(random.integers(2**32)))
        if all(any(map(len, part.batches())) for part in parts):
            training, validation = parts

    # torch splits a sum among its threads, so their number changes the last digits of a gradient.
    with torch_threads(settings().threads if step.random_state is None else 1):
        one_pass = step.teacher(trainer, feed, random)
        patience = step.n_iter_no_change if step.early_stopping else None
        stopping = Stopping(step.max_iter, patience, step.tol)
        with Progress("Training", step.max_iter, "passes") as progress:
            while not stopping.done:
                loss, network = one_pass(training), trainer.averaged
                held = mean_loss(network, feed.minibatches(validation)) if validation else None
                if stopping.record(loss, held):
                    step.weights_ = network.weights()
                progress.advance()
        if training is not everything:
            # The held-out rows must reach the model too. A few more passes cost less than a refit.
            trainer.restart_from(step.weights_)
            for _ in range(math.ceil(stopping.best_pass / 4)):
                one_pass(everything)
            step.weights_ = trainer.averaged.weights()
    if not all(np.isfinite(weights).all() for weights in step.weights_.values()):
        raise diverged(stopping.passes)
    step.history_, step.n_iter_ = stopping.history, stopping.best_pass


def _usable(step: "NeuralStep", rows: View, label: str, weight: str | None) -> tuple[View, int]:
    if weight is not None:
        totals = map_batches(rows.plan, [weight], lambda batch: row_weights(batch, weight).sum())
        if (found := list(totals)) and not any(found):
            raise DataError(f"Every weight in {weight!r} is zero.")
    return step.usable(rows, label, weight)


def require_room(weights: int, what: str) -> None:
    # The weights, their gradient, Adam's two moments, their running mean, and the best so far.
    require_memory(
        6 * 4 * weights,
        f"{what} with {weights:,} weights",
        "Use smaller layers or embeddings, or raise min_frequency.",
    )


def _starting_network(step: "NeuralStep", resume: bool, random: np.random.Generator) -> Network:
    network, name = step.blueprint(), type(step).__name__
    size = sum(parameter.numel() for parameter in network.parameters())
    require_room(size, name)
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
    """Size the minibatches by one pass over the rows, which also finds any that are malformed."""
    measure = partial(_measure, step, label, weight)
    count, steps, outputs, weights = fold(rows.plan, rows.schema.names, measure, np.add.reduce)

    def encode(batch: Batch) -> Examples:
        examples = step.examples(batch, label)
        if weight is not None:
            examples.weights = row_weights(batch, weight) * (count / weights)
        return examples

    length = steps / count
    # Small data needs small minibatches, to get enough updates out of a pass.
    batch_size = step.batch_size or int(np.clip(count / 64, 16, max(256 / length, 32)) * length)
    return Feed(encode, batch_size, batch_size / length), Trainer(
        network,
        learning_rate=step.learning_rate,
        decay=step.alpha,
        max_grad_norm=step.max_grad_norm,
        outputs_per_step=outputs * min(batch_size / steps, 1),
        steps_per_pass=math.ceil(steps / batch_size),
        seed=int(random.integers(2**63)),
    )


def _measure(step: "NeuralStep", label: str, weight: str | None, batch: Batch) -> Array:
    examples = step.examples(batch, label)
    assert examples.target is not None
    outputs, weights = len(items_of(examples.target)), row_weights(batch, weight)
    return np.array([len(batch), examples.lengths().sum(), outputs, weights.sum()])
