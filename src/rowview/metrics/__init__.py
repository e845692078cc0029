"""How good a model's output is. Each metric streams a view or a frame, and gives a typed report."""

from rowview.metrics.forecasts import ForecastReport, forecast
from rowview.metrics.many_classes import MulticlassReport, multiclass
from rowview.metrics.numbers import RegressionReport, regression
from rowview.metrics.ranking_lists import RankingReport, ranking
from rowview.metrics.two_classes import BinaryReport, binary

__all__ = [
    "BinaryReport",
    "ForecastReport",
    "MulticlassReport",
    "RankingReport",
    "RegressionReport",
    "binary",
    "forecast",
    "multiclass",
    "ranking",
    "regression",
]
