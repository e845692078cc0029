"""Time series: windows for sequence models, lags for tabular ones, and ways to feed them."""

from rowview.temporal.feeding import Replay, data_loader
from rowview.temporal.mycaffe import mycaffe_roles, read_mycaffe

__all__ = ["Replay", "data_loader", "mycaffe_roles", "read_mycaffe"]
