"""A classifier's output, streamed into scikit-learn's displays."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.metrics import ConfusionMatrixDisplay, RocCurveDisplay

from rowview.errors import DataError, SchemaError
from rowview.metrics.report import require_weight
from rowview.metrics.two_classes import binary
from rowview.plot.canvas import Axes, axes, literal
from rowview.schema import Batch
from rowview.schema.arrow_types import read_type
from rowview.schema.types import can_stand_for, is_category, is_number
from rowview.steps.training import row_weights
from rowview.views.opening import view
from rowview.views.running import map_batches

_MOST_CLASSES = 200
_MOST_NUMBERED = 25


def roc(
    data: Any,
    label: str = "label",
    *,
    probability: str = "probability",
    weight: str | None = None,
    classes: Sequence[Any] | None = None,
    name: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The ROC curve of a classifier of two classes, whose output is read as `metrics.binary` does.

    To compare models, give each a `name` and pass the same `ax`.
    """
    report = binary(data, label, probability=probability, weight=weight, classes=classes)
    if report.auc is None:
        raise DataError(f"A ROC curve needs rows of both classes, and {label!r} holds one.")
    ax = axes(ax, 4.2, 4.2)
    display = RocCurveDisplay(
        fpr=report.roc["false_positive_rate"].to_numpy(),
        tpr=report.roc["true_positive_rate"].to_numpy(),
        roc_auc=report.auc,
        name=None if name is None else literal(name),
    )
    return display.plot(ax, plot_chance_level=not ax.lines).ax_


def confusion(
    data: Any,
    label: str = "label",
    *,
    prediction: str = "prediction",
    weight: str | None = None,
    normalize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """How often each class is taken for each other. Rows with a null in either are left out.

    With `normalize`, each row of the matrix shows shares of its true class.
    """
    rows = view(data)
    _check(Batch.empty(rows.schema, [label, prediction]), label, prediction, weight)
    columns = [label, prediction, *([] if weight is None else [weight])]
    cells, seen, skipped = Counter[tuple[Any, Any]](), set[Any](), 0
    count = partial(_count, label, prediction, weight)
    for pairs, left_out in map_batches(rows.plan, columns, count, title="Measuring"):
        cells.update(pairs)
        seen.update(*pairs)
        skipped += left_out
        if len(seen) > _MOST_CLASSES:
            raise DataError(f"Over {_MOST_CLASSES} classes cannot be drawn. Filter out some.")
    require_weight(cells.total(), skipped)

    classes = sorted(seen)
    matrix = np.array([[cells[truth, guess] for guess in classes] for truth in classes], float)
    if normalize:
        totals = matrix.sum(axis=1, keepdims=True)
        matrix /= np.where(totals > 0, totals, 1)
    names = [literal(each) for each in classes]
    side = min(3 + 0.4 * len(names), 14)
    display = ConfusionMatrixDisplay(matrix, display_labels=names).plot(
        ax=axes(ax, side, side),
        cmap="Blues",
        colorbar=len(names) > _MOST_NUMBERED,
        include_values=len(names) <= _MOST_NUMBERED,
        values_format=".2f" if (matrix % 1).any() or normalize else ",.0f",
        xticks_rotation="vertical" if len(names) * max(map(len, names)) > 30 else "horizontal",
        im_kw={"vmin": 0},
    )
    return display.ax_


def _check(blank: Batch, label: str, prediction: str, weight: str | None) -> None:
    truth, guess = (read_type(blank.decoded(name).type) for name in (label, prediction))
    if not (is_category(truth) and can_stand_for(guess, truth)):
        raise SchemaError(
            f"{blank.schema[label]} and {blank.schema[prediction]} must be classes of one type."
        )
    if weight is not None and not is_number(blank.schema[weight].type):
        raise SchemaError(f"A weight must be a number, not {blank.schema[weight]}.")


def _count(
    label: str, prediction: str, weight: str | None, everything: Batch
) -> tuple[dict[tuple[Any, Any], Any], int]:
    """The weight of each pair of a true and a predicted class, and the count of rows skipped."""
    nulls = [everything.arrow(name).is_null(nan_is_null=True) for name in (label, prediction)]
    batch = everything.filter(~np.any(nulls, axis=0))
    columns = [batch.decoded(label), batch.decoded(prediction), row_weights(batch, weight)]
    pairs = pa.table(columns, ["truth", "guess", "weight"]).group_by(["truth", "guess"], False)
    sums = pairs.aggregate([("weight", "sum")]).to_pylist()
    found = {(row["truth"], row["guess"]): row["weight_sum"] for row in sums}
    return found, len(everything) - len(batch)
