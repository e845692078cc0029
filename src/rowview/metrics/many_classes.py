"""Metrics for any number of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from rowview.errors import ParameterError
from rowview.metrics.classes import Scored, surprise
from rowview.metrics.report import Report, require_weight
from rowview.schema import Batch
from rowview.views.opening import view
from rowview.views.running import fold


@dataclass(frozen=True, repr=False, kw_only=True)
class MulticlassReport(Report):
    """Averages over classes take those that the label holds.

    Attributes:
        micro_accuracy: The share of rows that are right.
        macro_accuracy: The mean over classes of that share.
        log_loss_reduction: 1 - log_loss / the entropy of the labels: 0 is guessing, 1 is perfect.
        unseen: Rows of a class that the model does not know. They are measured, as wrong.
        per_class: Each class, with its `rows`, `weight`, `accuracy` and `log_loss`.
    """

    micro_accuracy: float
    macro_accuracy: float
    top_k_accuracy: float
    log_loss: float | None
    log_loss_reduction: float | None
    unseen: int
    per_class: pl.DataFrame = field(repr=False, compare=False)
    _cells: pl.DataFrame = field(repr=False, compare=False)
    _classes: list[Any] = field(repr=False, compare=False)

    @cached_property
    def confusion(self) -> pl.DataFrame:
        """A row for each true class, and a column of weights for each predicted one."""
        truths = self.per_class.to_series(0)
        row_of = {label: i for i, label in enumerate(truths)}
        matrix = np.zeros((len(self._classes), len(truths)))
        for truth, guess, weight in self._cells.select("truth", "guess", "weight").iter_rows():
            matrix[guess, row_of[truth]] = weight
        names = [str(label) for label in self._classes]
        first = truths.alias(f"true {truths.name}" if truths.name in names else truths.name)
        return pl.DataFrame([first, *map(pl.Series, names, matrix)])


def multiclass(
    data: Any,
    label: str = "label",
    *,
    probability: str = "probability",
    weight: str | None = None,
    top_k: int = 5,
    classes: Sequence[Any] | None = None,
) -> MulticlassReport:
    """Measure a classifier by how it ranks the classes. A tie goes to the earlier class.

    Args:
        data: A view or a frame with a model's output.
        probability: A probability for each class. If a model gave none, its `score` is used, and
            there is no log-loss.
        top_k: How many guesses `top_k_accuracy` allows.
        classes: The class of each probability. A model's view knows them; otherwise they are the
            label's values, in sorted order.
    """
    if not isinstance(top_k, Integral) or top_k < 1:
        raise ParameterError(f"top_k must be a positive integer, not {top_k!r}.")
    rows = view(data)
    scored = Scored(rows, label, probability, weight, classes)
    cells, skipped = fold(
        rows.plan, scored.columns, partial(_summarize, scored, top_k), _merge, title="Measuring"
    )
    require_weight(total := float(cells["weight"].sum()), skipped)

    by_class = (
        cells.drop("guess").group_by("truth").sum().sort("truth").filter(pl.col("weight") > 0)
    )
    share = by_class["weight"].to_numpy() / total
    entropy = float(-(share * np.log(share)).sum()) if len(share) > 1 else 0
    log_loss = float(cells["loss"].sum()) / total if scored.is_probability else None
    figures = {
        "rows": by_class["rows"],
        "weight": by_class["weight"],
        "accuracy": by_class["right"] / by_class["weight"],
        "log_loss": by_class["loss"] / by_class["weight"] if scored.is_probability else None,
    }
    return MulticlassReport(
        rows=int(cells["rows"].sum()),
        skipped=skipped,
        micro_accuracy=float(cells["right"].sum()) / total,
        macro_accuracy=float((by_class["right"] / by_class["weight"]).to_numpy().mean()),
        top_k_accuracy=float(cells["in_top"].sum()) / total,
        log_loss=log_loss,
        log_loss_reduction=1 - log_loss / entropy if entropy and log_loss is not None else None,
        unseen=int(cells["unseen"].sum()),
        per_class=pl.DataFrame(
            {"class" if label in figures else label: by_class["truth"]} | figures
        ),
        _cells=cells.filter(pl.col("weight") > 0),
        _classes=scored.classes.to_pylist(),
    )


def _summarize(scored: Scored, top_k: int, everything: Batch) -> tuple[pl.DataFrame, int]:
    """Sums for each pair of a true and a predicted class, and the count of rows skipped."""
    batch, scores, weights = scored.read(everything)
    if scores.shape[1] == 1:
        scores = np.hstack([scored.is_probability - scores, scores])
    truth = scored.keys(batch, scored.label)[:, None]
    is_known = truth[:, 0] >= 0
    own = np.take_along_axis(scores, truth, axis=1)
    ahead = ((scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < truth))).sum(axis=1)
    columns = {
        "truth": pl.Series(batch.decoded(scored.label)),
        "guess": scores.argmax(axis=1),
        "rows": np.ones(len(batch), np.int64),
        "unseen": (~is_known).astype(np.int64),
        "weight": weights,
        "right": weights * (is_known & (ahead == 0)),
        "in_top": weights * (is_known & (ahead < top_k)),
        "loss": weights * surprise(np.where(is_known, own[:, 0], 0)),
    }
    return _merge([(pl.DataFrame(columns), len(everything) - len(batch))])


def _merge(parts: list[tuple[pl.DataFrame, int]]) -> tuple[pl.DataFrame, int]:
    cells = pl.concat(part for part, _ in parts).group_by("truth", "guess", maintain_order=True)
    return cells.sum(), sum(skipped for _, skipped in parts)
