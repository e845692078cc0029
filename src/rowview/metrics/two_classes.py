"""Metrics for two classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from rowview.compute.kernels import Array
from rowview.errors import DataError, SchemaError
from rowview.metrics.areas import areas, tally
from rowview.metrics.classes import Scored, surprise
from rowview.metrics.report import Report, require_weight
from rowview.schema import Batch
from rowview.views.opening import view
from rowview.views.running import map_batches
from rowview.views.sorting import Sorter


@dataclass(frozen=True, repr=False, kw_only=True)
class BinaryReport(Report):
    """`precision`, `recall` and `f1` are those of the second class."""

    auc: float | None
    average_precision: float | None
    log_loss: float | None
    accuracy: float
    precision: float | None
    recall: float | None
    f1: float | None
    _outline: Array = field(repr=False, compare=False)

    @property
    def roc(self) -> pl.DataFrame:
        """Exact points of the ROC curve: enough of them that lines between stray 0.002 at most."""
        names = ["threshold", "false_positive_rate", "true_positive_rate"]
        rates = pl.exclude("threshold") / pl.exclude("threshold").last()
        return pl.DataFrame(self._outline, names, orient="row").with_columns(rates.fill_nan(None))


def binary(
    data: Any,
    label: str = "label",
    *,
    probability: str = "probability",
    weight: str | None = None,
    threshold: float | None = None,
    classes: Sequence[Any] | None = None,
) -> BinaryReport:
    """Measure a classifier of two classes. The AUC and the average precision are exact.

    Args:
        data: A view or a frame with a model's output.
        probability: The probability of the second class. If a model gave none, its `score` is used,
            and there is no log-loss.
        threshold: Rows above it count as the second class. By default the model's `prediction`
            decides if there is one, and otherwise a probability above one half.
        classes: The negative class and the positive one. A model's view knows its own, which this
            may swap; otherwise they are the label's two values, in sorted order.
    """
    rows = view(data)
    scored = Scored(rows, label, probability, weight, classes)
    if len(scored.classes) != 2:
        raise SchemaError(
            f"{scored.column} has {len(scored.classes)} classes. Use metrics.multiclass."
        )
    # A column of the user's choosing need not agree with the model's own decision.
    decided = threshold is None and probability == "probability" and "prediction" in rows.schema
    if threshold is None:
        threshold = 0.5 if scored.is_probability else 0
    summarize = partial(_summarize, scored, None if decided else threshold)

    sums, tallies = np.zeros(7), Sorter()
    for part, counts in map_batches(
        rows.plan, scored.columns + ["prediction"] * decided, summarize, title="Measuring"
    ):
        sums += part
        tallies.add(counts)
    true_no, false_yes, false_no, true_yes, loss, used, skipped = sums.tolist()
    total = true_no + false_yes + false_no + true_yes
    require_weight(total, int(skipped))
    auc, average_precision, outline = areas(tallies)
    return BinaryReport(
        rows=int(used),
        skipped=int(skipped),
        auc=auc,
        average_precision=average_precision,
        log_loss=loss / total if scored.is_probability else None,
        accuracy=(true_no + true_yes) / total,
        precision=_ratio(true_yes, true_yes + false_yes),
        recall=_ratio(true_yes, true_yes + false_no),
        f1=_ratio(2 * true_yes, 2 * true_yes + false_yes + false_no),
        _outline=outline,
    )


def _summarize(scored: Scored, threshold: float | None, everything: Batch) -> tuple[Array, Array]:
    batch, scores, weights = scored.read(everything)
    scores, truth = scores[:, -1], scored.keys(batch, scored.label)
    if (truth < 0).any():
        stranger = batch.decoded(scored.label)[int(truth.argmin())].as_py()
        raise DataError(f"The label {stranger!r} is neither of {scored.classes.to_pylist()}.")
    guess = scored.keys(batch, "prediction") == 1 if threshold is None else scores > threshold
    confusion = np.bincount(2 * truth + guess, weights, 4)
    loss = (weights * surprise(np.where(truth, scores, 1 - scores))).sum()
    sums = np.array([*confusion, loss, len(batch), len(everything) - len(batch)])
    return sums, tally(scores, truth, weights)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
