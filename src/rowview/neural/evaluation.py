"""Error rate and perplexity, for the steps that predict classes or tokens."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rowview.compute.kernels import Array
from rowview.metrics.report import Report, require_weight
from rowview.neural.codings import items_of
from rowview.neural.examples import Examples, known_rows
from rowview.neural.layout import Memory
from rowview.neural.network import Network
from rowview.neural.step import NeuralStep
from rowview.schema import Batch, Dense
from rowview.steps.training import labelled
from rowview.views.running import fold


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(Report):
    """How well a network predicts held-out labels. Every row has the same weight.

    Attributes:
        error_rate: The share of predictions that are wrong.
        cross_entropy: The mean of -ln p over outputs, from a distribution that sums to one.
        perplexity: Its exponential.
        outputs: The labels or tokens in that mean. It leaves out a row with a class that training
            never saw, which still counts as an error.
    """

    error_rate: float
    cross_entropy: float | None
    perplexity: float | None
    outputs: int


class Evaluated(NeuralStep):
    def evaluate(self, X: Any, y: Any = None) -> Evaluation:
        """Stream labelled rows, and report the error rate and the perplexity."""
        self.require_fitted()
        rows = self.build(labelled(self.view_of(X), y), None)
        label = self.label_in(rows.schema)
        self.check_label(rows.schema[label])
        sums = fold(
            rows.plan,
            [*self.inputs_.names, label],
            partial(self._sums, label),
            np.add.reduce,
            title="Evaluating",
        )
        given, measured, wrong, predictions, loss, outputs = sums.tolist()
        require_weight(predictions, int(given - measured))
        return Evaluation(
            rows=int(measured),
            skipped=int(given - measured),
            error_rate=wrong / predictions,
            cross_entropy=loss / outputs if outputs else None,
            perplexity=math.exp(min(loss / outputs, 700)) if outputs else None,
            outputs=int(outputs),
        )

    def mistakes(self, network: Network, examples: Examples, memory: Memory | None) -> Dense:
        """For each row, how many predictions are wrong, and how many there are."""
        hidden, target, run = network.given_targets(examples)
        wrong = (network.head.best(hidden, run) != target).cpu().numpy()
        return count_mistakes(wrong, np.arange(len(examples) + 1))

    def _sums(self, label: str, batch: Batch) -> Array:
        sums = np.array([len(batch), 0, 0, 0, 0, 0], float)
        if len(batch := batch.filter(self.has_label(batch, label))):
            examples = self.examples(batch, label)
            assert examples.target is not None
            sums[1:4] = len(batch), *self.read(examples, self.mistakes).values.sum(axis=0)
            if len(known := examples[np.flatnonzero(known_rows(examples.target))]):
                assert known.target is not None
                sums[4:] = self.read(known, _row_losses).values.sum(), len(items_of(known.target))
        return sums


def count_mistakes(wrong: Array, offsets: Array) -> Dense:
    so_far = np.concatenate([[0], np.cumsum(wrong)])
    return Dense(np.column_stack([np.diff(so_far[offsets]), np.diff(offsets)]))


def _row_losses(network: Network, examples: Examples, memory: Memory | None) -> Dense:
    losses, layout = network.losses(examples)
    return Dense((losses if layout is None else layout.total(losses)).double().cpu().numpy())
