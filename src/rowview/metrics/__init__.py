"""How good a model's output is. Each metric streams a view or a frame, and gives a typed report."""

from rowview.metrics.forecasts import ForecastReport, forecast
from rowview.metrics.many_classes import MulticlassReport, multiclass
from rowview.metrics.numbers import RegressionReport, regression
from rowview.metrics.two_classes import BinaryReport, binary

__all__ = [
    "BinaryReport",
    "ForecastReport",
    "MulticlassReport",
    "RegressionReport",
    "binary",
    "forecast",
    "multiclass",
    "regression",
]
