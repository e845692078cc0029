"""Metrics for predicted numbers."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rowview.errors import DataError, SchemaError
from rowview.metrics.report import Report, require_weight
from rowview.schema import Batch
from rowview.schema.matrices import to_numpy
from rowview.schema.types import is_number
from rowview.steps.training import row_weights
from rowview.views.opening import view
from rowview.views.running import fold


@dataclass(frozen=True, repr=False, kw_only=True)
class RegressionReport(Report):
    """Mean absolute and squared errors, and the share of the label's variance that is explained."""

    mae: float
    mse: float
    rmse: float
    r2: float | None


class _Sums(NamedTuple):
    rows: int
    skipped: int
    weight: float
    absolute: float
    squared: float
    mean: float
    spread: float
    """Squared deviations from `mean`. Raw squares would cancel for labels far from zero."""


def regression(
    data: Any, label: str = "label", *, prediction: str = "prediction", weight: str | None = None
) -> RegressionReport:
    """Measure a regressor, given a view or a frame with its output."""
    rows = view(data)
    columns = [label, prediction, *([] if weight is None else [weight])]
    for name in columns:
        if not is_number(rows.schema[name].type):
            raise SchemaError(f"Regression metrics need numbers, not {rows.schema[name]}.")
    summarize = partial(_summarize, label, prediction, weight)
    sums = fold(rows.plan, columns, summarize, _merge, title="Measuring")
    require_weight(sums.weight, sums.skipped)
    varies = sums.spread > sums.weight * (1e-14 * sums.mean) ** 2  # by more than rounding
    return RegressionReport(
        rows=sums.rows,
        skipped=sums.skipped,
        mae=sums.absolute / sums.weight,
        mse=sums.squared / sums.weight,
        rmse=math.sqrt(sums.squared / sums.weight),
        r2=1 - sums.squared / sums.spread if varies else None,
    )


def _summarize(label: str, prediction: str, weight: str | None, batch: Batch) -> _Sums:
    truth, guess = (to_numpy(batch, name).astype(np.float64) for name in (label, prediction))
    if np.isinf(truth).any() or np.isinf(guess).any():
        raise DataError(f"{label!r} or {prediction!r} holds an infinity.")
    usable = ~(np.isnan(truth) | np.isnan(guess))
    truth, errors = truth[usable], (guess - truth)[usable]
    weights = row_weights(batch.filter(usable), weight)
    total = float(weights.sum())
    mean = float((weights * truth).sum()) / (total or 1)
    absolute, squared, spread = (
        float((weights * term).sum()) for term in (np.abs(errors), errors**2, (truth - mean) ** 2)
    )
    return _Sums(len(truth), len(batch) - len(truth), total, absolute, squared, mean, spread)


def _merge(parts: list[_Sums]) -> _Sums:
    sums = _Sums(*map(sum, zip(*parts, strict=True)))
    mean = sum(part.weight * part.mean for part in parts) / (sums.weight or 1)
    between = sum(part.weight * (part.mean - mean) ** 2 for part in parts)
    return sums._replace(mean=mean, spread=sums.spread + between)
